//! Turns what a server returns into what a model is shown.

use std::time::Duration;

use ambit_image::Fitted;
use ambit_protocol::{BYTES_PER_TOKEN, Part, ToolResult, clip};
use ambit_secrets::Secrets;
use serde_json::Value;

const MAX_IMAGES: usize = 8;

/// The result of `tools/call`, as a tool's output.
pub(crate) fn result(result: &Value, elapsed: Duration, max_tokens: usize, secrets: &Secrets) -> ToolResult {
    let structured = result.get("structuredContent").filter(|value| !value.is_null());
    let is_error = result["isError"] == true;
    let mut lines: Vec<String> = structured.map(Value::to_string).into_iter().collect();
    let mut images = Vec::new();
    for block in result["content"].as_array().into_iter().flatten() {
        let resource = block.get("resource").unwrap_or(block);
        let field = |name: &str| resource[name].as_str();
        let (uri, media_type) =
            (field("uri").unwrap_or_default(), field("mimeType").unwrap_or("binary data"));
        match (block["type"].as_str(), field("text"), field("data").or(field("blob"))) {
            // Servers repeat structured content as text, for clients that cannot read it.
            (Some("text"), Some(text), _)
                if structured.is_some_and(|structured| repeats(text, structured)) => {}
            (Some("text"), text, _) => lines.extend(text.map(str::to_owned)),
            (_, Some(text), _) => lines.push(format!("[resource {uri}]\n{text}")),
            (_, _, Some(data)) => {
                let fitted = match images.len() {
                    MAX_IMAGES => Err(format!("it is past the limit of {MAX_IMAGES} images")),
                    _ => ambit_image::fit_base64(data).map_err(|why| why.to_string()),
                };
                match fitted {
                    Ok(Fitted { part, note }) => {
                        images.push(part);
                        lines.extend(note);
                    }
                    Err(why) => {
                        let (bytes, what) = (data.len() / 4 * 3, [media_type, uri].join(" "));
                        let why =
                            if media_type.starts_with("image/") { format!(": {why}") } else { String::new() };
                        lines.push(format!("[not shown: {bytes} bytes of {}{why}]", what.trim_end()));
                    }
                }
            }
            _ => lines.push(block.to_string()),
        }
    }
    let mut text = lines.join("\n");
    secrets.redact(&mut text);
    let shown = clip(&text, max_tokens.saturating_mul(BYTES_PER_TOKEN));
    let output = format!("Wall time: {:.4} seconds\nOutput:\n{shown}", elapsed.as_secs_f64());
    let full = (*shown != text).then(|| clip(&text, ToolResult::MAX_FULL_BYTES - 100).into_owned());
    ToolResult {
        content: [vec![Part::Text(output)], images].concat(),
        is_error,
        full,
        ..ToolResult::default()
    }
}

/// Whether `text` says nothing that `structured` does not. The Python SDK wraps a plain value as `{"result": …}`.
fn repeats(text: &str, structured: &Value) -> bool {
    let parsed = serde_json::from_str::<Value>(text).ok();
    [Some(structured), structured.get("result")]
        .into_iter()
        .flatten()
        .any(|value| value == text || Some(value) == parsed.as_ref())
}

#[cfg(test)]
mod tests {
    use ambit_protocol::text_of;
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(given: Value, text: &str, images: usize) {
        let shown = result(&given, Duration::ZERO, 100, &Secrets::default());
        assert_eq!(text_of(&shown.content), format!("Wall time: 0.0000 seconds\nOutput:\n{text}"));
        assert_eq!(shown.content.len(), 1 + images);
    }

    #[test]
    fn shows_each_kind_of_content_once() {
        let text = json!({"type": "text", "text": "n is 1"});
        let picture = |data| json!({"content": [{"type": "image", "mimeType": "image/png", "data": data}]});
        check(json!({"content": [text], "structuredContent": {"n": 1}}), "{\"n\":1}\nn is 1", 0);
        let again = json!({"type": "text", "text": "{ \"n\": 1 }"});
        check(json!({"content": [again], "structuredContent": {"n": 1}}), r#"{"n":1}"#, 0);
        check(
            json!({"content": [text], "structuredContent": {"result": "n is 1"}}),
            r#"{"result":"n is 1"}"#,
            0,
        );
        check(json!({"content": [text], "structuredContent": 1, "isError": true}), "1\nn is 1", 0);
        check(
            json!({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "c"}}]}),
            "[resource a:b]\nc",
            0,
        );
        check(picture("iVBORw0KGgo="), "", 1);
        check(picture("UklGRiQAAABXRUJQ"), "", 1);
        let why = ambit_image::Error::NotAnImage;
        check(picture("UklGRiQAAABXQVZF"), &format!("[not shown: 12 bytes of image/png: {why}]"), 0);
        let why = ambit_image::Error::NotBase64;
        check(picture("iVBORw0KGg!!"), &format!("[not shown: 9 bytes of image/png: {why}]"), 0);
    }

    #[test]
    fn images_past_the_limits_are_named_instead() {
        let pictures = |count: usize, length: usize| {
            let data = format!("R0lGODlh{}", "A".repeat(length - 8));
            json!({"content": vec![json!({"type": "image", "mimeType": "image/gif", "data": data}); count]})
        };
        check(pictures(8, 8), "", 8);
        check(pictures(9, 8), "[not shown: 6 bytes of image/gif: it is past the limit of 8 images]", 8);
    }

    #[test]
    fn long_output_is_cut_for_the_model_and_kept_for_the_journal() {
        let long = "x".repeat(1000);
        let shown = result(
            &json!({"content": [{"type": "text", "text": long}]}),
            Duration::ZERO,
            10,
            &Secrets::default(),
        );
        assert!(text_of(&shown.content).contains("…240 tokens truncated…"));
        assert_eq!(shown.full, Some(long));
    }
}
