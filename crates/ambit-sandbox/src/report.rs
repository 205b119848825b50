//! What the sandbox reports: refusals, quarantines and warnings.

use std::fmt;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, Answer, Grant, HostPattern, List, PathPattern, Source, Variables};

use crate::remedy::{spell, to_grant};
use crate::widening::Widening;

pub(crate) const ABOVE_CEILING: &str = "That is above the ceiling, which nothing lifts.";

pub(crate) const HELD: &str =
    "The file is as it was, and the change is held for the user: `ambit held` shows it and applies it.";

/// Something that the model and the user should learn. Its text may hold anything that a command chose.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Report {
    /// The policy refused an access.
    Denied(Denial),
    /// A command made a protected path, which has been moved away.
    #[non_exhaustive]
    Quarantined {
        /// The refusal of the path.
        denial: Denial,
        /// Where it is now.
        moved_to: PathBuf,
    },
    /// A command changed a protected file. The real file is as it was, and the change waits for the user.
    Held(Denial),
    /// Anything else.
    Warning(String),
}

/// The kinds of access that can be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeniedAccess {
    /// Reading a file.
    Read,
    /// Changing a file.
    Write,
    /// Connecting to a host or a socket.
    Connect,
    /// Running a command or a tool.
    Run,
}

impl DeniedAccess {
    /// `read`, `write`, `connect` or `run`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Connect => "connect",
            Self::Run => "run",
        }
    }
}

/// One refusal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// What was tried.
    pub access: DeniedAccess,
    /// The path, `HOST:PORT`, `METHOD URL` or command.
    pub target: String,
    /// The line that refuses it. `None` if nothing grants it.
    pub source: Option<Source>,
    /// The policy line that would allow it, if one can.
    pub remedy: Option<String>,
    /// What else explains it, as a sentence.
    pub note: Option<String>,
    /// Whether it was read from a command's output and confirmed by the evaluator, and not seen to happen.
    pub inferred: bool,
    /// See [`Denial::widening`].
    pub(crate) widening: Option<Widening>,
}

impl Denial {
    pub(crate) fn new(access: DeniedAccess, target: String, source: Option<Source>) -> Self {
        Self { access, target, source, remedy: None, note: None, inferred: false, widening: None }
    }

    /// The refusal of one access to a path or a host.
    pub(crate) fn of_access(refused: Widening, source: Option<Source>) -> Self {
        let (access, target) = match &refused {
            Widening::Read(path) => (DeniedAccess::Read, path.display().to_string()),
            Widening::Write(path) => (DeniedAccess::Write, path.display().to_string()),
            Widening::Socket(path) => (DeniedAccess::Connect, path.display().to_string()),
            Widening::Connect(host, port) | Widening::ConnectPrivate(host, port) => {
                (DeniedAccess::Connect, HostPattern { host: host.clone(), port: Some(*port) }.to_string())
            }
            Widening::Request(request) => (DeniedAccess::Connect, request.to_string()),
        };
        Self { widening: Some(refused), ..Self::new(access, target, source) }
    }

    /// The refusal of a host after private data has been read. No approval lifts it.
    pub(crate) fn of_closed_network(grant: &Grant, host: &str, port: u16, cause: &str) -> Self {
        let target = HostPattern { host: host.into(), port: Some(port) }.to_string();
        let (remedy, note) = (
            format!("private.hosts = [{}]", quote(&target)),
            format!("The network is closed, because {cause}."),
        );
        let denial = Self::new(DeniedAccess::Connect, target, grant.marks_private().cloned());
        Self { remedy: Some(remedy), note: Some(note), ..denial }
    }

    /// The access that was refused, as it could be asked for. `None` for a command, an HTTP request or the SSH agent.
    pub fn widening(&self) -> Option<&Widening> {
        self.widening.as_ref()
    }

    /// Whether it is that of a [`Report::Held`].
    pub fn is_held(&self) -> bool {
        self.note.as_deref() == Some(HELD)
    }

    /// Whether it is one HTTP request that was refused, and not the whole connection.
    pub fn is_request(&self) -> bool {
        self.access == DeniedAccess::Connect && !self.target.starts_with('/') && self.target.contains("://")
    }

