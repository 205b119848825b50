//! What a grant says of the network.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::host::{LOOPBACK_NAMES, same_host};
use crate::{
    Access, Answer, Glob, Grant, HostPattern, HttpPattern, List, PathPattern, Request, Secret, Source,
    Sourced, readings,
};

/// The `[net]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Net {
    /// May be reached.
    pub allow: List<HostPattern>,
    /// May not be reached, whatever is allowed.
    pub deny: List<HostPattern>,
    /// Names that may resolve to private addresses.
    pub private: List<HostPattern>,
    /// Unix sockets outside the sandbox that may be reached.
    pub sockets: List<PathPattern>,
    /// May be reached without the proxy as well, and at a private address.
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub forward: List<HostPattern>,
    /// Ports of the sandbox that the host's loopback may reach.
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub publish: List<Glob>,
    /// Requests that may be made, and the secrets that are added to them.
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub http: List<HttpPattern>,
    /// The kinds of web search that the model's provider may run.
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub search: List<Glob>,
}

/// The `[ssh]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ssh {
    /// Namespaces in which the user's keys may sign.
    pub sign: List<Glob>,
    /// Hosts that may be reached, at a private address too, and at which the user's keys may log in.
    pub login: List<HostPattern>,
}

/// The `[gpg]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpg {
    /// What the user's OpenPGP keys may sign. `git` stands for commits and tags.
    pub sign: List<Glob>,
}

pub(crate) fn host_source<'a>(list: &'a List<HostPattern>, host: &str, port: u16) -> Option<&'a Source> {
    list.find(|pattern| pattern.matches(host, port)).map(|entry| &entry.source)
}

/// Like [`host_source`], but also tries the other names of loopback.
pub(crate) fn server_source<'a>(list: &'a List<HostPattern>, request: &Request) -> Option<&'a Source> {
    let aliases = LOOPBACK_NAMES.into_iter().filter(|name| same_host(name, &request.host));
    [request.host.as_str()].into_iter().chain(aliases).find_map(|name| host_source(list, name, request.port))
}

impl Grant {
    /// The lists that each let a call connect.
    pub(crate) fn connectable(&self) -> [&List<HostPattern>; 3] {
        [&self.net.allow, &self.net.forward, &self.ssh.login]
    }

