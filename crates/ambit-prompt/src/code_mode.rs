//! The tools of code mode, in which the built-in tools are described inside `exec`.

use ambit_protocol::{EXEC_TOOL, ToolSpec, WAIT_TOOL};
use serde_json::{Value, json};

const PROCESS: &str = "{output: string, exit_code?: number, session_id?: number}";

/// The tools that only a script calls, with what each returns there.
const FOLDED: [(&str, &str); 8] = [
    ("apply_patch", "{}"),
    ("exec_command", PROCESS),
    ("read_file", "string"),
    ("search", "string"),
    ("update_plan", "{}"),
    ("view_image", "{image_url: string}"),
    ("web_fetch", "string"),
    ("write_stdin", PROCESS),
];

/// Replaces the built-in tools by `exec` and `wait`. The others stay, so that adding one leaves `exec` as it is.
pub(crate) fn fold(tools: &mut Vec<ToolSpec>) {
    let mut description = include_str!("../instructions/exec.md").to_owned();
    for (name, output) in FOLDED {
        let Some(tool) = tools.iter().find(|tool| tool.name == name) else { continue };
        let input = if tool.grammar.is_some() { "string".into() } else { type_of(&tool.parameters) };
        description += &format!("\n{name}(input: {input}): {output}\n{}\n", tool.description);
    }
    tools.retain(|tool| FOLDED.iter().all(|(name, _)| *name != tool.name));
    let object = |properties: Value, required: &str| json!({ "type": "object", "properties": properties, "required": [required] });
    let source = object(json!({ "input": { "type": "string", "description": "The source" } }), "input");
    let cell = json!({
        "cell_id": { "type": "string" },
        "yield_time_ms": { "type": "number" },
        "max_tokens": { "type": "number" },
        "terminate": { "type": "boolean" },
    });
    let exec = ToolSpec::new(EXEC_TOOL, &description, source);
    let wait = "Goes on with a script that is still running, or ends it, and returns its new output.";
    let own = [
        ToolSpec { grammar: Some("start: SOURCE\nSOURCE: /[\\s\\S]+/\n".into()), ..exec },
        ToolSpec::new(WAIT_TOOL, wait, object(cell, "cell_id")),
    ];
    tools.splice(..0, own);
}

/// A built-in tool's schema as a TypeScript type.
fn type_of(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        return Vec::from_iter(choices.iter().map(Value::to_string)).join(" | ");
    }
    if let Some(properties) = schema["properties"].as_object() {
        let is_required =
            |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
        let fields = properties.iter().map(|(name, field)| {
            let about =
                field["description"].as_str().map(|text| format!(" /* {text} */")).unwrap_or_default();
            format!("{name}{}: {}{about}", if is_required(name) { "" } else { "?" }, type_of(field))
        });
        return format!("{{{}}}", Vec::from_iter(fields).join(", "));
    }
    match schema["type"].as_str() {
        Some("array") => format!("{}[]", type_of(&schema["items"])),
        other => other.unwrap_or("unknown").into(),
    }
}
