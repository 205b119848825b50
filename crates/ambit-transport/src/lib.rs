//! Talks to model servers. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - A call is one attempt. Its error says whether another is worth making; the loop decides.
//! - A reply is whole or it is an error, so a retry can never double an item.
//! - Wire formats stay in `dialect`, which does no I/O. A history item is serialised once.
//! - A key goes only to its own provider's origin: no redirect is followed, and no message holds it.
//! - Loopback is never proxied, and certificates are not read until a TLS handshake needs them.
#![forbid(unsafe_code)]

mod auth;
mod catalogue;
mod classify;
mod client;
mod connect;
mod detect;
mod dialect;
mod endpoint;
mod error;
mod events;
mod http;
mod local;
mod provider;
mod refusal;
mod replay;
mod settings;
mod stated;
mod websocket;

use std::pin::Pin;

use ambit_protocol::{Delta, Item, ModelError, Reply, Request, ToolSpec};

pub use client::{ProxyChoice, client, client_through, install_crypto, is_loopback, root_cause};
pub use connect::{Model, connect, offline};
pub use detect::{Catalog, catalogs};
pub use dialect::search_query;
pub use error::SetupError;
pub use local::{Listed, Progress, pull};
pub use provider::{ProviderInfo, describe};
pub use replay::Replay;
pub use settings::{PrepareCommand, Settings, StoredKey, headers, variable};

/// An attempt under way. Dropping it cancels the request.
pub type Attempt<'a, T> = Pin<Box<dyn Future<Output = Result<T, ModelError>> + 'a>>;

/// Takes the pieces of a reply as they arrive.
pub type OnDelta<'a> = &'a mut dyn FnMut(Delta<'_>);

/// A way to reach a model. Its futures need a tokio runtime with I/O and time.
pub trait Transport {
    /// Asks for one reply.
    fn sample<'a>(&'a mut self, request: &'a Request<'a>, on_delta: OnDelta<'a>) -> Attempt<'a, Reply>;

    /// Asks the provider to compact the history; the reply's items replace all of it. `None` means that
    /// the provider has no such endpoint.
    fn compact<'a>(&'a mut self, _request: &'a Request<'a>) -> Attempt<'a, Option<Reply>> {
        Box::pin(async { Ok(None) })
    }

    /// An item that changes the available tools from its place in the history on, without invalidating the cached
    /// prefix. `None` means that this model accepts no such item.
    fn tool_update(&self, _old: &[ToolSpec], _new: &[ToolSpec]) -> Option<Item> {
        None
    }

    /// The keys used so far, for redaction. `auth.command` may supply a new one before any request.
    fn keys(&self) -> Vec<String> {
        Vec::new()
    }

    /// The exact bytes of the stateless request. Does no I/O.
    fn body(&mut self, request: &Request<'_>) -> Vec<u8>;
}
