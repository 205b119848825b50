//! Patterns over HTTP requests.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::invalid;
use crate::host::same_host;
use crate::model::{check_size, steps};
use crate::{Clause, Diagnostic, HostPattern, PathPattern, Secret, Segment, Source, Sourced};

/// One path of a `[[net.http]]` table, with the table's other keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HttpPattern {
    /// Whether the server is reached over TLS.
    pub tls: bool,
    /// The server.
    pub host: HostPattern,
    /// In upper case. `*` stands for every method.
    pub methods: Vec<String>,
    /// Matched against each way in which a server may read a request's path.
    pub path: PathPattern,
    /// What is added to a request that matches.
    pub secret: Option<Secret>,
}

/// One HTTP request, as far as a policy looks at it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Request {
    /// Whether it goes over TLS.
    pub tls: bool,
    /// In normal form.
    pub host: String,
    /// The server's port.
    pub port: u16,
    /// As it is sent.
    pub method: String,
    /// As it is sent, without the query.
    pub path: String,
}

impl HttpPattern {
    /// Whether it applies to `port` on `host`. All names of loopback count as one host.
    pub fn is_for(&self, host: &str, port: u16) -> bool {
        self.host.matches(host, port)
            || (same_host(&self.host.host, host) && self.host.matches(&self.host.host, port))
    }

    /// Whether it matches `request`, if the server reads its path as `reading`.
    pub fn matches(&self, request: &Request, reading: &str) -> bool {
        self.tls == request.tls
            && self.is_for(&request.host, request.port)
            && self.methods.iter().any(|method| method == "*" || *method == request.method)
            && self.path.covers(Path::new(reading))
    }

    /// The one request that it names, if it has no wildcard.
    pub fn as_request(&self) -> Option<Request> {
        let ([method], (path, [])) = (&self.methods[..], self.path.split()) else { return None };
        Some(Request::new(self.tls, &self.host.host, self.host.port?, method, path.to_str()?))
    }

    /// Reads `METHOD URL`.
    pub(crate) fn parse_request(text: &str) -> Result<Self, Diagnostic> {
        let (verb, url) = text.split_once(char::is_whitespace).unwrap_or(("", text));
        let Some((scheme, rest)) = url.trim().split_once("://").filter(|_| !verb.is_empty()) else {
            return Err(invalid("expected a method and a URL", "write, say, `GET https://example.com/path`"));
        };
        let rest = rest.split(['?', '#']).next().unwrap_or(rest);
        let (authority, path) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        let (tls, host) = server(&format!("{scheme}://{authority}"))?;
        let path = paths(path)?.swap_remove(0);
        Ok(Self { tls, host, methods: vec![method(verb)?], path, secret: None })
    }
}

/// Reads the `host` of a table: whether it has TLS, and where it is.
pub(crate) fn server(text: &str) -> Result<(bool, HostPattern), Diagnostic> {
    check_size(text)?;
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let tls = scheme.eq_ignore_ascii_case("https");
    if !tls && !scheme.eq_ignore_ascii_case("http") {
        Err(invalid(format!("`{scheme}` is not HTTP"), "write the host alone, or use `net.allow`"))
    } else if rest.starts_with('$') {
        Err(invalid("`net.http` takes no variable for its host", "name the host"))
    } else if rest.contains('@') {
        Err(invalid("a host takes no login", "give it as `user` and `secret`"))
    } else if let Some((_, path)) = rest.split_once('/').filter(|(_, path)| !path.is_empty()) {
        Err(invalid("a host takes no path", format!("move it to `paths = [\"/{path}\"]`")))
    } else {
        Ok((tls, HostPattern::parse_or(rest.trim_end_matches('/'), if tls { 443 } else { 80 })?))
    }
}

pub(crate) fn method(text: &str) -> Result<String, Diagnostic> {
    let is_word =
        (1..=32).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-');
    if is_word || text == "*" {
        return Ok(text.to_ascii_uppercase());
    }
    Err(invalid(format!("`{text}` is not a method"), "write one for each entry, such as \"GET\", or \"*\""))
}

/// Reads one entry of `paths`, giving a pattern for each of its readings.
pub(crate) fn paths(text: &str) -> Result<Vec<PathPattern>, Diagnostic> {
    check_size(text)?;
    if text.contains(['?', '#']) {
        return Err(invalid("a path takes no query", "remove it: a path covers every query"));
    }
    let readings = readings(&format!("/{text}"))
        .map_err(|why| invalid(format!("this path {why}"), "write it plainly"))?;
    let pattern = |reading: &String| {
        Ok(PathPattern::new(Path::new("/"), steps(reading.split('/').filter(|name| !name.is_empty()))?))
    };
    readings.iter().map(pattern).collect()
}

