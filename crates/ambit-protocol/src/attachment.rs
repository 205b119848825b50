//! Text that ambit adds to the end of a user's message, such as a skill or the output of their own command.

use serde_json::Value;

const START: &str = "\n\n<attached from=";

/// `text` as a block to append to a message. The text cannot close its block.
pub fn attached(from: &str, text: &str) -> String {
    let text = text.trim_end_matches('\n').replace("</attached>", "&lt;/attached>");
    format!("{START}{}>\n{text}\n</attached>", Value::from(from))
}

/// A message without its attachments.
pub fn as_typed(message: &str) -> &str {
    message.split_once(START).map_or(message, |(typed, _)| typed)
}
