//! Requests in OpenAI's Responses format, used statelessly.

use std::borrow::Cow;
use std::sync::Arc;

use ambit_protocol::{Body, CallKind, Item, Part, Request, Role, ToolSpec, WebSearch, text_of};
use serde_json::{Value, json};

use super::encoder::List;
use super::{
    Decoder, Dialect, Options, ResponsesDecoder, call_name, data_url, has_image, hashed_id, head_of,
    object_arguments, schema, without_nulls,
};
use crate::settings::Reasoning;

pub(crate) struct Responses(pub Options);

impl Dialect for Responses {
    fn route(&self) -> &'static str {
        "responses"
    }

    fn history_key(&self) -> &'static str {
        "input"
    }

    fn head(&self, request: &Request<'_>) -> Value {
        let options = &self.0;
        let (instructions, schema) = options.instructions(request);
        let format =
            schema.map(|s| json!({"type": "json_schema", "name": "answer", "strict": true, "schema": s}));
        let some_of = |fields| Some(without_nulls(fields)).filter(|fields| *fields != json!({}));
        let summary = options.summary.as_ref().filter(|summary| *summary != "none");
        let reasons = options.model.reasoning != Reasoning::None;
        head_of(
            request,
            json!({
                "model": request.model,
                "instructions": instructions,
                "tools": request.tools.iter().map(|spec| tool(spec, options.model.custom_tools)).collect::<Vec<_>>(),
                "parallel_tool_calls": true,
                "reasoning": some_of(json!({"effort": options.effort, "summary": summary})),
                "include": reasons.then_some(["reasoning.encrypted_content"]),
                "text": some_of(json!({"format": format, "verbosity": options.verbosity})),
                "max_output_tokens": options.max_output_tokens,
                "prompt_cache_key": request.cache_key,
                "cache_control": options.cache_control(),
                "store": false,
                "stream": true,
            }),
        )
    }

    fn joins(&self, before: &Item, _: &Item) -> bool {
        matches!(before.body, Body::Reasoning { .. })
    }

    fn write(&self, group: &[Arc<Item>], list: &mut List) {
        // OpenAI takes reasoning only with the item that followed it, which it knows by an id in that item's payload.
        let is_orphaned = group.last().is_some_and(|last| last.opaque_for(&self.0.tag).is_none());
        for item in &group[if is_orphaned { group.len() - 1 } else { 0 }..] {
            match item.opaque_for(&self.0.tag) {
                Some(raw) if !self.needs_repair(item) => list.push_raw(raw),
                raw => {
                    let Some(mut entry) = self.entry(item) else { continue };
                    // The reasoning before a call is tied to the call's own id, so a repaired call keeps it.
                    if let Some(Ok(raw)) = raw.map(serde_json::from_str::<Value>)
                        && raw["type"] == entry["type"]
                    {
                        entry["id"] = raw["id"].clone();
                    }
                    list.push(&without_nulls(entry));
                }
            }
        }
    }

    fn decoder(&self, fingerprint: u64) -> Box<dyn Decoder> {
        Box::new(ResponsesDecoder::new(&self.0.tag, fingerprint))
    }

    fn as_responses(&self) -> Option<&Responses> {
        Some(self)
    }
}

impl Responses {
    /// The head of a request to `/responses/compact`, which takes fewer fields.
    pub fn compaction_head(&self, request: &Request<'_>) -> Value {
        let mut head = self.head(request);
        if let Some(fields) = head.as_object_mut() {
            let kept = ["model", "instructions", "tools", "reasoning", "prompt_cache_key"];
            fields.retain(|name, _| kept.contains(&name.as_str()));
        }
        head
    }

    /// An item that adds tools in the middle of a thread. The API has no item that removes or changes one.
    pub fn tool_update(&self, old: &[ToolSpec], new: &[ToolSpec]) -> Option<Item> {
        if !self.0.model.added_tools || !old.iter().all(|spec| new.contains(spec)) {
            return None;
        }
        let added: Vec<_> =
            new.iter().filter(|spec| !old.contains(spec)).map(|spec| tool(spec, true)).collect();
        let item = json!({"type": "additional_tools", "role": "developer", "tools": added});
        Some(Item::from(Body::Other).with_opaque(&self.0.tag, item.to_string()))
    }

    /// Whether an item is a call that the server would not take back as the model wrote it.
    pub fn needs_repair(&self, item: &Item) -> bool {
        item.as_call().is_some_and(|call| {
            let has_bad_input = match call.form {
                CallKind::Custom => !self.0.model.custom_tools,
                CallKind::Function => object_arguments(call) != call.arguments,
            };
            has_bad_input || call_name(call) != call.name || call_id(&call.id) != call.id
        })
    }

    fn entry(&self, item: &Item) -> Option<Value> {
        let is_custom = |form| form == CallKind::Custom && self.0.model.custom_tools;
        Some(match &item.body {
            Body::Message { role: Role::Assistant, content } => {
                json!({"type": "message", "role": "assistant", "content": text_of(content), "phase": item.phase})
            }
            Body::Message { role, content } => {
                let role = if *role == Role::Developer && !self.0.plain { "developer" } else { "user" };
                json!({"type": "message", "role": role, "content": parts(content)})
            }
            Body::ToolCall(call) if is_custom(call.form) => {
                json!({"type": "custom_tool_call", "call_id": call_id(&call.id), "name": call_name(call), "input": call.arguments})
            }
            Body::ToolCall(call) => {
                let arguments = object_arguments(call);
                json!({"type": "function_call", "call_id": call_id(&call.id), "name": call_name(call), "arguments": arguments})
            }
            Body::ToolOutput(output) => json!({
                "type": if is_custom(output.form) { "custom_tool_call_output" } else { "function_call_output" },
                "call_id": call_id(&output.call_id),
                "output": if has_image(&output.content) { parts(&output.content) } else { text_of(&output.content).into() },
            }),
            Body::Reasoning { .. } | Body::Other => return None,
        })
    }
}

/// This format takes any id of up to 64 characters.
fn call_id(id: &str) -> Cow<'_, str> {
    if (1..=64).contains(&id.len()) { id.into() } else { hashed_id(id).into() }
}

fn tool(spec: &ToolSpec, custom: bool) -> Value {
    if let Some(mode) = WebSearch::of(spec) {
        return json!({"type": "web_search", "external_web_access": mode == WebSearch::Live});
    }
    match &spec.grammar {
        Some(grammar) if custom => json!({
            "type": "custom", "name": spec.name, "description": spec.description,
            "format": {"type": "grammar", "syntax": "lark", "definition": grammar},
        }),
        _ => {
            let (description, parameters) = schema::fit(spec, |_| true);
            json!({
                "type": "function", "name": spec.name, "description": description,
                "parameters": parameters, "strict": false,
            })
        }
    }
}

fn parts(content: &[Part]) -> Value {
    let part = |part: &Part| match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::Image { media_type, data } => {
            json!({"type": "input_image", "image_url": data_url(media_type, data)})
        }
    };
    content.iter().map(part).collect()
}
