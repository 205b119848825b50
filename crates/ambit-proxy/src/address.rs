//! The normal form of a host, and which addresses are private.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub(crate) use ambit_policy::LOOPBACK_NAMES;

/// Where `localhost` is, whatever a resolver would say.
pub(crate) const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A host in normal form, and a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    host: String,
    port: u16,
}

impl Target {
    /// Normalises `host`: lower case, punycode, no trailing dot, and one spelling for each address, so that
    /// `0x7f.1` is `127.0.0.1`. `None` if it is not a host.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        if port == 0 || host.len() > 1024 || host.contains('%') {
            return None;
        }
        let parsed = host.parse().map(url::Host::Ipv6).or_else(|_| url::Host::parse(host)).ok()?;
        let host = match parsed {
            url::Host::Ipv4(address) => address.to_string(),
            url::Host::Ipv6(address) => address.to_canonical().to_string(),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
                let label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(plain);
                (name.len() <= 253 && name.split('.').all(label)).then(|| name.to_owned())?
            }
        };
        Some(Self { host, port })
    }

    /// Reads `HOST:PORT` or `[ADDRESS]:PORT`. The port may be left out if there is a default.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Option<Self> {
        match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => {
                let well_formed = port.bytes().all(|byte| byte.is_ascii_digit())
                    && (host.starts_with('[') || !host.contains(':'));
                Self::new(host, port.parse().ok().filter(|_| well_formed)?)
            }
            _ => Self::new(authority, default_port?),
        }
    }

    /// The name or address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The value of a `Host` header for plain HTTP.
    pub(crate) fn host_header(&self) -> String {
        let whole = self.to_string();
        whole.strip_suffix(":80").unwrap_or(&whole).to_owned()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Whether an address is anything but a host on the public internet.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
        ),
        IpAddr::V6(address) => match address.segments() {
            // Mapped, NAT64 and 6to4 addresses each carry an IPv4 address.
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => {
                is_private(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            // Teredo hides one.
            [0x2001, 0, ..] => true,
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
}

/// The target and the path of an `http://` URL.
pub(crate) fn split_url(url: &str) -> Option<(Target, String)> {
    let (_, rest) = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
    Some((Target::parse(host, Some(80))?, format!("{}{path}", if path.starts_with('/') { "" } else { "/" })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_has_one_spelling() {
        for (given, normal) in [
            ("Example.COM.:443", "example.com:443"),
            ("bücher.example:443", "xn--bcher-kva.example:443"),
            ("127.1:80", "127.0.0.1:80"),
            ("0x7f.1:80", "127.0.0.1:80"),
            ("2130706433", "127.0.0.1:80"),
            ("[::ffff:127.0.0.1]:80", "127.0.0.1:80"),
            ("[2001:DB8:0::1]", "[2001:db8::1]:80"),
        ] {
            assert_eq!(Target::parse(given, Some(80)).unwrap().to_string(), normal);
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        let hosts =
            ["", "a..b", "a.com..", "a b", "a\0.b", "a%2eb", "me@a.com", "*.a.com", "a\r\nb", "a/b", "::1"];
        for given in
            hosts.map(|host| format!("{host}:80")).iter().map(String::as_str).chain(["a:0", "a:+1", "a"])
        {
            assert_eq!(Target::parse(given, None), None, "{given:?}");
        }
    }

    #[test]
    fn private_ranges_end_where_they_should() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.0 100.127.255.255 127.9.9.9 169.254.7.7 172.16.0.0 172.31.255.255 \
                       192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 fc00::1 fd12::1 fe80::1 ff02::1 \
                       ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1";
        let public = "100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 203.0.113.1 2001:db8::1 \
                      ::ffff:203.0.113.1 64:ff9b::cb00:7101 2002:cb00:7101::";
        for (addresses, want) in [(private, true), (public, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_private(address.parse().unwrap()), want, "{address}");
            }
        }
    }
}
