//! Version 1 of the Agent Client Protocol, by which editors drive ambit. Internal to ambit.
//!
//! Invariants:
//! - A front end like any other: it shows records and hands back answers, and holds no logic of the loop.
//! - The editor is never asked to read, write or run anything, so every tool stays in the sandbox.
//! - Updates are made from the journal's records, so a loaded thread looks as it did live.
//! - Only a choice that was offered, for the question that is open, counts as a yes.
#![forbid(unsafe_code)]

mod call;
mod commands;
mod params;
mod question;
mod rpc;
mod server;
mod sessions;
mod shared;
mod shell;
mod updates;

pub use server::serve;
