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
use crate::OnDelta;
use crate::catalogue::{ModelInfo, Vendor};
use crate::provider::Provider;
use crate::settings::Reasoning;
use crate::settings::{Settings, Wire};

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
    /// What the catalogue says of the model, less what a local server does not take.
    pub model: ModelInfo,
    pub effort: Option<String>,
    pub summary: Option<String>,
    pub verbosity: Option<String>,
    pub max_output_tokens: Option<u64>,
}

pub(crate) fn of(
    provider: &Provider,
    settings: &Settings,
    model: &str,
    mut info: ModelInfo,
) -> Box<dyn Dialect> {
    let plain = provider.server_kind.is_some();
    if plain {
        info = ModelInfo { vendor: None, custom_tools: false, added_tools: false, ..info };
    }
    let own = settings.models.get(model).cloned().unwrap_or_default();
    let if_it_reasons = |value: Option<String>| value.filter(|_| info.reasoning != Reasoning::None);
    let verbosity = settings.model_verbosity.clone().or(own.verbosity);
    let options = |format: &str| Options {
        tag: format!("{}/{format}", provider.id),
        plain,
        model: info,
        effort: effort(settings, model, &info),
        summary: if_it_reasons(settings.model_reasoning_summary.clone().or(own.reasoning_summary)),
        verbosity: verbosity.or(info.verbosity.map(Into::into)),
        max_output_tokens: settings.model_max_output_tokens.or(own.max_output_tokens),
    };
    match provider.wire {
        Wire::Responses => Box::new(Responses(options("responses"))),
        Wire::Chat => Box::new(chat::Chat(options("chat"))),
        Wire::Messages => Box::new(messages::Messages(options("messages"))),
    }
}

/// The reasoning effort to ask a model for: the user's, or else the model's default.
pub(crate) fn effort(settings: &Settings, model: &str, info: &ModelInfo) -> Option<String> {
    let own = || settings.models.get(model)?.reasoning_effort.clone();
    let effort = settings.model_reasoning_effort.clone().or_else(own).or(info.effort.map(Into::into));
    effort.filter(|_| info.reasoning != Reasoning::None)
}

impl Options {
    /// A call id that this provider accepts, whichever one created it.
    fn call_id<'a>(&self, id: &'a str) -> Cow<'a, str> {
        match self.model.short_ids {
            true if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) => id.into(),
            true => format!("{:09x}", encoder::fingerprint(id) % (1 << 36)).into(),
            false if is_identifier(id, 40) => id.into(),
            false => hashed_id(id).into(),
        }
    }
    /// The mark without which Claude caches nothing. Gateways take it in OpenAI's formats too.
    fn cache_control(&self) -> Option<Value> {
        (self.model.vendor == Some(Vendor::Anthropic)).then(|| json!({"type": "ephemeral"}))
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

/// What the provider searched for or opened, if this item records a use of its web search.
pub fn search_query(item: &Item) -> Option<String> {
    let raw = item.opaque.as_ref().filter(|_| matches!(item.body, Body::Other))?;
    let block: Value = serde_json::from_str(&raw.json).ok()?;
    let is_search = block["type"] == "web_search_call"
        || block["type"] == "server_tool_use" && block["name"] == "web_search";
    let paths = ["/input/query", "/action/query", "/action/queries/0", "/action/url"];
    is_search
        .then(|| paths.iter().find_map(|path| block.pointer(path)?.as_str()).unwrap_or_default().to_owned())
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