/// The ways in which a server may interpret a path, each percent-decoded. The first is the strictest.
///
/// Servers disagree on whether `%2F` and `\` separate segments, and on whether `;` ends one. A request is allowed
/// only if every reading is. A path that could escape its prefix gives an error, worded to follow "this path".
pub fn readings(path: &str) -> Result<Vec<String>, &'static str> {
    let rest = path.strip_prefix('/').ok_or("does not start with `/`")?;
    let names: Vec<String> = rest.split('/').map(unescape).collect::<Result<_, _>>()?;
    let mut all = Vec::new();
    for (splits, cuts) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut reading = String::new();
        for name in names.iter().flat_map(|name| name.split(move |c| splits && (c == '/' || c == '\\'))) {
            let name = if cuts { name.split(';').next().unwrap_or(name) } else { name };
            if matches!(name.trim_end(), "." | "..") {
                return Err("holds `.` or `..`");
            }
            if !name.is_empty() {
                reading += &format!("/{}", name.replace('/', "%2F"));
            }
        }
        if !all.contains(&reading) {
            all.push(reading);
        }
    }
    Ok(all)
}

fn unescape(name: &str) -> Result<String, &'static str> {
    let mut parts = name.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
        bytes.push(digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).ok_or("has a stray `%`")?);
        bytes.extend(&part.as_bytes()[2..]);
    }
    let name = String::from_utf8(bytes).map_err(|_| "is not UTF-8")?;
    let lower = name.to_ascii_lowercase();
    if name.contains(char::is_control) {
        Err("holds a control character")
    } else if ["%2e", "%2f", "%5c", "%25"].iter().any(|escape| lower.contains(escape)) {
        Err("is escaped twice")
    } else {
        Ok(name)
    }
}

/// `https://example.com`, with the port unless it is the usual one.
fn origin(tls: bool, host: &HostPattern) -> String {
    let (scheme, usual) = if tls { ("https", ":443") } else { ("http", ":80") };
    let host = host.to_string();
    format!("{scheme}://{}", host.strip_suffix(usual).unwrap_or(&host))
}

impl Request {
    /// A request to `host`, which is in [normal form](crate::normal_host), for a `path` that has no query.
    pub fn new(tls: bool, host: &str, port: u16, method: &str, path: &str) -> Self {
        Self { tls, host: host.into(), port, method: method.into(), path: path.into() }
    }

    /// Reads `METHOD URL` as a request is displayed. Nothing in it is a wildcard.
    pub fn parse(text: &str) -> Option<Self> {
        let (verb, url) = text.split_once(' ')?;
        let after_scheme = url.find("://")? + 3;
        let (origin, path) = url.split_at(after_scheme + url[after_scheme..].find('/')?);
        let (tls, host) = server(origin).ok()?;
        let is_exact = verb != "*" && !host.host.contains('*') && !path.contains(['?', '#']);
        (is_exact && method(verb).ok()? == verb && readings(path).is_ok()).then_some(())?;
        Some(Self::new(tls, &host.host, host.port?, verb, path))
    }

    /// The clauses of `net.http` that allow this request, and no path beneath it. They add no secret.
    #[doc(hidden)]
    pub fn clauses(&self, source: &Source) -> Vec<Clause<HttpPattern>> {
        let entry = |reading: &str, rest: Option<Segment>| {
            let host = HostPattern { host: self.host.clone(), port: Some(self.port) };
            let (methods, path) = (vec![self.method.clone()], PathPattern::new(reading.as_ref(), rest));
            let value = HttpPattern { tls: self.tls, host, methods, path, secret: None };
            vec![Sourced { value, source: source.clone() }]
        };
        let clause = |reading: &String| Clause {
            include: entry(reading, None),
            except: entry(reading, Some(Segment::new("*"))),
        };
        readings(&self.path).unwrap_or_default().iter().map(clause).collect()
    }

    /// Its scheme, host and port, as the `host` of a table would have them.
    pub fn origin(&self) -> String {
        origin(self.tls, &HostPattern { host: self.host.clone(), port: Some(self.port) })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.origin(), self.path)
    }
}

impl fmt::Display for HttpPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: Vec<String> = self.path.segments().iter().map(Segment::spelling).collect();
        write!(f, "{} {}/{}", self.methods.join(","), origin(self.tls, &self.host), path.join("/"))?;
        self.secret.iter().try_for_each(|secret| write!(f, " with {secret}"))
    }
}

#[cfg(test)]
mod tests {
    use super::readings;

    #[test]
    fn a_path_has_every_reading_that_a_server_might_give_it() {
        assert_eq!(readings("/a//%62/").unwrap(), ["/a/b"]);
        assert_eq!(readings("/@scope%2fname").unwrap(), ["/@scope%2Fname", "/@scope/name"]);
        assert_eq!(readings("/admin;x/y").unwrap(), ["/admin;x/y", "/admin/y"]);
        assert_eq!(readings("/a\\b").unwrap(), ["/a\\b", "/a/b"]);
    }

    #[test]
    fn a_path_that_could_lead_anywhere_has_none() {
        for path in [
            "a",
            "*",
            "/a/../b",
            "/./a",
            "/a/%2e%2E/b",
            "/a/..%2fb",
            "/a/..;/b",
            "/a\\..\\b",
            "/a/..%20/b",
            "/%252e%252e",
            "/a%00",
            "/%c0%ae",
            "/%u002e",
            "/%",
            "/%+1",
            "/%é",
        ] {
            assert!(readings(path).is_err(), "{path}");
        }
    }
}
