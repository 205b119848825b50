//! One reply, spelled in each wire format from the vendors' specifications.

use ambit_testkit::{Reply, Request, Server, Value, call, events, json, reasoning, say, sse};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Wire {
    Responses,
    WebSocket,
    Chat,
    Messages,
}

/// A reply, apart from its format. Its usage is 100 tokens in, 60 of them cached, and 10 out.
#[derive(Default)]
pub struct Turn<'a> {
    pub thought: Option<&'a str>,
    pub text: Option<&'a str>,
    pub calls: Vec<(&'a str, Value)>,
}

impl Wire {
    pub const ALL: [Self; 4] = [Self::Responses, Self::WebSocket, Self::Chat, Self::Messages];

    pub fn api(self) -> &'static str {
        match self {
            Self::Responses | Self::WebSocket => "responses",
            Self::Chat => "chat",
            Self::Messages => "messages",
        }
    }

    /// The lines of config that make the scripted provider use this wire.
    pub fn config(self) -> String {
        let (api, websockets) = (self.api(), self == Self::WebSocket);
        format!(
            "model_providers.scripted.wire_api = '{api}'\nmodel_providers.scripted.supports_websockets = {websockets}\n"
        )
    }

    pub fn say(self, text: &str) -> Reply {
        self.reply(&Turn { text: Some(text), ..Turn::default() })
    }

    /// A server that fails the test if it is asked in any other way.
    pub fn serve(self, mut script: impl FnMut(&Request) -> Reply + Send + 'static) -> Server {
        let expected = match self {
            Self::Responses => ("POST", "/v1/responses"),
            Self::WebSocket => ("WS", "/v1/responses"),
            Self::Chat => ("POST", "/v1/chat/completions"),
            Self::Messages => ("POST", "/v1/messages"),
        };
        let checked = move |request: &Request| {
            assert_eq!((request.method.as_str(), request.path.as_str()), expected);
            script(request)
        };
        Server::any_route(checked).with_websockets()
    }

    pub fn reply(self, turn: &Turn<'_>) -> Reply {
        Reply::stream(self.frame(&self.events(turn)))
    }

    pub fn frame(self, events: &[Value]) -> Vec<u8> {
        [&sse(events)[..], if self == Self::Chat { b"data: [DONE]\n\n" } else { b"" }].concat()
    }

    pub fn events(self, turn: &Turn<'_>) -> Vec<Value> {
        match self {
            Self::Responses | Self::WebSocket => {
                let calls = turn.calls.iter().map(|(name, arguments)| call(name, arguments.clone()));
                let items = turn.thought.map(reasoning).into_iter().chain(turn.text.map(say)).chain(calls);
                events(&items.collect::<Vec<_>>(), 100, 60)
            }
            Self::Chat => chat(turn),
            Self::Messages => messages(turn),
        }
    }

    /// The event by which a stream reports an error.
    pub fn error_event(self, code: &str, message: &str) -> Value {
        match self {
            Self::Responses | Self::WebSocket => {
                json!({"type": "response.failed", "response": {"error": {"code": code, "message": message}}})
            }
            Self::Chat => json!({"error": {"code": code, "message": message}}),
            Self::Messages => json!({"type": "error", "error": {"type": code, "message": message}}),
        }
    }
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

/// An id that no other call has, since a thread may hold many replies.
fn fresh_id() -> Value {
    call("", json!({}))["call_id"].take()
}

pub fn chunk(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn chat(turn: &Turn<'_>) -> Vec<Value> {
    let mut chunks = vec![chunk(json!({"role": "assistant", "content": null}))];
    for (field, text) in [("reasoning_content", turn.thought), ("content", turn.text)] {
        chunks.extend(text.into_iter().flat_map(halves).map(|half| chunk(json!({field: half}))));
    }
    // The fragments of parallel calls take turns.
    for half in 0..2 {
        for (index, (name, arguments)) in turn.calls.iter().enumerate() {
            let mut fragment =
                json!({"index": index, "function": {"arguments": halves(&arguments.to_string())[half]}});
            if half == 0 {
                (fragment["id"], fragment["function"]["name"]) = (fresh_id(), json!(name));
            }
            chunks.push(chunk(json!({"tool_calls": [fragment]})));
        }
    }
    let reason = if turn.calls.is_empty() { "stop" } else { "tool_calls" };
    let usage = json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens": 10});
    chunks.push(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}));
    chunks.push(json!({"choices": [], "usage": usage}));
    chunks
}

fn messages(turn: &Turn<'_>) -> Vec<Value> {
    let deltas = |kind: &str, field: &str, text: &str| {
        halves(text).map(|half| json!({"type": kind, field: half})).to_vec()
    };
    let mut blocks = Vec::new();
    if let Some(thought) = turn.thought {
        let both = [
            deltas("thinking_delta", "thinking", thought),
            deltas("signature_delta", "signature", "opaque-sig"),
        ];
        blocks.push((json!({"type": "thinking", "thinking": ""}), both.concat()));
    }
    blocks.extend(
        turn.text.map(|text| (json!({"type": "text", "text": ""}), deltas("text_delta", "text", text))),
    );
    for (name, input) in &turn.calls {
        let block = json!({"type": "tool_use", "id": fresh_id(), "name": name, "input": {}});
        blocks.push((block, deltas("input_json_delta", "partial_json", &input.to_string())));
    }
    let usage = json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1});
    let mut events =
        vec![json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = if turn.calls.is_empty() { "end_turn" } else { "tool_use" };
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}),
    );
    events.push(json!({"type": "message_stop"}));
    events
}
