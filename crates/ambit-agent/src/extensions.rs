//! The ways in which a session takes part in a turn, outside the loop.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use ambit_loop::Limits;
use ambit_policy::Grant;
use ambit_protocol::{Answer, Question, Scripts, ToolResult, lock};
use ambit_secrets::Secrets;

/// What a session adds to each turn, besides its tools.
#[derive(Default)]
pub struct TurnExtensions {
    /// Checks the model's answer before the turn may end.
    pub reviewer: Option<Reviewer>,
    /// Answers questions in place of the front end.
    pub approver: Option<Approver>,
    /// The driver keeps this up to date.
    pub info: SharedTurnInfo,
    /// Without this, no instructions are read in mid-turn.
    pub visible: Option<CurrentGrant>,
    /// Runs the scripts of code mode.
    pub scripts: Option<Arc<dyn Scripts>>,
}

/// Gives [`Setup::visible`](crate::Setup::visible) as it is at the time of the call.
pub type CurrentGrant = Arc<dyn Fn() -> Arc<Grant> + Send + Sync>;

/// Takes the answer, whether an earlier answer was rejected, and a cancellation flag. An error result rejects it.
pub type Reviewer = Arc<dyn Fn(&str, bool, &AtomicBool) -> ToolResult + Send + Sync>;

/// Decides whether a call gets the permissions that it asks for.
pub type Approver = Arc<dyn Fn(&Question) -> Answer + Send + Sync>;

/// A handle through which hooks and sub-tasks read the [`TurnInfo`] of the turn that called them.
#[derive(Clone, Default)]
pub struct SharedTurnInfo(Arc<Mutex<TurnInfo>>);

/// Facts about the turn that is running.
#[derive(Clone, Default)]
pub struct TurnInfo {
    /// The thread's id.
    pub thread: String,
    /// The model's name.
    pub model: String,
    /// The id of the model's provider.
    pub provider: String,
    /// The values that must stay out of journals.
    pub secrets: Secrets,
    /// What remained of the turn's limits when the latest call began.
    pub left: Limits,
    /// How many sub-tasks the latest reply asks for.
    pub subtasks: usize,
}

impl SharedTurnInfo {
    /// A copy of the current values.
    pub fn get(&self) -> TurnInfo {
        self.lock().clone()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, TurnInfo> {
        lock(&self.0)
    }
}
