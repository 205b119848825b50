//! Requests in OpenAI's Responses format, used statelessly.

use std::sync::Arc;

use ambit_protocol::{Body, CallKind, Item, Part, Request, Role, ToolSpec, text_of};
use serde_json::{Value, json};

use super::encoder::List;
use super::{
    Decoder, Dialect, Options, ResponsesDecoder, data_url, has_image, object_arguments, without_nulls,
};
use crate::known;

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
        let reasons = !known::predates_reasoning(request.model);
        let reasoning = some_of(json!({"effort": options.effort, "summary": options.summary}));
        let custom = !options.plain && known::takes_custom_tools(request.model);
        without_nulls(json!({
            "model": request.model,
            "instructions": instructions,
            "tools": request.tools.iter().map(|spec| tool(spec, custom)).collect::<Vec<_>>(),
            "parallel_tool_calls": true,
            "reasoning": reasoning.filter(|_| reasons),
            "include": reasons.then_some(["reasoning.encrypted_content"]),
            "text": some_of(json!({"format": format, "verbosity": options.verbosity})),
            "max_output_tokens": options.max_output_tokens,
            "prompt_cache_key": request.cache_key,
            "store": false,
            "stream": true,
        }))
    }

    fn joins(&self, _: &Item, _: &Item) -> bool {
        false
    }

    fn write(&self, group: &[Arc<Item>], list: &mut List) {
        for item in group {
            let needs_repair =
                self.0.plain && item.as_call().is_some_and(|c| object_arguments(c) != c.arguments);
            match item.opaque_for(&self.0.tag) {
                Some(raw) if !needs_repair => list.push_raw(raw),
                _ => self.entry(&item.body).iter().for_each(|entry| list.push(entry)),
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
    pub fn tool_update(&self, model: &str, old: &[ToolSpec], new: &[ToolSpec]) -> Option<Item> {
        if self.0.plain || !known::takes_added_tools(model) || !old.iter().all(|spec| new.contains(spec)) {
            return None;
        }
        let added: Vec<_> =
            new.iter().filter(|spec| !old.contains(spec)).map(|spec| tool(spec, true)).collect();
        let item = json!({"type": "additional_tools", "role": "developer", "tools": added});
        Some(Item::from(Body::Other).with_opaque(&self.0.tag, item.to_string()))
    }

    fn entry(&self, body: &Body) -> Option<Value> {
        let is_custom = |form| form == CallKind::Custom && !self.0.plain;
        Some(match body {
            Body::Message { role: Role::Assistant, content } => {
                let content = json!([{"type": "output_text", "text": text_of(content)}]);
                json!({"type": "message", "role": "assistant", "content": content})
            }
            Body::Message { role, content } => {
                let role = if *role == Role::Developer && !self.0.plain { "developer" } else { "user" };
                json!({"type": "message", "role": role, "content": parts(content)})
            }
            Body::ToolCall(call) if is_custom(call.form) => {
                json!({"type": "custom_tool_call", "call_id": call.id, "name": call.name, "input": call.arguments})
            }
            Body::ToolCall(call) => {
                let arguments = object_arguments(call);
                json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
            }
            Body::ToolOutput(output) => json!({
                "type": if is_custom(output.form) { "custom_tool_call_output" } else { "function_call_output" },
                "call_id": output.call_id,
                "output": if has_image(&output.content) { parts(&output.content) } else { text_of(&output.content).into() },
            }),
            Body::Reasoning { .. } | Body::Other => return None,
        })
    }
}

fn tool(spec: &ToolSpec, custom: bool) -> Value {
    match &spec.grammar {
        Some(grammar) if custom => json!({
            "type": "custom", "name": spec.name, "description": spec.description,
            "format": {"type": "grammar", "syntax": "lark", "definition": grammar},
        }),
        _ => json!({
            "type": "function", "name": spec.name, "description": spec.description,
            "parameters": spec.parameters, "strict": false,
        }),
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
