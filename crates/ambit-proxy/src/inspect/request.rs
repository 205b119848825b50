//! Checks one request against the rules, and writes the head that the server gets.

use ambit_policy::{Access, Request, Secret, Sourced, Store, readings};
use httparse::{EMPTY_HEADER, Header};

use super::InspectedConnection;
use crate::address::{LOOPBACK_NAMES, Target, split_url};
use crate::message::{Framing, MAX_HEADERS, finish_head, is, is_kept};
use crate::rejection::{Rejection, bad_request, request_body};
use crate::upstream::Proxy;

/// With these, some servers act on another method or path than the request has.
const OVERRIDES: &[&str] = &[
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-method",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// The proxy writes these itself, or they would name another site on the same server.
const DROPPED: &[&str] = &["expect", "forwarded", "host", "te", "trailer", "x-host", "x-http-host-override"];

/// With these, an answer could hold a secret in a form that is not recognised: compressed, or in parts.
const DISGUISES: &[&str] = &["accept-encoding", "if-range", "range", "request-range"];

pub(super) struct Admitted {
    pub request: Request,
    /// The server, by the name that the request gives it.
    pub target: Target,
    pub body: Framing,
    /// Whether the connections may serve another request.
    pub keep: bool,
    /// Whether the client waits to be asked for the body.
    pub waits: bool,
    /// Whether the server is given secrets, so that its answers are searched for them.
    pub guarded: bool,
    /// Where the secrets of this request came from.
    pub stores: Vec<Store>,
    /// The head from the path on.
    rest: Vec<u8>,
}

impl Admitted {
    pub fn head(&self, via: Option<&Proxy>) -> Vec<u8> {
        let origin = via.map(|_| self.request.origin()).unwrap_or_default();
        let line = self.rest.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let login = via.map(Proxy::authorization).unwrap_or_default();
        let start = format!("{} {origin}", self.request.method);
        [start.as_bytes(), &self.rest[..line], login.as_bytes(), &self.rest[line..]].concat()
    }
}

impl InspectedConnection<'_> {
    pub(super) fn check(&self, head: &[u8]) -> Result<Admitted, Rejection> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(head).map_err(bad_request)?;
        let (Some(method), Some(url), Some(version)) = (parsed.method, parsed.path, parsed.version) else {
            return Err(bad_request("it is incomplete"));
        };
        let headers = &*parsed.headers;
        let body = request_body(headers)?;
        let (target, url) = self.address(url, headers)?;
        let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let is_misframed = version == 0 && body == Framing::Chunked;
        if method.eq_ignore_ascii_case("CONNECT") || url.contains('#') || is_misframed {
            return Err(bad_request("it is not a plain request for a path"));
        }
        refuse_evasion(headers, query)?;
        let mut steps: Vec<char> = path.chars().collect();
        steps.dedup_by(|a, b| (*a, *b) == ('/', '/'));
        let port = target.port();
        let request = Request::new(self.tls, target.host(), port, method, &String::from_iter(steps));
        let grant = &self.filter.grant;
        if let (Err(why), false) =
            (readings(&request.path), grant.check(Access::Request(&request)).is_allowed())
        {
            return Err(bad_request(format!("its path {why}")));
        }
        self.filter.admit(&request, &target).map_err(|failure| Rejection::of(&target, failure))?;

        let secrets = grant.secrets(&request);
        let mut own = grant.net.http.entries().map(|entry| &entry.value);
        let guarded = own.any(|pattern| pattern.secret.is_some() && pattern.is_for(&request.host, port));
        let origin = request.origin();
        let host = origin.split_once("://").map_or("", |(_, host)| host);
        let mut rest = format!("{}{query} HTTP/1.{version}\r\nHost: {host}\r\n", request.path).into_bytes();
        rest.extend(self.secret_headers(&secrets)?.bytes());
        if guarded {
            rest.extend(b"Accept-Encoding: identity\r\n");
        }
        let is_sent = |header: &&Header| {
            !(is_among(header, DROPPED)
                || plain_name(header.name).starts_with("x-forwarded-")
                || (guarded && is_among(header, DISGUISES))
                || secrets.iter().any(|secret| plain_name(&secret.value.header) == plain_name(header.name)))
        };
        let keep = is_kept(version, headers);
        finish_head(&mut rest, headers.iter().filter(is_sent), keep);
        let stores = secrets.iter().map(|secret| secret.value.store.clone()).collect();
        let waits = headers.iter().any(|header| is(header, "expect"));
        Ok(Admitted { request, target, body, keep, waits, guarded, stores, rest })
    }

    /// The server that a request names, which must be that of the connection, and its path and query.
    fn address(&self, url: &str, headers: &[Header]) -> Result<(Target, String), Rejection> {
        let mut hosts = headers.iter().filter(|header| is(header, "host"));
        let only_host = hosts.next().filter(|_| hosts.next().is_none());
        let named = only_host.and_then(|host| str::from_utf8(host.value).ok());
        let named = named.and_then(|host| Target::parse(host.trim(), Some(if self.tls { 443 } else { 80 })));
        let named = named.ok_or_else(|| bad_request("it needs one Host header"))?;
        let (spelled, path) = match split_url(url).filter(|_| !self.tls) {
            Some(both) => both,
            None if url.starts_with('/') => (named.clone(), url.to_owned()),
            None => return Err(bad_request("it is not a plain request for a path")),
        };
        let is_own = |other: &Target| {
            let is_loopback = |target: &Target| LOOPBACK_NAMES.contains(&target.host());
            *other == self.target
                || (other.port() == self.target.port() && is_loopback(other) && is_loopback(&self.target))
        };
        let Some(other) = [&named, &spelled].into_iter().find(|other| !is_own(other)) else {
            return Ok((named, path));
        };
        let message = format!("this connection is for {}, and the request is for {other}", self.target);
        Err(Rejection("421 Misdirected Request", message))
    }

    fn secret_headers(&self, secrets: &[Sourced<&Secret>]) -> Result<String, Rejection> {
        // This is not a 5xx, which package managers retry for minutes, since only the user can fix the cause.
        let fail = |message| Rejection("403 Forbidden", message);
        let mut lines = String::new();
        for (index, Sourced { value: secret, source }) in secrets.iter().enumerate() {
            if let Some(other) = secrets[..index].iter().find(|other| other.value.header == secret.header) {
                let (header, other) = (&secret.header, &other.source);
                return Err(fail(format!(
                    "{other} and {source} both fill `{header}`: keep their paths apart"
                )));
            }
            let value = self.inspection.vault.header_value(secret, &self.inspection.fetch);
            let value = value.map_err(|why| fail(format!("{source} needs {}, but {why}", secret.store)))?;
            lines += &format!("{}: {value}\r\n", secret.header);
        }
        Ok(lines)
    }
}

