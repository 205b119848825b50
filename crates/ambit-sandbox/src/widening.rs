//! What a person lets one call do beyond its grant.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ambit_host::real;
use ambit_policy::model::{Key, Pattern};
use ambit_policy::{Access, Grant, HostPattern, List, PathPattern, Policy, Request, Source, Sourced};
use ambit_sandbox_common::lock;

/// One access beyond a grant. A path is absolute and free of links, and covers everything beneath it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Widening {
    /// Reading.
    Read(PathBuf),
    /// Writing, and with it reading.
    Write(PathBuf),
    /// Connecting to a Unix socket.
    Socket(PathBuf),
    /// Connecting to a host, whose name is in normal form.
    Connect(String, u16),
    /// The same, even if the name leads to a private address.
    ConnectPrivate(String, u16),
    /// Making one request to a host that has HTTP rules. It gets none of their secrets.
    Request(Request),
}

impl Widening {
    /// The access that it allows.
    pub fn access(&self) -> Access<'_> {
        match self {
            Self::Read(path) => Access::Read(path),
            Self::Write(path) => Access::Write(path),
            Self::Socket(path) => Access::Socket(path),
            Self::Connect(host, port) => Access::Connect(host, *port),
            Self::ConnectPrivate(host, port) => Access::ConnectPrivate(host, *port),
            Self::Request(request) => Access::Request(request),
        }
    }

    /// Its path, if it has one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Read(path) | Self::Write(path) | Self::Socket(path) => Some(path),
            Self::Connect(..) | Self::ConnectPrivate(..) | Self::Request(_) => None,
        }
    }

    /// The same access to what its path really leads to.
    #[must_use]
    pub fn resolved(self) -> Self {
        match self {
            Self::Read(path) => Self::Read(real(&path)),
            Self::Write(path) => Self::Write(real(&path)),
            Self::Socket(path) => Self::Socket(real(&path)),
            host => host,
        }
    }

    /// Adds the access to `grant`, but not to its ceilings. A deny is lifted only if it covers the target itself, so
    /// that the secrets inside an approved folder stay denied.
    pub(crate) fn apply(&self, grant: &mut Grant) {
        if let Self::Read(path) | Self::Write(path) = self
            && !path.is_file()
        {
            grant.guard_tree(&PathPattern::new(path, []), matches!(self, Self::Write(_)));
        }
        if let Self::Read(path) | Self::Write(path) = self {
            grant.record.granted.push(PathPattern::new(path, []), source());
        }
        let (fs, net) = (&mut grant.fs, &mut grant.net);
        match self {
            Self::Read(path) | Self::Write(path) | Self::Socket(path) => {
                let pattern = PathPattern::new(path, []);
                let covers = |deny: &PathPattern| deny.covers(path);
                let was_denied = lift(&mut fs.deny, &pattern, covers);
                if matches!(self, Self::Write(_)) {
                    lift(&mut fs.deny_write, &pattern, covers);
                } else if was_denied {
                    // Without the lifted deny, approval to read a file in a writable folder would also allow writing
                    // it.
                    fs.deny_write.push(pattern.clone(), source());
                }
                let list = match self {
                    Self::Read(_) => &mut fs.read,
                    Self::Write(_) => &mut fs.write,
                    _ => &mut net.sockets,
                };
                list.push(pattern, source());
            }
            Self::Connect(host, port) | Self::ConnectPrivate(host, port) => {
                let pattern = HostPattern { host: host.clone(), port: Some(*port) };
                lift(&mut net.deny, &pattern, |deny| deny.matches(host, *port));
                if matches!(self, Self::ConnectPrivate(..)) {
                    net.private.push(pattern.clone(), source());
                }
                net.allow.push(pattern, source());
            }
            Self::Request(request) => net.http.clauses.extend(request.clauses(&source())),
        }
    }
}

/// What approvals have let calls write so far.
#[derive(Default)]
pub(crate) struct ApprovedWrites(Mutex<HashSet<PathPattern>>);

impl ApprovedWrites {
    pub fn note(&self, grant: &Grant) {
        let approved = grant.fs.write.entries().filter(|entry| entry.source == source());
        lock(&self.0).extend(approved.map(|entry| entry.value.clone()));
    }

    pub fn tops(&self) -> Vec<std::path::PathBuf> {
        lock(&self.0).iter().map(|pattern| pattern.split().0).collect()
    }

    pub fn cover(&self, path: &Path) -> bool {
        lock(&self.0).iter().any(|pattern| pattern.covers(path))
    }
}

fn source() -> Source {
    Source { file: "approval".into(), line: 1, column: 2 }
}

/// Makes `target` an exception to each clause that denies it. Returns whether one did.
fn lift<P: Clone>(denies: &mut List<P>, target: &P, covers: impl Fn(&P) -> bool) -> bool {
    let was_denied = denies.find(&covers).is_some();
    for clause in &mut denies.clauses {
        let is_firm = |source: &Source| source.protects_policy() || source.hides_secret();
        if clause.include.iter().any(|deny| covers(&deny.value) && !is_firm(&deny.source)) {
            clause.except.push(Sourced { value: target.clone(), source: source() });
        }
    }
    was_denied
}

/// Whether `wanted` is a server for which the policy has HTTP rules, in its base or in any rule. Approving a connection
/// would allow every request, and bypass those rules.
pub(crate) fn has_http_rules(policy: &Policy, wanted: &Widening) -> bool {
    let (Widening::Connect(host, port) | Widening::ConnectPrivate(host, port)) = wanted else { return false };
    let is_local = |host: &str| {
        host.rsplit('.').next() == Some("localhost")
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback() || address.is_unspecified())
    };
    let is_for_it = |own: &HostPattern| {
        own.matches(host, *port)
            || (is_local(&own.host) && is_local(host) && own.port.is_none_or(|own| own == *port))
    };
    let all = std::iter::once(policy.base()).chain(policy.rules().iter().map(|rule| &rule.permissions));
    all.flat_map(|permissions| permissions.list(Key::Http).entries())
        .any(|entry| matches!(&entry.value, Pattern::Request(request) if is_for_it(&request.host)))
}
