//! Tells the model of the arguments that a built-in tool has ignored, which it would otherwise believe took effect.

use ambit_protocol::{ToolCall, ToolSpec, one_line};
use serde_json::{Map, Value};

/// The built-in tools, each with the names from other agents that it takes besides those of its schema. Other tools
/// get their arguments as they are, and answer for themselves.
const BUILT_IN: &[(&str, &[&str])] = &[
    ("Edit", &["path", "old_str", "new_str"]),
    ("Read", &["path"]),
    ("Write", &["path"]),
    ("apply_patch", &["patch"]),
    ("delegate", &[]),
    ("exec_command", &["command", "cwd", "sandbox_permissions", "justification"]),
    ("read_file", &["file_path"]),
    ("recall", &[]),
    ("request_permission", &["command", "cwd", "path", "host", "justification"]),
    ("search", &["query", "file_path"]),
    ("skill", &[]),
    ("update_plan", &[]),
    ("view_image", &["file_path"]),
    ("web_fetch", &[]),
    ("write_stdin", &[]),
];

/// A call's arguments, if they are a JSON object. Some small models encode it twice.
pub(crate) fn fields(call: &ToolCall) -> Option<Map<String, Value>> {
    match serde_json::from_str(&call.arguments).ok()? {
        Value::Object(fields) => Some(fields),
        Value::String(inner) => serde_json::from_str(&inner).ok(),
        _ => None,
    }
}

/// The note for a call that has such arguments.
pub(crate) fn ignored(spec: &ToolSpec, call: &ToolCall) -> Option<String> {
    let (_, aliases) = BUILT_IN.iter().find(|(name, _)| *name == spec.name)?;
    let known = spec.parameters["properties"].as_object()?;
    let unknown: Vec<String> = fields(call)?
        .into_iter()
        .filter(|(name, value)| {
            !value.is_null() && !known.contains_key(name) && !aliases.contains(&name.as_str())
        })
        .map(|(name, _)| format!("`{name}`"))
        .collect();
    let (names, known) =
        (one_line(&unknown.join(", "), 160), Vec::from_iter(known.keys().cloned()).join(", "));
    (!unknown.is_empty())
        .then(|| format!("[Ignored, because {} does not know it: {names}. It takes {known}.]", spec.name))
}
