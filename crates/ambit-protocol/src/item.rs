//! The entries of a conversation.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{ToolCall, ToolOutput};

/// One entry of a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// What the entry means, to any provider.
    #[serde(flatten)]
    pub body: Body,
    /// The label that a model gave its message, such as `commentary`. It outlasts `opaque`, since the model needs it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// The entry as its provider sent it. That provider gets it back in place of `body`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Opaque>,
}

/// The provider-neutral meaning of an [`Item`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
    /// Words or images.
    Message {
        /// Who speaks.
        role: Role,
        /// What is said.
        content: Vec<Part>,
    },
    /// The model's thinking. Without its own provider's payload it is left out of a request.
    Reasoning {
        /// The readable part, which may be empty.
        text: String,
    },
    /// The model asks for a tool.
    ToolCall(ToolCall),
    /// The answer to one call.
    ToolOutput(ToolOutput),
    /// Something that only its provider understands, such as a compaction item. Others leave it out.
    Other,
}

/// The speaker of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// ambit itself. A transport whose server has no late system messages sends these as user text.
    Developer,
    /// The person.
    User,
    /// The model.
    Assistant,
}

/// A piece of a message or of a tool's output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Plain text.
    Text(String),
    /// A picture.
    Image {
        /// Such as `image/png`.
        media_type: String,
        /// The file's bytes in standard base64.
        data: String,
    },
}

/// JSON that belongs to one provider.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opaque {
    /// Names who can read it. The transport chooses the tag and compares it.
    pub provider: String,
    /// One JSON value, byte for byte as received.
    pub json: String,
}

impl Item {
    /// A message of one text part.
    pub fn message(role: Role, text: impl Into<String>) -> Self {
        Body::Message { role, content: vec![Part::Text(text.into())] }.into()
    }

    /// Attaches the form in which `provider` sent this item.
    pub fn with_opaque(mut self, provider: impl Into<String>, json: impl Into<String>) -> Self {
        self.opaque = Some(Opaque { provider: provider.into(), json: json.into() });
        self
    }

    /// The raw JSON to replay, if it came from `provider`.
    pub fn opaque_for(&self, provider: &str) -> Option<&str> {
        self.opaque.as_ref().filter(|opaque| opaque.provider == provider).map(|opaque| opaque.json.as_str())
    }

    /// The call, if this item is one.
    pub fn as_call(&self) -> Option<&ToolCall> {
        match &self.body {
            Body::ToolCall(call) => Some(call),
            _ => None,
        }
    }

    /// The output, if this item is one.
    pub fn as_output(&self) -> Option<&ToolOutput> {
        match &self.body {
            Body::ToolOutput(output) => Some(output),
            _ => None,
        }
    }

    /// The speaker, if this item is a message.
    pub fn role(&self) -> Option<Role> {
        match self.body {
            Body::Message { role, .. } => Some(role),
            _ => None,
        }
    }

    /// Whether it is a message or an output with an image in it.
    pub fn has_image(&self) -> bool {
        matches!(&self.body, Body::Message { content, .. } | Body::ToolOutput(ToolOutput { content, .. })
            if content.iter().any(|part| matches!(part, Part::Image { .. })))
    }

    /// The readable text: a message's or an output's words, or a call's arguments.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.body {
            Body::Message { content, .. } | Body::ToolOutput(ToolOutput { content, .. }) => text_of(content),
            Body::Reasoning { text } => text.into(),
            Body::ToolCall(call) => call.arguments.as_str().into(),
            Body::Other => "".into(),
        }
    }
}

impl From<Body> for Item {
    fn from(body: Body) -> Self {
        Self { body, phase: None, opaque: None }
    }
}

/// The text parts, joined by line breaks.
pub fn text_of(parts: &[Part]) -> Cow<'_, str> {
    if let [Part::Text(text)] = parts {
        return text.into();
    }
    let texts = parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        Part::Image { .. } => None,
    });
    texts.collect::<Vec<_>>().join("\n").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CallKind;

    #[test]
    fn a_payload_survives_storage_and_goes_only_to_its_provider() {
        let raw = "{\"z\": 1.50,\n \"a\": \"\\u00e9\"}";
        let call =
            ToolCall { id: "c".into(), name: "t".into(), arguments: "{".into(), form: CallKind::Custom };
        let stored =
            serde_json::to_string(&Item::from(Body::ToolCall(call)).with_opaque("one", raw)).unwrap();
        assert!(!stored.contains('\n'));
        let item: Item = serde_json::from_str(&stored).unwrap();
        assert_eq!(item.as_call().unwrap().form, CallKind::Custom);
        assert_eq!(item.opaque_for("one"), Some(raw));
        assert_eq!(item.opaque_for("two"), None);
    }
}
