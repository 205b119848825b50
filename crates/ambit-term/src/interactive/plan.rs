//! `/plan` and `/review`: turns in which the kernel lets nothing be changed.

use ambit_session::commands::Review;

use super::worker::Worker;
use crate::{Command, Menu, Message, Request, Update};

const ACCEPTED: &str = "The plan is accepted. Carry it out.";

impl Worker {
    /// Turns plan mode on, and sends the task that follows `/plan`. Without a task, turns it on or off.
    pub async fn plan(&mut self, Message { shown, text }: Message) -> anyhow::Result<()> {
        let text = Command::argument(&text).to_owned();
        if text.is_empty() {
            self.ui.screen.send(Update::Taken(shown));
            return self.set_planning(!self.session.is_planning()).await.map(drop);
        }
        match self.set_planning(true).await {
            Ok(true) => self.say(Message { shown, text }).await,
            not_started => {
                self.ui.screen.send(Update::Returned(shown));
                not_started.map(drop)
            }
        }
    }

    /// Returns false if the user interrupted the change.
    pub async fn set_planning(&mut self, is_on: bool) -> anyhow::Result<bool> {
        if is_on == self.session.is_planning() {
            return Ok(true);
        }
        let jobs = self.running_jobs();
        let starting = self.session.set_planning(is_on, &mut self.link);
        let Some(()) = self.ui.attend("Starting the sandbox", starting).await.transpose()? else {
            return Ok(false);
        };
        self.ui.note(match is_on {
            true => "Plan mode is on. No command can write or use the network until you accept a plan.",
            false => "Plan mode is off.",
        });
        self.restarted(jobs);
        Ok(true)
    }

    /// Asks whether to carry out the plan that a turn has just ended with.
    pub async fn offer_plan(&mut self) -> anyhow::Result<()> {
        let choices = ["Yes, leave plan mode and carry it out", "No, keep planning"];
        let menu = Menu { rings: true, ..Menu::consent(Vec::new(), "Accept this plan?", &choices) };
        if self.ui.choose(menu).await == Some(0) && self.set_planning(false).await? {
            self.ui.queue.push_front(Request::Say(Message { shown: ACCEPTED.into(), text: ACCEPTED.into() }));
        }
        Ok(())
    }

    /// Has a second session review the changes, while this one keeps its thread and its running commands.
    pub async fn review(&mut self, argument: &str) -> anyhow::Result<()> {
        let task = self.session.review_task(&Review::of(argument), "")?;
        let Some(reviewer) =
            self.ui.attend("Starting the review", self.session.reviewer()).await.transpose()?
        else {
            return Ok(());
        };
        let own = std::mem::replace(&mut self.session, reviewer);
        self.ui.busy("Reviewing");
        let findings = match self.session.prepare_turn(task, &mut self.link) {
            Ok(opening) => self.turn(opening).await,
            Err(error) => Err(error.into()),
        };
        std::mem::replace(&mut self.session, own).close().into_iter().for_each(|note| self.ui.warn(note));
        if let Some(findings) = findings? {
            self.session.note_review(&findings);
            self.ui.note("The model sees this review with your next message.");
        }
        Ok(())
    }
}
