//! Reads an error's words for the part of the request that the provider refused.
//!
//! A wrong guess costs only an attempt, because the loop goes on to try the other parts.

use ambit_protocol::{ErrorClass, ModelError, Request, Suspect};

/// The fields that ambit sends of its own accord, and can do without.
const OPTIONAL_FIELDS: &[&str] = &[
    "prompt_cache_key",
    "parallel_tool_calls",
    "stream_options",
    "cache_control",
    "include",
    "phase",
    "display",
];
const IMAGE: &[&str] = &["image", "multimodal", "multi-modal", " vision"];
const TEXT_ONLY: &[&str] = &[
    "not support image",
    "not support vision",
    "not support multi",
    "support image input",
    "image input is not supported",
    "image inputs are not supported",
    "images are not supported",
    "only supported by certain models",
    "not a multimodal model",
    "unknown variant `image_url`",
    "required for image input",
];
const MANY: &[&str] = &["too many images", "too much media", "at most", "number of images", "images per"];
const PAYLOADS: &[&str] =
    &["encrypted", "signature", "thinking", "reasoning_content", "reasoning_details", "'reasoning'", "'rs_"];
const FILTERS: &[&str] = &[
    "content_filter",
    "invalid_prompt",
    "content management policy",
    "content exists risk",
    "was flagged",
    "moderation",
    "inappropriate content",
    "content policy",
    "content blocked",
];

/// The suspect in an error's lower-case `words`.
pub(crate) fn suspect(words: &str) -> Suspect {
    let says = |list: &[&str]| list.iter().any(|phrase| words.contains(phrase));
    // `include`, `phase` and `display` are also plain words, so they count only where they are quoted or end a path.
    let names = |field: &str| {
        field.contains('_') && words.contains(field)
            || ["'", "\"", "`", ".", "param "].iter().any(|mark| words.contains(&format!("{mark}{field}")))
    };
    match OPTIONAL_FIELDS.iter().find(|field| names(field)) {
        _ if says(TEXT_ONLY) => Suspect::AnyImage,
        Some(field) => Suspect::Field(field),
        _ if says(IMAGE) && says(MANY) => Suspect::ManyImages,
        _ if says(IMAGE) => Suspect::Image,
        _ if says(PAYLOADS) => Suspect::Payloads,
        _ if says(FILTERS) => Suspect::Text,
        _ if says(&["tools", "schema"]) => Suspect::Tools,
        _ => Suspect::Unknown,
    }
}

/// Corrects an error's class by what the request held.
pub(crate) fn locate(mut error: ModelError, request: &Request<'_>) -> ModelError {
    let words = error.message.as_str();
    let is_too_heavy = words.contains("HTTP 413") || words.contains("request_too_large");
    let suspect = match error.class {
        ErrorClass::Refused(_) => named_tool(words, request).map(Suspect::Tool),
        // A compaction counts tokens, of which an image has few for its size.
        ErrorClass::Overflow { .. } if is_too_heavy && !words.contains("token") => {
            request.items.iter().any(|item| item.has_image()).then_some(Suspect::ManyImages)
        }
        _ => None,
    };
    error.class = suspect.map_or(error.class, ErrorClass::Refused);
    error
}

/// The place of the tool that an error gives by its path, as in `tools.3.input_schema`, or by its name.
fn named_tool(words: &str, request: &Request<'_>) -> Option<usize> {
    let by_path = ["function_declarations[", "tools[", "tools."]
        .iter()
        .find_map(|path| words.split_once(path)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    // Some built-in tools are named by plain words, which any error may use.
    let by_name = || {
        let mut names = words.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
        names.find_map(|name| request.tools.iter().position(|tool| tool.name == name && name.contains('_')))
    };
    by_path.filter(|place| *place < request.tools.len()).or_else(by_name)
}
