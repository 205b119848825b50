//! The built-in toolbox: hands each call to its tool.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use ambit_protocol::{Activity, CallContext, ToolCall, ToolResult, ToolSpec, Toolbox, clip};
use ambit_sandbox::{Denial, Run};

use crate::arguments::Arguments;
use crate::change::Change;
use crate::command::CommandTable;
use crate::invocation::Invocation;
use crate::specs::{
    self, EXEC_COMMAND, READ, READ_FILE, SEARCH, UPDATE_PLAN, VIEW_IMAGE, WEB_FETCH, WRITE_STDIN,
};
use crate::{exec, facts, plan};

/// The built-in tools of one run. Dropping them ends the commands that are still running.
pub(crate) struct Tools {
    run: Arc<Run>,
    cwd: PathBuf,
    sessions: CommandTable,
    holds_connections: bool,
}

impl Tools {
    /// Tools that work in `run`, with relative paths starting at `cwd`.
    pub fn new(run: Arc<Run>, cwd: PathBuf, holds_connections: bool) -> Self {
        Self { run, cwd, sessions: CommandTable::default(), holds_connections }
    }

    /// Makes a call, and returns its result with the sandbox's refusals.
    pub fn invoke(&self, call: &ToolCall, context: CallContext<'_>) -> (ToolResult, Vec<Denial>) {
        let Self { ref run, ref cwd, ref sessions, holds_connections } = *self;
        let denials = &RefCell::default();
        let invocation = Invocation { run, cwd, sessions, holds_connections, context, denials };
        (invocation.dispatch(call).unwrap_or_else(ToolResult::error), denials.take())
    }
}

impl Invocation<'_> {
    /// The error is a message about the call's arguments.
    fn dispatch(&self, call: &ToolCall) -> Result<ToolResult, String> {
        if let Some(change) = Change::of(call) {
            return Ok(self.apply(change?, self.cwd));
        }
        let arguments = Arguments::parse(call)?;
        // The other tools start a process, and the sandbox checks the rules for them then.
        if matches!(call.name.as_str(), UPDATE_PLAN | WRITE_STDIN)
            && let Err(refusal) = self.run.admit(&call.name, self.context.approved)
        {
            return Ok(facts::not_started(refusal));
        }
        match call.name.as_str() {
            EXEC_COMMAND => self.exec_command(&arguments),
            READ | READ_FILE => self.read_file(&arguments, call.name == READ),
            SEARCH => self.search(&arguments),
            UPDATE_PLAN => plan::update(&arguments),
            VIEW_IMAGE => self.view_image(&arguments),
            WEB_FETCH => self.web_fetch(&arguments),
            WRITE_STDIN => self.write_stdin(&arguments),
            other => Err(format!("There is no tool named `{}`.", clip(other, 80))),
        }
    }
}

impl Toolbox for Tools {
    fn specs(&self) -> Vec<ToolSpec> {
        specs::specs()
    }

    fn only_reads(&self, call: &ToolCall) -> bool {
        matches!(call.name.as_str(), READ | READ_FILE | SEARCH | VIEW_IMAGE)
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        exec::preview(&Arguments::parse(call).ok().filter(|_| call.name == EXEC_COMMAND)?)
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        self.invoke(call, context).0
    }
}
