//! What one call may do, with every variable filled in.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::network::{host_source, server_source};
use crate::path::names;
use crate::tree::Templates;
use crate::{
    Cursor, Glob, Gpg, LOOPBACK_NAMES, List, Net, PathPattern, Private, Record, Request, Source, Sourced, Ssh,
};

/// Everything that a call may do. Anything else is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// Files.
    pub fs: Fs,
    /// Hosts and sockets.
    pub net: Net,
    /// Environment variables.
    pub env: Env,
    /// The user's SSH keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssh: Ssh,
    /// The user's OpenPGP keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpg: Gpg,
    /// The repository's settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Git,
    /// The data that closes the network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: Private,
    /// The reads that are recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub record: Record,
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
    /// Denied files that can be read as a copy with placeholders for their secrets, if only the deny prevents
    /// reading.
    #[serde(default, skip_serializing_if = "List::is_empty")]
    pub mask: List<PathPattern>,
    #[serde(skip)]
    pub(crate) templates: Templates,
}

/// The `[git]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Git {
    /// Names of the repository's settings that may be changed, provided that they cannot run code.
    pub settings: List<Glob>,
}

/// The only settings that `git.settings` can grant. Any other could make git run a program.
pub const HARMLESS_GIT_SETTINGS: &[&str] = &[
    "branch.*.*",
    "fetch.prune",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "remote.*.fetch",
    "remote.*.url",
    "submodule.*.active",
    "submodule.*.url",
    "user.email",
    "user.name",
];

/// Whether `name` is one of [`HARMLESS_GIT_SETTINGS`].
pub fn is_harmless_git_setting(name: &str) -> bool {
    HARMLESS_GIT_SETTINGS.iter().any(|known| Glob::new(known).matches(name.as_bytes()))
}

