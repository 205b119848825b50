//! Wire formats, providers, config and MCP.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod captures;
mod client;
mod conformance;
mod formats;
mod websocket;
mod wires;
