//! Responses over WebSocket: the server remembers the last response, so only new items are sent.

use std::sync::Arc;
use std::time::Duration;

use ambit_protocol::{Item, ModelError, Reply, Request};
use futures_util::{SinkExt, StreamExt};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY};
use reqwest::{StatusCode, Upgraded};
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Bytes, Error, Message, Utf8Bytes};

use crate::OnDelta;
use crate::classify::malformed;
use crate::dialect::encoder::{self, starts_with};
use crate::dialect::{Decoder, Dialect, Responses, ResponsesDecoder};
use crate::endpoint::{Endpoint, MAX_EVENT_BYTES, MAX_REPLY_BYTES, cut, too_large};

/// After this many consecutive failures, assume that a proxy blocks WebSockets, and use HTTP from then on.
const MAX_BREAKS: u32 = 3;

#[derive(Default)]
pub(crate) struct Socket {
    /// Taken out during an exchange, so that cancelling the exchange closes the connection.
    connection: Option<Connection>,
    breaks: u32,
}

struct Connection {
    stream: WebSocketStream<Upgraded>,
    /// What the server remembers. It forgets when the connection ends.
    chain: Option<Chain>,
}

struct Chain {
    response_id: String,
    head: Value,
    input: Vec<Arc<Item>>,
    output: Vec<Item>,
}

enum Failure {
    /// The server no longer has the last response.
    Forgot,
    /// The connection was already closed or expired when this request began.
    Stale,
    /// The connection failed in mid-reply.
    Broke(ModelError),
    Refused(ModelError),
}

impl Socket {
    /// Makes one attempt. Returns `None` if the caller should use HTTP instead.
    pub async fn exchange(
        &mut self,
        endpoint: &mut Endpoint,
        dialect: &Responses,
        request: &Request<'_>,
        on_delta: OnDelta<'_>,
    ) -> Option<Result<Reply, ModelError>> {
        // This terminates, because each iteration drops the chain or replaces a reused connection with a fresh one.
        loop {
            let is_fresh = self.connection.is_none();
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.open(endpoint).await?,
            };
            let had_chain = connection.chain.is_some();
            return match connection.exchange(endpoint, dialect, request, on_delta).await {
                Ok(reply) => {
                    (self.connection, self.breaks) = (Some(connection), 0);
                    Some(Ok(reply))
                }
                Err(Failure::Forgot) if had_chain => {
                    self.connection = Some(connection);
                    continue;
                }
                Err(Failure::Stale) if !is_fresh => continue,
                Err(Failure::Forgot | Failure::Stale) => {
                    self.breaks += 1;
                    None
                }
                Err(Failure::Broke(error)) => {
                    self.breaks += 1;
                    Some(Err(error))
                }
                Err(Failure::Refused(error)) => Some(Err(error)),
            };
        }
    }

    async fn open(&mut self, endpoint: &mut Endpoint) -> Option<Connection> {
        if self.breaks >= MAX_BREAKS {
            return None;
        }
        let limit =
            Duration::from_millis(endpoint.provider.settings.websocket_connect_timeout_ms.unwrap_or(15_000));
        match tokio::time::timeout(limit, upgrade(endpoint)).await {
            Ok(Ok(stream)) => return Some(Connection { stream, chain: None }),
            Ok(Err(UpgradeFailure::Temporary)) => self.breaks += 1,
            Ok(Err(UpgradeFailure::Permanent)) | Err(_) => self.breaks = MAX_BREAKS,
        }
        None
    }
}

/// Why the upgrade failed. It needs no message, because the HTTP fallback reports any error that matters.
enum UpgradeFailure {
    Temporary,
    Permanent,
}

/// Upgrading through the HTTP client gives the socket the same key, proxy and certificates.
async fn upgrade(endpoint: &mut Endpoint) -> Result<WebSocketStream<Upgraded>, UpgradeFailure> {
    let fixed = [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("openai-beta", "responses_websockets=2026-02-06"),
    ];
    let fixed = fixed.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    let (mut headers, key) = (HeaderMap::from_iter(fixed), generate_key());
    headers.insert(SEC_WEBSOCKET_KEY, HeaderValue::try_from(&key).map_err(|_| UpgradeFailure::Permanent)?);
    let response = endpoint.send("responses", None, &headers).await.map_err(|_| UpgradeFailure::Temporary)?;
    let proof = response.headers().get(SEC_WEBSOCKET_ACCEPT);
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS
            if proof.is_some_and(|proof| *proof == derive_accept_key(key.as_bytes())) => {}
        status if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => {
            return Err(UpgradeFailure::Temporary);
        }
        _ => return Err(UpgradeFailure::Permanent),
    }
    let upgraded = response.upgrade().await.map_err(|_| UpgradeFailure::Temporary)?;
    let config = WebSocketConfig::default()
        .max_message_size(Some(MAX_EVENT_BYTES))
        .max_frame_size(Some(MAX_EVENT_BYTES));
    Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await)
}

