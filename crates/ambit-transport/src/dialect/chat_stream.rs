//! Replies in the Chat Completions format, which servers follow only loosely.

use std::collections::HashMap;

use ambit_protocol::{Body, CallKind, Delta, Item, ModelError, Reply, Role, ToolCall, Usage};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Decoder, argument_text, name_calls, stop, string, usage, without_nulls};
use crate::OnDelta;
use crate::classify::{self, malformed};

#[derive(Default)]
pub(crate) struct ChatDecoder {
    tag: String,
    fingerprint: u64,
    text: String,
    /// The field that this server puts reasoning in, and its text.
    reasoning: Option<(&'static str, String)>,
    /// OpenRouter's signed and encrypted reasoning, which must go back in whole blocks.
    reasoning_details: Vec<Value>,
    /// Gemini signs a reply without calls here.
    extra_content: Option<Value>,
    calls: Vec<Call>,
    /// The newest call under each `index`.
    by_index: HashMap<u64, usize>,
    usage: Option<Usage>,
    finish_reason: Option<String>,
    is_refusal: bool,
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
        // Some servers send a whole message as their only chunk.
        let is_first = self.text.is_empty() && self.calls.is_empty();
        let delta = if choice["delta"].is_null() && is_first { &choice["message"] } else { &choice["delta"] };
        let filled =
            |field: &'static str| Some((field, delta[field].as_str().filter(|text| !text.is_empty())?));
        if let Some((field, text)) = filled("reasoning_content").or_else(|| filled("reasoning")) {
            self.think(field, text, on_delta);
        }
        // Mistral sends a list of parts in place of a string.
        let parts = || delta["content"].as_array().into_iter().flatten();
        for thought in parts().filter_map(|part| part["thinking"].as_array()).flatten() {
            self.think("", string(&thought["text"]), on_delta);
        }
        let whole = filled("content").or_else(|| filled("refusal")).map(|(_, text)| text);
        for text in whole.into_iter().chain(parts().filter_map(|part| part["text"].as_str())) {
            self.text.push_str(text);
            on_delta(Delta::Text(text));
        }
        delta["reasoning_details"].as_array().into_iter().flatten().for_each(|piece| self.detail(piece));
        if delta["extra_content"].is_object() {
            self.extra_content = Some(delta["extra_content"].clone());
        }
        delta["tool_calls"].as_array().into_iter().flatten().for_each(|fragment| self.fragment(fragment));
        if delta["function_call"].is_object() && delta["tool_calls"].is_null() {
            self.fragment(&json!({"function": delta["function_call"]}));
        }
        self.is_refusal |= filled("refusal").is_some();
        // OpenRouter reports several of a vendor's reasons as a plain stop, and keeps the real one here.
        let native = string(&choice["native_finish_reason"]);
        match string(&choice["finish_reason"]) {
            "" => {}
            _ if stop::is_unfinished(native) => self.finish_reason = Some(native.into()),
            "error" => return Err(classify::event(choice)),
            // A last chunk that only carries the usage may say `stop` again, after the real reason.
            "stop" if self.finish_reason.is_some() => {}
            reason => self.finish_reason = Some(reason.into()),
        }
        Ok(None)
    }

    fn end(&mut self) -> Option<Reply> {
        self.finish_reason.is_some().then(|| self.reply())
    }
}

impl ChatDecoder {
    pub fn new(tag: &str, fingerprint: u64) -> Self {
        Self { tag: tag.to_owned(), fingerprint, ..Self::default() }
    }

    /// Adds to the reasoning, which goes back in `field` unless that is empty.
    fn think(&mut self, field: &'static str, text: &str, on_delta: OnDelta<'_>) {
        self.reasoning.get_or_insert((field, String::new())).1.push_str(text);
        on_delta(Delta::Reasoning(text));
    }

    /// Adds a piece of `reasoning_details`. A block's text comes in pieces, and its signature comes last.
    fn detail(&mut self, piece: &Value) {
        let Some(fields) = piece.as_object() else { return };
        let is_open = |block: &&mut Value| {
            ["type", "index"].iter().all(|key| block[key] == piece[key])
                && ["data", "signature"].iter().all(|key| string(&block[key]).is_empty())
        };
        let Some(block) = self.reasoning_details.last_mut().filter(is_open) else {
            return self.reasoning_details.push(piece.clone());
        };
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match &mut block[key] {
                Value::String(text) if key == "text" || key == "summary" => text.push_str(string(value)),
                old => *old = value.clone(),
            }
        }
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
        let (field, text) = self.reasoning.take().unwrap_or_default();
        let details = Some(std::mem::take(&mut self.reasoning_details)).filter(|details| !details.is_empty());
        let payload = without_nulls(json!({
            field: Some(&text).filter(|_| !field.is_empty()),
            "reasoning_details": details,
            "extra_content": self.extra_content.take(),
        }));
        if !text.is_empty() || payload != json!({}) {
            items.push(Item::from(Body::Reasoning { text }).with_opaque(&self.tag, payload.to_string()));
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
        let reason = self.finish_reason.take().unwrap_or_default();
        let stop = stop::reason(if self.is_refusal { "refusal" } else { &reason }, &items);
        Reply { items, usage: self.usage, stop }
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
