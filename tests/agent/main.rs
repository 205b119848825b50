//! `ambit exec`, `log` and `context`: the real binary and the real kernel, against a scripted model.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod bad_input;
mod cache;
mod common;
mod compaction;
mod guards;
mod inspection;
mod prompt;
#[path = "../redaction/mod.rs"]
mod redaction;
mod repair;
mod threads;
mod turn;
