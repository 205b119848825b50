//! The accesses that a recorded call made, in the terms in which a policy grants them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use ambit_policy::model::Key;
use ambit_policy::{HostPattern, Request};
use ambit_protocol::{Contact, Fact, Signature};
use ambit_sandbox::real;
use ambit_session::paths::from_shell;

use super::call::{PastCall, host_and_port};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    /// `key` is `Read`, `Mask` or `Write`. A summary is a folder that stands for many files beneath it.
    File {
        key: Key,
        path: PathBuf,
        is_summary: bool,
    },
    /// A connection whose requests were not seen.
    Connection {
        host: String,
        port: u16,
        is_forwarded: bool,
    },
    Request {
        host: String,
        port: u16,
        method: String,
        path: String,
    },
    /// `key` is `Sign`, `Login` or `GpgSign`.
    Signature {
        key: Key,
        purpose: String,
    },
}

impl Use {
    /// The server that it reached or logged in to.
    pub fn host(&self) -> Option<(&str, u16)> {
        match self {
            Self::Connection { host, port, .. } | Self::Request { host, port, .. } => Some((host, *port)),
            Self::Signature { key: Key::Login, purpose } => host_and_port(purpose).or(Some((purpose, 22))),
            _ => None,
        }
    }

    /// The request with and without TLS, since the journal does not say which it was.
    pub fn requests(&self) -> Vec<Request> {
        let Self::Request { host, port, method, path } = self else { return Vec::new() };
        [true, false].map(|tls| Request::new(tls, host, *port, method, path)).into()
    }

    pub fn of_contact(contact: &Contact) -> Vec<Self> {
        let Some((host, port)) = host_and_port(&contact.host) else { return Vec::new() };
        let request = |line: &String| {
            let (method, path) = line.split_once(' ')?;
            Some(Self::Request { host: host.into(), port, method: method.into(), path: path.into() })
        };
        match contact.requests.iter().filter_map(request).collect::<Vec<_>>() {
            none if none.is_empty() => {
                vec![Self::Connection { host: host.into(), port, is_forwarded: contact.forwarded }]
            }
            some => some,
        }
    }

    fn of_signature(Signature { grant, purpose, .. }: &Signature) -> Option<Self> {
        let key = *Key::ALL.iter().find(|key| key.to_string() == *grant)?;
        Some(Self::Signature { key, purpose: purpose.clone() })
    }
}

/// As a test would name the access.
impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = |host: &str, port: &u16| HostPattern { host: host.into(), port: Some(*port) };
        match self {
            Self::File { key: Key::Write, path, .. } => write!(f, "write {}", path.display()),
            Self::File { key: Key::Mask, path, .. } => write!(f, "read-masked {}", path.display()),
            Self::File { path, .. } => write!(f, "read {}", path.display()),
            Self::Connection { host, port, .. } => write!(f, "connect {}", server(host, port)),
            Self::Request { host, port, method, path } => {
                write!(f, "request {method} {}{path}", server(host, port))
            }
            Self::Signature { key: Key::Login, purpose } => write!(f, "login {purpose}"),
            Self::Signature { key: Key::GpgSign, purpose } => write!(f, "gpg-sign {purpose}"),
            Self::Signature { purpose, .. } => write!(f, "sign {purpose}"),
        }
    }
}

impl PastCall {
    /// The file that a file tool has read.
    pub(crate) fn file_read(&self) -> Option<PathBuf> {
        let path = self.path.as_deref().filter(|_| !self.failed && !self.was_cut_short)?;
        Some(real(&from_shell(path, &self.cwd)))
    }

    pub(crate) fn uses(&self) -> BTreeSet<Use> {
        let file = |key, path: &Path, files: Option<u64>| Use::File {
            key,
            path: path.into(),
            is_summary: files.is_some(),
        };
        let mut all = BTreeSet::new();
        for observed in self.observed() {
            let reads = observed.reads.iter().map(|read| {
                file(if read.masked { Key::Mask } else { Key::Read }, read.path.as_ref(), read.files)
            });
            all.extend(
                reads.chain(observed.programs.iter().map(|path| file(Key::Read, path.as_ref(), None))),
            );
            all.extend(observed.changes.iter().map(|it| file(Key::Write, it.path.as_ref(), it.files)));
            all.extend(observed.touched.iter().map(|it| file(Key::Write, it.path.as_ref(), it.files)));
            all.extend(observed.contacts.iter().flat_map(Use::of_contact));
            all.extend(observed.signatures.iter().filter_map(Use::of_signature));
        }
        if let Some(path) = self.file_read().filter(|path| !all.contains(&file(Key::Mask, path, None))) {
            all.insert(file(Key::Read, &path, None));
        }
        for fact in &self.facts {
            if let Fact::File(change) = fact {
                all.insert(file(Key::Write, &real(change.path.as_ref()), None));
            }
        }
        all
    }
}
