//! Builds each request body by appending to the one before.

use std::collections::BTreeSet;
use std::sync::Arc;

use ambit_protocol::{Item, Request, ToolSpec};
use bytes::{BufMut, Bytes, BytesMut};
use serde_json::Value;

use super::Dialect;

const CLOSING: &[u8] = b"]}";

/// Keeps the last body. While a request only extends the last one, old items are neither serialised
/// nor copied again, so the cost of a step does not grow with the thread.
#[derive(Default)]
pub(crate) struct Encoder {
    head: Option<Head>,
    items: Vec<Arc<Item>>,
    body: Bytes,
    /// The position before the last group of items, which is rewritten if a new item joins it.
    last_group: Mark,
    end: Mark,
}

/// A request without its history. Comparing these is much cheaper than serialising them.
struct Head {
    texts: [String; 3],
    tools: Vec<ToolSpec>,
    output_schema: Option<Value>,
    omitted_fields: BTreeSet<String>,
}

impl Head {
    fn of(request: &Request<'_>) -> Self {
        let texts = Self::texts(request).map(String::from);
        let (output_schema, omitted_fields) =
            (request.output_schema.cloned(), request.omitted_fields.clone());
        Self { texts, tools: request.tools.into(), output_schema, omitted_fields }
    }

    fn matches(&self, request: &Request<'_>) -> bool {
        self.texts == Self::texts(request)
            && self.tools == request.tools
            && self.output_schema.as_ref() == request.output_schema
            && self.omitted_fields == *request.omitted_fields
    }

    fn texts<'a>(request: &Request<'a>) -> [&'a str; 3] {
        let Request {
            model,
            instructions,
            cache_key,
            tools: _,
            items: _,
            output_schema: _,
            omitted_fields: _,
        } = *request;
        [model, instructions, cache_key]
    }
}

#[derive(Clone, Copy, Default)]
struct Mark {
    items: usize,
    bytes: usize,
    fingerprint: u64,
}

/// The JSON list at the end of a body, while it is being written.
pub(crate) struct List {
    bytes: BytesMut,
    fingerprint: u64,
}

impl Encoder {
    pub fn encode(&mut self, dialect: &dyn Dialect, request: &Request<'_>) -> Bytes {
        let items = request.items;
        let mut list;
        let mut next = 0;
        if self.head.as_ref().is_some_and(|head| head.matches(request)) && starts_with(items, &self.items) {
            let joins =
                self.items.last().zip(items.get(self.items.len())).is_some_and(|(a, b)| dialect.joins(a, b));
            let mark = if joins { self.last_group } else { self.end };
            // This takes the buffer back without a copy, unless a request in flight still holds it.
            list = List { bytes: std::mem::take(&mut self.body).into(), fingerprint: mark.fingerprint };
            list.bytes.truncate(mark.bytes);
            next = mark.items;
        } else {
            self.body = Bytes::new();
            list = List::open(&dialect.head(request), dialect.history_key());
            self.head = Some(Head::of(request));
        }
        self.items.truncate(next);
        for group in items[next..].chunk_by(|a, b| dialect.joins(a, b)) {
            self.last_group = list.mark(self.items.len());
            dialect.write(group, &mut list);
            self.items.extend_from_slice(group);
        }
        self.end = list.mark(items.len());
        self.body = list.close();
        self.body.clone()
    }

    /// A hash of the last body.
    pub fn fingerprint(&self) -> u64 {
        self.end.fingerprint
    }
}

/// Whether `items` begins with the items of `prefix`, compared by pointer.
pub(crate) fn starts_with(items: &[Arc<Item>], prefix: &[Arc<Item>]) -> bool {
    prefix.len() <= items.len() && prefix.iter().zip(items).all(|(a, b)| Arc::ptr_eq(a, b))
}

/// Encodes a whole body from scratch.
pub(crate) fn body(dialect: &dyn Dialect, head: &Value, items: &[Arc<Item>]) -> Bytes {
    let mut list = List::open(head, dialect.history_key());
    for group in items.chunk_by(|a, b| dialect.joins(a, b)) {
        dialect.write(group, &mut list);
    }
    list.close()
}

/// Hashes with FNV-1a. Fingerprints are stored in journals, so they must not change between builds, as std's hasher
/// may.
pub(crate) fn fingerprint(text: &str) -> u64 {
    mix(0xcbf2_9ce4_8422_2325, text)
}

fn mix(hash: u64, text: &str) -> u64 {
    text.bytes().fold(hash, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

impl List {
    /// Writes the fields of `head`, then opens its list `key`, with any entries that `head` has there.
    fn open(head: &Value, key: &str) -> Self {
        let mut list = Self { bytes: BytesMut::new(), fingerprint: fingerprint("") };
        list.put("{");
        for (name, value) in head.as_object().into_iter().flatten().filter(|(name, _)| *name != key) {
            list.put(&format!("\"{name}\":{value},"));
        }
        list.put(&format!("\"{key}\":["));
        for entry in head[key].as_array().into_iter().flatten() {
            list.push(entry);
        }
        list
    }

    pub fn push(&mut self, entry: &Value) {
        self.push_raw(&entry.to_string());
    }

    /// Adds an entry that is already JSON.
    pub fn push_raw(&mut self, entry: &str) {
        if self.bytes.last() != Some(&b'[') {
            self.put(",");
        }
        self.put(entry);
    }

    /// A hash of the bytes so far.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    fn put(&mut self, text: &str) {
        self.fingerprint = mix(self.fingerprint, text);
        self.bytes.put_slice(text.as_bytes());
    }

    fn mark(&self, items: usize) -> Mark {
        Mark { items, bytes: self.bytes.len(), fingerprint: self.fingerprint }
    }

    fn close(mut self) -> Bytes {
        self.bytes.put_slice(CLOSING);
        self.bytes.freeze()
    }
}
