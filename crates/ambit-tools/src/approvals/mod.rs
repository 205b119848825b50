//! Approvals: turns what a call was refused into a question, and a yes into that access for that call.
//!
//! docs/reference/approvals.md gives the rules. [`attempt`] follows one call through them.

mod attempt;
mod held;
mod remembered;
mod request;
mod server;
mod target;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ambit_protocol::{
    Activity, CallContext, Question, RuleChange, Subject, ToolCall, ToolResult, ToolSpec, Toolbox, lock,
};
use ambit_sandbox::Run;

use self::attempt::Attempt;
pub use self::held::diff_of;
use crate::specs::REQUEST_PERMISSION;
use crate::tools::Tools;

/// Works out the change to the policy that would settle a question for good, if there is one.
pub type Drafter = Box<dyn Fn(&Question) -> Option<Draft> + Send + Sync>;

/// A change to the policy that has not been made.
pub struct Draft {
    /// What the person is shown.
    pub change: RuleChange,
    /// Makes exactly that change, and puts it in force. The error says why not.
    pub write: Box<dyn FnOnce() -> Result<(), String>>,
}

/// The approvals of one run.
pub struct Approvals {
    run: Arc<Run>,
    cwd: PathBuf,
    /// Absent where nobody can be asked. Only what was given for the thread counts then.
    drafter: Option<Drafter>,
    /// The commands that have outlived a call, by session ID.
    sessions: Mutex<HashMap<u64, Subject>>,
    /// Held while a question is open, so that a call which runs beside it can learn from the answer.
    question_lock: Mutex<()>,
}

impl Approvals {
    /// For tools that work in `run`, from `cwd`. Without a `drafter`, no question is ever asked.
    pub fn new(run: Arc<Run>, cwd: PathBuf, drafter: Option<Drafter>) -> Arc<Self> {
        Arc::new(Self { run, cwd, drafter, sessions: Mutex::default(), question_lock: Mutex::default() })
    }

    /// The built-in tools, with `request_permission` if someone can answer it.
    pub fn built_in(self: &Arc<Self>) -> Arc<dyn Toolbox> {
        let tools = Arc::new(Tools::new(Arc::clone(&self.run), self.cwd.clone(), self.can_ask()));
        Arc::new(Asking { approvals: Arc::clone(self), inner: tools.clone(), built_in: Some(tools) })
    }

    /// Other tools, whose calls are asked about where a rule says `ask`.
    pub fn around(self: &Arc<Self>, inner: Arc<dyn Toolbox>) -> Arc<dyn Toolbox> {
        Arc::new(Asking { approvals: Arc::clone(self), inner, built_in: None })
    }

    fn can_ask(&self) -> bool {
        self.drafter.is_some()
    }
}

struct Asking {
    approvals: Arc<Approvals>,
    inner: Arc<dyn Toolbox>,
    /// `inner` again if it is the built-in tools, whose refusals an approval can lift.
    built_in: Option<Arc<Tools>>,
}

impl Toolbox for Asking {
    fn specs(&self) -> Vec<ToolSpec> {
        let request =
            (self.built_in.is_some() && self.approvals.can_ask()).then(crate::specs::request_permission);
        self.inner.specs().into_iter().chain(request).collect()
    }

    fn only_reads(&self, call: &ToolCall) -> bool {
        self.inner.only_reads(call)
    }

    fn overlaps(&self, call: &ToolCall) -> bool {
        self.inner.overlaps(call)
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.inner.preview(call)
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        crate::markers::guarded(call, context.secrets, || self.run_asking(call, context))
    }
}

impl Asking {
    fn run_asking(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        if self.built_in.is_some() && call.name == REQUEST_PERMISSION {
            return request::permission(&self.approvals, call, context).unwrap_or_else(ToolResult::error);
        }
        if !self.approvals.can_ask() && lock(context.person.remembered).is_empty() {
            return request::unanswered(call, self.inner.run(call, context));
        }
        let tool = |context: CallContext<'_>| match &self.built_in {
            Some(tools) => tools.invoke(call, context),
            None => (self.inner.run(call, context), Vec::new()),
        };
        Attempt::of_call(&self.approvals, call, self.built_in.is_some(), context).run(&tool, call)
    }
}
