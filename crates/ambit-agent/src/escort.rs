//! What goes along with a turn without being part of the loop: checkpoints, hooks and sub-tasks.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use ambit_loop::Limits;
use ambit_protocol::{ToolResult, Toolbox, Wrapper, lock, wrap};
use ambit_secrets::Secrets;

/// All that goes along with a turn.
#[derive(Default)]
pub struct Escort {
    /// What each call of a toolbox passes through, innermost first.
    pub wrappers: Vec<Arc<dyn Wrapper>>,
    /// What the model's answer must pass.
    pub reviewer: Option<Reviewer>,
    /// Kept up to date by the turn.
    pub standing: Standing,
}

impl Escort {
    /// Each toolbox within all the wrappers.
    pub(crate) fn around(&self, toolboxes: &[Arc<dyn Toolbox>]) -> Vec<Arc<dyn Toolbox>> {
        let around = |toolbox| self.wrappers.iter().cloned().fold(toolbox, wrap);
        toolboxes.iter().cloned().map(around).collect()
    }
}

/// Takes an answer, whether an earlier one was objected to, and a flag that cancels. An error objects.
pub type Reviewer = Arc<dyn Fn(&str, bool, &AtomicBool) -> ToolResult + Send + Sync>;

/// Lets running calls see where their turn stands.
#[derive(Clone, Default)]
pub struct Standing(Arc<Mutex<Position>>);

/// Where a turn stands.
#[derive(Clone, Default)]
pub struct Position {
    /// The thread's id.
    pub thread: String,
    /// The model's name.
    pub model: String,
    /// The id of its provider.
    pub provider: String,
    /// What must stay out of journals.
    pub secrets: Secrets,
    /// What was left of its limits when the latest call began.
    pub left: Limits,
}

impl Standing {
    /// The position now.
    pub fn get(&self) -> Position {
        self.lock().clone()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Position> {
        lock(&self.0)
    }
}
