//! What goes along with a turn without being part of the loop: checkpoints, hooks and sub-tasks.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use ambit_loop::Limits;
use ambit_protocol::{Activity, CallContext, ToolCall, ToolResult, ToolSpec, Toolbox, lock};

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
    pub secrets: Vec<String>,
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

/// Has a say in each call of any toolbox.
pub trait Wrapper: Send + Sync {
    /// Runs the call by way of `inner`, or answers it in its place.
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult;
}

struct Wrapped {
    wrapper: Arc<dyn Wrapper>,
    inner: Arc<dyn Toolbox>,
}

/// Each toolbox within all the wrappers, of which the first is the innermost.
pub(crate) fn wrap(toolboxes: &[Arc<dyn Toolbox>], wrappers: &[Arc<dyn Wrapper>]) -> Vec<Arc<dyn Toolbox>> {
    let around = |inner, wrapper: &Arc<dyn Wrapper>| -> Arc<dyn Toolbox> {
        Arc::new(Wrapped { wrapper: Arc::clone(wrapper), inner })
    };
    toolboxes.iter().map(|toolbox| wrappers.iter().fold(Arc::clone(toolbox), around)).collect()
}

impl Toolbox for Wrapped {
    fn specs(&self) -> Vec<ToolSpec> {
        self.inner.specs()
    }

    fn only_reads(&self, call: &ToolCall) -> bool {
        self.inner.only_reads(call)
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.inner.preview(call)
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        self.wrapper.run(&*self.inner, call, context)
    }
}