impl Connection {
    async fn exchange(
        &mut self,
        endpoint: &Endpoint,
        dialect: &Responses,
        request: &Request<'_>,
        on_delta: OnDelta<'_>,
    ) -> Result<Reply, Failure> {
        let head = dialect.head(request);
        let chain = self.chain.take().filter(|chain| chain.is_extended_by(&head, request.items));
        let frame = frame(dialect, head.clone(), chain.as_ref(), request.items);
        let frame = Utf8Bytes::try_from(frame).map_err(|error| Failure::Refused(malformed(error)))?;
        let mut decoder = ResponsesDecoder::new(&dialect.0.tag, encoder::fingerprint(&frame));
        let sent =
            endpoint.with_timeout(self.stream.send(Message::Text(frame))).await.map_err(Failure::Broke)?;
        sent.map_err(|_| Failure::Stale)?;
        let reply = self.read(endpoint, &mut decoder, on_delta).await?;

        // A repaired item differs from the server's copy, so the next request must send everything.
        let is_intact = |item: &Item| item.opaque.is_some() && !dialect.needs_repair(item);
        if let Some(response_id) = decoder.response_id.filter(|_| reply.items.iter().all(is_intact)) {
            let mut input = chain.map(|chain| chain.input).unwrap_or_default();
            input.extend_from_slice(&request.items[input.len()..]);
            self.chain = Some(Chain { response_id, head, input, output: reply.items.clone() });
        }
        Ok(reply)
    }

    async fn read(
        &mut self,
        endpoint: &Endpoint,
        decoder: &mut ResponsesDecoder,
        on_delta: OnDelta<'_>,
    ) -> Result<Reply, Failure> {
        let mut received = 0;
        loop {
            let lost = move |error| if received == 0 { Failure::Stale } else { Failure::Broke(error) };
            let data = match endpoint.with_timeout(self.stream.next()).await.map_err(Failure::Broke)? {
                Some(Ok(Message::Text(text))) => text,
                Some(Ok(Message::Close(_))) | None => {
                    return Err(lost(cut("the server closed the connection")));
                }
                Some(Ok(_)) => continue,
                Some(Err(Error::Capacity(_))) => return Err(Failure::Refused(too_large(MAX_EVENT_BYTES))),
                Some(Err(error)) => return Err(lost(cut(error))),
            };
            received += data.len();
            if received > MAX_REPLY_BYTES {
                return Err(Failure::Refused(too_large(MAX_REPLY_BYTES)));
            }
            let error = match decoder.event(&data, on_delta) {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => continue,
                Err(error) => error,
            };
            let event: Value = serde_json::from_str(&data).unwrap_or_default();
            return Err(match event["error"]["code"].as_str().or(event["code"].as_str()) {
                Some("previous_response_not_found") => Failure::Forgot,
                Some("websocket_connection_limit_reached") => Failure::Stale,
                _ => Failure::Refused(error),
            });
        }
    }
}

impl Chain {
    fn is_extended_by(&self, head: &Value, items: &[Arc<Item>]) -> bool {
        let output = items.get(self.input.len()..self.input.len() + self.output.len());
        *head == self.head
            && starts_with(items, &self.input)
            && output.is_some_and(|output| output.iter().map(Arc::as_ref).eq(&self.output))
    }
}

fn frame(dialect: &Responses, mut head: Value, chain: Option<&Chain>, items: &[Arc<Item>]) -> Bytes {
    if let Some(fields) = head.as_object_mut() {
        fields.remove("stream");
        fields.insert("type".into(), "response.create".into());
        fields.extend(chain.map(|chain| ("previous_response_id".into(), chain.response_id.as_str().into())));
    }
    let known = chain.map_or(0, |chain| chain.input.len() + chain.output.len());
    encoder::body(dialect, &head, &items[known..])
}