    /// Decides access to a service on the host's loopback at `port`, under any of its names. No wildcard grants it.
    pub fn check_loopback(&self, port: u16) -> Answer<'_> {
        let answers = LOOPBACK_NAMES.map(|name| (name, self.check(Access::Connect(name, port))));
        let denied = answers.iter().find(|(_, answer)| !answer.is_allowed() && answer.source().is_some());
        let allowed =
            || answers.iter().find(|(name, answer)| answer.is_allowed() && self.spells_out(name, port));
        let capped = || answers.iter().find(|(_, answer)| *answer == Answer::AboveCeiling(None));
        denied.or_else(allowed).or_else(capped).map_or(Answer::NotGranted, |(_, answer)| *answer)
    }

    /// Whether this grant and each ceiling name `host` literally, or allow it to resolve to a private address.
    pub fn spells_out(&self, host: &str, port: u16) -> bool {
        let is_host = |own: &HostPattern| own.host == host && own.matches(host, port);
        self.layers().all(|layer| {
            layer.connectable().iter().any(|list| list.find(is_host).is_some())
                || layer.check(Access::ConnectPrivate(host, port)).is_allowed()
        })
    }

    /// The entries of `net.forward` that name one service and are allowed.
    pub fn forwards(&self) -> Vec<Sourced<HostPattern>> {
        exact(&self.net.forward, |host, port| self.check(Access::Forward(host, port)).is_allowed())
    }

    /// The entries of `ssh.login` that name one server and are allowed.
    pub fn logins(&self) -> Vec<Sourced<HostPattern>> {
        exact(&self.ssh.login, |host, port| self.check(Access::Login(host, port)).is_allowed())
    }

    /// The entries of `net.publish` that name one port and are allowed.
    pub fn published(&self) -> Vec<Sourced<u16>> {
        let entries = self.net.publish.entries();
        let ports = entries.filter_map(|port| Some(port.with(port.value.as_literal()?.parse().ok()?)));
        distinct(ports.filter(|port| self.check(Access::Publish(port.value)).is_allowed()))
    }

    /// Whether this grant or a ceiling has HTTP rules for a server, so that the proxy must inspect its requests.
    pub fn inspects(&self, host: &str, port: u16, tls: bool) -> bool {
        let mut patterns = self.layers().flat_map(|layer| layer.net.http.entries());
        patterns.any(|entry| entry.value.tls == tls && entry.value.is_for(host, port))
    }

    /// The secrets that go with `request`: those that this grant adds and that every ceiling would add too.
    pub fn secrets(&self, request: &Request) -> Vec<Sourced<&Secret>> {
        let is_sent = |layer: &Self, secret| {
            server_source(&layer.net.deny, request).is_none() && layer.sending(secret, request).is_some()
        };
        let mut secrets = self.own_secrets(request);
        secrets.retain(|secret| self.layers().all(|layer| is_sent(layer, secret.value)));
        secrets
    }

    /// A line of this grant that adds a secret to `request`.
    pub(crate) fn secret_source(&self, request: &Request) -> Option<&Source> {
        self.sending(self.own_secrets(request).first()?.value, request)
    }

    fn sending(&self, secret: &Secret, request: &Request) -> Option<&Source> {
        self.http_source(request, |pattern| pattern.secret.as_ref() == Some(secret))
    }

    fn own_secrets(&self, request: &Request) -> Vec<Sourced<&Secret>> {
        let named = self.net.http.entries().filter(|entry| entry.value.is_for(&request.host, request.port));
        let secrets: BTreeSet<&Secret> = named.filter_map(|entry| entry.value.secret.as_ref()).collect();
        let sent = |value| Some(Sourced { value, source: self.sending(value, request)?.clone() });
        secrets.into_iter().filter_map(sent).collect()
    }

    /// The line that grants `request`, either through `net.http` or by allowing its whole server.
    pub(crate) fn request_source(&self, request: &Request) -> Option<&Source> {
        let whole = || self.connectable().into_iter().find_map(|list| server_source(list, request));
        self.http_source(request, |_| true).or_else(whole)
    }

    /// The line that lets `request` go to a private address.
    pub(crate) fn private_source(&self, request: &Request) -> Option<&Source> {
        let is_address = request.host == "localhost" || request.host.parse::<std::net::IpAddr>().is_ok();
        let names = |own: &HostPattern| is_address && same_host(&own.host, &request.host);
        let whole = self.connectable().into_iter().find_map(|list| {
            Some(&list.find(|own| names(own) && own.matches(&own.host, request.port))?.source)
        });
        let listed = [&self.net.private, &self.net.forward, &self.ssh.login]
            .into_iter()
            .find_map(|list| server_source(list, request));
        self.request_source(request)?;
        listed.or(whole).or_else(|| self.http_source(request, |pattern| names(&pattern.host)))
    }

    /// A line of `net.http` that passes `pick` and matches the request, provided that every reading of the path has
    /// one.
    fn http_source(&self, request: &Request, pick: impl Fn(&HttpPattern) -> bool) -> Option<&Source> {
        let readings = readings(&request.path).ok()?;
        let find = |reading: &String| {
            self.net.http.find(|pattern| pick(pattern) && pattern.matches(request, reading))
        };
        Some(&readings.iter().map(find).collect::<Option<Vec<_>>>()?.first()?.source)
    }
}

fn exact(list: &List<HostPattern>, is_allowed: impl Fn(&str, u16) -> bool) -> Vec<Sourced<HostPattern>> {
    let counts = |HostPattern { host, port }: &HostPattern| {
        !host.starts_with('*') && port.is_some_and(|port| is_allowed(host, port))
    };
    distinct(list.entries().filter(|entry| counts(&entry.value)).cloned())
}

fn distinct<T: Ord>(entries: impl Iterator<Item = Sourced<T>>) -> Vec<Sourced<T>> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by(|a, b| a.value.cmp(&b.value));
    entries.dedup_by(|a, b| a.value == b.value);
    entries
}
