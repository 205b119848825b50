//! Turns what a server returns into what a model is shown.

use std::time::Duration;

use ambit_protocol::{BYTES_PER_TOKEN, Part, ToolResult, clip};
use ambit_secrets::Secrets;
use serde_json::Value;

/// The strictest provider's limit on one image, in bytes of base64.
const MAX_IMAGE_BYTES: usize = 5_000_000;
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
            (Some("text"), ..) if structured.is_some() && !is_error => {}
            (Some("text"), text, _) => lines.extend(text.map(str::to_owned)),
            (_, Some(text), _) => lines.push(format!("[resource {uri}]\n{text}")),
            (_, _, Some(data)) => match image(data).filter(|_| images.len() < MAX_IMAGES) {
                Some(image) => images.push(image),
                None => lines.push(format!(
                    "[not shown: {} bytes of {}{}]",
                    data.len() / 4 * 3,
                    [media_type, uri].join(" ").trim_end(),
                    limit_exceeded(data, images.len())
                )),
            },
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

/// The suffix of the note that replaces `data`, if a limit excludes it from a result that already has `shown`
/// images.
fn limit_exceeded(data: &str, shown: usize) -> String {
    if data.len() > MAX_IMAGE_BYTES {
        format!(", over the limit of {}", MAX_IMAGE_BYTES / 4 * 3)
    } else if shown == MAX_IMAGES {
        format!(", past the limit of {MAX_IMAGES} images")
    } else {
        String::new()
    }
}

/// Recognises an image by its magic bytes, not its declared type. An image that the provider rejects would stay in
/// the history and fail every later request.
fn image(data: &str) -> Option<Part> {
    const STARTS: [(&str, &str); 4] =
        [("iVBORw0KGg", "png"), ("/9j/", "jpeg"), ("R0lGOD", "gif"), ("UklGR", "webp")];
    let (_, format) = STARTS.iter().find(|(start, _)| data.starts_with(start))?;
    let is_base64 = data.len().is_multiple_of(4)
        && data
            .trim_end_matches('=')
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
    // WAV and AVI files also start with `RIFF`. Only WebP has `WEBP` at byte 8.
    let is_other_riff = *format == "webp" && data.get(12..16) != Some("RUJQ");
    (is_base64 && !is_other_riff && data.len() <= MAX_IMAGE_BYTES)
        .then(|| Part::Image { media_type: format!("image/{format}"), data: data.to_owned() })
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
        check(json!({"content": [text], "structuredContent": {"n": 1}}), r#"{"n":1}"#, 0);
        check(json!({"content": [text], "structuredContent": 1, "isError": true}), "1\nn is 1", 0);
        check(
            json!({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "c"}}]}),
            "[resource a:b]\nc",
            0,
        );
        check(picture("iVBORw0KGgo="), "", 1);
        check(picture("UklGRiQAAABXRUJQ"), "", 1);
        check(picture("UklGRiQAAABXQVZF"), "[not shown: 12 bytes of image/png]", 0);
        check(picture("iVBORw0KGg!!"), "[not shown: 9 bytes of image/png]", 0);
    }

    #[test]
    fn images_past_the_limits_are_named_instead() {
        let pictures = |count: usize, length: usize| {
            let data = format!("R0lGOD{}", "A".repeat(length - 6));
            json!({"content": vec![json!({"type": "image", "mimeType": "image/gif", "data": data}); count]})
        };
        check(pictures(8, 8), "", 8);
        check(pictures(9, 8), "[not shown: 6 bytes of image/gif, past the limit of 8 images]", 8);
        check(pictures(1, 5_000_000), "", 1);
        check(
            pictures(1, 5_000_004),
            "[not shown: 3750003 bytes of image/gif, over the limit of 3750000]",
            0,
        );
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
