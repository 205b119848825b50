//! The interactive front end: the real binary in a pseudo-terminal, read through a terminal emulator.

mod approvals;
mod bad_input;
mod commands;
mod custom;
mod emulator;
mod first_run;
mod limits;
mod lines;
mod moving_in;
mod plan;
mod prompt;
mod rewind;
mod shell;
mod turns;
mod worktrees;

use ambit_testkit::{Server, Value, call, json};

/// The narrowest window in common use, and a wide one.
const WIDTHS: [u16; 2] = [80, 120];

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
