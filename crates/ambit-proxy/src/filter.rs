//! Decides whether a target may be reached, and connects to it.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;

use ambit_policy::{Access, Answer, Grant, Request};

use crate::address::{LOOPBACK, LOOPBACK_NAMES, Target, is_private};
use crate::credentials::Inspection;
use crate::network::{Network, SystemNetwork, connect_any};
use crate::refusal::{Reason, Refusal};
use crate::traffic::{Gate, Server, Traffic};
use crate::upstream::{Proxy, Route, Scheme, Upstream};

/// What identifies a client.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// The proxy's end of its connection.
    pub connection: &'a TcpStream,
    /// The user name that it gave in an HTTP request.
    pub user: Option<&'a [u8]>,
}

/// Takes a client, its refusal and the grant that refused. It may block, and returns a wider grant to retry with.
pub type Hold = Box<dyn Fn(Caller<'_>, &Refusal, &Grant) -> Option<Arc<Grant>> + Send + Sync>;

/// A name may need two approvals: one to be reached at all, and one to lead to a private address.
const MAX_HOLDS: usize = 2;

/// What the connections of one sandbox may do.
pub struct EgressFilter {
    pub grant: Arc<Grant>,
    pub network: Arc<dyn Network>,
    /// The user's own proxy, through which allowed connections go on.
    pub upstream: Upstream,
    /// The password that clients must give, under any user name. Needed where others can reach the port.
    pub token: Option<String>,
    /// Called with each refusal before the client learns of it.
    pub on_refusal: Box<dyn Fn(&Refusal) + Send + Sync>,
    /// If set, this can hold a refused connection and have it decided again.
    pub hold: Option<Hold>,
    pub inspection: Option<Inspection>,
    pub traffic: Arc<Traffic>,
    pub gate: Arc<Gate>,
    /// Whether its clients came by `net.forward` or `ssh.login`, and not through the proxy.
    pub is_forwarded: bool,
}

/// A connection, and the HTTP proxy that it ends at if it does not lead straight to the target.
type Routed<'a> = Result<(Server, Option<&'a Proxy>), NoRoute>;
type Verdict = Result<(), Reason>;

pub(crate) enum NoRoute {
    Refused(Refusal),
    Unreachable(io::Error),
}

impl From<io::Error> for NoRoute {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl EgressFilter {
    /// A filter on the system's network, with no upstream proxy and no token.
    pub fn new(grant: Arc<Grant>, on_refusal: impl Fn(&Refusal) + Send + Sync + 'static) -> Self {
        Self {
            grant,
            network: Arc::new(SystemNetwork),
            upstream: Upstream::default(),
            token: None,
            on_refusal: Box::new(on_refusal),
            hold: None,
            inspection: None,
            traffic: Arc::default(),
            gate: Arc::default(),
            is_forwarded: false,
        }
    }

    /// Whether a client with this password may use the proxy. Compares in a time that does not depend on
    /// where the two differ.
    pub(crate) fn accepts(&self, password: Option<&[u8]>) -> bool {
        self.token.as_ref().is_none_or(|token| {
            let given = password.unwrap_or_default();
            given.len() == token.len() && token.bytes().zip(given).fold(0, |sum, (a, b)| sum | (a ^ b)) == 0
        })
    }

    /// Connects to `target`. With a `caller`, a refusal goes to [`EgressFilter::hold`] before it is reported.
    pub(crate) fn open(&self, target: &Target, scheme: Scheme, caller: Option<Caller<'_>>) -> Routed<'_> {
        let (mut grant, mut holds) = (self.grant.clone(), 0..MAX_HOLDS);
        loop {
            let refusal = match self.open_under(&grant, target, scheme) {
                Err(NoRoute::Refused(refusal)) => refusal,
                outcome => return outcome,
            };
            let wider = holds.next().and_then(|_| self.hold.as_ref()?(caller?, &refusal, &grant));
            let Some(wider) = wider else {
                (self.on_refusal)(&refusal);
                return Err(NoRoute::Refused(refusal));
            };
            grant = wider;
        }
    }

    /// Checks `target` against `grant` and connects, without reporting a refusal.
    fn open_under(&self, grant: &Grant, target: &Target, scheme: Scheme) -> Routed<'_> {
        let refuse = |reason| NoRoute::Refused(Refusal { target: target.clone(), reason, request: None });
        let (host, port) = (target.host(), target.port());
        // This comes first, so that nobody is asked to approve a host that would then be refused.
        self.check_gate(grant, target)?;
        let is_local = LOOPBACK_NAMES.contains(&host);
        let answer =
            if is_local { grant.check_loopback(port) } else { grant.check(Access::Connect(host, port)) };
        verdict(answer).map_err(refuse)?;
        let is_named = host.parse::<IpAddr>().is_ok() && grant.spells_out(host, port);
        let private =
            if is_named { Ok(()) } else { private_verdict(grant.check(Access::ConnectPrivate(host, port))) };
        self.reach(grant, target, scheme, private)
    }

