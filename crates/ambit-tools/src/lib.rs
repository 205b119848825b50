//! The built-in tools. Internal to ambit.
//!
//! Invariants:
//! - Whatever a tool reads, writes or runs for a model, it does in a sandbox. File tools send a request to
//!   a [`helper`] there, so the kernel confines them just as it does a shell.
//! - Every call returns a result. A mistake in a call is an error that says what to correct.
//! - No output, however long, takes more than a fixed amount of memory, and no command can make a call wait
//!   for longer than the call asked.

mod approvals;
mod arguments;
mod capture;
mod exec;
mod facts;
mod files;
mod held;
mod helper;
mod markers;
mod neighbours;
mod picture;
mod plan;
mod pump;
mod session;
mod specs;

use std::path::PathBuf;
use std::sync::Arc;

use ambit_protocol::{Activity, CallContext, ToolCall, ToolResult, ToolSpec, Toolbox, clip};
use ambit_sandbox::Run;

pub use crate::approvals::{Approvals, Draft, Drafter, widening_of};
use crate::arguments::{Arguments, patch_text};
use crate::exec::Sessions;
pub use crate::facts::facts_of;
pub use crate::helper::helper;
pub use crate::neighbours::{arguments_of, ruled};
pub use crate::picture::picture;
use crate::specs::{APPLY_PATCH, EXEC_COMMAND, READ_FILE, SEARCH, UPDATE_PLAN, VIEW_IMAGE, WRITE_STDIN};

/// The built-in tools of one run. Dropping them ends the commands that are still running.
struct Tools {
    run: Arc<Run>,
    cwd: PathBuf,
    sessions: Sessions,
    /// Whether someone can be asked about a connection, so that it is worth holding.
    holds_connections: bool,
}

impl Tools {
    /// Tools that work in `run`, with relative paths starting at `cwd`.
    fn new(run: Arc<Run>, cwd: PathBuf, holds_connections: bool) -> Self {
        Self { run, cwd, sessions: Sessions::default(), holds_connections }
    }

    /// The error is a message about the call's arguments.
    fn dispatch(&self, call: &ToolCall, context: CallContext<'_>) -> Result<ToolResult, String> {
        if call.name == APPLY_PATCH {
            return Ok(self.apply_patch(&patch_text(call)?, &self.cwd, context));
        }
        let arguments = Arguments::parse(call)?;
        // The sandbox puts the other tools to the rules as it starts their processes.
        if matches!(call.name.as_str(), UPDATE_PLAN | WRITE_STDIN)
            && let Err(refusal) = self.run.admit(&call.name, context.approved)
        {
            return Ok(facts::not_started(refusal));
        }
        match call.name.as_str() {
            EXEC_COMMAND => self.exec_command(&arguments, context),
            READ_FILE => self.read_file(&arguments, context),
            SEARCH => self.search(&arguments, context),
            UPDATE_PLAN => plan::update(&arguments),
            VIEW_IMAGE => self.view_image(&arguments, context),
            WRITE_STDIN => self.write_stdin(&arguments, context),
            other => Err(format!("There is no tool named `{}`.", clip(other, 80))),
        }
    }
}

impl Toolbox for Tools {
    fn specs(&self) -> Vec<ToolSpec> {
        specs::specs()
    }

    fn only_reads(&self, call: &ToolCall) -> bool {
        matches!(call.name.as_str(), READ_FILE | SEARCH | VIEW_IMAGE)
    }

    fn preview(&self, call: &ToolCall) -> Option<Activity> {
        exec::preview(&Arguments::parse(call).ok().filter(|_| call.name == EXEC_COMMAND)?)
    }

    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        self.dispatch(call, context).unwrap_or_else(ToolResult::error)
    }
}
