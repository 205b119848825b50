//! Token estimates, for whatever a server has not counted yet.

use ambit_protocol::{BYTES_PER_TOKEN, Body, Item, Part, ToolOutput, ToolSpec};

/// Roles, ids and delimiters around each item.
const FRAME: u64 = 24;
/// Providers scale images down to about this many tokens.
const IMAGE: u64 = 1_500;

/// The estimated tokens of some text.
pub fn text_tokens(text: &str) -> u64 {
    text.len().div_ceil(BYTES_PER_TOKEN) as u64
}

/// The estimated tokens of an item in a request.
pub fn item_tokens(item: &Item) -> u64 {
    let part = |part: &Part| match part {
        Part::Text(text) => text_tokens(text),
        Part::Image { .. } => IMAGE,
    };
    // Encryption and base64 make a payload about twice as long as the text inside it.
    let hidden = || item.opaque.as_ref().map_or(0, |opaque| text_tokens(&opaque.json) / 2);
    FRAME
        + match &item.body {
            Body::Message { content, .. } | Body::ToolOutput(ToolOutput { content, .. }) => {
                content.iter().map(part).sum()
            }
            Body::ToolCall(call) => text_tokens(&call.name) + text_tokens(&call.arguments),
            Body::Reasoning { text } => text_tokens(text).max(hidden()),
            Body::Other => hidden(),
        }
}

/// The estimated tokens of a tool list.
pub fn tools_tokens(tools: &[ToolSpec]) -> u64 {
    let one = |tool: &ToolSpec| text_tokens(&tool.description) + text_tokens(&tool.parameters.to_string());
    tools.iter().map(|tool| FRAME + one(tool)).sum()
}
