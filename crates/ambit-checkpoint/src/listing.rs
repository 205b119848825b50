//! Describes a plan, for the user and for the model.

use std::fmt::{self, Display};
use std::path::Path;

use ambit_policy::printable;

use crate::git::Role;
use crate::history::Skipped;
use crate::plan::{Change, Conflict, SkipReason};
use crate::tree::Gap;
use crate::{Direction, Plan};

/// The most lines of each kind in the user's list, and in the model's notice.
const SHOWN: usize = 200;
const IN_NOTICE: usize = 30;

impl Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Undo { "undo" } else { "redo" })
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.direction == Direction::Undo { "Undo" } else { "Redo" };
        for turn in self.skipped.iter().take(IN_NOTICE) {
            writeln!(f, "Skipping {turn}.")?;
        }
        if let more @ 1.. = self.skipped.len().saturating_sub(IN_NOTICE) {
            writeln!(f, "Skipping {more} more turns.")?;
        }
        write!(f, "{verb} the turn \"{}\":", printable(&self.label))?;
        if self.changes.is_empty() {
            f.write_str("\n  no file would change")?;
        }
        let changes = |conflicting| self.lines(move |change| change.conflict.is_some() == conflicting, line);
        f.write_str(&section("", changes(false), SHOWN))?;
        f.write_str(&section("\nThese would lose edits that may be yours:", changes(true), SHOWN))?;
        f.write_str(&section("\nThese changed too, but stay as they are:", self.left_lines(), SHOWN))
    }
}

impl Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.has_checkpoint {
            true => "changed nothing that checkpoints cover",
            false => "has no checkpoint, so its changes stay",
        };
        write!(f, "the turn \"{}\", which {why}", printable(&self.label))
    }
}

impl Plan {
    /// A line for each wanted change. git's objects, logs and folders are only counted, and its other files come
    /// last, so that they never push the user's own files off the list.
    fn lines(
        &self,
        is_wanted: impl Fn(&Change) -> bool,
        line: fn(&Path, &Change) -> String,
    ) -> impl Iterator<Item = String> {
        let (mut own, mut of_git, mut count) = (Vec::new(), Vec::new(), 0);
        for (path, change) in self.changes.iter().filter(|(_, change)| is_wanted(change)) {
            match self.role(path) {
                None => own.push(line(path, change)),
                Some(Role::Object | Role::Incidental) => count += 1,
                Some(_) if change.is_folder() => count += 1,
                Some(_) => of_git.push(line(path, change)),
            }
        }
        let counted = (count > 0).then(|| format!("put back {count} of git's objects, logs and folders"));
        own.into_iter().chain(of_git).chain(counted)
    }
    /// What the model is told once the plan's changes are made.
    pub(crate) fn notice(&self) -> String {
        let what = match self.direction {
            Direction::Undo => "undid the changes to files",
            Direction::Redo => "brought back the undone changes to files",
        };
        let mut text = format!("The user {what} of the turn \"{}\".", printable(&self.label));
        text += &section(" What was done:", self.lines(|_| true, action), IN_NOTICE);
        text += &section("\nNot changed:", self.left_lines(), IN_NOTICE);
        text + "\nRead a file again before you rely on it."
    }

    fn left_lines(&self) -> impl Iterator<Item = String> {
        self.left.iter().map(|(path, why)| format!("{} ({})", name(path), reason(*why)))
    }
}

/// The heading and at most `most` lines, or nothing if there are no lines.
fn section(heading: &str, mut lines: impl Iterator<Item = String>, most: usize) -> String {
    let shown: String = lines.by_ref().take(most).map(|line| format!("\n  {line}")).collect();
    match lines.count() {
        _ if shown.is_empty() => shown,
        0 => format!("{heading}{shown}"),
        more => format!("{heading}{shown}\n  and {more} more"),
    }
}

/// Escapes a path for display, because a file name can contain line breaks and terminal escape sequences.
pub(crate) fn name(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn action(path: &Path, change: &Change) -> String {
    let verb = match (&change.now, &change.wanted) {
        (_, None) => "delete ",
        _ if change.conflict == Some(Conflict::Backup) => "create ",
        (None, _) => "restore",
        _ => "revert ",
    };
    format!("{verb} {}{}", name(path), if change.is_folder() { "/" } else { "" })
}

fn line(path: &Path, change: &Change) -> String {
    action(path, change)
        + match change.conflict {
            None => "",
            Some(Conflict::Since) => " (changed since)",
            Some(Conflict::BetweenCalls) => " (changed during the turn, but not while a call ran)",
            Some(Conflict::OthersCommit) => " (it got a commit during a call, but from no command)",
            Some(Conflict::OthersFile) => " (you committed it during the turn)",
            Some(Conflict::Unfinished) => " (ambit was killed, so later edits cannot be told apart)",
            Some(Conflict::Uncopied) => " (what is there now cannot be copied, and would be gone for good)",
            Some(Conflict::ReadOnly) => " (the policy protects it, so a command may not have changed it)",
            Some(Conflict::RunsCode) => " (it can run code, and this is the version from after the turn)",
            Some(Conflict::OtherWorktree) => " (it belongs to another worktree)",
            Some(Conflict::Dependent) => " (it goes with another of these)",
            Some(Conflict::Backup) => " (a branch that keeps your commits if you overwrite)",
        }
}

fn reason(why: SkipReason) -> &'static str {
    match why {
        SkipReason::Uncovered(Gap::Ignored) => "ignored by git, and not copied",
        SkipReason::Uncovered(Gap::Hidden) => "the policy hides it",
        SkipReason::Uncovered(Gap::Large) => "too large to copy",
        SkipReason::Uncovered(Gap::Unreadable) => "could not be read",
        SkipReason::Uncovered(Gap::Special) => "a pipe, socket or device",
        SkipReason::Uncovered(Gap::Deep) => "nested too deeply",
        SkipReason::Uncovered(Gap::Reserved) => "git's or ambit's own",
        SkipReason::Uncovered(Gap::Key) => "holds an API key",
        SkipReason::Protected => "the policy protects it",
        SkipReason::MovedIn => "moved here from a place that is not covered",
        SkipReason::InUse => "holds other files",
        SkipReason::Blocked => "a folder above it has been replaced",
        SkipReason::Kept => "edited by the user",
        SkipReason::Idle => "not copied, and changed while no call ran",
        SkipReason::Committed => "it may hold your commits",
        SkipReason::BranchMoved => "its branch has your commits, which it would stage a revert of",
        SkipReason::Outside => "only an approval or a rule opened it, so it was not copied",
        SkipReason::Failed => "could not be changed",
    }
}
