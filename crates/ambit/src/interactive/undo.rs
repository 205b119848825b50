//! `/diff`, `/undo` and `/redo`.

use ambit_checkpoint::{Conflicts, Direction};
use ambit_term::style::PLAIN;
use ambit_term::{Command, Line, Menu, unified};
use anyhow::anyhow;

use super::worker::Worker;
use crate::failure::Failure;

impl Worker {
    pub fn diff(&mut self) -> Result<(), Failure> {
        match self.session.diff()? {
            diff if diff.is_empty() => self.desk.note("This thread has changed no file."),
            diff => self.desk.show(unified(&diff)),
        }
        Ok(())
    }

    /// Shows what would change, and does it if the person agrees or has said `--yes`.
    pub async fn undo(&mut self, command: Command, argument: &str) -> Result<(), Failure> {
        if !matches!(argument, "" | "--yes") {
            return Err(anyhow!("only `--yes` may follow, which agrees without asking").into());
        }
        let (direction, title) = match command {
            Command::Redo => (Direction::Redo, "Bring these changes back?"),
            _ => (Direction::Undo, "Undo these changes?"),
        };
        let plan = self.session.plan_undo(direction)?;
        let listing = Line::each(PLAIN, &plan.to_string());
        let choices: &[_] = match plan.has_conflicts() {
            false => &[("Yes", Some(Conflicts::Refuse)), ("No", None)],
            true => &[
                ("Yes, but keep the files that I changed since", Some(Conflicts::Keep)),
                ("Overwrite my later edits too", Some(Conflicts::Overwrite)),
                ("No", None),
            ],
        };
        let conflicts = if argument.is_empty() {
            let labels: Vec<_> = choices.iter().map(|(label, _)| *label).collect();
            self.desk.choose(Menu::consent(listing, title, &labels)).await.and_then(|at| choices[at].1)
        } else {
            self.desk.show(listing);
            Some(Conflicts::Refuse)
        };
        match conflicts {
            Some(conflicts) => self.desk.note(self.session.undo(&plan, conflicts)?),
            None => self.desk.note("Nothing was changed."),
        }
        Ok(())
    }
}
