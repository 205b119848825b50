//! Replies in OpenAI's Responses format.

use std::cell::Cell;
use std::collections::HashSet;

use ambit_protocol::{Body, CallKind, Delta, Item, ModelError, Part, Reply, Role, StopReason, ToolCall};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Decoder, argument_text, name_calls, stop, string, usage};
use crate::OnDelta;
use crate::classify::{self, malformed};

pub(crate) struct ResponsesDecoder {
    tag: String,
    fingerprint: u64,
    /// Each with its output index, because calls may finish in any order.
    items: Vec<(Option<u64>, Item)>,
    /// An event could not be read, so `items` may lack one.
    damaged: bool,
    is_refusal: Cell<bool>,
    /// The id of the finished response.
    pub response_id: Option<String>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(borrow)]
    delta: Option<&'a RawValue>,
    #[serde(borrow)]
    item: Option<&'a RawValue>,
    output_index: Option<u64>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response<'a> {
    id: Option<String>,
    #[serde(borrow)]
    output: Option<Vec<&'a RawValue>>,
    usage: Value,
    status: Value,
    incomplete_details: Value,
    end_turn: Value,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, data: &str, on_delta: OnDelta<'_>) -> Result<Option<Reply>, ModelError> {
        let Ok(event) = serde_json::from_str::<Event<'_>>(data) else {
            self.damaged = true;
            return Ok(None);
        };
        let delta =
            || event.delta.and_then(|raw| serde_json::from_str::<String>(raw.get()).ok()).unwrap_or_default();
        let value = |json: &str| serde_json::from_str(json).unwrap_or(Value::Null);
        let response = event.response.map_or("{}", RawValue::get);
        match event.kind.as_str() {
            "response.output_text.delta" | "response.refusal.delta" => on_delta(Delta::Text(&delta())),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                on_delta(Delta::Reasoning(&delta()));
            }
            "response.output_item.done" => match event.item.and_then(|raw| self.item(raw)) {
                Some(item) => self.items.push((event.output_index, item)),
                None => self.damaged = true,
            },
            "response.completed" => return self.finish(response, true).map(Some),
            "response.incomplete" => return self.finish(response, false).map(Some),
            "response.cancelled" => return self.finish(response, false).map(Some),
            "response.failed" => return Err(classify::event(&value(response))),
            kind if kind == "error" || kind.is_empty() && event.error.is_some() => {
                return Err(classify::event(&value(data)));
            }
            _ => {}
        }
        Ok(None)
    }
}

impl ResponsesDecoder {
    pub fn new(tag: &str, fingerprint: u64) -> Self {
        Self {
            tag: tag.to_owned(),
            fingerprint,
            items: Vec::new(),
            damaged: false,
            is_refusal: false.into(),
            response_id: None,
        }
    }

    /// Makes the reply from the response object, and from the items that came before it.
    pub fn finish(&mut self, response: &str, complete: bool) -> Result<Reply, ModelError> {
        let text = response;
        let response: Response<'_> = serde_json::from_str(text).map_err(malformed)?;
        // Some gateways end every stream with `response.completed`, whatever became of the response.
        let status = string(&response.status);
        if status == "failed" {
            return Err(classify::event(&serde_json::from_str(text).map_err(malformed)?));
        }
        let output = response.output.unwrap_or_default();
        let mut items = if output.len() > self.items.len() || self.damaged && !output.is_empty() {
            let items = output.into_iter().map(|raw| self.item(raw)).collect::<Option<Vec<_>>>();
            items.ok_or_else(|| malformed("an output item cannot be read"))?
        } else if self.damaged {
            return Err(malformed("an event cannot be read"));
        } else {
            if self.items.iter().all(|(place, _)| place.is_some()) {
                self.items.sort_by_key(|(place, _)| *place);
            }
            self.items.drain(..).map(|(_, item)| item).collect()
        };
        // Some servers announce an item twice, and a call must not run twice.
        let mut seen = HashSet::new();
        items.retain(|item| match item.as_call() {
            Some(call) if !call.id.is_empty() => {
                seen.insert([&call.id, &call.name, &call.arguments].map(String::clone))
            }
            _ => true,
        });
        name_calls(&mut items, self.fingerprint);
        let stop = match response.incomplete_details["reason"].as_str() {
            Some(reason) if !reason.is_empty() => stop::reason(reason, &items),
            _ if !["", "completed"].contains(&status) => stop::reason(status, &items),
            _ if !complete => StopReason::Invalid("incomplete".into()),
            _ if self.is_refusal.get() => stop::reason("refusal", &items),
            _ if response.end_turn == false => StopReason::Paused,
            // Commentary announces work, and is no answer.
            _ if response.end_turn != true
                && items.last().is_some_and(|last| last.phase.as_deref() == Some("commentary")) =>
            {
                StopReason::Paused
            }
            _ => StopReason::Done,
        };
        // OpenAI rejects a history in which a reasoning item has no message or call after it.
        for item in items.iter_mut().rev().take_while(|item| matches!(item.body, Body::Reasoning { .. })) {
            item.opaque = None;
        }
        self.response_id = response.id;
        Ok(Reply { items, usage: usage(&response.usage, "input", "output"), stop })
    }

    fn item(&self, raw: &RawValue) -> Option<Item> {
        let item: Value = serde_json::from_str(raw.get()).ok()?;
        let call = |field: &str, form| {
            let (id, name) = (string(&item["call_id"]).to_owned(), string(&item["name"]).to_owned());
            Body::ToolCall(ToolCall { id, name, arguments: argument_text(&item[field]).into_owned(), form })
        };
        let body = match item["type"].as_str().or(item["role"].is_string().then_some("message"))? {
            "message" => {
                let mut parts = item["content"].as_array().into_iter().flatten();
                self.is_refusal.set(parts.any(|part| part["type"] == "refusal"));
                let role = match string(&item["role"]) {
                    "user" => Role::User,
                    "developer" | "system" => Role::Developer,
                    _ => Role::Assistant,
                };
                Body::Message { role, content: vec![Part::Text(texts(&item["content"]).concat())] }
            }
            "reasoning" => {
                let summary = texts(&item["summary"]);
                Body::Reasoning {
                    text: if summary.is_empty() { texts(&item["content"]) } else { summary }.join("\n\n"),
                }
            }
            "function_call" => call("arguments", CallKind::Function),
            "custom_tool_call" => call("input", CallKind::Custom),
            _ => Body::Other,
        };
        let phase = item["phase"].as_str().map(String::from);
        Some(Item { body, phase, opaque: None }.with_opaque(&self.tag, raw.get()))
    }
}

fn texts(content: &Value) -> Vec<&str> {
    match content {
        Value::Array(parts) => {
            parts.iter().filter_map(|p| p["text"].as_str().or(p["refusal"].as_str())).collect()
        }
        other => other.as_str().into_iter().collect(),
    }
}
