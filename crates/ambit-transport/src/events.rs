//! Reading one reply from a stream of server-sent events, within the limits on its size.

use std::cell::RefCell;
use std::pin::pin;

use ambit_protocol::{ModelError, Reply};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use sse_stream::SseByteStream;

use crate::OnDelta;
use crate::classify::{self, malformed};
use crate::dialect::Decoder;
use crate::endpoint::{Endpoint, MAX_EVENT_BYTES, MAX_REPLY_BYTES, summarize, too_large};

/// How much of a body is kept to explain why it is not a stream.
const START_BYTES: usize = 64 << 10;

/// Facts about the raw body, which the SSE parser does not expose.
#[derive(Default)]
struct Seen {
    total: usize,
    since_event: usize,
    /// Kept until the body is known to be a stream, to explain one that is not.
    start: Option<Vec<u8>>,
    failure: Option<ModelError>,
}

impl Seen {
    fn count(&mut self, chunk: Option<Bytes>) -> Result<Option<Bytes>, ModelError> {
        if self.total > MAX_REPLY_BYTES {
            return Err(too_large(MAX_REPLY_BYTES));
        } else if self.since_event > MAX_EVENT_BYTES {
            return Err(too_large(MAX_EVENT_BYTES));
        }
        let bytes = chunk.as_deref().unwrap_or_default();
        if let Some(start) = self.start.as_mut().filter(|start| start.len() < START_BYTES) {
            start.extend_from_slice(bytes);
        }
        self.total += bytes.len();
        self.since_event += bytes.len();
        Ok(chunk)
    }
}

/// Hands each event of `response` to `decoder`, until that has a whole reply.
pub(crate) async fn read_reply(
    endpoint: &Endpoint,
    response: &mut Response,
    decoder: &mut dyn Decoder,
    on_delta: OnDelta<'_>,
) -> Result<Reply, ModelError> {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let says_stream = content_type.is_some_and(|text| text.contains("event-stream"));
    let seen = RefCell::new(Seen { start: (!says_stream).then(Vec::new), ..Seen::default() });
    let chunks = stream::unfold(Some(response), async |response| {
        let response = response?;
        let chunk = endpoint.chunk(response).await;
        let mut seen = seen.borrow_mut();
        match chunk.and_then(|chunk| seen.count(chunk)) {
            Ok(Some(chunk)) => Some((Ok::<_, ModelError>(chunk), Some(response))),
            // Some servers leave out the blank line after their last event.
            Ok(None) => Some((Ok(Bytes::from_static(b"\n\n")), None)),
            Err(error) => {
                seen.failure = Some(error);
                None
            }
        }
    });
    let mut events = pin!(SseByteStream::new(chunks));
    while let Some(event) = events.next().await {
        seen.borrow_mut().since_event = 0;
        let Some(data) = event.map_err(malformed)?.data.filter(|data| !data.trim().is_empty()) else {
            continue;
        };
        seen.borrow_mut().start = None;
        if let Some(reply) = decoder.event(&data, on_delta)? {
            return Ok(reply);
        }
    }
    match seen.take() {
        Seen { failure: Some(error), .. } => Err(error),
        Seen { start: Some(body), .. } if !body.is_empty() => Err(not_a_stream(endpoint, &body)),
        _ => decoder.end().ok_or_else(|| ModelError::retry("the reply was cut off before its end", None)),
    }
}

fn not_a_stream(endpoint: &Endpoint, body: &[u8]) -> ModelError {
    match serde_json::from_slice::<Value>(body) {
        Ok(document) if !document["error"].is_null() => classify::event(&document),
        Ok(_) => endpoint.not_an_api("JSON in place of a stream"),
        Err(_) => endpoint.not_an_api(&summarize(&String::from_utf8_lossy(body))),
    }
}
