//! Tells which call a connection comes from, so that it can be held while a person decides.
//!
//! Calls share a sandbox, and with it a proxy. So a call that wants its connections held gets a random user
//! name in its proxy variables. A connection without that name is refused as ever.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, Weak};

use ambit_policy::Grant;
use ambit_proxy::{Reason, Refusal};

use crate::Widening;
use crate::run::lock;
use crate::widening::widen;

type Decide = dyn Fn(&Widening) -> bool + Send + Sync;

/// Decides the connections of one call that nothing grants, denies or caps.
#[derive(Clone)]
pub struct Ticket {
    name: String,
    decide: Arc<Decide>,
}

impl Ticket {
    /// `decide` is called on the connection's own thread, which waits for it.
    pub fn new(decide: impl Fn(&Widening) -> bool + Send + Sync + 'static) -> Self {
        // The hasher's keys are random, and no sandbox can read them.
        let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
        Self { name: format!("{high:016x}{low:016x}"), decide: Arc::new(decide) }
    }

    /// Puts the ticket into the variables that lead to the sandbox's proxy.
    pub(crate) fn stamp(&self, env: &mut Vec<(OsString, OsString)>) {
        for (_, value) in env
            .iter_mut()
            .filter(|(name, _)| name.to_ascii_lowercase().as_encoded_bytes().ends_with(b"_proxy"))
        {
            let text = value.to_str().unwrap_or_default();
            if let Some(port) = text.strip_prefix("http://127.0.0.1:") {
                *value = format!("http://{}:x@127.0.0.1:{port}", self.name).into();
            } else if let Some(rest) = text.strip_prefix("http://ambit:") {
                *value = format!("http://{}:{rest}", self.name).into();
            }
        }
        // Else git keeps the name to itself until a proxy demands one.
        env.push(("GIT_HTTP_PROXY_AUTHMETHOD".into(), "basic".into()));
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ticket")
    }
}

/// The tickets of a run. Each is good for as long as its call's [`Child`](crate::Child) is kept.
#[derive(Default)]
pub(crate) struct Tickets(Mutex<HashMap<Vec<u8>, Weak<Decide>>>);

impl Tickets {
    pub fn add(&self, ticket: &Ticket) {
        let mut tickets = lock(&self.0);
        tickets.retain(|_, decide| decide.strong_count() > 0);
        tickets.insert(ticket.name.clone().into(), Arc::downgrade(&ticket.decide));
    }

    /// The proxy's [`Hold`](ambit_proxy::Hold).
    pub fn hold(&self, name: &[u8], refusal: &Refusal, grant: &Grant) -> Option<Arc<Grant>> {
        let decide = lock(&self.0).get(name)?.upgrade()?;
        let (host, port) = (refusal.target.host().to_owned(), refusal.target.port());
        let wanted = match refusal.reason {
            Reason::NotGranted => Widening::Connect(host, port),
            Reason::Private => Widening::ConnectPrivate(host, port),
            _ => return None,
        };
        let wider = widen(&Arc::new(grant.clone()), std::slice::from_ref(&wanted));
        (wider.check(wanted.access()).is_allowed() && decide(&wanted)).then_some(wider)
    }
}
