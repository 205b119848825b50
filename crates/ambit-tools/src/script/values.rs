//! A tool's result as a script gets it, in the shapes that the Codex CLI gives.

use ambit_protocol::{Activity, Part, ToolResult, text_of};
use serde_json::{Map, Value, json};

use crate::helper::engine::message::Answer;
use crate::specs::{APPLY_PATCH, EXEC_COMMAND, UPDATE_PLAN, VIEW_IMAGE, WRITE_STDIN};

/// The answer for the script, and the notes that it leaves out, such as a hook's. Those go straight to the model.
pub(super) fn answer(tool: &str, result: &ToolResult) -> (Answer, Vec<Part>) {
    let is_text = |part: &&Part| matches!(part, Part::Text(text) if !text.is_empty());
    let texts_after = |own| result.content.iter().skip(own).filter(is_text).cloned().collect();
    let first = text_of(result.content.get(..1).unwrap_or_default());
    let value = match tool {
        EXEC_COMMAND | WRITE_STDIN if let Some(fields) = process(&first) => fields.into(),
        _ if let Some(Activity::McpToolCall { result: Some(sent), .. }) = &result.activity => json!({
            "content": sent["content"],
            "structuredContent": sent["structured_content"],
            "isError": result.is_error,
        }),
        _ if result.is_error => return (Err(text_of(&result.content).into()), Vec::new()),
        // The command was a patch.
        EXEC_COMMAND => json!({ "exit_code": 0, "output": first }),
        APPLY_PATCH | UPDATE_PLAN => json!({}),
        VIEW_IMAGE => {
            let url = result.content.iter().find_map(|part| match part {
                Part::Image { media_type, data } => Some(format!("data:{media_type};base64,{data}")),
                Part::Text(_) => None,
            });
            return (Ok(json!({ "image_url": url })), texts_after(0));
        }
        _ => first.into(),
    };
    (Ok(value), texts_after(1))
}

/// The fields of a command's report.
fn process(report: &str) -> Option<Map<String, Value>> {
    let (head, output) = report.strip_prefix("Chunk ID: ")?.split_once("\nOutput:\n")?;
    let mut fields = Map::from_iter([("chunk_id".into(), head.lines().next()?.into())]);
    for (start, name) in [
        ("Wall time: ", "wall_time_seconds"),
        ("Process exited with code ", "exit_code"),
        ("Process running with session ID ", "session_id"),
        ("Original token count: ", "original_token_count"),
    ] {
        let number = head.lines().find_map(|line| line.strip_prefix(start)?.split(' ').next()?.parse().ok());
        fields.extend(number.map(|number| (name.into(), Value::Number(number))));
    }
    fields.insert("output".into(), output.into());
    Some(fields)
}
