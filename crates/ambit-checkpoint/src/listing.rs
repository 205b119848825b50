//! A plan in words, for the user and for the model.

use std::fmt::{self, Display, Write};
use std::path::Path;

use ambit_policy::printable;

use crate::plan::{Change, Conflict, Left};
use crate::tree::{Entry, Gap};
use crate::{Direction, Plan};

/// The most lines of each kind in the user's list, and in what the model is told.
const SHOWN: usize = 200;
const TOLD: usize = 30;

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
        section(f, "", changes(false), SHOWN)?;
        section(f, "\nThese would lose edits that may be yours:", changes(true), SHOWN)?;
        section(f, "\nThese changed too, but stay as they are:", self.left_lines(), SHOWN)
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
        let _ = section(&mut text, " What was done:", changes, TOLD);
        let _ = section(&mut text, "\nNot changed:", self.left_lines(), TOLD);
        text + "\nRead a file again before you rely on it."
    }

    fn left_lines(&self) -> impl Iterator<Item = String> {
        self.left.iter().map(|(path, why)| format!("{} ({})", name(path), reason(*why)))
    }
}

fn section(
    out: &mut impl Write,
    heading: &str,
    lines: impl Iterator<Item = String>,
    most: usize,
) -> fmt::Result {
    let mut lines = lines.peekable();
    out.write_str(if lines.peek().is_some() { heading } else { "" })?;
    lines.by_ref().take(most).try_for_each(|line| write!(out, "\n  {line}"))?;
    match lines.count() {
        0 => Ok(()),
        more => write!(out, "\n  and {more} more"),
    }
}

/// A name can hold line breaks and escape sequences.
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
            Some(Conflict::Meanwhile) => " (changed during the turn, but not while a call ran)",
            Some(Conflict::Unfinished) => " (ambit was killed, so later edits cannot be told apart)",
            Some(Conflict::Uncopied) => " (what is there now cannot be copied, and would be gone for good)",
        }
}

fn reason(why: Left) -> &'static str {
    match why {
        Left::Uncovered(Gap::Ignored) => "ignored by git",
        Left::Uncovered(Gap::Hidden) => "the policy hides it",
        Left::Uncovered(Gap::Large) => "too large to copy",
        Left::Uncovered(Gap::Unreadable) => "could not be read",
        Left::Uncovered(Gap::Special) => "a pipe, socket or device",
        Left::Uncovered(Gap::Deep) => "nested too deeply",
        Left::Uncovered(Gap::Apart) => "git's or ambit's own",
        Left::Uncovered(Gap::Key) => "holds an API key",
        Left::Protected => "the policy protects it",
        Left::MovedIn => "moved here from a place that is not covered",
        Left::InUse => "holds other files",
        Left::Blocked => "a folder above it has been replaced",
        Left::Kept => "edited by the user",
        Left::Failed => "could not be changed",
    }
}
