//! Applies the policy's `ask` and `forbid` rules to tools that start no process, which the sandbox never sees.

use std::sync::Arc;

use ambit_protocol::{CallContext, Middleware, ToolCall, ToolResult, Toolbox, wrap};
use ambit_sandbox::Run;

use crate::facts::not_started;

/// `inner`, with each call checked against the rules of `run` first.
pub fn ruled(run: &Arc<Run>, inner: Arc<dyn Toolbox>) -> Arc<dyn Toolbox> {
    wrap(inner, Arc::new(RuleCheck(Arc::clone(run))))
}

struct RuleCheck(Arc<Run>);

impl Middleware for RuleCheck {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        self.0.admit(&call.name, context.approved).map_or_else(not_started, |()| inner.run(call, context))
    }
}
