//! A sandbox's way out to the network: its ports, and the proxy behind them.

use std::net::TcpStream;
use std::sync::Arc;

use ambit_policy::{Grant, LOOPBACK_NAMES};
use ambit_proxy::{Gate, Reason, Upstream};

use crate::setting::Setting;
use crate::{Denial, DeniedAccess, Error, Report, http_rules};

/// Where commands find the proxy. It lies above the range from which the kernel picks free ports.
pub(crate) const PROXY_PORT: u16 = 61080;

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
            Some(PROXY_PORT) => "that port is the sandbox's own proxy: move the service to another",
            Some(port) => {
                ports.extend(ambit_proxy::check_loopback(grant, port).ok().map(|()| port));
                continue;
            }
        };
        let clause = format!("net.allow = [\"{}\"]", entry.value);
        return Err(Error::Unenforceable { clause, line: entry.source.clone(), remedy: remedy.into() });
    }
    ports.extend(http_rules::doors(grant));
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

/// Decides by `grant`, reports what it refuses, and goes on through the user's own proxy.
pub(crate) fn gate(setting: &Arc<Setting>, grant: &Arc<Grant>) -> Gate {
    let reporter = setting.clone();
    let mut gate = Gate::new(grant.clone(), move |refusal| {
        let target = refusal.request.as_ref().map_or_else(|| refusal.target.to_string(), ToString::to_string);
        let denial = Denial::new(DeniedAccess::Connect, target, refusal.source().cloned());
        let note = match refusal.reason {
            Reason::AboveCeiling(_) => Some(crate::report::ABOVE_CEILING.into()),
            Reason::Private => Some("The name is allowed, but it leads to a private address.".into()),
            Reason::NotGranted | Reason::Denied(_) => None,
        };
        reporter.report(Report::Denied(Denial { remedy: refusal.remedy(), note, ..denial }));
    });
    gate.upstream = Upstream::from_env(|name| setting.host.var(name)?.to_str().map(String::from));
    gate
}

/// Serves each connection that leaves the sandbox on a thread of its own.
pub(crate) fn doorman(
    setting: &Arc<Setting>,
    grant: &Arc<Grant>,
    token: Option<String>,
) -> impl Fn(TcpStream, u16) + Send + use<> {
    let mut gate = gate(setting, grant);
    gate.token = token;
    let holder = setting.clone();
    gate.hold = Some(Box::new(move |caller, refusal, grant| {
        holder.tickets.hold(holder.rules().policy(), caller, refusal, grant)
    }));
    gate.inspection = http_rules::inspection(setting, grant);
    let gate = Arc::new(gate);
    move |connection, port| {
        let gate = gate.clone();
        let serve = move || {
            if port == PROXY_PORT {
                ambit_proxy::serve(connection, &gate)
            } else {
                ambit_proxy::serve_local(connection, port, &gate)
            }
        };
        // Without a thread the connection closes, which tells the client.
        let _ = std::thread::Builder::new().spawn(serve);
    }
}
