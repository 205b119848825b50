//! Replies in Anthropic's Messages format.

use std::collections::BTreeMap;

use ambit_protocol::{Body, CallKind, Delta, Item, ModelError, Reply, Role, ToolCall, Usage};
use serde_json::{Map, Value};

use super::{Decoder, argument_text, count, name_calls, stop, string};
use crate::OnDelta;
use crate::classify::{self, malformed};

#[derive(Default)]
pub(crate) struct MessagesDecoder {
    tag: String,
    fingerprint: u64,
    blocks: BTreeMap<u64, Map<String, Value>>,
    /// The latest of each figure, since they are cumulative.
    usage: Map<String, Value>,
    stop_reason: String,
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, data: &str, on_delta: OnDelta<'_>) -> Result<Option<Reply>, ModelError> {
        let event: Value = serde_json::from_str(data).map_err(malformed)?;
        let (index, delta) = (count(&event["index"]), &event["delta"]);
        match string(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => {
                let block =
                    event["content_block"].as_object().ok_or_else(|| malformed("a block is missing"))?;
                self.blocks.insert(index, block.clone());
            }
            "content_block_delta" => {
                let block =
                    self.blocks.get_mut(&index).ok_or_else(|| malformed("a block was never started"))?;
                for field in ["text", "thinking", "signature", "partial_json", "content"] {
                    let Some(more) = delta[field].as_str() else { continue };
                    match block.get_mut(field) {
                        Some(Value::String(text)) => text.push_str(more),
                        _ => drop(block.insert(field.to_owned(), more.into())),
                    }
                    match field {
                        "text" => on_delta(Delta::Text(more)),
                        "thinking" => on_delta(Delta::Reasoning(more)),
                        _ => {}
                    }
                }
            }
            "message_delta" => {
                self.count(&event["usage"]);
                if let Some(reason) = delta["stop_reason"].as_str() {
                    self.stop_reason = reason.into();
                }
            }
            "message_stop" => return Ok(Some(self.reply())),
            kind if kind == "error" || !event["error"].is_null() => return Err(classify::event(&event)),
            _ => {}
        }
        Ok(None)
    }
}

impl MessagesDecoder {
    pub fn new(tag: String, fingerprint: u64) -> Self {
        Self { tag, fingerprint, ..Self::default() }
    }

    fn count(&mut self, usage: &Value) {
        let figures = usage.as_object().into_iter().flatten().filter(|(_, figure)| figure.is_u64());
        self.usage.extend(figures.map(|(name, figure)| (name.clone(), figure.clone())));
    }

    fn reply(&mut self) -> Reply {
        let blocks = std::mem::take(&mut self.blocks).into_values();
        let mut items: Vec<_> = blocks.filter_map(|block| self.item(&block.into())).collect();
        // An answer that cites the web comes in one block for each citation, but is one message.
        items.dedup_by(|next, last| {
            let is_rest = next.role().and(last.role()).is_some();
            if is_rest {
                *last = Item::message(Role::Assistant, last.text().into_owned() + &next.text());
            }
            is_rest
        });
        name_calls(&mut items, self.fingerprint);
        let figure = |name| self.usage.get(name).map_or(0, count);
        let (read, written) = (figure("cache_read_input_tokens"), figure("cache_creation_input_tokens"));
        let usage = self.usage.contains_key("input_tokens").then(|| Usage {
            // Here, unlike elsewhere, the cached parts are not counted in `input_tokens`.
            input_tokens: figure("input_tokens").saturating_add(read).saturating_add(written),
            cached_input_tokens: read,
            cache_write_input_tokens: written,
            output_tokens: figure("output_tokens"),
            reasoning_output_tokens: 0,
        });
        let stop = stop::reason(&self.stop_reason, &items);
        Reply { items, usage, stop }
    }

    fn item(&self, block: &Value) -> Option<Item> {
        let text = |field: &str| string(&block[field]).to_owned();
        match string(&block["type"]) {
            "" => None,
            "text" if string(&block["text"]).is_empty() => None,
            "text" => Some(Item::message(Role::Assistant, text("text"))),
            "thinking" | "redacted_thinking" => Some(
                Item::from(Body::Reasoning { text: text("thinking") })
                    .with_opaque(&self.tag, block.to_string()),
            ),
            "tool_use" => {
                let given = [text("partial_json"), argument_text(&block["input"]).into_owned()];
                let arguments =
                    given.into_iter().find(|text| !text.is_empty()).unwrap_or_else(|| "{}".to_owned());
                let call =
                    ToolCall { id: text("id"), name: text("name"), arguments, form: CallKind::Function };
                Some(Body::ToolCall(call).into())
            }
            // A paused turn goes on only if its blocks come back, such as the call of a tool that the server runs.
            _ => {
                let mut block = block.clone();
                if let Some(input) = block.as_object_mut()?.remove("partial_json") {
                    block["input"] = serde_json::from_str(string(&input)).unwrap_or(Map::new().into());
                }
                Some(Item::from(Body::Other).with_opaque(&self.tag, block.to_string()))
            }
        }
    }
}
