//! What the server answers, and the ways in which an answer can go wrong.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::items::fresh;

/// An answer to one request. An output item, or a `Vec` of them, converts into a complete stream.
#[derive(Debug, Clone)]
pub struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(String, String)>,
    body: Body,
    pub(crate) ending: Ending,
    pub(crate) delay: Duration,
    pub(crate) chunk: usize,
}

#[derive(Debug, Clone)]
enum Body {
    Items { items: Vec<Value>, usage: Option<(usize, usize)> },
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Whole,
    Cut,
    Stall,
    HangUp,
}

impl Reply {
    /// A stream of output items. Its usage counts four bytes of the request as one input token.
    pub fn items(items: Vec<Value>) -> Self {
        Self { body: Body::Items { items, usage: None }, ..Self::stream("") }
    }

    /// An event stream, given as its exact bytes.
    pub fn stream(bytes: impl Into<Vec<u8>>) -> Self {
        Self::raw(200, "text/event-stream", bytes)
    }

    /// Any status, type and body.
    pub fn raw(status: u16, content_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: vec![("Content-Type".to_owned(), content_type.to_owned())],
            body: Body::Bytes(bytes.into()),
            ending: Ending::Whole,
            delay: Duration::ZERO,
            chunk: usize::MAX,
        }
    }

    /// A JSON document with status 200.
    pub fn json(document: Value) -> Self {
        Self::raw(200, "application/json", document.to_string())
    }

    /// An HTTP error with a body in OpenAI's form.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self { status, ..Self::json(json!({"error": {"type": code, "code": code, "message": message}})) }
    }

    /// Closes the connection without a byte.
    pub fn hang_up() -> Self {
        Self { ending: Ending::HangUp, ..Self::stream("") }
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sets the input and cached token counts of a stream of items.
    pub fn usage(mut self, input_tokens: usize, cached_tokens: usize) -> Self {
        if let Body::Items { usage, .. } = &mut self.body {
            *usage = Some((input_tokens, cached_tokens));
        }
        self
    }

    /// Closes the connection in mid-body: after the items but before the last event, or after the bytes.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// Like [`Reply::cut`], but the connection stays open and silent until the client leaves.
    pub fn stall(self) -> Self {
        Self { ending: Ending::Stall, ..self }
    }

    /// Waits before the first byte.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sends the body in HTTP chunks of this many bytes.
    pub fn in_chunks_of(self, bytes: usize) -> Self {
        Self { chunk: bytes, ..self }
    }

    pub(crate) fn bytes(&self, request_bytes: usize) -> Vec<u8> {
        match &self.body {
            Body::Bytes(bytes) => bytes.clone(),
            Body::Items { items, usage } => {
                let (input, cached) = usage.unwrap_or((request_bytes / 4, 0));
                let mut events = events(items, input, cached);
                if self.ending != Ending::Whole {
                    events.pop();
                }
                sse(&events)
            }
        }
    }

    pub(crate) fn write(self, request_bytes: usize, to: &mut impl Write) -> io::Result<()> {
        std::thread::sleep(self.delay);
        if self.ending == Ending::HangUp {
            return Ok(());
        }
        let body = self.bytes(request_bytes);
        let mut out = Vec::with_capacity(body.len() + 256);
        write!(out, "HTTP/1.1 {} Scripted\r\nTransfer-Encoding: chunked\r\n", self.status)?;
        for (name, value) in &self.headers {
            write!(out, "{name}: {value}\r\n")?;
        }
        out.extend(b"\r\n");
        for chunk in body.chunks(self.chunk) {
            write!(out, "{:x}\r\n", chunk.len())?;
            out.extend(chunk.iter().chain(b"\r\n"));
        }
        if self.ending == Ending::Whole {
            out.extend(b"0\r\n\r\n");
        }
        to.write_all(&out)
    }
}

impl From<Value> for Reply {
    fn from(item: Value) -> Self {
        Self::items(vec![item])
    }
}

impl From<Vec<Value>> for Reply {
    fn from(items: Vec<Value>) -> Self {
        Self::items(items)
    }
}

/// The events of a complete response with these output items. Text arrives a word at a time.
pub fn events(items: &[Value], input_tokens: usize, cached_tokens: usize) -> Vec<Value> {
    let id = format!("resp_{}", fresh());
    let mut events =
        vec![json!({"type": "response.created", "response": {"id": id, "status": "in_progress"}})];
    for (index, item) in items.iter().enumerate() {
        let mut opened = item.clone();
        let (field, delta) = match item["type"].as_str() {
            Some("reasoning") => ("summary", "response.reasoning_summary_text.delta"),
            _ => ("content", "response.output_text.delta"),
        };
        if let Some(parts) = opened.get_mut(field) {
            *parts = json!([]);
        }
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": opened}));
        for word in item[field][0]["text"].as_str().unwrap_or_default().split_inclusive(' ') {
            events.push(json!({"type": delta, "item_id": item["id"], "output_index": index, "delta": word}));
        }
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let usage = json!({
        "input_tokens": input_tokens, "input_tokens_details": {"cached_tokens": cached_tokens},
        "output_tokens": 10, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": input_tokens + 10,
    });
    let response = json!({"id": id, "status": "completed", "output": items, "usage": usage});
    events.push(json!({"type": "response.completed", "response": response}));
    events
}

/// Frames JSON values as server-sent events, each named by its `type` if it has one.
pub fn sse(events: &[Value]) -> Vec<u8> {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect::<String>().into_bytes()
}
