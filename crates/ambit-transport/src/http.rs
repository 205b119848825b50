//! The transport for real servers: any dialect, as a POST and a stream of server-sent events.

use std::time::Duration;

use ambit_protocol::{Item, ModelError, Reply, Request, ToolSpec};
use bytes::Bytes;
use reqwest::Response;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use tokio::task::JoinHandle;

use crate::dialect::encoder::{self, Encoder};
use crate::dialect::{Dialect, ResponsesDecoder};
use crate::endpoint::Endpoint;
use crate::websocket::Socket;
use crate::{Attempt, OnDelta, Transport, events, refusal};

/// How long to wait for a body to end after its last event, so that its connection can be reused.
const LINGER: Duration = Duration::from_millis(250);

pub(crate) struct Http {
    endpoint: Endpoint,
    dialect: Box<dyn Dialect>,
    encoder: Encoder,
    /// Tried before HTTP, until it has failed too often.
    socket: Option<Socket>,
    /// Reads the last body to its end while tools run, and returns whether it ended in time.
    draining: Option<JoinHandle<bool>>,
    /// Bodies in a row that stayed open after their last event.
    left_open: u32,
    may_compact: bool,
}

impl Transport for Http {
    fn sample<'a>(&'a mut self, request: &'a Request<'a>, on_delta: OnDelta<'a>) -> Attempt<'a, Reply> {
        Box::pin(async move {
            let result = self.exchange(request, on_delta).await;
            result.map_err(|error| self.endpoint.sanitize(refusal::locate(error, request)))
        })
    }

    fn compact<'a>(&'a mut self, request: &'a Request<'a>) -> Attempt<'a, Option<Reply>> {
        Box::pin(async move {
            self.compact_remotely(request).await.map_err(|error| self.endpoint.sanitize(error))
        })
    }

    fn tool_update(&self, old: &[ToolSpec], new: &[ToolSpec]) -> Option<Item> {
        self.dialect.as_responses()?.tool_update(old, new)
    }

    fn keys(&self) -> Vec<String> {
        self.endpoint.secrets()
    }

    fn body(&mut self, request: &Request<'_>) -> Vec<u8> {
        self.encoder.encode(&*self.dialect, request).to_vec()
    }
}

impl Http {
    pub fn new(endpoint: Endpoint, dialect: Box<dyn Dialect>) -> Self {
        Self {
            socket: endpoint.provider.settings.supports_websockets.then(Socket::default),
            may_compact: endpoint.provider.server_kind.is_none(),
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
            return Err(self.endpoint.status_error(response).await);
        }
        let mut decoder = self.dialect.decoder(self.encoder.fingerprint());
        let reply = events::read_reply(&self.endpoint, &mut response, &mut *decoder, on_delta).await?;
        self.draining = Some(tokio::spawn(async move {
            let drain = async { while let Ok(Some(_)) = response.chunk().await {} };
            tokio::time::timeout(LINGER, drain).await.is_ok()
        }));
        Ok(reply)
    }

    async fn post(&mut self, route: &str, body: Bytes, accept: &'static str) -> Result<Response, ModelError> {
        // Stop waiting for a server that never ends its bodies, or every step would be delayed.
        if let Some(draining) = self.draining.take().filter(|_| self.left_open < 2) {
            self.left_open = if draining.await.unwrap_or(false) { 0 } else { self.left_open + 1 };
        }
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]);
        self.endpoint.send(route, Some(body), &headers).await
    }

    async fn compact_remotely(&mut self, request: &Request<'_>) -> Result<Option<Reply>, ModelError> {
        let Some(responses) = self.dialect.as_responses().filter(|_| self.may_compact) else {
            return Ok(None);
        };
        let body = encoder::body(responses, &responses.compaction_head(request), request.items);
        let mut decoder = ResponsesDecoder::new(&responses.0.tag, 0);
        let mut response = self.post("responses/compact", body, "application/json").await?;
        let status = response.status();
        if !status.is_success() && !matches!(status.as_u16(), 404 | 405 | 501) {
            return Err(self.endpoint.status_error(response).await);
        }
        let body = self.endpoint.read(&mut response).await?;
        let reply = str::from_utf8(&body).ok().and_then(|body| decoder.finish(body, true).ok());
        let reply = reply.filter(|reply| status.is_success() && !reply.items.is_empty());
        self.may_compact = reply.is_some();
        Ok(reply)
    }
}
