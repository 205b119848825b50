//! A request as the server received it.

use std::io::{BufRead, Read};
use std::sync::OnceLock;
use std::time::Instant;

use serde_json::Value;

/// One HTTP request.
#[derive(Debug)]
pub struct Request {
    /// How many requests the script had seen before this one.
    pub step: usize,
    /// The method, such as `POST`; `WS` for a message on a WebSocket.
    pub method: String,
    /// The path, with its query.
    pub path: String,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body's exact bytes.
    pub raw: Vec<u8>,
    /// When the last byte was read.
    pub arrived: Instant,
    body: OnceLock<Value>,
}

impl Request {
    /// The value of a header, by its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The body as text.
    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.raw).expect("the request is UTF-8")
    }

    /// The body as JSON.
    pub fn body(&self) -> &Value {
        self.body.get_or_init(|| serde_json::from_slice(&self.raw).expect("the request is JSON"))
    }

    /// The items of the history.
    pub fn input(&self) -> &[Value] {
        self.body()["input"].as_array().expect("the request has an `input` list")
    }

    /// The names of the tools on offer, in the order sent.
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body()["tools"].as_array().into_iter().flatten();
        tools.filter_map(|tool| tool["name"].as_str()).collect()
    }

    /// The text of every tool output, oldest first.
    pub fn outputs(&self) -> Vec<String> {
        let is_output = |item: &&Value| item["type"].as_str().is_some_and(|t| t.ends_with("call_output"));
        self.input().iter().filter(is_output).map(|item| text_of(&item["output"])).collect()
    }

    /// The text of the newest tool output.
    #[track_caller]
    pub fn last_output(&self) -> String {
        self.outputs().pop().expect("the request holds a tool output")
    }

    /// The text of every message with this role, oldest first.
    pub fn messages(&self, role: &str) -> Vec<String> {
        self.input()
            .iter()
            .filter(|item| item["role"] == role)
            .map(|item| text_of(&item["content"]))
            .collect()
    }

    /// A message on the WebSocket that this request opened.
    pub(crate) fn message(&self, raw: &[u8]) -> Self {
        let (path, headers) = (self.path.clone(), self.headers.clone());
        Self {
            step: 0,
            method: "WS".into(),
            path,
            headers,
            raw: raw.into(),
            arrived: Instant::now(),
            body: OnceLock::new(),
        }
    }

    /// Reads the next request of a connection; `None` once the client has gone.
    pub(crate) fn read(from: &mut impl BufRead) -> Option<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if from.read_until(b'\n', &mut head).ok()? == 0 {
                return None;
            }
        }
        let mut slots = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head).ok()?;
        let lower = |h: &httparse::Header| (h.name.to_lowercase(), String::from_utf8_lossy(h.value).into());
        let mut request = Self {
            step: 0,
            method: parsed.method?.to_owned(),
            path: parsed.path?.to_owned(),
            headers: parsed.headers.iter().map(lower).collect(),
            raw: Vec::new(),
            arrived: Instant::now(),
            body: OnceLock::new(),
        };
        if let Some(length) = request.header("content-length") {
            // The allocator maps fresh pages for each size larger than any before, and a thread's requests
            // only grow. Without spare room, a benchmark would count those faults against the client.
            let length: usize = length.parse().ok()?;
            request.raw = Vec::with_capacity(length.next_power_of_two());
            from.take(length as u64).read_to_end(&mut request.raw).ok().filter(|read| *read == length)?;
        } else if request.header("transfer-encoding").is_some() {
            request.raw = read_chunks(from)?;
        }
        request.arrived = Instant::now();
        Some(request)
    }
}

fn read_chunks(from: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        from.read_line(&mut line).ok()?;
        let size = usize::from_str_radix(line.trim(), 16).ok()?;
        let start = body.len();
        body.resize(start + size + 2, 0);
        from.read_exact(&mut body[start..]).ok()?;
        body.truncate(start + size);
        if size == 0 {
            return Some(body);
        }
    }
}

/// Content is a string or a list of parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