/// The `[env]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Env {
    /// Names of the user's variables that are passed to the call.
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
    /// Reading a file, or at least a copy of it with placeholders for its secrets.
    ReadMasked(&'a Path),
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
    /// Connecting to a host at a port directly, as a client that ignores the proxy does.
    Forward(&'a str, u16),
    /// Listening on a port of the host's loopback.
    Publish(u16),
    /// Signing with an SSH key in a namespace, such as `git`.
    Sign(&'a str),
    /// Signing with an OpenPGP key for a purpose, which so far is always `git`.
    GpgSign(&'a str),
    /// Logging in to a host at a port with an SSH key.
    Login(&'a str, u16),
    /// Changing a setting of the repository, whose section and key are in lower case. Only those that are known
    /// to run no code can be granted.
    GitSetting(&'a str),
    /// Making an HTTP request.
    Request(&'a Request),
    /// The same, where the name resolves to a private address.
    RequestPrivate(&'a Request),
    /// Having a secret added to a request. [`Grant::secrets`] says which.
    Secret(&'a Request),
    /// Having the model's provider search the web, in the way `cached` or `live`.
    Search(&'a str),
    /// Reading a file, and then reaching a host at a port. To ask this of a whole thread, in which one call may read
    /// and another connect, put it to [`BoundPolicy::widest`](crate::BoundPolicy::widest).
    Send(&'a Path, &'a str, u16),
}

/// The evaluator's answer, with the line that decided. No variant will be added, so it can be matched exhaustively.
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
        if !own.is_allowed() || matches!(access, Access::Send(..)) {
            return own;
        }
        let refusal =
            self.ceilings.iter().map(|ceiling| ceiling.check_alone(access)).find(|a| !a.is_allowed());
        match (refusal, access) {
            (Some(refusal), _) => Answer::AboveCeiling(refusal.source()),
            // Every layer would add a secret, but they do not agree on which.
            (None, Access::Secret(request)) if self.secrets(request).is_empty() => Answer::AboveCeiling(None),
            (None, _) => own,
        }
    }

    /// Itself, then its ceilings.
    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.ceilings)
    }

    /// The evaluator for files, positioned at `/`, for walking a tree one name at a time.
    #[doc(hidden)]
    pub fn cursor(&self) -> Cursor {
        Cursor::new(self)
    }

    fn check_alone(&self, access: Access<'_>) -> Answer<'_> {
        let Self { fs, net, env, ssh, git, .. } = self;
        let reached =
            |host, port| self.connectable().into_iter().find_map(|list| host_source(list, host, port));
        let hosts = |list, host, port| (host_source(&net.deny, host, port), host_source(list, host, port));
        let (denied, granted) = match access {
            Access::Read(path) => path_sources(path, &[&fs.deny], &[&fs.write, &fs.read]),
            Access::ReadMasked(path) => match path_sources(path, &[&fs.deny], &[&fs.write, &fs.read]) {
                (Some(deny), Some(_)) => {
                    fs.mask_source(path).map_or((Some(deny), None), |mask| (None, Some(mask)))
                }
                sources => sources,
            },
            Access::Write(path) => path_sources(path, &[&fs.deny, &fs.deny_write], &[&fs.write]),
            Access::Socket(path) => path_sources(path, &[&fs.deny], &[&net.sockets]),
            Access::Connect(host, port) => (host_source(&net.deny, host, port), reached(host, port)),
            Access::ConnectPrivate(host, port) => {
                let listed = reached(host, port).and(host_source(&net.private, host, port));
                let (denied, forwarded) = hosts(&net.forward, host, port);
                (denied, listed.or(forwarded).or(host_source(&ssh.login, host, port)))
            }
            Access::Forward(host, port) => hosts(&net.forward, host, port),
            Access::Login(host, port) => hosts(&ssh.login, host, port),
            Access::Request(request) if !LOOPBACK_NAMES.contains(&request.host.as_str()) => {
                (server_source(&net.deny, request), self.request_source(request))
            }
            Access::Request(request) | Access::RequestPrivate(request) => {
                (server_source(&net.deny, request), self.private_source(request))
            }
            Access::Secret(request) => (server_source(&net.deny, request), self.secret_source(request)),
            Access::Send(path, host, port) => return self.check_send(path, host, port),
            Access::Publish(port) => (None, name_source(&net.publish, &port.to_string())),
            Access::Search(kind) => (None, name_source(&net.search, kind)),
            Access::Sign(namespace) => (None, name_source(&ssh.sign, namespace)),
            Access::GpgSign(purpose) => (None, name_source(&self.gpg.sign, purpose)),
            Access::GitSetting(name) if !is_harmless_git_setting(name) => (None, None),
            Access::GitSetting(name) => (None, name_source(&git.settings, name)),
            Access::Env(name) => (None, name_source(&env.pass, name)),
        };
        denied.map(Answer::Denied).or(granted.map(Answer::Allowed)).unwrap_or(Answer::NotGranted)
    }
}

impl Fs {
    /// The line that masks a denied file. Files in a denied folder are never masked, nor is the file of a
    /// `net.http` secret.
    fn mask_source(&self, path: &Path) -> Option<&Source> {
        let is_sealed =
            self.deny.find(|deny| path.parent().is_some_and(|folder| deny.covers(folder))).is_some()
                || self.deny.entries().any(|deny| deny.source.hides_secret() && deny.value.covers(path));
        self.mask.find(|mask| mask.covers(path)).filter(|_| !is_sealed).map(|mask| &mask.source)
    }
}

fn path_sources<'a>(
    path: &Path,
    denies: &[&'a List<PathPattern>],
    grants: &[&'a List<PathPattern>],
) -> (Option<&'a Source>, Option<&'a Source>) {
    let path: Vec<&[u8]> = names(path).collect();
    let covers = |pattern: &PathPattern| pattern.covers_names(&path);
    let first = |lists: &[&'a List<_>]| lists.iter().find_map(|list| Some(&list.find(covers)?.source));
    (first(denies), first(grants))
}

fn name_source<'a>(list: &'a List<Glob>, name: &str) -> Option<&'a Source> {
    list.find(|glob| glob.matches(name.as_bytes())).map(|entry| &entry.source)
}

fn is_default<T: Default + PartialEq>(table: &T) -> bool {
    *table == T::default()
}
