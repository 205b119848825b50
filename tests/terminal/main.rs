//! The interactive front end: the real binary in a pseudo-terminal, read through a terminal emulator.

#![cfg(target_os = "linux")]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod approvals;
mod bad_input;
mod commands;
mod first_run;
mod limits;
mod lines;
mod prompt;
mod terminal;
mod turns;

use ambit_testkit::{Server, Value, World, call, json};

const AMBIT: &str = env!("CARGO_BIN_EXE_ambit");

/// A world whose model is `server`.
fn world(server: &Server) -> World {
    let world = World::new(AMBIT);
    world.serve(server, "");
    world
}

/// A command that prints `begun`, and ends once the test has made the file `go`.
fn held_command() -> Value {
    let script = "echo BEGUN | tr A-Z a-z; until [ -e go ]; do sleep 0.02; done";
    call("exec_command", json!({"cmd": script, "yield_time_ms": 300_000}))
}

/// Settings that move every built-in provider to a server of the test's own, so that nothing else is asked.
fn providers_at(server: &Server) -> Vec<String> {
    let ids = ["openai", "anthropic", "azure", "ollama", "lmstudio", "llamacpp", "vllm"];
    ids.map(|id| format!("model_providers.{id}.base_url = '{}/{id}/v1'", server.origin())).into()
}
