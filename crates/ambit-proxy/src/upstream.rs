//! The user's own proxy, as the usual variables name it.

use std::io::{self, BufReader, Write};
use std::net::{IpAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use httparse::EMPTY_HEADER;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use crate::address::Target;
use crate::message::{MAX_HEADERS, invalid, read_head};
use crate::network::{Network, connect_any};
use crate::relay::HANDSHAKE_TIMEOUT;
use crate::socks;

/// What a client asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// One plain HTTP request.
    Http,
    /// A stream of bytes.
    Tunnel,
}

/// An open connection that leads to a target.
pub(crate) struct Route<'a> {
    pub stream: TcpStream,
    /// Set when the stream ends at an HTTP proxy that expects a whole request, not at the target.
    pub via: Option<&'a Proxy>,
}

/// Which proxy serves which target. The default is none at all.
///
/// A variable that cannot be used fails the connections that it should have served: they never go direct.
#[derive(Clone, Default)]
pub struct Upstream {
    http: Option<Result<Proxy, String>>,
    tunnel: Option<Result<Proxy, String>>,
    bypass: Vec<String>,
}

impl Upstream {
    /// Reads `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`, in lower case and then upper.
    pub fn from_env(variable: impl Fn(&str) -> Option<String>) -> Self {
        let get = |name: &str| {
            let set = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
            set(name).or_else(|| set(&name.to_uppercase()))
        };
        let proxy = |name: &str| {
            let (name, url) = [name, "all_proxy"].into_iter().find_map(|name| Some((name, get(name)?)))?;
            // The value may hold a password, so the message leaves it out.
            let unusable = || format!("ambit cannot use ${name}: it must be an http:// or socks5:// address");
            Some(Proxy::parse(url.trim()).ok_or_else(unusable))
        };
        let bypass = get("no_proxy").unwrap_or_default().to_lowercase();
        let bypass = bypass.split([',', ' ']).filter(|entry| !entry.is_empty()).map(String::from).collect();
        Self { http: proxy("http_proxy"), tunnel: proxy("https_proxy"), bypass }
    }

    pub(crate) fn for_target(&self, target: &Target, scheme: Scheme) -> io::Result<Option<&Proxy>> {
        let proxy = if scheme == Scheme::Http { &self.http } else { &self.tunnel };
        let proxy = proxy.as_ref().filter(|_| !self.bypass.iter().any(|entry| bypasses(entry, target)));
        proxy.map(|proxy| proxy.as_ref().map_err(invalid)).transpose()
    }
}

fn bypasses(entry: &str, target: &Target) -> bool {
    if let (Ok(range), Ok(address)) = (entry.parse::<IpNet>(), target.host().parse::<IpAddr>()) {
        return range.contains(&address);
    }
    let name = entry.trim_start_matches(['*', '.']);
    let listed = Target::new(name, target.port()).or_else(|| Target::parse(name, None));
    entry == "*"
        || listed.is_some_and(|listed| {
            let before = target.host().strip_suffix(listed.host());
            listed.port() == target.port() && before.is_some_and(|b| b.is_empty() || b.ends_with('.'))
        })
}

#[derive(Clone)]
pub(crate) struct Proxy {
    address: Target,
    socks: bool,
    login: Option<socks::Login>,
}

impl Proxy {
    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (socks, port) = match scheme.to_lowercase().as_str() {
            "http" => (false, 80),
            "socks5" | "socks5h" => (true, 1080),
            _ => return None,
        };
        let (login, address) =
            rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let login = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (percent_decode_str(user).collect(), percent_decode_str(password).collect())
        });
        Some(Self { address: Target::parse(address.trim_end_matches('/'), Some(port))?, socks, login })
    }

    /// The header line that logs in, or nothing.
    pub fn authorization(&self) -> String {
        self.login.as_ref().map_or_else(String::new, |(user, password)| {
            let encoded = BASE64_STANDARD.encode([&user[..], b":", password].concat());
            format!("Proxy-Authorization: Basic {encoded}\r\n")
        })
    }

    pub fn open(&self, network: &dyn Network, target: &Target, scheme: Scheme) -> io::Result<Route<'_>> {
        let attempt = || {
            let host = self.address.host();
            let addresses = host.parse().map(|address| vec![address]).or_else(|_| network.resolve(host))?;
            let stream = connect_any(network, &addresses, self.address.port())?;
            if !self.socks && scheme == Scheme::Http {
                return Ok(Route { stream, via: Some(self) });
            }
            stream.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
            if self.socks {
                socks::request(&stream, target, self.login.as_ref())?;
            } else {
                request_tunnel(&stream, target, &self.authorization())?;
            }
            stream.set_read_timeout(None)?;
            Ok(Route { stream, via: None })
        };
        attempt().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("upstream proxy {}: {error}", self.address))
        })
    }
}

/// Asks the HTTP proxy at the other end of `stream` for a tunnel to `target`.
fn request_tunnel(mut stream: &TcpStream, target: &Target, authorization: &str) -> io::Result<()> {
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n");
    stream.write_all(request.as_bytes())?;
    // Byte by byte, because what follows the head belongs to the client.
    let head = read_head(&mut BufReader::with_capacity(1, stream))?;
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(&head).ok().and(response.code) {
        Some(200..300) => Ok(()),
        Some(code) => Err(invalid(format!("it answered with status {code}"))),
        None => Err(invalid("its answer is not HTTP")),
    }
}
