//! A scripted model server and a scratch world for ambit's tests. This crate is internal.
//!
//! Invariants:
//! - It depends on no other ambit crate, so it cannot share a mistake with the code under test.
//! - Servers listen on loopback only, and a [`World`] never reads or writes the real home folder.
//! - A failure is a panic in the test's own thread, also when it happens inside a script.
//!
//! ```ignore
//! let server = Server::start(|request| match request.step {
//!     0 => shell("cat notes.txt"),
//!     _ => say(&request.last_output()),
//! });
//! let world = World::new(env!("CARGO_BIN_EXE_ambit"));
//! world.write("notes.txt", "hello").serve(&server, "");
//! assert!(world.run(&["exec", "read the notes"]).success().stdout.contains("hello"));
//! ```

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod checks;
mod docker;
mod host;
mod items;
mod live;
mod outcome;
mod reply;
mod request;
mod server;
mod ssh;
mod strict;
mod turn;
mod websocket;
mod world;

pub use checks::{asks_for_summary, assert_extends, assert_says, assert_well_formed, has, lacks};
pub use docker::refuse_as_docker_does;
pub use host::{is_root, skip};
pub use items::{call, custom_call, patch, raw_call, reasoning, say, shell};
pub use live::Live;
pub use outcome::{Outcome, wait_until};
pub use reply::{Reply, events, sse};
pub use request::Request;
pub use serde_json::{Value, json};
pub use server::Server;
pub use ssh::{Daemon, Sshd};
pub use strict::check_request;
pub use turn::Turn;
pub use world::{HOME_SECRETS, KEY, SECRET, SECRET_VARIABLES, World};
