//! Replies in the Chat Completions format, which servers follow only loosely.

use std::collections::HashMap;

use ambit_protocol::{Body, CallKind, Delta, Item, ModelError, Reply, Role, StopReason, ToolCall, Usage};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Decoder, argument_text, name_calls, string, usage};
use crate::OnDelta;
use crate::classify::{self, malformed};

#[derive(Default)]
pub(crate) struct ChatDecoder {
    tag: String,
    fingerprint: u64,
    text: String,
    /// The field that this server puts reasoning in, and its text.
    reasoning: Option<(&'static str, String)>,
    calls: Vec<Call>,
    /// The newest call under each `index`.
    by_index: HashMap<u64, usize>,
    usage: Option<Usage>,
    stop: Option<StopReason>,
}

#[derive(Default)]
struct Call {
    id: String,
    name: String,
    arguments: String,
    /// Gemini signs its calls here, and wants the signature back.
    extra_content: Option<Value>,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, data: &str, on_delta: OnDelta<'_>) -> Result<Option<Reply>, ModelError> {
        if data.trim() == "[DONE]" {
            return Ok(Some(self.reply()));
        }
        let chunk: Value = serde_json::from_str(data).map_err(malformed)?;
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            return Err(classify::event(&chunk));
        }
        self.usage = usage(&chunk["usage"], "prompt", "completion").or(self.usage);
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        let filled =
            |field: &'static str| Some((field, delta[field].as_str().filter(|text| !text.is_empty())?));
        if let Some((field, text)) = filled("reasoning_content").or_else(|| filled("reasoning")) {
            self.reasoning.get_or_insert((field, String::new())).1.push_str(text);
            on_delta(Delta::Reasoning(text));
        }
        if let Some((_, text)) = filled("content").or_else(|| filled("refusal")) {
            self.text.push_str(text);
            on_delta(Delta::Text(text));
        }
        delta["tool_calls"].as_array().into_iter().flatten().for_each(|fragment| self.fragment(fragment));
        self.stop = match string(&choice["finish_reason"]) {
            "" => return Ok(None),
            "error" => return Err(classify::event(choice)),
            "length" => Some(StopReason::Length),
            "content_filter" => Some(StopReason::Other("content_filter".into())),
            _ => Some(StopReason::Done),
        };
        Ok(None)
    }

    fn end(&mut self) -> Option<Reply> {
        self.stop.is_some().then(|| self.reply())
    }
}

impl ChatDecoder {
    pub fn new(tag: &str, fingerprint: u64) -> Self {
        Self { tag: tag.to_owned(), fingerprint, ..Self::default() }
    }

    fn fragment(&mut self, fragment: &Value) {
        let (index, id, name) =
            (fragment["index"].as_u64(), string(&fragment["id"]), string(&fragment["function"]["name"]));
        let arguments = argument_text(&fragment["function"]["arguments"]);
        let current = match index {
            Some(index) => self.by_index.get(&index).copied(),
            None => self.calls.len().checked_sub(1),
        };
        let place = current.filter(|place| !self.calls[*place].is_followed_by(id, name, &arguments));
        let place = place.unwrap_or_else(|| {
            self.calls.push(Call::default());
            self.calls.len() - 1
        });
        self.by_index.extend(index.map(|index| (index, place)));
        let call = &mut self.calls[place];
        if call.id.is_empty() {
            call.id = id.to_owned();
        }
        // Some servers repeat the name in every fragment.
        if call.name != name {
            call.name.push_str(name);
        }
        call.arguments.push_str(&arguments);
        if let Some(extra) = fragment.get("extra_content") {
            call.extra_content = Some(extra.clone());
        }
    }

    fn reply(&mut self) -> Reply {
        let mut items = Vec::new();
        if let Some((field, text)) = self.reasoning.take() {
            let payload = json!({field: text}).to_string();
            items.push(Item::from(Body::Reasoning { text }).with_opaque(&self.tag, payload));
        }
        if !self.text.trim().is_empty() {
            items.push(Item::message(Role::Assistant, std::mem::take(&mut self.text)));
        }
        for Call { id, name, arguments, extra_content } in self.calls.drain(..) {
            let arguments = if arguments.trim().is_empty() { "{}".to_owned() } else { arguments };
            let item = Item::from(Body::ToolCall(ToolCall { id, name, arguments, form: CallKind::Function }));
            items.push(match extra_content {
                Some(extra) => item.with_opaque(&self.tag, json!({"extra_content": extra}).to_string()),
                None => item,
            });
        }
        name_calls(&mut items, self.fingerprint);
        Reply { items, usage: self.usage, stop: self.stop.take().unwrap_or_default() }
    }
}

impl Call {
    /// Whether a fragment under this call's index starts another call. Only a fragment with a name can.
    fn is_followed_by(&self, id: &str, name: &str, arguments: &str) -> bool {
        if name.is_empty() || self.name.is_empty() {
            return false;
        }
        if !id.is_empty() && !self.id.is_empty() && id != self.id {
            return true;
        }
        let is_whole = self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok();
        is_whole && (name != self.name || !arguments.trim().is_empty())
    }
}
