//! Installing ambit, and running it on many machines.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod completions;
#[cfg(target_os = "linux")]
mod decisions;
#[cfg(target_os = "linux")]
mod machine;
#[cfg(target_os = "linux")]
mod managed;
mod otlp;
#[cfg(target_os = "linux")]
mod pod;
mod pull_request;
mod traces;

use std::path::{Path, PathBuf};

use ambit_testkit::World;

const AMBIT: &str = env!("CARGO_BIN_EXE_ambit");

fn world() -> World {
    World::new(AMBIT)
}

/// A file of the checkout.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
