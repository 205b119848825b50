//! Gives each forwarded name a loopback address in the sandbox's own `/etc/hosts`, and listens at its port.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::path::Path;
use std::sync::Arc;

use ambit_host::real;
use ambit_policy::{Access, Grant, LOOPBACK_NAMES, Sourced};
use ambit_proxy::{EgressFilter, Target, Upstream};

use super::listeners::{PORT_IS_TAKEN, PROXY_PORT, egress_filter};
use crate::backend::Spec;
use crate::context::RunContext;
use crate::error::{Error, Result};

/// Forwarded names get consecutive addresses, starting with this one.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
/// Each service needs a listener, and all the listeners of a sandbox must fit in one message.
const MAX_SERVICES: usize = 128;

/// Whether `host` is an address of the kind that forwarded names get.
pub(crate) fn is_stand_in(host: &str) -> bool {
    host.parse::<Ipv4Addr>().is_ok_and(|address| address.octets()[..2] == FIRST_ADDRESS.octets()[..2])
}

pub(super) struct Forwards {
    context: Arc<RunContext>,
    targets: BTreeMap<SocketAddrV4, Target>,
    /// A direct route, then one through the user's proxy, which these clients would not use outside either.
    filters: [EgressFilter; 2],
}

impl Forwards {
    pub fn plan(context: &Arc<RunContext>, grant: &Arc<Grant>, spec: &mut Spec) -> Result<Option<Self>> {
        let keyed = |key, list: Vec<_>| list.into_iter().map(move |entry| (key, entry));
        let entries = keyed("net.forward", grant.forwards()).chain(keyed("ssh.login", grant.logins()));
        let (mut names, mut targets) = (BTreeMap::new(), BTreeMap::new());
        let hosts_file = real(Path::new("/etc/hosts"));
        for (count, (key, Sourced { value, source })) in entries.enumerate() {
            let refuse = |remedy: &str| Error::unenforceable(key, &value, &source, remedy);
            let Some(target) = value.port.and_then(|port| Target::new(&value.host, port)) else { continue };
            let next = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + names.len() as u32);
            let address = match value.host.parse::<Ipv4Addr>() {
                _ if count == MAX_SERVICES => return Err(refuse("at most 128 services can be forwarded")),
                _ if LOOPBACK_NAMES.contains(&target.host()) => {
                    if target.port() == PROXY_PORT {
                        return Err(refuse(PORT_IS_TAKEN));
                    }
                    let is_new = !spec.listen_ports.contains(&target.port());
                    let is_allowed = ambit_proxy::check_loopback(grant, target.port()).is_ok();
                    spec.listen_ports.extend((is_new && is_allowed).then_some(target.port()));
                    continue;
                }
                Ok(address) if matches!(address.octets(), [0 | 224.., ..]) || is_stand_in(&value.host) => {
                    return Err(refuse("that address cannot be forwarded: give the host's name"));
                }
                Ok(address) => address,
                Err(_) if !hosts_file.is_file() => {
                    return Err(refuse("this machine has no /etc/hosts: make one"));
                }
                Err(_) => *names.entry(value.host.clone()).or_insert(next),
            };
            targets.insert(SocketAddrV4::new(address, target.port()), target);
        }
        if !names.is_empty() {
            let is_readable = grant.check(Access::Read(&hosts_file)).is_allowed();
            let own = is_readable.then(|| std::fs::read(&hosts_file).ok()).flatten().unwrap_or_default();
            spec.services.stand_ins.push((hosts_file, hosts(&String::from_utf8_lossy(&own), &names)));
        }
        spec.services.forwards = targets.keys().copied().collect();
        Ok((!targets.is_empty()).then(|| {
            let mut filters = [egress_filter(context, grant), egress_filter(context, grant)];
            filters.iter_mut().for_each(|filter| filter.is_forwarded = true);
            filters[0].upstream = Upstream::default();
            Self { context: context.clone(), targets, filters }
        }))
    }

    pub fn serve(&self, client: &TcpStream, address: SocketAddrV4) {
        let Some(target) = self.targets.get(&address) else { return };
        // The client only sees its connection close, so the reason goes into a report.
        if let Err(error) = ambit_proxy::forward(client, target, &self.filters) {
            self.context.warn_once(format!("{target} is granted, but cannot be reached: {error}"));
        }
    }
}

/// The host's own file, with these addresses in place of any that it gives the names.
fn hosts(own: &str, names: &BTreeMap<String, Ipv4Addr>) -> String {
    let ours = names.iter().map(|(name, address)| format!("{address} {name}\n"));
    let theirs = own.lines().filter_map(|line| {
        let words = line.split('#').next()?.split_whitespace();
        let kept: Vec<&str> = words.filter(|word| !names.contains_key(&word.to_ascii_lowercase())).collect();
        (kept.len() > 1).then(|| kept.join(" ") + "\n")
    });
    ours.chain(theirs).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_forwarded_name_has_one_address() {
        let names = [("db".to_owned(), super::FIRST_ADDRESS)].into();
        let own = "127.0.0.1\tlocalhost DB # mine\r\n10.0.0.5 db\n# 10.0.0.6 old\n";
        assert_eq!(super::hosts(own, &names), "127.77.0.1 db\n127.0.0.1 localhost\n");
    }
}
