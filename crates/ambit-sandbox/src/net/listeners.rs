//! A sandbox's way out to the network: its ports, and the proxy behind them.

use std::net::TcpStream;
use std::sync::Arc;

use ambit_log::OrLog;
use ambit_policy::{Grant, LOOPBACK_NAMES};
use ambit_proxy::{EgressFilter, Inspection, Reason, Upstream};

use super::approver::Approvers;
use super::gpg;
use crate::context::RunContext;
use crate::error::Error;
use crate::report::{Denial, DeniedAccess, Report};
use crate::widening::Widening;

/// Where commands find the proxy. It lies above the range from which the kernel picks free ports.
pub(crate) const PROXY_PORT: u16 = 61080;
pub(super) const PORT_IS_TAKEN: &str = "that port is the sandbox's own proxy: move the service to another";

/// The proxy's port, and those of the host's own services that the grant names.
pub(crate) fn ports(grant: &Grant) -> Result<Vec<u16>, Error> {
    let mut ports = vec![PROXY_PORT];
    if cfg!(target_os = "macos") {
        // There, commands share the host's loopback, and the profile names the ports.
        return Ok(ports);
    }
    for entry in grant.net.allow.entries().filter(|entry| LOOPBACK_NAMES.contains(&entry.value.host.as_str()))
    {
        let remedy = match entry.value.port {
            None => "a sandbox reaches the host's services one port at a time: list the ports",
            Some(PROXY_PORT) => PORT_IS_TAKEN,
            Some(port) => {
                ports.extend(ambit_proxy::check_loopback(grant, port).ok().map(|()| port));
                continue;
            }
        };
        return Err(Error::unenforceable("net.allow", &entry.value, &entry.source, remedy));
    }
    ports.extend(super::http_rules::loopback_ports(grant));
    ports.extend(gpg::is_granted(grant).then_some(gpg::PORT));
    ports.sort_unstable();
    ports.dedup();
    Ok(ports)
}

/// On macOS the proxy listens on the host's own loopback, where other users could borrow its grant.
pub(crate) fn proxy_token() -> std::io::Result<Option<String>> {
    if !cfg!(target_os = "macos") {
        return Ok(None);
    }
    let mut bytes = [0; 16];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(Some(format!("{:032x}", u128::from_ne_bytes(bytes))))
}

/// A filter that enforces `grant`, reports its refusals, and connects through the user's own proxy.
pub(crate) fn egress_filter(context: &Arc<RunContext>, grant: &Arc<Grant>) -> EgressFilter {
    let (reporter, own) = (context.clone(), grant.clone());
    let mut filter = EgressFilter::new(grant.clone(), move |refusal| {
        let (host, port, source) =
            (refusal.target.host().into(), refusal.target.port(), refusal.source().cloned());
        let denial = match (&refusal.request, &refusal.reason) {
            (_, Reason::Closed(cause)) => {
                let denial = Denial::of_closed_network(&own, refusal.target.host(), port, cause);
                return reporter.report(Report::Denied(denial));
            }
            (Some(request), _) => Denial::new(DeniedAccess::Connect, request.to_string(), source),
            (None, Reason::Private) => Denial::of_access(Widening::ConnectPrivate(host, port), source),
            (None, _) => Denial::of_access(Widening::Connect(host, port), source),
        };
        let note = match refusal.reason {
            Reason::AboveCeiling(_) => Some(crate::report::ABOVE_CEILING.into()),
            Reason::Private => Some("The name is allowed, but it leads to a private address.".into()),
            Reason::NotGranted | Reason::Denied(_) | Reason::Closed(_) => None,
        };
        reporter.report(Report::Denied(Denial { remedy: refusal.remedy(), note, ..denial }));
    });
    (filter.traffic, filter.gate) = (context.recorder.traffic.clone(), context.recorder.gate.clone());
    filter.upstream = Upstream::from_env(|name| context.host.var(name)?.to_str().map(String::from));
    filter
}

/// Serves each connection that leaves the sandbox on a thread of its own.
pub(crate) fn accept_handler(
    context: &Arc<RunContext>,
    grant: &Arc<Grant>,
    approvers: &Arc<Approvers>,
    inspection: Option<Inspection>,
    token: Option<String>,
) -> impl Fn(TcpStream, u16) + Send + use<> {
    let mut filter = egress_filter(context, grant);
    filter.token = token;
    let signer = gpg::is_granted(grant).then(|| context.clone());
    let (context, approvers) = (context.clone(), approvers.clone());
    filter.hold = Some(Box::new(move |caller, refusal, grant| {
        approvers.hold(context.rules().policy(), caller, refusal, grant)
    }));
    filter.inspection = inspection;
    let filter = Arc::new(filter);
    move |connection, port| {
        let (filter, signer) = (filter.clone(), signer.clone());
        serve_on_thread(move || match (port, signer) {
            (PROXY_PORT, _) => ambit_proxy::serve(connection, &filter),
            (gpg::PORT, Some(context)) => gpg::serve(&context, &connection),
            _ => ambit_proxy::serve_local(connection, port, &filter),
        });
    }
}

/// If no thread can be started, the connection is dropped and the client sees it close.
pub(super) fn serve_on_thread(serve: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().spawn(serve).or_log("start a thread for a connection");
}