    /// The refusal of `access`, unless `grant` allows it.
    pub(crate) fn of(grant: &Grant, access: Access<'_>, variables: &Variables) -> Option<Self> {
        let answer = grant.check(access);
        let (refused, granting) = match access {
            _ if answer.is_allowed() => return None,
            Access::Read(path) => (Widening::Read(path.into()), "fs.read"),
            Access::Write(path) => (Widening::Write(path.into()), "fs.write"),
            Access::Socket(path) => (Widening::Socket(path.into()), "net.sockets"),
            Access::Connect(host, port) => (Widening::Connect(host.into(), port), "net.allow"),
            _ => return None,
        };
        let writes = matches!(refused, Widening::Write(_));
        let (narrow, advice) =
            refused.path().map(|path| to_grant(path, writes, variables)).unwrap_or_default();
        let narrow = narrow.map(|path| format!("{granting} = [{}]", quote(&spell(path, variables))));
        // An exception for a file that does not exist yet lets nothing be created in a protected folder.
        let is_protected = |folder: &&Path| {
            matches!(grant.check(Access::Write(folder)), Answer::Denied(_))
                && grant.check(Access::Read(folder)).is_allowed()
        };
        let spelled = refused.path().map(|path| {
            let folder = path.parent().filter(|_| writes && !path.exists()).filter(is_protected);
            spell(folder.unwrap_or(path), variables)
        });
        let mut denial = Self::of_access(refused, answer.source().cloned());
        let (kind, spelled) = (denial.access, spelled.unwrap_or_else(|| denial.target.clone()));
        let line = |key: &str, prefix: &str| format!("{key} = [{}]", quote(&format!("{prefix}{spelled}")));
        match (answer, access) {
            (Answer::AboveCeiling(_), _) => denial.note = Some(ABOVE_CEILING.into()),
            (Answer::Denied(source), _) if source.is_of_worktree() => {
                denial.note = Some("It lies outside this thread's worktree, and nothing lifts that.".into())
            }
            (Answer::Denied(source), Access::Write(_)) if source.protects_policy() => {
                denial.note = Some("A policy's own files are never writable.".into())
            }
            (Answer::Denied(source), _) if source.hides_secret() => {
                denial.note =
                    Some("It holds a secret that ambit adds to requests, and that no call may see.".into())
            }
            (_, Access::Read(path) | Access::Write(path) | Access::Socket(path)) if is_gpgs(path) => {
                denial.note =
                    Some("git can sign commits and tags with no key in the sandbox, under `gpg.sign`.".into())
            }
            (Answer::Denied(_), Access::Connect(..)) => denial.remedy = Some(line("net.deny", "!")),
            (Answer::Denied(_), Access::Read(path) | Access::Write(path) | Access::Socket(path)) => {
                let covers = |list: &List<PathPattern>| list.find(|pattern| pattern.covers(path)).is_some();
                let granted = match access {
                    Access::Socket(_) => covers(&grant.net.sockets),
                    _ => covers(&grant.fs.write) || (kind == DeniedAccess::Read && covers(&grant.fs.read)),
                };
                let lines = [
                    (!granted).then(|| line(granting, "")),
                    covers(&grant.fs.deny).then(|| line("fs.deny", "!")),
                    (kind == DeniedAccess::Write && covers(&grant.fs.deny_write))
                        .then(|| line("fs.deny_write", "!")),
                ];
                denial.remedy = Some(lines.into_iter().flatten().collect::<Vec<_>>().join(" and "));
            }
            (_, Access::Connect(..)) => denial.remedy = Some(line(granting, "")),
            _ => (denial.remedy, denial.note) = (narrow, advice.map(String::from)),
        }
        Some(denial)
    }
}

fn is_gpgs(path: &Path) -> bool {
    path.iter().any(|name| name == ".gnupg")
}

/// A TOML string.
pub(crate) fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", c as u32),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.access {
            DeniedAccess::Connect if self.is_request() => "request",
            DeniedAccess::Connect => "connect to",
            other => other.name(),
        };
        write!(f, "the policy refuses to {verb} {}: ", self.target)?;
        match &self.source {
            Some(source) => write!(f, "{source} says so.")?,
            None => write!(f, "nothing grants it.")?,
        }
        self.note.iter().try_for_each(|note| write!(f, " {note}"))?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " To allow it, add: {remedy}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denial) | Self::Quarantined { denial, .. } | Self::Held(denial) => denial.fmt(f),
            Self::Warning(text) => f.write_str(text),
        }
    }
}
