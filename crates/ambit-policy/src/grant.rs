//! What one call may do, with every variable filled in.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::path::names;
use crate::{Cursor, Glob, HostPattern, List, PathPattern, Source, Sourced};

/// Everything that a call may do. All else is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// Files.
    pub fs: Fs,
    /// Hosts and sockets.
    pub net: Net,
    /// Environment variables.
    pub env: Env,
    /// The lowest of all limits that apply, those of the ceilings included.
    pub limits: Limits,
    /// Grants that must each allow an access too. They have no ceilings of their own.
    pub ceilings: Vec<Grant>,
}

/// The `[fs]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fs {
    /// May be read, listed and run.
    pub read: List<PathPattern>,
    /// May be changed as well.
    pub write: List<PathPattern>,
    /// May be neither read nor changed, whatever is granted.
    pub deny: List<PathPattern>,
    /// May not be changed, whatever is granted.
    pub deny_write: List<PathPattern>,
}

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
}

/// The `[env]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Env {
    /// Names of the user's variables that are handed on.
    pub pass: List<Glob>,
    /// Variables with fixed values.
    pub set: BTreeMap<String, Sourced<String>>,
}

/// The `[limits]` table. Each holds for one call, with all its processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    /// Time from start to end.
    pub timeout: Option<Sourced<Duration>>,
    /// Bytes of memory.
    pub memory: Option<Sourced<u64>>,
    /// Processes at one time.
    pub processes: Option<Sourced<u64>>,
    /// Bytes in any one file that the call writes.
    pub file_size: Option<Sourced<u64>>,
    /// Bytes of output.
    pub output: Option<Sourced<u64>>,
}

/// Something that a call tries. Paths are absolute and free of links and `..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access<'a> {
    /// Reading, listing or running a file.
    Read(&'a Path),
    /// Making, changing or removing a file.
    Write(&'a Path),
    /// Connecting to a host, whose name is in normal form, at a port.
    Connect(&'a str, u16),
    /// The same, where the name resolves to a private address.
    ConnectPrivate(&'a str, u16),
    /// Connecting to a Unix socket made outside the sandbox.
    Socket(&'a Path),
    /// Seeing the user's value of an environment variable.
    Env(&'a str),
}

/// The evaluator's answer, and the line behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// This line grants it.
    Allowed(&'a Source),
    /// This line denies it.
    Denied(&'a Source),
    /// No line grants it.
    NotGranted,
    /// The policy grants it, but a ceiling does not; this is the ceiling's deny, if it has one.
    AboveCeiling(Option<&'a Source>),
}

impl<'a> Answer<'a> {
    /// Whether the access may go ahead.
    pub fn is_allowed(self) -> bool {
        matches!(self, Self::Allowed(_))
    }

    /// The line that decided, if one did.
    pub fn source(self) -> Option<&'a Source> {
        match self {
            Self::Allowed(source) | Self::Denied(source) => Some(source),
            Self::NotGranted => None,
            Self::AboveCeiling(source) => source,
        }
    }
}

impl Grant {
    /// Decides one access.
    pub fn check(&self, access: Access<'_>) -> Answer<'_> {
        let own = self.check_alone(access);
        if !own.is_allowed() {
            return own;
        }
        let refusal =
            self.ceilings.iter().map(|ceiling| ceiling.check_alone(access)).find(|a| !a.is_allowed());
        refusal.map_or(own, |refusal| Answer::AboveCeiling(refusal.source()))
    }

    /// The same evaluator for files, standing at `/`, for walking a tree one name at a time.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(self)
    }

    fn check_alone(&self, access: Access<'_>) -> Answer<'_> {
        let Self { fs, net, env, .. } = self;
        let (denied, granted) = match access {
            Access::Read(path) => path_sources(path, &[&fs.deny], &[&fs.write, &fs.read]),
            Access::Write(path) => path_sources(path, &[&fs.deny, &fs.deny_write], &[&fs.write]),
            Access::Socket(path) => path_sources(path, &[&fs.deny], &[&net.sockets]),
            Access::Connect(host, port) => {
                (host_source(&net.deny, host, port), host_source(&net.allow, host, port))
            }
            Access::ConnectPrivate(host, port) => (
                host_source(&net.deny, host, port),
                host_source(&net.allow, host, port).and(host_source(&net.private, host, port)),
            ),
            Access::Env(name) => {
                (None, env.pass.find(|glob| glob.matches(name.as_bytes())).map(|e| &e.source))
            }
        };
        denied.map(Answer::Denied).or(granted.map(Answer::Allowed)).unwrap_or(Answer::NotGranted)
    }
}

fn path_sources<'a>(
    path: &Path,
    denies: &[&'a List<PathPattern>],
    grants: &[&'a List<PathPattern>],
) -> (Option<&'a Source>, Option<&'a Source>) {
    let path: Vec<&[u8]> = names(path).collect();
    let first = |lists: &[&'a List<PathPattern>]| {
        lists
            .iter()
            .find_map(|list| list.find(|pattern| pattern.covers_names(&path)))
            .map(|entry| &entry.source)
    };
    (first(denies), first(grants))
}

fn host_source<'a>(list: &'a List<HostPattern>, host: &str, port: u16) -> Option<&'a Source> {
    list.find(|pattern| pattern.matches(host, port)).map(|entry| &entry.source)
}
