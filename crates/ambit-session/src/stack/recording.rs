//! Adds to each call's result what the sandbox saw it use, and closes the network after a private tool.

use std::sync::Arc;

use ambit_agent::{Reviewer, SharedTurnInfo};
use ambit_protocol::{AccessKind, CallContext, Fact, Middleware, Observed, ToolCall, ToolResult, Toolbox};
use ambit_sandbox::Run;

pub struct Recording {
    run: Arc<Run>,
    info: SharedTurnInfo,
}

impl Recording {
    pub fn new(run: Arc<Run>, info: SharedTurnInfo) -> Arc<Self> {
        Arc::new(Self { run, info })
    }

    /// `review`, with what its hooks use added to its result.
    pub fn around(self: Arc<Self>, review: Reviewer) -> Reviewer {
        Arc::new(move |answer, again, cancelled| self.complete(review(answer, again, cancelled), None))
    }

    fn complete(&self, mut result: ToolResult, private_tool: Option<String>) -> ToolResult {
        let observed = ambit_tools::observed(&self.run, &self.info.get().thread, &result.facts);
        let observed = Observed { private_tool, ..observed };
        result.facts.extend(observed.closed_by.iter().map(|cause| Fact::Warning {
            message: format!(
                "For the rest of this thread only `private.hosts` can be reached, because {cause}."
            ),
        }));
        result.facts.extend(observed.into_fact());
        result
    }
}

impl Middleware for Recording {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let (result, name) = (inner.run(call, context), call.rule_name());
        // An error can quote private data too, so only a call that a rule has stopped does not count.
        let was_stopped = |fact: &Fact| matches!(fact, Fact::Denied(it) if it.access == AccessKind::Run && it.target == name);
        let is_private =
            self.run.grant().private_tool(name).is_some() && !result.facts.iter().any(was_stopped);
        if is_private {
            self.run.close_network(&format!("the private tool {name} was called"));
        }
        self.complete(result, is_private.then(|| name.into()))
    }
}
