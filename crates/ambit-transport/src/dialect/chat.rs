//! Requests in the Chat Completions format.

use std::sync::Arc;

use ambit_protocol::{Body, Item, Part, Request, ToolSpec, text_of};
use serde_json::{Value, json};

use super::chat_stream::ChatDecoder;
use super::encoder::List;
use super::{
    Decoder, Dialect, Options, call_name, data_url, head_of, is_from_model, object_arguments, schema,
    without_nulls,
};
use crate::catalogue::Vendor;

pub(crate) struct Chat(pub Options);

impl Dialect for Chat {
    fn route(&self) -> &'static str {
        "chat/completions"
    }

    fn history_key(&self) -> &'static str {
        "messages"
    }

    fn head(&self, request: &Request<'_>) -> Value {
        let options = &self.0;
        let (instructions, schema) = options.instructions(request);
        let schema = schema.map(|schema| json!({"name": "answer", "strict": true, "schema": schema}));
        let tool = |spec: &ToolSpec| {
            let (description, parameters) = schema::fit(spec, |_| true);
            let function = json!({"name": spec.name, "description": description, "parameters": parameters});
            json!({"type": "function", "function": function})
        };
        // Other servers refuse OpenAI's newer fields, and OpenAI refuses the older name of the limit.
        let is_openai = options.model.vendor == Some(Vendor::OpenAi);
        let limit = if is_openai { "max_completion_tokens" } else { "max_tokens" };
        // As in the Messages format, one mark follows the instructions, and the top-level one the last message.
        let mark = options.cache_control().filter(|_| !request.omitted_fields.contains("cache_control"));
        let system = match &mark {
            Some(mark) => json!([{"type": "text", "text": instructions, "cache_control": mark}]),
            None => json!(instructions),
        };
        head_of(
            request,
            json!({
                "model": request.model,
                "messages": [{"role": "system", "content": system}],
                "cache_control": mark,
                "tools": (!request.tools.is_empty()).then(|| request.tools.iter().map(tool).collect::<Vec<_>>()),
                "reasoning_effort": options.effort,
                "response_format": schema.map(|schema| json!({"type": "json_schema", "json_schema": schema})),
                limit: options.max_output_tokens,
                "prompt_cache_key": is_openai.then_some(request.cache_key),
                "stream": true,
                "stream_options": {"include_usage": true},
            }),
        )
    }

    /// Many chat templates require alternating roles, and reject a system message after the first.
    fn joins(&self, previous: &Item, next: &Item) -> bool {
        let speaker = |item: &Item| (is_from_model(item), item.as_output().is_some());
        speaker(previous) == speaker(next)
    }

    fn write(&self, group: &[Arc<Item>], list: &mut List) {
        if group.iter().any(|item| is_from_model(item)) {
            return self.assistant(group).iter().for_each(|message| list.push(message));
        }
        let mut shown = Vec::new();
        for item in group {
            match &item.body {
                Body::Message { content, .. } => shown.extend(content),
                Body::ToolOutput(output) => {
                    let (id, content) = (self.0.call_id(&output.call_id), text_of(&output.content));
                    list.push(&json!({"role": "tool", "tool_call_id": id, "content": content}));
                    // Only a user's message may hold an image.
                    shown.extend(output.content.iter().filter(|part| matches!(part, Part::Image { .. })));
                }
                _ => {}
            }
        }
        if !shown.is_empty() {
            list.push(&json!({"role": "user", "content": content(&shown)}));
        }
    }

    fn decoder(&self, fingerprint: u64) -> Box<dyn Decoder> {
        Box::new(ChatDecoder::new(&self.0.tag, fingerprint))
    }
}

impl Chat {
    fn assistant(&self, group: &[Arc<Item>]) -> Option<Value> {
        let texts: Vec<_> =
            group.iter().filter(|item| item.role().is_some()).map(|item| item.text()).collect();
        let calls = group.iter().filter_map(|item| Some((item, item.as_call()?))).map(|(item, call)| {
            let function = json!({"name": call_name(call), "arguments": object_arguments(call)});
            self.with_payload(
                json!({"id": self.0.call_id(&call.id), "type": "function", "function": function}),
                item,
            )
        });
        let calls: Vec<_> = calls.collect();
        if texts.iter().all(|text| text.trim().is_empty()) && calls.is_empty() {
            return None;
        }
        let calls = Some(calls).filter(|calls| !calls.is_empty());
        let message =
            without_nulls(json!({"role": "assistant", "content": texts.join("\n\n"), "tool_calls": calls}));
        let thoughts = group.iter().filter(|item| matches!(item.body, Body::Reasoning { .. }));
        Some(thoughts.fold(message, |message, item| self.with_payload(message, item)))
    }

    /// Merges an item's opaque payload into `object`. In this format, a payload is an object of extra fields.
    fn with_payload(&self, mut object: Value, item: &Item) -> Value {
        if let Some(Ok(Value::Object(fields))) = item.opaque_for(&self.0.tag).map(serde_json::from_str) {
            for (name, value) in fields {
                object[name] = value;
            }
        }
        object
    }
}

/// A plain string unless there is an image, because not every server accepts a list of parts.
fn content(parts: &[&Part]) -> Value {
    let texts = parts.iter().map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        Part::Image { .. } => None,
    });
    if let Some(texts) = texts.collect::<Option<Vec<_>>>() {
        return texts.join("\n\n").into();
    }
    let part = |part: &&Part| match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image { media_type, data } => {
            json!({"type": "image_url", "image_url": {"url": data_url(media_type, data)}})
        }
    };
    parts.iter().map(part).collect()
}
