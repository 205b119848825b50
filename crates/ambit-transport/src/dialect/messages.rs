//! Requests in Anthropic's Messages format.

use std::sync::Arc;

use ambit_protocol::{Body, Item, Part, Request, ToolSpec, WebSearch, text_of};
use serde_json::{Value, json};

use super::encoder::List;
use super::messages_stream::MessagesDecoder;
use super::{
    Decoder, Dialect, Options, call_name, has_image, head_of, is_from_model, is_identifier, object_arguments,
    schema, without_nulls,
};
use crate::settings::Reasoning;

pub(crate) struct Messages(pub Options);

impl Dialect for Messages {
    fn route(&self) -> &'static str {
        "messages"
    }

    fn history_key(&self) -> &'static str {
        "messages"
    }

    fn head(&self, request: &Request<'_>) -> Value {
        let options = &self.0;
        let (instructions, schema) = options.instructions(request);
        // The reply must fit in the window beside the prompt.
        let room = match (options.model.max_output_tokens, options.model.context_window) {
            (Some(most), window) => window.map_or(most, |window| most.min(window / 3).max(1)),
            (None, window) => window.map_or(8192, |window| (window / 4).clamp(1, 32_000)),
        };
        let max_tokens = options.max_output_tokens.unwrap_or(room);
        let is_adaptive = options.model.reasoning == Reasoning::Adaptive && !options.plain;
        let (thinking, effort) = match options.effort.as_deref() {
            Some("none") => (Value::Null, None),
            None if !is_adaptive => (Value::Null, None),
            Some(effort) if options.plain || options.model.reasoning == Reasoning::Budget => {
                let budget = max_tokens / if matches!(effort, "minimal" | "low") { 8 } else { 2 };
                (json!((budget >= 1024).then(|| json!({"type": "enabled", "budget_tokens": budget}))), None)
            }
            effort => {
                let display =
                    if options.summary.as_deref() == Some("none") { "omitted" } else { "summarized" };
                let thinking = json!({"type": "adaptive", "display": is_adaptive.then_some(display)});
                (
                    head_of(request, thinking),
                    effort.map(|effort| if effort == "minimal" { "low" } else { effort }),
                )
            }
        };
        let format = schema.map(|schema| json!({"type": "json_schema", "schema": schema}));
        let output_config = without_nulls(json!({"effort": effort, "format": format}));
        let tool = |spec: &ToolSpec| {
            if WebSearch::of(spec).is_some() {
                return json!({"type": "web_search_20250305", "name": "web_search"});
            }
            let (description, schema) = schema::fit(spec, |name| is_identifier(&name.replace('.', "_"), 64));
            json!({"name": spec.name, "description": description, "input_schema": schema})
        };
        // Set one cache breakpoint after the fixed prefix, which threads share and compaction keeps. The top-level
        // one follows the last block by itself, so no earlier byte ever has to change.
        let breakpoint = json!({"type": "ephemeral"});
        let system =
            [head_of(request, json!({"type": "text", "text": instructions, "cache_control": breakpoint}))];
        head_of(
            request,
            json!({
                "model": request.model,
                "max_tokens": max_tokens,
                "system": (!instructions.trim().is_empty()).then_some(system),
                "tools": (!request.tools.is_empty()).then(|| request.tools.iter().map(tool).collect::<Vec<_>>()),
                "thinking": thinking,
                "output_config": (output_config != json!({})).then_some(output_config),
                "cache_control": breakpoint,
                "stream": true,
            }),
        )
    }

    fn joins(&self, previous: &Item, next: &Item) -> bool {
        self.is_assistants(previous) == self.is_assistants(next)
    }

    fn write(&self, group: &[Arc<Item>], list: &mut List) {
        let tag = self.tag(list.fingerprint());
        let mut blocks = Vec::new();
        // The API requires tool results to come first in their message.
        let (outputs, others): (Vec<_>, Vec<_>) = group.iter().partition(|item| item.as_output().is_some());
        for item in outputs.into_iter().chain(others) {
            match &item.body {
                Body::Message { content, .. } => blocks.extend(parts(content)),
                Body::ToolCall(call) => {
                    let input: Value = serde_json::from_str(&object_arguments(call)).unwrap_or_default();
                    blocks.push(json!({"type": "tool_use", "id": self.0.call_id(&call.id), "name": call_name(call), "input": input}));
                }
                Body::ToolOutput(output) => blocks.push(without_nulls(json!({
                    "type": "tool_result",
                    "tool_use_id": self.0.call_id(&output.call_id),
                    "content": match has_image(&output.content) {
                        true => parts(&output.content).collect(),
                        // The API rejects an error without words.
                        false if output.is_error && item.text().trim().is_empty() => "The call failed.".into(),
                        false => Value::from(text_of(&output.content)),
                    },
                    "is_error": output.is_error.then_some(true),
                }))),
                Body::Reasoning { .. } | Body::Other => {
                    blocks.extend(item.opaque_for(&tag).and_then(|raw| serde_json::from_str(raw).ok()))
                }
            }
        }
        // The API rejects a message that is empty or has only thinking blocks.
        if blocks.iter().any(|block| block["type"] != "thinking" && block["type"] != "redacted_thinking") {
            let role = if group.iter().any(|item| self.is_assistants(item)) { "assistant" } else { "user" };
            list.push(&json!({"role": role, "content": blocks}));
        }
    }

    fn decoder(&self, fingerprint: u64) -> Box<dyn Decoder> {
        Box::new(MessagesDecoder::new(self.tag(fingerprint), fingerprint))
    }
}

impl Messages {
    /// Whether an item belongs in a message of the assistant's, as does a block of this provider that ambit does not know.
    fn is_assistants(&self, item: &Item) -> bool {
        is_from_model(item)
            || item.opaque.as_ref().is_some_and(|opaque| opaque.provider.starts_with(&self.0.tag))
    }
    /// The tag of thinking blocks that follow these request bytes. A block's signature covers everything before it,
    /// so the API rejects it after compaction or a change of tools. The tag then differs, and the block is left
    /// out.
    fn tag(&self, fingerprint: u64) -> String {
        format!("{}/{fingerprint:016x}", self.0.tag)
    }
}

/// Converts content to blocks, leaving out blank text, which the API rejects.
fn parts(content: &[Part]) -> impl Iterator<Item = Value> {
    content.iter().filter_map(|part| match part {
        Part::Text(text) => (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text})),
        Part::Image { media_type, data } => Some(
            json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}),
        ),
    })
}
