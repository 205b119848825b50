//! Holding a refused connection while a person decides.

use std::net::TcpStream;
use std::sync::Arc;

use ambit_policy::Grant;

use crate::filter::{Failure, Route};
use crate::upstream::Scheme;
use crate::{EgressFilter, Refusal, Target};

/// What there is to tell a client by.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// The proxy's end of its connection.
    pub connection: &'a TcpStream,
    /// The user name that it gave in an HTTP request.
    pub user: Option<&'a [u8]>,
}

/// Takes a client, its refusal, and the grant that refused. May wait for as long as it likes, and returns the
/// grant by which to decide again.
pub type Hold = Box<dyn Fn(Caller<'_>, &Refusal, &Grant) -> Option<Arc<Grant>> + Send + Sync>;

/// A name may need leave twice: to be reached at all, and to lead to a private address.
const MAX_HOLDS: usize = 2;

impl EgressFilter {
    /// As [`EgressFilter::open`], but a refusal is put to [`EgressFilter::hold`] before anyone hears of it.
    pub(crate) fn open_or_hold(
        &self,
        target: &Target,
        scheme: Scheme,
        caller: Option<Caller<'_>>,
    ) -> Result<Route<'_>, Failure> {
        let (mut grant, mut holds) = (self.grant.clone(), 0..MAX_HOLDS);
        loop {
            let refusal = match self.open_under(&grant, target, scheme) {
                Err(Failure::Refused(refusal)) => refusal,
                outcome => return outcome,
            };
            let wider = holds.next().and_then(|_| self.hold.as_ref()?(caller?, &refusal, &grant));
            let Some(wider) = wider else {
                (self.on_refusal)(&refusal);
                return Err(Failure::Refused(refusal));
            };
            grant = wider;
        }
    }
}
