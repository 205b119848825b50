//! Describes a plan, for the user and for the model.

use std::fmt::{self, Display};
use std::path::Path;

use ambit_policy::printable;

use crate::plan::{Change, Conflict, SkipReason};
use crate::tree::{Entry, Gap};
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
        write!(f, "{verb} the turn \"{}\":", printable(&self.label))?;
        if self.changes.is_empty() {
            f.write_str("\n  no file would change")?;
        }
        let changes = |conflicting| {
            self.changes.iter().filter(move |(_, change)| change.conflict.is_some() == conflicting).map(line)
        };
        f.write_str(&section("", changes(false), SHOWN))?;
        f.write_str(&section("\nThese would lose edits that may be yours:", changes(true), SHOWN))?;
        f.write_str(&section("\nThese changed too, but stay as they are:", self.left_lines(), SHOWN))
    }
}

impl Plan {
    /// What the model is told once the plan's changes are made.
    pub(crate) fn notice(&self) -> String {
        let what = match self.direction {
            Direction::Undo => "undid the changes to files",
            Direction::Redo => "brought back the undone changes to files",
        };
        let mut text = format!("The user {what} of the turn \"{}\".", printable(&self.label));
        let changes = self.changes.iter().map(|(path, change)| action(path, change));
        text += &section(" What was done:", changes, IN_NOTICE);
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
        (None, _) => "restore",
        _ => "revert ",
    };
    let is_folder = change.wanted.as_ref().or(change.now.as_ref()).and_then(Entry::tree).is_some();
    format!("{verb} {}{}", name(path), if is_folder { "/" } else { "" })
}

fn line((path, change): (&std::path::PathBuf, &Change)) -> String {
    action(path, change)
        + match change.conflict {
            None => "",
            Some(Conflict::Since) => " (changed since)",
            Some(Conflict::BetweenCalls) => " (changed during the turn, but not while a call ran)",
            Some(Conflict::Unfinished) => " (ambit was killed, so later edits cannot be told apart)",
            Some(Conflict::Uncopied) => " (what is there now cannot be copied, and would be gone for good)",
        }
}

fn reason(why: SkipReason) -> &'static str {
    match why {
        SkipReason::Uncovered(Gap::Ignored) => "ignored by git",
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
        SkipReason::Failed => "could not be changed",
    }
}
