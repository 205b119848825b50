//! Guesses which command of a script was refused.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ambit_shell::Command;

/// Commands that only filter or wrap another, and so are unlikely to be what needed the grant.
const FILTERS: &[&str] = &[
    "echo", "printf", "true", "false", "head", "tail", "grep", "sort", "uniq", "wc", "tr", "cut", "sleep",
    "timeout", "env",
];

/// A refusal does not say which command caused it. Returns those that mention `target`, or else all but the filters.
pub fn suspects(script: &str, all: &[Command], cwd: &Path, target: &str) -> Vec<Vec<String>> {
    let name = target.rsplit('/').next().and_then(|last| last.split(':').next()).unwrap_or(target);
    let spells = |command: &Command| command.words[1..].iter().any(|word| word.contains(name));
    let mentions = |command: &Command| {
        spells(command) || script.get(command.rest.clone()).is_some_and(|rest| rest.contains(name))
    };
    let starts: BTreeSet<_> =
        all.iter().filter(|command| mentions(command)).map(|command| command.offset).collect();
    // In `echo $(cat ~/notes)`, the name belongs to the inner command.
    let names = |command: &Command| {
        spells(command) || (mentions(command) && starts.range(command.rest.clone()).next().is_none())
    };
    let candidates = all.iter().filter(|command| !["timeout", "env"].contains(&command.words[0].as_str()));
    let is_named = candidates.clone().any(names);
    let is_filter = |command: &Command| FILTERS.contains(&command.words[0].as_str());
    let suspects = candidates.filter(|command| if is_named { names(command) } else { !is_filter(command) });
    let mut commands: Vec<_> = suspects.map(|command| command.words.clone()).collect();
    for program in commands.iter_mut().map(|words| &mut words[0]).filter(|program| program.contains('/')) {
        *program = cwd.join(&*program).components().collect::<PathBuf>().display().to_string();
    }
    commands
}
