//! Patterns over hosts and ports.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::error::{Diagnostic, invalid};

/// The names of the machine's own loopback, which count as one host.
pub const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub(crate) fn same_host(a: &str, b: &str) -> bool {
    a == b || (LOOPBACK_NAMES.contains(&a) && LOOPBACK_NAMES.contains(&b))
}

/// `HOST:PORT`, where the host may be `*` or start with `*.`, and the port may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostPattern {
    /// In lower-case ASCII, with no trailing dot and no brackets around an IPv6 address.
    pub host: String,
    /// `None` stands for every port.
    pub port: Option<u16>,
}

impl HostPattern {
    /// Whether this matches `port` on `host`, a name in the same normal form.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && match self.host.strip_prefix('*') {
                Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
                None => self.host == host,
            }
    }

    /// Parses a pattern in which a bare host means the port `usual`.
    pub(crate) fn parse_or(text: &str, usual: u16) -> Result<Self, Diagnostic> {
        let pattern = Self::parse(text, false)?;
        Ok(if split_port(text).1.is_some() { pattern } else { Self { port: Some(usual), ..pattern } })
    }

    /// Reads a pattern as a policy spells it. Unless `needs_port`, a bare host means every port.
    pub(crate) fn parse(text: &str, needs_port: bool) -> Result<Self, Diagnostic> {
        if let Some((scheme, rest)) = text.split_once("://") {
            let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
            let authority = authority.rsplit('@').next().unwrap_or(authority);
            let port = match scheme.to_ascii_lowercase().as_str() {
                _ if split_port(authority).1.is_some() => "",
                "http" | "ws" => ":80",
                "ssh" => ":22",
                _ => ":443",
            };
            let help = format!("write \"{authority}{port}\"");
            return Err(invalid("expected a host and port, found a URL", help));
        }
        if let Some((host, _)) = text.split_once('/') {
            let help = format!("a grant covers a whole host, and no range of addresses: write \"{host}\"");
            return Err(invalid("a host takes no path", help));
        }
        let (name, port) = split_port(text);
        let host = match name.strip_prefix("*.") {
            _ if name == "*" => Some(name.to_owned()),
            Some(suffix) => normal_name(suffix).map(|suffix| format!("*.{suffix}")),
            None => normal_host(name),
        };
        let host = host.ok_or_else(|| {
            let help = "write a name, `*.` and a name, an IPv4 address, or an IPv6 address in brackets";
            invalid(format!("`{name}` is not a host"), help)
        })?;
        let port = match port {
            None if needs_port => {
                let help = format!("write \"{name}:443\" for HTTPS, or \"{name}:*\" for every port");
                return Err(invalid(format!("`{name}` has no port"), help));
            }
            None | Some("*") => None,
            Some(port) => Some(port.parse().ok().filter(|port| *port != 0).ok_or_else(|| {
                invalid(format!("`{port}` is not a port"), "write a number from 1 to 65535, or `*`")
            })?),
        };
        Ok(Self { host, port })
    }
}

fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    }
}

/// A host in the form that patterns match, or `None` if it is neither a name nor a plain address.
///
/// Names come out in lower-case punycode with no trailing dot, and IPv6 addresses with no brackets.
pub fn normal_host(host: &str) -> Option<String> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    if let Ok(address) = bare.parse::<Ipv6Addr>() {
        return Some(address.to_canonical().to_string());
    }
    host.parse::<Ipv4Addr>().map(|address| address.to_string()).ok().or_else(|| normal_name(host))
}

fn normal_name(name: &str) -> Option<String> {
    let mut name =
        if name.is_ascii() { name.to_ascii_lowercase() } else { idna::domain_to_ascii(name).ok()? };
    if name.ends_with('.') {
        name.pop();
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    // Resolvers read `127.1` and `0x7f000001` as addresses.
    let last = name.rsplit('.').next()?;
    let is_number = last.bytes().all(|b| b.is_ascii_digit())
        || last.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then_some(name)
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (&self.host, self.port.map_or("*".into(), |port| port.to_string()));
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
