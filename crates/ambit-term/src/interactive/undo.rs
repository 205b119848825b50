//! `/diff`, `/undo` and `/redo`.

use ambit_session::undo::{Conflicts, Direction, Plan};
use anyhow::anyhow;

use super::worker::Worker;
use crate::style::PLAIN;
use crate::{Command, Line, Menu, unified};

impl Worker {
    pub fn diff(&mut self) -> anyhow::Result<()> {
        let ((diff, left_out), otherwise) = match self.session.unapplied()? {
            Some(unapplied) => (unapplied, "There is nothing to apply."),
            None => ((self.session.diff()?, Vec::new()), "This thread has changed no file."),
        };
        match diff.is_empty() {
            true => self.ui.note(otherwise),
            false => self.ui.show(unified(&diff)),
        }
        left_out.iter().for_each(|note| self.ui.warn(ambit_policy::printable(note)));
        Ok(())
    }

    /// Shows what would change, and does it if the person agrees or has said `--yes`.
    pub async fn undo(&mut self, command: Command, argument: &str) -> anyhow::Result<()> {
        if !matches!(argument, "" | "--yes") {
            return Err(anyhow!("only `--yes` may follow, which agrees without asking"));
        }
        let (direction, title) = match command {
            Command::Redo => (Direction::Redo, "Bring these changes back?"),
            _ => (Direction::Undo, "Undo these changes?"),
        };
        let plan = self.session.plan_undo(direction)?;
        if self.session.worktree().is_some() && direction == Direction::Undo {
            self.ui.note("This changes the worktree. What /apply has merged stays in your files until the next /apply.");
        }
        let conflicts = if argument.is_empty() {
            self.confirm_undo(&plan, title).await
        } else {
            self.ui.show(Line::each(PLAIN, &plan.to_string()));
            Some(Conflicts::Refuse)
        };
        match conflicts {
            Some(conflicts) => self.ui.note(self.session.undo(&plan, conflicts)?),
            None => self.ui.note("Nothing was changed."),
        }
        Ok(())
    }

    /// Shows a plan, and returns what to do with its conflicts if the person agrees to it.
    pub async fn confirm_undo(&mut self, plan: &Plan, title: &str) -> Option<Conflicts> {
        self.confirm(Line::each(PLAIN, &plan.to_string()), plan.has_conflicts(), title).await
    }

    /// The same, for changes that `intro` describes.
    pub async fn confirm(&mut self, intro: Vec<Line>, has_conflicts: bool, title: &str) -> Option<Conflicts> {
        let choices: &[_] = match has_conflicts {
            false => &[("Yes", Some(Conflicts::Refuse)), ("No", None)],
            true => &[
                ("Yes, but keep the files that I changed since", Some(Conflicts::Keep)),
                ("Overwrite my later edits too", Some(Conflicts::Overwrite)),
                ("No", None),
            ],
        };
        let labels: Vec<_> = choices.iter().map(|(label, _)| *label).collect();
        let menu = Menu::consent(intro, title, &labels);
        self.ui.choose(menu).await.and_then(|at| choices[at].1)
    }
}
