//! The wire formats. Nothing here does I/O.

mod chat;
mod chat_stream;
pub(crate) mod encoder;
mod messages;
mod messages_stream;
mod responses;
mod responses_stream;
mod schema;
mod stop;

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use ambit_protocol::{Body, CallKind, Item, ModelError, Part, Reply, Request, ToolCall, Usage};
use serde_json::{Value, json};

pub(crate) use responses::Responses;
pub(crate) use responses_stream::ResponsesDecoder;

use self::encoder::List;
use crate::provider::Provider;
use crate::settings::{Settings, Wire};
use crate::{OnDelta, known};

/// One wire format: how requests are encoded and replies are decoded.
pub(crate) trait Dialect {
    /// The path under the base address.
    fn route(&self) -> &'static str;

    /// The field that holds the history.
    fn history_key(&self) -> &'static str;

    /// The body without the history.
    fn head(&self, request: &Request<'_>) -> Value;

    /// Whether `next` must be written together with the item before it.
    fn joins(&self, previous: &Item, next: &Item) -> bool;

    /// Writes a run of items for which [`Self::joins`] holds.
    fn write(&self, group: &[Arc<Item>], list: &mut List);

    /// Reads the reply to the body that has this fingerprint.
    fn decoder(&self, fingerprint: u64) -> Box<dyn Decoder>;

    /// This dialect, if it is Responses, which alone has compaction and WebSockets.
    fn as_responses(&self) -> Option<&Responses> {
        None
    }
}

/// Assembles one reply from the data of its events.
pub(crate) trait Decoder {
    /// Takes one event; returns the reply once it is whole.
    fn event(&mut self, data: &str, on_delta: OnDelta<'_>) -> Result<Option<Reply>, ModelError>;

    /// Called when the stream ends cleanly. Returns the reply if it is complete.
    fn end(&mut self) -> Option<Reply> {
        None
    }
}

/// The settings that shape a request.
#[derive(Clone)]
pub(crate) struct Options {
    /// Marks the opaque payloads that may be sent back to this provider in this format.
    pub tag: String,
    /// The server renders requests through a chat template, and accepts only the basic fields and roles.
    pub plain: bool,
    /// The model takes tools whose input is free text.
    pub custom_tools: bool,
    /// The model takes only call ids of nine letters or digits.
    pub short_ids: bool,
    pub effort: Option<String>,
    pub summary: Option<String>,
    pub verbosity: Option<String>,
    pub max_output_tokens: Option<u64>,
    pub context_window: Option<u64>,
}

pub(crate) fn of(
    provider: &Provider,
    settings: &Settings,
    model: &str,
    context_window: Option<u64>,
) -> Box<dyn Dialect> {
    let options = |format: &str| Options {
        tag: format!("{}/{format}", provider.id),
        plain: provider.server_kind.is_some(),
        custom_tools: provider.server_kind.is_none() && known::takes_custom_tools(model),
        short_ids: known::is_mistral(model),
        effort: settings.model_reasoning_effort.clone(),
        summary: settings.model_reasoning_summary.clone().filter(|summary| summary != "none"),
        verbosity: settings.model_verbosity.clone(),
        max_output_tokens: settings.model_max_output_tokens,
        context_window,
    };
    match provider.wire {
        Wire::Responses => Box::new(Responses(options("responses"))),
        Wire::Chat => Box::new(chat::Chat(options("chat"))),
        Wire::Messages => Box::new(messages::Messages(options("messages"))),
    }
}

impl Options {
    /// A call id that this provider accepts, whichever one created it.
    fn call_id<'a>(&self, id: &'a str) -> Cow<'a, str> {
        match self.short_ids {
            true if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) => id.into(),
            true => format!("{:09x}", encoder::fingerprint(id) % (1 << 36)).into(),
            false if is_identifier(id, 40) => id.into(),
            false => hashed_id(id).into(),
        }
    }
    /// The instructions, and the schema for the server to enforce. A local server would enforce the schema on every
    /// reply, which prevents tool calls, so for one of those it goes in the instructions instead.
    fn instructions<'a>(&self, request: &Request<'a>) -> (Cow<'a, str>, Option<&'a Value>) {
        match request.output_schema {
            Some(schema) if self.plain && !request.tools.is_empty() => {
                let rule = "Your final answer must be nothing but JSON that fits this schema:";
                (format!("{}\n\n{rule} {schema}", request.instructions).into(), None)
            }
            schema => (request.instructions.into(), schema),
        }
    }
}

