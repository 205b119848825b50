//! Finding a call's tool, and keeping secrets out of what it returns.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ambit_protocol::{Activity, CallContext, Part, ToolCall, ToolResult, ToolSpec, Toolbox, one_line};
use ambit_secrets::Secrets;

use crate::arguments::ignored;
use crate::recall::Recall;
use crate::redaction::redact_result;

const NOBODY: &str = "Refused: nobody can be asked in this run. Say in your answer which access you need.";

/// Every tool of a turn, by name.
pub(crate) struct ToolRegistry {
    by_name: BTreeMap<String, (Arc<dyn Toolbox>, ToolSpec)>,
    /// The names of those that the model is offered, as a list.
    offered: String,
    pub secrets: Secrets,
}

impl ToolRegistry {
    pub fn new(toolboxes: &[Arc<dyn Toolbox>], offered: String, journal: &Path, secrets: Secrets) -> Self {
        let recall: Arc<dyn Toolbox> = Arc::new(Recall { journal: journal.to_owned() });
        let mut by_name = BTreeMap::new();
        for toolbox in [&recall].into_iter().chain(toolboxes) {
            for spec in toolbox.specs() {
                by_name.entry(spec.name.clone()).or_insert_with(|| (Arc::clone(toolbox), spec));
            }
        }
        Self { by_name, offered, secrets }
    }

    pub fn only_reads(&self, call: &ToolCall) -> bool {
        self.by_name.get(&call.name).is_none_or(|(toolbox, _)| toolbox.only_reads(call))
    }

    pub fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.by_name.get(&call.name)?.0.preview(call)
    }

    pub fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let Some((toolbox, spec)) = self.by_name.get(&call.name) else {
            if call.name == "request_permission" {
                return ToolResult::error(NOBODY);
            }
            let (name, names) = (one_line(&call.name, 80), &self.offered);
            return ToolResult::error(format!("There is no tool `{name}`. Call one of these: {names}."));
        };
        let mut result = toolbox.run(call, context);
        result.content.extend(ignored(spec, call).map(Part::Text));
        redact_result(&self.secrets, &mut result);
        result
    }
}
