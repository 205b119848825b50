//! Holds calls until the search of git's history has found what must be redacted from their output.

use std::sync::Arc;

use ambit_agent::Escort;
use ambit_protocol::{CallContext, ToolCall, ToolResult, Toolbox, Wrapper};
use ambit_sandbox::HistorySearch;

struct AfterSearch(Arc<HistorySearch>);

/// Starts the search, and puts the wait around all else that goes with a turn.
pub fn join(search: &Arc<HistorySearch>, escort: &mut Escort) {
    search.begin();
    escort.wrappers.push(Arc::new(AfterSearch(Arc::clone(search))));
    if let Some(review) = escort.reviewer.take() {
        let search = Arc::clone(search);
        escort.reviewer = Some(Arc::new(move |answer, again, cancelled| {
            if search.wait(cancelled) { review(answer, again, cancelled) } else { ToolResult::default() }
        }));
    }
}

impl Wrapper for AfterSearch {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        if !self.0.wait(context.cancelled) {
            return ToolResult::error("This call was not run, because the turn was stopped first.");
        }
        let result = inner.run(call, context);
        // The call may have fetched more history, and printed it.
        self.0.wait(context.cancelled);
        result
    }
}