/// The head of a request, less the fields that are null or that the provider has refused.
fn head_of(request: &Request<'_>, mut fields: Value) -> Value {
    request.omitted_fields.iter().for_each(|name| fields[name] = Value::Null);
    without_nulls(fields)
}

/// Leaves out the fields that are null.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

fn data_url(media_type: &str, data: &str) -> String {
    format!("data:{media_type};base64,{data}")
}

fn has_image(parts: &[Part]) -> bool {
    parts.iter().any(|part| matches!(part, Part::Image { .. }))
}

/// Whether an item is something that the model wrote.
fn is_from_model(item: &Item) -> bool {
    use ambit_protocol::Role::Assistant;
    matches!(item.body, Body::Message { role: Assistant, .. } | Body::Reasoning { .. } | Body::ToolCall(_))
}

/// A call's arguments as a JSON object. Most servers reject the whole history if one call has anything else, so
/// free text and invalid JSON are wrapped as `{"input": …}`.
fn object_arguments(call: &ToolCall) -> Cow<'_, str> {
    let text = call.arguments.as_str();
    match call.form {
        CallKind::Function if text.trim().is_empty() => "{}".into(),
        CallKind::Function if serde_json::from_str::<Value>(text).is_ok_and(|json| json.is_object()) => {
            text.into()
        }
        _ => json!({"input": text}).to_string().into(),
    }
}

/// Arguments are JSON in a string, but some servers send the JSON itself.
fn argument_text(arguments: &Value) -> Cow<'_, str> {
    match arguments {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

fn is_identifier(text: &str, max_length: usize) -> bool {
    (1..=max_length).contains(&text.len()) && text.chars().all(is_identifier_char)
}

fn is_identifier_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn hashed_id(id: &str) -> String {
    format!("call_{:016x}", encoder::fingerprint(id))
}

/// The name of a call, as every provider accepts it. A model may call a tool that cannot exist, such as `repo.search`.
fn call_name(call: &ToolCall) -> Cow<'_, str> {
    match call.name.as_str() {
        "" => "unnamed".into(),
        name if is_identifier(name, 64) => name.into(),
        name => name.chars().take(64).map(|c| if is_identifier_char(c) { c } else { '_' }).collect(),
    }
}

/// Gives an id to each call that has none, or that shares one. The fingerprint of the request makes it
/// unique in the thread.
fn name_calls(items: &mut [Item], fingerprint: u64) {
    let mut seen = HashSet::new();
    for (position, item) in items.iter_mut().enumerate() {
        if let Body::ToolCall(call) = &mut item.body
            && (call.id.is_empty() || !seen.insert(call.id.clone()))
        {
            call.id = format!("call_{fingerprint:016x}_{position}");
            item.opaque = None;
        }
    }
}

/// Reads usage in either of OpenAI's formats, which differ only in their words for `input` and `output`.
fn usage(usage: &Value, input: &str, output: &str) -> Option<Usage> {
    let detail = |side: &str, name: &str| count(&usage[format!("{side}_tokens_details")][name]);
    Some(Usage {
        input_tokens: usage[format!("{input}_tokens")].as_u64()?,
        cached_input_tokens: detail(input, "cached_tokens"),
        cache_write_input_tokens: detail(input, "cache_write_tokens"),
        output_tokens: count(&usage[format!("{output}_tokens")]),
        reasoning_output_tokens: detail(output, "reasoning_tokens"),
    })
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}
