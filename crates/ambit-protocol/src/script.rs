//! Code mode: the model writes a script, and the script calls the tools.

use crate::{CallContext, ToolCall, ToolResult, ToolSpec};

/// The tool that starts a script.
pub const EXEC_TOOL: &str = "exec";
/// The tool that goes on with one.
pub const WAIT_TOOL: &str = "wait";

/// All that a script can reach.
#[derive(Clone, Copy)]
pub struct ScriptTools<'a> {
    /// The tools that it may call.
    pub specs: &'a [ToolSpec],
    /// Makes a call just as if the model had made it. Returns nothing once the turn is ending.
    pub call: &'a dyn Fn(ToolCall) -> Option<ToolResult>,
}

/// Runs the calls of [`EXEC_TOOL`] and [`WAIT_TOOL`]. A script has no access of its own, so they pass no middleware.
pub trait Scripts: Send + Sync {
    /// Blocks until the script ends, or until the call's wait is over.
    fn run(&self, call: &ToolCall, context: CallContext<'_>, tools: ScriptTools<'_>) -> ToolResult;
}
