//! The transport for real servers: any dialect, as a POST and a stream of server-sent events.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use ambit_protocol::{Item, ModelError, Reply, Request, ToolSpec};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::Response;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::task::JoinHandle;

use crate::classify::{self, malformed};
use crate::dialect::{Decoder, Dialect, ResponsesDecoder};
use crate::encoder::{self, Encoder};
use crate::endpoint::{Endpoint, MAX_EVENT_BYTES, MAX_REPLY_BYTES, gist, too_large};
use crate::websocket::Socket;
use crate::{Attempt, OnDelta, Transport};

/// How long after its last event a body may take to end, for its connection to be used again.
const LINGER: Duration = Duration::from_millis(250);

pub(crate) struct Http {
    endpoint: Endpoint,
    dialect: Box<dyn Dialect>,
    encoder: Encoder,
    /// Tried first, for as long as it works.
    socket: Option<Socket>,
    /// Reads the last body to its end while tools run; says whether it did end.
    draining: Option<JoinHandle<bool>>,
    /// Bodies in a row that stayed open after their last event.
    left_open: u32,
    may_compact: bool,
}

impl Transport for Http {
    fn sample<'a>(&'a mut self, request: &'a Request<'a>, on_delta: OnDelta<'a>) -> Attempt<'a, Reply> {
        Box::pin(
            async move { self.exchange(request, on_delta).await.map_err(|error| self.endpoint.sign(error)) },
        )
    }

    fn compact<'a>(&'a mut self, request: &'a Request<'a>) -> Attempt<'a, Option<Reply>> {
        Box::pin(async move { self.shorten(request).await.map_err(|error| self.endpoint.sign(error)) })
    }

    fn tool_update(&self, model: &str, old: &[ToolSpec], new: &[ToolSpec]) -> Option<Item> {
        self.dialect.as_responses()?.tool_update(model, old, new)
    }

    fn body(&mut self, request: &Request<'_>) -> Vec<u8> {
        self.encoder.encode(&*self.dialect, request).to_vec()
    }
}

impl Http {
    pub fn new(endpoint: Endpoint, dialect: Box<dyn Dialect>) -> Self {
        Self {
            socket: endpoint.provider.settings.supports_websockets.then(Socket::default),
            may_compact: endpoint.provider.software.is_none(),
            encoder: Encoder::default(),
            draining: None,
            left_open: 0,
            endpoint,
            dialect,
        }
    }

    async fn exchange(&mut self, request: &Request<'_>, on_delta: OnDelta<'_>) -> Result<Reply, ModelError> {
        if let Some((socket, responses)) = self.socket.as_mut().zip(self.dialect.as_responses())
            && let Some(result) = socket.exchange(&mut self.endpoint, responses, request, on_delta).await
        {
            return result;
        }
        let body = self.encoder.encode(&*self.dialect, request);
        let mut response = self.post(self.dialect.route(), body, "text/event-stream").await?;
        if !response.status().is_success() {
            return Err(self.endpoint.refusal(response).await);
        }
        let mut decoder = self.dialect.decoder(self.encoder.fingerprint());
        let reply = self.read_events(&mut response, &mut *decoder, on_delta).await?;
        self.draining = Some(tokio::spawn(async move {
            let drain = async { while let Ok(Some(_)) = response.chunk().await {} };
            tokio::time::timeout(LINGER, drain).await.is_ok()
        }));
        Ok(reply)
    }

    async fn post(&mut self, route: &str, body: Bytes, accept: &'static str) -> Result<Response, ModelError> {
        // A server that never ends its bodies is not worth waiting for at every step.
        if let Some(draining) = self.draining.take().filter(|_| self.left_open < 2) {
            self.left_open = if draining.await.unwrap_or(false) { 0 } else { self.left_open + 1 };
        }
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]);
        self.endpoint.send(route, Some(body), &headers).await
    }

    async fn read_events(
        &self,
        response: &mut Response,
        decoder: &mut dyn Decoder,
        on_delta: OnDelta<'_>,
    ) -> Result<Reply, ModelError> {
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let says_stream = content_type.is_some_and(|text| text.contains("event-stream"));
        let (total, since_event, failure) = (Cell::new(0), Cell::new(0), Cell::new(None));
        // Kept to explain a body that turns out not to be a stream.
        let start = Cell::new(Vec::new());
        let chunks = stream::unfold(Some(response), async |response| {
            let response = response?;
            let chunk = match self.endpoint.chunk(response).await {
                _ if total.get() > MAX_REPLY_BYTES => Err(too_large(MAX_REPLY_BYTES)),
                _ if since_event.get() > MAX_EVENT_BYTES => Err(too_large(MAX_EVENT_BYTES)),
                chunk => chunk,
            };
            match chunk {
                Ok(Some(chunk)) => {
                    if total.get() < 1 << 16 && !says_stream {
                        let mut bytes = start.take();
                        bytes.extend_from_slice(&chunk);
                        start.set(bytes);
                    }
                    total.set(total.get() + chunk.len());
                    since_event.set(since_event.get() + chunk.len());
                    Some((Ok::<_, ModelError>(chunk), Some(response)))
                }
                // Some servers leave out the blank line after their last event.
                Ok(None) => Some((Ok(Bytes::from_static(b"\n\n")), None)),
                Err(error) => {
                    failure.set(Some(error));
                    None
                }
            }
        });
        let mut events = pin!(SseByteStream::new(chunks));
        let mut is_stream = says_stream;
        while let Some(event) = events.next().await {
            since_event.set(0);
            let Some(data) = event.map_err(malformed)?.data.filter(|data| !data.trim().is_empty()) else {
                continue;
            };
            is_stream = true;
            if let Some(reply) = decoder.event(&data, on_delta)? {
                return Ok(reply);
            }
        }
        let start = start.take();
        match failure.take() {
            Some(error) => Err(error),
            None if !is_stream && !start.is_empty() => Err(match serde_json::from_slice::<Value>(&start) {
                Ok(document) if !document["error"].is_null() => classify::event(&document),
                Ok(_) => self.endpoint.not_an_api("JSON in place of a stream"),
                Err(_) => self.endpoint.not_an_api(&gist(&String::from_utf8_lossy(&start))),
            }),
            None => {
                decoder.end().ok_or_else(|| ModelError::retry("the reply was cut off before its end", None))
            }
        }
    }

    async fn shorten(&mut self, request: &Request<'_>) -> Result<Option<Reply>, ModelError> {
        let Some(responses) = self.dialect.as_responses().filter(|_| self.may_compact) else {
            return Ok(None);
        };
        let body = encoder::body(responses, &responses.compaction_head(request), request.items);
        let mut decoder = ResponsesDecoder::new(&responses.0.tag, 0);
        let mut response = self.post("responses/compact", body, "application/json").await?;
        let status = response.status();
        if !status.is_success() && !matches!(status.as_u16(), 404 | 405 | 501) {
            return Err(self.endpoint.refusal(response).await);
        }
        let body = self.endpoint.read(&mut response).await?;
        let reply = str::from_utf8(&body).ok().and_then(|body| decoder.finish(body, true).ok());
        let reply = reply.filter(|reply| status.is_success() && !reply.items.is_empty());
        self.may_compact = reply.is_some();
        Ok(reply)
    }
}
