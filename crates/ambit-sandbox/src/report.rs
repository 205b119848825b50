//! What the sandbox has to tell: refusals, quarantines and warnings.

use std::fmt;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, Answer, Grant, Source, Variables};

pub(crate) const ABOVE_CEILING: &str = "That is above the ceiling, which nothing lifts.";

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
}

impl Denial {
    pub(crate) fn new(access: DeniedAccess, target: String, source: Option<Source>) -> Self {
        Self { access, target, source, remedy: None, note: None, inferred: false }
    }

    /// Whether it is one HTTP request that was refused, and not the whole connection.
    pub fn is_request(&self) -> bool {
        self.access == DeniedAccess::Connect && !self.target.starts_with('/') && self.target.contains("://")
    }

    /// The refusal of a connection that did not go through the proxy.
    pub(crate) fn of_direct_connection(grant: &Grant, host: &str, port: u16) -> Self {
        let note = "It is allowed only through the proxy in $HTTPS_PROXY, which this program did not use.";
        let denial =
            Self::of(grant, Access::Connect(host, port), &Variables::default()).unwrap_or_else(|| Self {
                note: Some(note.into()),
                ..Self::new(DeniedAccess::Connect, format!("{host}:{port}"), None)
            });
        // `net.allow` opens the proxy, which does nothing for this program. Only `localhost` needs no more.
        let is_open =
            matches!(grant.check(Access::Connect(host, port)), Answer::NotGranted | Answer::Allowed(_));
        if !is_open || !cfg!(target_os = "linux") || host == "localhost" || host.contains(':') {
            return denial;
        }
        if crate::services::is_stand_in(host) {
            let note =
                "That address stands for a forwarded name: add the name with this port to `net.forward`.";
            return Self { note: Some(note.into()), remedy: None, ..denial };
        }
        let key = if port == 22 { "ssh.login" } else { "net.forward" };
        Self { remedy: Some(format!("{key} = [{}]", quote(&denial.target))), ..denial }
    }

    /// The refusal of `access`, unless `grant` allows it.
    pub(crate) fn of(grant: &Grant, access: Access<'_>, variables: &Variables) -> Option<Self> {
        let answer = grant.check(access);
        let (kind, target, spelled, granting) = match access {
            _ if answer.is_allowed() => return None,
            Access::Read(path) => {
                (DeniedAccess::Read, path.display().to_string(), spell(path, variables), "fs.read")
            }
            Access::Write(path) => {
                (DeniedAccess::Write, path.display().to_string(), spell(path, variables), "fs.write")
            }
            Access::Socket(path) => {
                (DeniedAccess::Connect, path.display().to_string(), spell(path, variables), "net.sockets")
            }
            Access::Connect(host, port) => {
                let target = ambit_policy::HostPattern { host: host.into(), port: Some(port) }.to_string();
                (DeniedAccess::Connect, target.clone(), target, "net.allow")
            }
            _ => return None,
        };
        let mut denial = Self::new(kind, target, answer.source().cloned());
        let line = |key: &str, prefix: &str| format!("{key} = [{}]", quote(&format!("{prefix}{spelled}")));
        match (answer, access) {
            (Answer::AboveCeiling(_), _) => denial.note = Some(ABOVE_CEILING.into()),
            (Answer::Denied(source), Access::Write(_)) if source.protects_policy() => {
                denial.note = Some("A policy's own files are never writable.".into())
            }
            (Answer::Denied(source), _) if source.hides_secret() => {
                denial.note =
                    Some("It holds a secret that ambit adds to requests, and that no call may see.".into())
            }
            (Answer::Denied(_), Access::Connect(..)) => denial.remedy = Some(line("net.deny", "!")),
            (Answer::Denied(_), Access::Read(path) | Access::Write(path) | Access::Socket(path)) => {
                let covers = |list: &ambit_policy::List<ambit_policy::PathPattern>| {
                    list.find(|pattern| pattern.covers(path)).is_some()
                };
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
            _ => denial.remedy = Some(line(granting, "")),
        }
        Some(denial)
    }
}

/// A path as a policy would spell it.
fn spell(path: &Path, variables: &Variables) -> String {
    let under = |(name, spelled): (&str, &str)| {
        let rest = path.strip_prefix(variables.path(name)?).ok()?;
        Some(Path::new(spelled).iter().chain(rest).collect::<PathBuf>())
    };
    [("WORKSPACE", "$WORKSPACE"), ("HOME", "~")]
        .into_iter()
        .find_map(under)
        .as_deref()
        .unwrap_or(path)
        .display()
        .to_string()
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
            Self::Denied(denial) | Self::Quarantined { denial, .. } => denial.fmt(f),
            Self::Warning(text) => f.write_str(text),
        }
    }
}
