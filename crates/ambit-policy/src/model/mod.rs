//! A policy as it is written, with its variables unbound. This module is internal and its enums are exhaustive, so
//! that ambit's analyses stop compiling when the language grows.

mod command;
mod limit;
mod pattern;
mod template;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use command::{Command, split_words};
pub use limit::Limit;
pub use pattern::{PathExpr, Pattern};
pub use template::Template;
pub(crate) use {command::words, pattern::check_size, pattern::steps, pattern::word_glob};

use crate::{Glob, HostPattern, List, Source, Sourced};

/// Whether a call may run. Stricter decisions sort later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Decision {
    /// It runs.
    #[default]
    Allow,
    /// It runs once a person has approved.
    Ask,
    /// It does not run.
    Forbid,
}

impl Decision {
    /// Every decision, the strictest last.
    pub const ALL: [Self; 3] = [Self::Allow, Self::Ask, Self::Forbid];

    /// The word for it in a policy.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Forbid => "forbid",
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Read,
    Write,
    Deny,
    DenyWrite,
    Mask,
    /// `net.allow`
    Connect,
    /// `net.deny`
    DenyConnect,
    Private,
    Sockets,
    Pass,
    Forward,
    Publish,
    /// `[[net.http]]`, with one clause for each table
    Http,
    Sign,
    Login,
    GpgSign,
    GitSettings,
    Search,
    PrivatePaths,
    PrivateTools,
    PrivateHosts,
    /// `record.reads`
    Record,
}

impl Key {
    /// Every key, in the order of the reference.
    pub const ALL: &[Self] = &[
        Self::Read,
        Self::Write,
        Self::Deny,
        Self::DenyWrite,
        Self::Mask,
        Self::Connect,
        Self::DenyConnect,
        Self::Private,
        Self::Sockets,
        Self::Forward,
        Self::Publish,
        Self::Http,
        Self::Search,
        Self::Sign,
        Self::Login,
        Self::GpgSign,
        Self::GitSettings,
        Self::Pass,
        Self::PrivatePaths,
        Self::PrivateTools,
        Self::PrivateHosts,
        Self::Record,
    ];

    /// The table, and the key within it.
    pub fn name(self) -> (&'static str, &'static str) {
        match self {
            Self::Read => ("fs", "read"),
            Self::Write => ("fs", "write"),
            Self::Deny => ("fs", "deny"),
            Self::DenyWrite => ("fs", "deny_write"),
            Self::Mask => ("fs", "mask"),
            Self::Connect => ("net", "allow"),
            Self::DenyConnect => ("net", "deny"),
            Self::Private => ("net", "private"),
            Self::Sockets => ("net", "sockets"),
            Self::Pass => ("env", "pass"),
            Self::Forward => ("net", "forward"),
            Self::Publish => ("net", "publish"),
            Self::Http => ("net", "http"),
            Self::Search => ("net", "search"),
            Self::Sign => ("ssh", "sign"),
            Self::Login => ("ssh", "login"),
            Self::GpgSign => ("gpg", "sign"),
            Self::GitSettings => ("git", "settings"),
            Self::PrivatePaths => ("private", "paths"),
            Self::PrivateTools => ("private", "tools"),
            Self::PrivateHosts => ("private", "hosts"),
            Self::Record => ("record", "reads"),
        }
    }

    /// Whether its entries take away rather than grant.
    pub fn denies(self) -> bool {
        matches!(self, Self::Deny | Self::DenyWrite | Self::DenyConnect) || self.restricts_by_marking()
    }

    /// Whether its entries refuse nothing themselves, but make an access close the network or leave a record.
    pub fn restricts_by_marking(self) -> bool {
        matches!(self, Self::PrivatePaths | Self::PrivateTools | Self::Record)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, key) = self.name();
        write!(f, "{table}.{key}")
    }
}

/// The tables `fs`, `net`, `ssh`, `gpg`, `git`, `env` and `limits`, of the base or of one rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    /// The entries of each clause come from one file.
    pub lists: BTreeMap<Key, List<Pattern>>,
    pub set: BTreeMap<String, Sourced<Template>>,
    /// Each in the unit that [`Limit`] names.
    pub limits: BTreeMap<Limit, Sourced<u64>>,
}

impl Permissions {
    pub fn list(&self, key: Key) -> &List<Pattern> {
        static EMPTY: List<Pattern> = List { clauses: Vec::new() };
        self.lists.get(&key).unwrap_or(&EMPTY)
    }

