//! Plan mode: the model looks around and proposes, while the kernel keeps it from changing anything.

use ambit_agent::{Frontend, Opening};
use ambit_protocol::Origin;

use crate::authority::read_only::ReadOnly;
use crate::error::Result;
use crate::session::Session;

const BRIEFING: &str = "Plan mode is on, and the sandbox is read-only. Study the code, and ask about what only the \
    user can decide. Then answer with a plan: the files to change, the steps, and how you will test them. Do not try \
    to carry it out until the user has accepted it.";

impl Session {
    /// Whether plan mode is on.
    #[doc(hidden)]
    pub fn is_planning(&self) -> bool {
        self.options.read_only == Some(ReadOnly::Plan)
    }

    /// Whether the open thread's last turn was taken in plan mode, so that it should be resumed in it.
    #[doc(hidden)]
    pub fn was_planning(&self) -> bool {
        let latest = self.thread().and_then(|thread| thread.window().latest(Origin::Developer));
        latest.is_some_and(|entry| entry.item.text().ends_with(BRIEFING))
    }

    /// Turns plan mode on or off. A change restarts the sandbox, so that no earlier command can go on writing.
    #[doc(hidden)]
    pub async fn set_planning(&mut self, is_on: bool, frontend: &mut dyn Frontend) -> Result<()> {
        if is_on == self.is_planning() {
            return Ok(());
        }
        let mut options = self.options.clone();
        options.read_only = is_on.then_some(ReadOnly::Plan);
        self.restart_with(options, frontend).await
    }

    pub(crate) fn brief_on_planning(&self, opening: &mut Opening) {
        if self.is_planning() {
            crate::stack::brief(opening, BRIEFING);
        }
    }
}
