//! `/rewind`: goes back to an earlier message, with the files as they were then.

use ambit_protocol::one_line;
use ambit_session::Error;
use ambit_session::commands::EarlierMessage;
use ambit_session::undo::{Conflicts, Direction};
use anyhow::{Context, ensure};

use super::resume::age;
use super::worker::Worker;
use crate::render::changes::changed_files;
use crate::style::{DIM, PLAIN, WARNING};
use crate::{Line, Menu, Update};

impl Worker {
    pub async fn rewind(&mut self) -> anyhow::Result<()> {
        let mut messages = self.session.earlier_messages()?;
        ensure!(!messages.is_empty(), "this thread has no message to go back to");
        messages.reverse();
        let choices = messages.iter().map(|message| (one_line(&message.text, 400), age(message.sent)));
        let Some(at) = self.ui.choose(Menu::list("Go back to which message?", choices.collect())).await
        else {
            return Ok(());
        };
        let message = &messages[at];
        let (undos, mut intro) = match self.session.undos_back_to(message) {
            Ok(undos) => (undos, Vec::new()),
            Err(why) => (0, vec![Line::new(DIM, &format!("The files stay as they are: {why}."))]),
        };
        let changed = self.session.changed_since(message.sent).unwrap_or_default();
        intro.extend(changed_files("Since then, the thread has changed", &changed));
        let choices: &[_] = match undos {
            0 => &["Yes", "No"],
            _ => &["Yes, and put the files back too", "Yes, but leave the files as they are", "No"],
        };
        let choice = self.ui.choose(Menu::consent(intro, "Go back to before that message?", choices)).await;
        let is_agreed = choice.is_some_and(|at| at + 1 < choices.len());
        if !is_agreed || (choice == Some(0) && !self.put_files_back(message, undos).await?) {
            self.ui.note("The thread goes on from where it was.");
            return Ok(());
        }
        let kept = self.session.resumable_id().map_or("", |_| " /resume has what came after it.");
        self.session.fork(Some(message), &mut self.link)?;
        self.link.describe(&self.session, true);
        self.ui.note(format!("Went back to before that message.{kept}"));
        self.ui.screen.send(Update::Returned(message.text.clone()));
        Ok(())
    }

    /// Undoes one turn after another. Returns false, with the files as they were, if the user stops at a conflict with
    /// their own edits.
    async fn put_files_back(&mut self, message: &EarlierMessage, undos: usize) -> anyhow::Result<bool> {
        let (edited, mut agreed) = (self.session.conflicts_back_to(message)?, Some(Conflicts::Refuse));
        if !edited.is_empty() {
            let names = edited.iter().map(|path| Line::new(PLAIN, &one_line(&path.to_string_lossy(), 300)));
            let intro = [Line::new(WARNING, "These may hold edits of yours:")].into_iter().chain(names);
            agreed = self.confirm(intro.collect(), true, "Undo these changes?").await;
        }
        if agreed.is_none() {
            return Ok(false);
        }
        for left in (0..undos).rev() {
            let plan = self.session.plan_undo(Direction::Undo)?;
            // A conflict in git's own files shows only once the later turns are undone.
            let conflicts = match plan.conflicts().all(|path| edited.contains(path)) {
                false => self.confirm_undo(&plan, "Undo these changes?").await,
                true => {
                    self.ui.show(Line::each(DIM, &plan.to_string()));
                    agreed
                }
            };
            let Some(conflicts) = conflicts else {
                for waiting in (1..undos - left).rev() {
                    let plan = self.session.plan_undo(Direction::Redo);
                    let redone = plan.and_then(|plan| self.session.undo(&plan, Conflicts::Refuse));
                    redone
                        .with_context(|| format!("the last {waiting} turns are still undone; use /redo"))?;
                }
                return Ok(false);
            };
            match self.session.undo(&plan, conflicts) {
                Ok(summary) => self.ui.note(summary),
                Err(Error::PartlyUndone(summary)) => self.ui.warn(summary),
                Err(error) => return Err(error.into()),
            }
            ensure!(
                self.session.undos_back_to(message)? <= left,
                "that turn is not undone; /undo tries again"
            );
        }
        Ok(true)
    }
}
