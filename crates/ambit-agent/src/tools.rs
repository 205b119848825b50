//! Finding a call's tool, and keeping secrets out of what it returns.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ambit_prompt::offer;
use ambit_protocol::{
    Activity, CallContext, EXEC_TOOL, Part, ScriptTools, Scripts, ToolCall, ToolFamily, ToolResult, ToolSpec,
    Toolbox, WAIT_TOOL, one_line,
};
use ambit_secrets::Secrets;
use ambit_transport::Model;

use crate::arguments::ignored;
use crate::recall::Recall;
use crate::redaction::redact_result;

const NOBODY: &str = "Refused: nobody can be asked in this run. Say in your answer which access you need.";

/// Every tool of a turn, by name.
pub(crate) struct ToolRegistry {
    by_name: BTreeMap<String, (Arc<dyn Toolbox>, ToolSpec)>,
    /// The names of those that the model is offered, as a list.
    offered: String,
    /// What runs scripts, and whether their tools include `view_image`.
    scripts: Option<(Arc<dyn Scripts>, bool)>,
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
        Self { by_name, offered, scripts: None, secrets }
    }

    /// Adds `exec` and `wait`. Outside code mode, a toolbox's own tool of such a name stays.
    pub fn add_scripts(&mut self, scripts: &Arc<dyn Scripts>, model: &Model) {
        if model.tool_family == ToolFamily::Code {
            self.by_name.retain(|name, _| name != EXEC_TOOL && name != WAIT_TOOL);
        }
        self.scripts = Some((Arc::clone(scripts), model.images));
    }

    fn scripts_for(&self, call: &ToolCall) -> Option<&(Arc<dyn Scripts>, bool)> {
        let is_theirs =
            [EXEC_TOOL, WAIT_TOOL].contains(&&*call.name) && !self.by_name.contains_key(&call.name);
        self.scripts.as_ref().filter(|_| is_theirs)
    }

    pub fn overlaps(&self, call: &ToolCall) -> bool {
        self.scripts_for(call).is_none()
            && self.by_name.get(&call.name).is_none_or(|(toolbox, _)| toolbox.overlaps(call))
    }

    pub fn preview(&self, call: &ToolCall) -> Option<Activity> {
        self.by_name.get(&call.name)?.0.preview(call)
    }

    /// If the call runs a script, that makes its own calls through `relay`.
    pub fn run(
        &self,
        call: &ToolCall,
        context: CallContext<'_>,
        relay: &dyn Fn(ToolCall) -> Option<ToolResult>,
    ) -> ToolResult {
        if let Some((scripts, sees_images)) = self.scripts_for(call) {
            let all = self.by_name.values().map(|(_, spec)| spec.clone()).collect();
            let specs = &offer(all, ToolFamily::Patch, *sees_images);
            let mut result = scripts.run(call, context, ScriptTools { specs, call: relay });
            redact_result(&self.secrets, &mut result);
            return result;
        }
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
