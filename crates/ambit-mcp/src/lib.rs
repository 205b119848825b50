//! The MCP client. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - A stdio server runs only inside a sandbox of its own. A call reaches only an instance that holds
//!   exactly that call's grant, so there is one instance for each distinct grant.
//! - No request goes to a remote server that a rule or a ceiling keeps the call from.
//! - A tool's name identifies its server, and no server can name a tool so that it matches another server's rules.
//! - The model sees a tool as it was described when first seen or last trusted.
//! - A server that fails or misbehaves affects only its own tools.
#![forbid(unsafe_code)]

mod access;
mod connection;
mod http_client;
mod login;
mod names;
mod oauth;
mod pins;
mod remote;
mod render;
mod server;
mod settings;
mod store;
mod toolbox;

pub use login::{login, logout};
pub use names::prefixes;
pub use pins::{Change, Description, trust};
pub use server::{FactsOf, Status};
pub use settings::{ServerSettings, Settings};
pub use store::forget;
pub use toolbox::Servers;
