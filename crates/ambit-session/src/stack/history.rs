//! Holds calls until the search of git's history has found what must be redacted from their output.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ambit_agent::Reviewer;
use ambit_protocol::{CallContext, Middleware, ToolCall, ToolResult, Toolbox};
use ambit_sandbox::HistorySearch;

/// Starts the search while the model thinks. A call that comes sooner starts it itself.
pub async fn search_history(search: &HistorySearch) -> Infallible {
    // git would otherwise compete for the processor with the turn's first request.
    tokio::time::sleep(Duration::from_millis(5)).await;
    search.begin();
    std::future::pending().await
}

pub struct AfterSearch(pub Arc<HistorySearch>);

/// Makes the `Stop` hooks wait too, since they can print history as well as any call.
pub fn before_review(search: Arc<HistorySearch>, review: Reviewer) -> Reviewer {
    Arc::new(move |answer, again, cancelled| match search.wait(cancelled) {
        true => review(answer, again, cancelled),
        false => ToolResult::default(),
    })
}

impl Middleware for AfterSearch {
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
