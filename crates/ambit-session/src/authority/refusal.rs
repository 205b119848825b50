//! Reading a refusal: which access it was, and which command met it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ambit_policy::Access;
use ambit_shell::Command;

/// Commands that only shape another's output, and so are not what needed the grant.
const FILTERS: &[&str] = &[
    "echo", "printf", "true", "false", "head", "tail", "grep", "sort", "uniq", "wc", "tr", "cut", "sleep",
    "timeout", "env",
];

/// The access that a recorded refusal names, unless it is that of running the call.
pub fn access<'a>(kind: &str, target: &'a str) -> Option<Access<'a>> {
    match (kind, target.rsplit_once(':')) {
        ("read", _) => Some(Access::Read(Path::new(target))),
        ("write", _) => Some(Access::Write(Path::new(target))),
        ("connect", _) if target.starts_with('/') => Some(Access::Socket(Path::new(target))),
        // One request was refused, and not its whole host.
        ("connect", _) if target.contains("://") => None,
        ("connect", Some((host, port))) => {
            Some(Access::Connect(host.trim_matches(['[', ']']), port.parse().ok()?))
        }
        _ => None,
    }
}

/// The same, with a private address told apart. The proxy calls that a `connect` too; its remedy tells.
pub fn exact_access<'a>(kind: &str, target: &'a str, remedy: Option<&str>) -> Option<Access<'a>> {
    Some(match access(kind, target)? {
        Access::Connect(host, port) if remedy.is_some_and(|line| line.starts_with("net.private")) => {
            Access::ConnectPrivate(host, port)
        }
        other => other,
    })
}

/// A refusal does not say which command of a script met it: those that name its target, or else all but filters.
pub fn suspects(script: &str, all: &[Command], cwd: &Path, target: &str) -> Vec<Vec<String>> {
    let name = target.rsplit('/').next().and_then(|last| last.split(':').next()).unwrap_or(target);
    let spells = |command: &Command| command.words[1..].iter().any(|word| word.contains(name));
    let mentions = |command: &Command| {
        spells(command) || script.get(command.rest.clone()).is_some_and(|rest| rest.contains(name))
    };
    let starts: BTreeSet<_> =
        all.iter().filter(|command| mentions(command)).map(|command| command.offset).collect();
    // In `echo $(cat ~/notes)`, the name is the inner command's.
    let names = |command: &Command| {
        spells(command) || (mentions(command) && starts.range(command.rest.clone()).next().is_none())
    };
    let candidates = all.iter().filter(|command| !["timeout", "env"].contains(&command.words[0].as_str()));
    let is_named = candidates.clone().any(names);
    let mut commands: Vec<_> = candidates
        .filter(
            |command| if is_named { names(command) } else { !FILTERS.contains(&command.words[0].as_str()) },
        )
        .map(|command| command.words.clone())
        .collect();
    for program in commands.iter_mut().map(|words| &mut words[0]).filter(|program| program.contains('/')) {
        *program = cwd.join(&*program).components().collect::<PathBuf>().display().to_string();
    }
    commands
}
