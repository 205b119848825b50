//! The limits of docs/reference/limits.md, each tried at its edge through the real binary.

mod extensions;
mod git;
mod input;
mod mcp;
mod models;
mod network;
mod policy;
mod redaction;
mod refusals;
mod reports;
#[cfg(target_os = "linux")]
mod secret_files;
mod ssh;
mod table;
mod tools;
mod undo;

use std::fs::File;

use ambit_testkit::{Outcome, Server, Value, World};

const MIB: usize = 1 << 20;

/// Has a model make these calls one after the other, with more config.
fn play(world: &World, config: &str, calls: impl IntoIterator<Item = Value>) -> (Outcome, Server) {
    world.exec(config, &["go"], calls)
}

/// What the model is told of each of these calls.
#[track_caller]
fn outputs<const N: usize>(world: &World, calls: [Value; N]) -> [String; N] {
    let (outcome, server) = play(world, "checkpoints = false", calls);
    outcome.success();
    server.last().outputs().try_into().unwrap()
}

/// Writes `start`, and lengthens the file with zeros that take no room on the disk.
fn sparse(world: &World, name: &str, start: impl AsRef<[u8]>, length: usize) {
    world.write(name, start);
    File::options().write(true).open(world.workspace.join(name)).unwrap().set_len(length as u64).unwrap();
}

/// `text`, and then a comment line that brings it to `length` bytes.
fn padded(text: &str, length: usize) -> String {
    format!("{text}\n#{}\n", "x".repeat(length - text.len() - 3))
}