    /// The places that grant something: entries of grant lists, and exceptions to denies.
    pub fn grants(&self) -> impl Iterator<Item = (Key, &Sourced<Pattern>)> {
        self.lists.iter().flat_map(|(&key, list)| {
            let entries =
                list.clauses.iter().flat_map(move |c| if key.denies() { &c.except } else { &c.include });
            entries.map(move |entry| (key, entry))
        })
    }
}

/// A `[[rule]]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// Its `name`, or else its first command or its tool.
    pub name: String,
    /// The reason that it gives.
    pub why: Option<String>,
    pub source: Source,
    /// The tools that it applies to.
    pub tool: Glob,
    /// The commands that it applies to; `None` for every call of its tools.
    #[doc(hidden)]
    pub commands: Option<List<Command>>,
    /// The decision for a matching call, and the line that states it.
    pub decision: Sourced<Decision>,
    /// What it adds to the base. Each list but `net.http` has one clause.
    #[doc(hidden)]
    pub permissions: Permissions,
    /// Reasons for waiving lints, by lint.
    #[doc(hidden)]
    pub waivers: BTreeMap<String, Sourced<String>>,
    /// Its own file and that file's ancestors. A `!` in the rule lifts only the denies of these files.
    #[doc(hidden)]
    pub ancestry: Arc<[Arc<str>]>,
}

impl Rule {
    /// The exceptions by which this rule lifts denies that `file` states in the base under `key`.
    #[doc(hidden)]
    pub fn lifts(&self, key: Key, file: &str) -> &[Sourced<Pattern>] {
        match self.permissions.list(key).clauses.first() {
            Some(own) if key.denies() && self.ancestry.iter().any(|name| **name == *file) => &own.except,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Test {
    pub name: String,
    /// Where it starts.
    pub source: Source,
    pub tool: String,
    /// The command's words, if it names one.
    pub words: Vec<String>,
    pub can: Vec<Sourced<Probe>>,
    pub cannot: Vec<Sourced<Probe>>,
    pub decision: Option<Sourced<Decision>>,
}

/// One access, as a test or a question names it: `read ~/.ssh/id_ed25519`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The list that would grant it.
    pub key: Key,
    /// What is accessed. It has no wildcard.
    pub target: Pattern,
    /// For a request: whether the probe asks if a secret is added, rather than if the request is allowed.
    pub of_secret: bool,
    /// For `send`: the host that the file might reach.
    pub to: Option<HostPattern>,
}

impl Probe {
    /// The word for each kind of access, and the list that would grant it.
    pub const VERBS: [(&str, Key); 15] = [
        ("read", Key::Read),
        ("read-masked", Key::Mask),
        ("write", Key::Write),
        ("connect", Key::Connect),
        ("env", Key::Pass),
        ("request", Key::Http),
        ("secret", Key::Http),
        ("forward", Key::Forward),
        ("publish", Key::Publish),
        ("search", Key::Search),
        ("sign", Key::Sign),
        ("gpg-sign", Key::GpgSign),
        ("login", Key::Login),
        ("configure", Key::GitSettings),
        ("send", Key::PrivatePaths),
    ];
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.key {
            Key::Http if self.of_secret => "secret",
            key => Self::VERBS.iter().find(|(_, own)| *own == key).map_or("connect", |(verb, _)| verb),
        };
        write!(f, "{verb} {}", self.target)?;
        self.to.iter().try_for_each(|host| write!(f, " to {host}"))
    }
}

/// The folder that a built-in file has in a [`Source`].
pub(crate) const BUILT_IN_FOLDER: &str = "<built-in>/";

/// One of the files that a policy is made of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// Its name in each [`Source`]. No two files of a policy share one.
    pub name: Arc<str>,
    /// Its real path; `None` if it is built in or was given as text.
    pub path: Option<PathBuf>,
    /// Its content, without any byte order mark.
    pub text: Arc<str>,
    /// Each entry of its `extends`, and the name of the file that it stands for.
    pub extends: Vec<(Sourced<String>, Arc<str>)>,
    /// Itself and its ancestors.
    pub ancestry: Arc<[Arc<str>]>,
    /// Reasons for waiving lints in this file and its ancestors, by lint.
    pub waivers: BTreeMap<String, Sourced<String>>,
}

impl File {
    /// Whether `name`, the file of a [`Source`], is that of a built-in policy.
    pub fn is_built_in(name: &str) -> bool {
        name.starts_with(BUILT_IN_FOLDER)
    }
}
