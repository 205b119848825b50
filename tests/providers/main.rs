//! Wire formats, providers, config and MCP.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod captures;
mod choosing;
mod client;
mod config;
mod conformance;
mod formats;
mod keys;
mod live;
mod mcp;
mod threads;
mod unconfined;
mod websocket;
mod wires;

fn world() -> ambit_testkit::World {
    ambit_testkit::World::new(env!("CARGO_BIN_EXE_ambit"))
}
