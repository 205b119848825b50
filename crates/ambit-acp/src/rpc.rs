//! JSON-RPC 2.0, one message per line.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, Read, Write};

use serde_json::{Value, json};
use tokio::sync::mpsc::{Receiver, channel};

/// This leaves room for a few of the largest images that a provider accepts.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// An error's code and message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Fault(i32, String);

impl Fault {
    pub fn request(message: impl Into<String>) -> Self {
        Self(-32600, message.into())
    }

    pub fn method(name: &str) -> Self {
        Self(-32601, format!("ambit has no method `{}`", ambit_protocol::clip(name, 80)))
    }

    pub fn params(message: impl Into<String>) -> Self {
        Self(-32602, message.into())
    }

    pub fn failed(cause: impl std::fmt::Display) -> Self {
        Self(-32603, format!("{cause:#}"))
    }

    pub fn not_found(message: String) -> Self {
        Self(-32002, message)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Incoming {
    /// Without an id, a notification.
    Call { id: Option<Value>, method: String, params: Value },
    /// The result is null if the editor answered with an error.
    Response { id: Value, result: Value },
    /// Something else, and its id if it has one.
    Invalid(Value, Fault),
}

/// Reads messages on a separate thread, because standard input cannot be read asynchronously.
pub(crate) fn listen(mut input: impl BufRead + Send + 'static) -> io::Result<Receiver<Incoming>> {
    let (sender, messages) = channel(16);
    let read = move || while next(&mut input).is_some_and(|message| sender.blocking_send(message).is_ok()) {};
    std::thread::Builder::new().name("editor".into()).spawn(read)?;
    Ok(messages)
}

fn next(input: &mut impl BufRead) -> Option<Incoming> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok().filter(|length| *length > 0)?;
    }
    if line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n').ok()?;
        let message = format!("the message is over the limit of {} MiB", MAX_LINE_BYTES >> 20);
        return Some(Incoming::Invalid(Value::Null, Fault::request(message)));
    }
    Some(match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
        Ok(Value::Object(mut fields)) => match (fields.remove("id"), fields.remove("method")) {
            (id, Some(Value::String(method))) => {
                Incoming::Call { id, method, params: fields.remove("params").unwrap_or_default() }
            }
            (Some(id), None) if fields.contains_key("result") || fields.contains_key("error") => {
                Incoming::Response { id, result: fields.remove("result").unwrap_or_default() }
            }
            (id, _) => {
                Incoming::Invalid(id.unwrap_or_default(), Fault::request("the message has no `method`"))
            }
        },
        Ok(_) => Incoming::Invalid(Value::Null, Fault::request("each line must hold one JSON object")),
        Err(error) => Incoming::Invalid(Value::Null, Fault(-32700, format!("the line is not JSON: {error}"))),
    })
}

pub(crate) struct Peer {
    output: RefCell<Box<dyn Write>>,
    last_id: Cell<u64>,
    closed: Cell<bool>,
}

impl Peer {
    pub fn new(output: Box<dyn Write>) -> Self {
        Self { output: RefCell::new(output), last_id: Cell::new(0), closed: Cell::new(false) }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get()
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(json!({ "method": method, "params": params }));
    }

    /// Returns the id that the response will have.
    pub fn request(&self, method: &str, params: Value) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.send(json!({ "id": self.last_id.get(), "method": method, "params": params }));
        self.last_id.get()
    }

    pub fn respond(&self, id: &Value, outcome: Result<Value, Fault>) {
        self.send(match outcome {
            Ok(result) => json!({ "id": id, "result": result }),
            Err(Fault(code, message)) => {
                json!({ "id": id, "error": { "code": code, "message": ambit_protocol::harmless(&message) } })
            }
        });
    }

    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let mut output = self.output.borrow_mut();
        if output.write_all(format!("{message}\n").as_bytes()).and_then(|()| output.flush()).is_err() {
            self.closed.set(true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_over_the_limit_is_refused_and_the_next_is_read() {
        let long = io::repeat(b'x').take(MAX_LINE_BYTES + 5);
        let mut input = io::BufReader::new(long.chain("\n\r\n\u{feff}{\"method\":\"m\"}\r\n".as_bytes()));
        assert!(
            matches!(next(&mut input), Some(Incoming::Invalid(_, Fault(-32600, why))) if why.contains("64 MiB"))
        );
        assert_eq!(
            next(&mut input),
            Some(Incoming::Call { id: None, method: "m".into(), params: Value::Null })
        );
        assert_eq!(next(&mut input), None);
    }
}