/// Refuses a request that would have the server do something other than what the rules judge.
fn refuse_evasion(headers: &[Header], query: &str) -> Result<(), Rejection> {
    if headers.iter().any(|header| is_among(header, OVERRIDES)) || overrides_method(query) {
        return Err(bad_request("it overrides its own method or path, by which this server's rules decide"));
    }
    // On this status, clients fall back to plain HTTP if they can. Other upgrades are optional, and are dropped.
    if headers.iter().any(|header| is(header, "upgrade") && header.value.eq_ignore_ascii_case(b"websocket")) {
        let message = "this server has HTTP rules, which could not apply within a WebSocket".into();
        return Err(Rejection("426 Upgrade Required", message));
    }
    Ok(())
}

/// Many servers do not tell `_` from `-`.
fn plain_name(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

fn is_among(header: &Header, names: &[&str]) -> bool {
    names.contains(&plain_name(header.name).as_str())
}

/// Frameworks that let a form choose its method read it from the query too.
fn overrides_method(query: &str) -> bool {
    query.split(['?', '&', ';']).any(|pair| {
        let name = percent_encoding::percent_decode_str(pair.split('=').next().unwrap_or(pair));
        let name = plain_name(&name.decode_utf8_lossy());
        name == "-method" || name == "$httpmethod" || OVERRIDES.contains(&name.as_str())
    })
}
