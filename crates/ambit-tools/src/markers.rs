//! Rejects a call that would overwrite a secret with the marker that redacts it.
//!
//! The secret is never put back in the marker's place, because the model could then move it anywhere.

use ambit_patch::{Line, Operation};
use ambit_protocol::{ToolCall, ToolResult, text_of};
use ambit_secrets::Secrets;
use serde_json::Value;

use crate::arguments::Arguments;
use crate::change::Change;
use crate::patch::{EDIT_FAILED, PATCH_FAILED};
use crate::specs::{EXEC_COMMAND, READ_FILE, SEARCH, UPDATE_PLAN};

/// The tools that write no file. A sub-task's own calls are checked separately.
const HARMLESS: [&str; 4] = [READ_FILE, SEARCH, UPDATE_PLAN, "delegate"];

const ADVICE: &str = "The real text is still in the file. Edit around it: leave that line out of an edit, its \
    context included, or change the rest of the line with a command such as sed. Move or copy such a file with a \
    command. If the secret itself must change, ask the user.";

/// Runs the call unless it would write a marker.
pub(crate) fn guarded(call: &ToolCall, secrets: &Secrets, run: impl FnOnce() -> ToolResult) -> ToolResult {
    let markers = secrets.used_markers();
    if markers.is_empty() || HARMLESS.contains(&call.rule_name()) {
        return run();
    }
    let (patch, rest) = texts(call);
    let meaning = |marker: &str| format!("`{marker}` is ambit's marker for a secret that you were not shown");
    if let Some(marker) = markers.iter().find(|marker| rest.contains(**marker) || adds(&patch, marker)) {
        let meaning = meaning(marker);
        return ToolResult::error(format!(
            "Nothing was done: {meaning}, and saving it would destroy the secret. {ADVICE}"
        ));
    }
    let mut result = run();
    if let Some(marker) = markers.iter().find(|marker| patch.contains(**marker))
        && result.is_error
        && [PATCH_FAILED, EDIT_FAILED].iter().any(|start| text_of(&result.content).starts_with(start))
    {
        let hint = format!("{}, so a line that holds it does not match. {ADVICE}", meaning(marker));
        result.content.push(ambit_protocol::Part::Text(hint));
    }
    result
}

/// The patch that a call holds, and all its other text, with the escapes of JSON undone.
fn texts(call: &ToolCall) -> (String, String) {
    if let Some(change) = Change::of(call) {
        return (change.map(Change::into_patch).unwrap_or_default(), String::new());
    }
    let Ok(arguments) = Arguments::parse(call) else { return (String::new(), call.arguments.clone()) };
    if call.name == EXEC_COMMAND
        && let Ok(script) = arguments.script()
        && let Some(heredoc) = ambit_patch::heredoc(&script)
    {
        return (heredoc.patch.to_owned(), heredoc.rest.to_owned());
    }
    (String::new(), Value::Object(arguments.0).to_string())
}

/// Whether the patch leaves some file with more of `marker` than it had. A removed line must match the file, so a
/// marker in one is the file's own text, and may be written again.
fn adds(patch: &str, marker: &str) -> bool {
    ambit_patch::parse(patch).unwrap_or_default().iter().any(|operation| match operation {
        Operation::Add { content, .. } => content.contains(marker),
        Operation::Delete { .. } => false,
        Operation::Update { chunks, .. } => {
            let (mut added, mut removed) = (0, 0);
            for line in chunks.iter().flat_map(|chunk| &chunk.lines) {
                match line {
                    Line::Add(text) => added += text.matches(marker).count(),
                    Line::Remove(text) => removed += text.matches(marker).count(),
                    Line::Context(_) => {}
                }
            }
            added > removed
        }
    })
}