    /// Decides one request to a server with HTTP rules, and reports a refusal.
    pub(crate) fn admit(&self, request: &Request, target: &Target) -> Result<(), NoRoute> {
        let mut answer = verdict(self.grant.check(Access::Request(request)));
        // This is checked per request, because one connection serves requests that different lines allow.
        if answer.is_ok() && request.host.parse().is_ok_and(is_private) {
            answer = private_verdict(self.grant.check(Access::RequestPrivate(request)));
        }
        answer.map_err(|reason| {
            let refusal =
                Refusal { target: target.clone(), reason, request: Some(Box::new(request.clone())) };
            (self.on_refusal)(&refusal);
            NoRoute::Refused(refusal)
        })
    }

    /// Connects for a request that has been admitted.
    pub(crate) fn open_for(&self, request: &Request, target: &Target, scheme: Scheme) -> Routed<'_> {
        let private = private_verdict(self.grant.check(Access::RequestPrivate(request)));
        let reached = self.check_gate(&self.grant, target);
        reached.and_then(|()| self.reach(&self.grant, target, scheme, private)).inspect_err(|failure| {
            if let NoRoute::Refused(refusal) = failure {
                (self.on_refusal)(refusal);
            }
        })
    }

    /// Even resolving a name can carry data away, so this must come before that.
    fn check_gate(&self, grant: &Grant, target: &Target) -> Result<(), NoRoute> {
        let cause = self.gate.cause().filter(|_| !grant.may_receive_private(target.host(), target.port()));
        cause.map_or(Ok(()), |cause| Err(closed(target, cause)))
    }

    /// Connects to a target that is allowed. `private` is the answer if it turns out to have a private address.
    fn reach(&self, grant: &Grant, target: &Target, scheme: Scheme, private: Verdict) -> Routed<'_> {
        let Route { stream, via } = self.route(grant, target, scheme, private)?;
        let socket = Arc::new(stream);
        if !grant.may_receive_private(target.host(), target.port()) {
            self.gate.admit(&socket).map_err(|cause| closed(target, cause))?;
        }
        Ok((Server { socket, meter: self.traffic.connect(target, self.is_forwarded) }, via))
    }

    fn route(
        &self,
        grant: &Grant,
        target: &Target,
        scheme: Scheme,
        private: Verdict,
    ) -> Result<Route<'_>, NoRoute> {
        let (host, port) = (target.host(), target.port());
        let direct = |addresses: &[IpAddr]| {
            Ok(Route { stream: connect_any(&*self.network, addresses, port)?, via: None })
        };
        if LOOPBACK_NAMES.contains(&host) {
            return direct(&LOOPBACK);
        }
        let proxy = self.upstream.for_target(target, scheme)?;
        let addresses = match host.parse() {
            Ok(address) => vec![address],
            Err(_) if host.ends_with(".localhost") => LOOPBACK.to_vec(),
            Err(_) => match self.network.resolve(host) {
                Ok(addresses) => addresses,
                // Behind a company's proxy, often only that proxy can resolve outside names.
                Err(_) if proxy.is_some() => Vec::new(),
                Err(error) => return Err(error.into()),
            },
        };
        for address in addresses.iter().map(IpAddr::to_canonical) {
            let answer = if is_private(address) { private.clone() } else { Ok(()) };
            Self::vet(grant, address, port).and(answer).map_err(|reason| {
                NoRoute::Refused(Refusal { target: target.clone(), reason, request: None })
            })?;
        }
        match proxy.filter(|_| !addresses.iter().any(IpAddr::is_loopback)) {
            Some(proxy) => Ok(proxy.open(&*self.network, target, scheme)?),
            None => direct(&addresses),
        }
    }

    /// A denied address stays denied under any name.
    fn vet(grant: &Grant, address: IpAddr, port: u16) -> Verdict {
        let spelled = address.to_string();
        let denies = |grant: &Grant| {
            let entry = grant.net.deny.find(|deny| deny.host == spelled && deny.matches(&spelled, port))?;
            Some(entry.source.clone())
        };
        let above = || Some(Reason::AboveCeiling(Some(grant.ceilings.iter().find_map(denies)?)));
        denies(grant).map(Reason::Denied).or_else(above).map_or(Ok(()), Err)
    }
}

/// Decides the host's own loopback service at `port`, under any of its names.
pub fn check_loopback(grant: &Grant, port: u16) -> Result<(), Reason> {
    verdict(grant.check_loopback(port))
}

fn closed(target: &Target, cause: String) -> NoRoute {
    NoRoute::Refused(Refusal { target: target.clone(), reason: Reason::Closed(cause), request: None })
}

fn private_verdict(answer: Answer<'_>) -> Verdict {
    if answer == Answer::NotGranted { Err(Reason::Private) } else { verdict(answer) }
}

fn verdict(answer: Answer<'_>) -> Verdict {
    match answer {
        Answer::Allowed(_) => Ok(()),
        Answer::Denied(source) => Err(Reason::Denied(source.clone())),
        Answer::NotGranted => Err(Reason::NotGranted),
        Answer::AboveCeiling(source) => Err(Reason::AboveCeiling(source.cloned())),
    }
}
