//! Tasks for developing ambit: `cargo xtask TASK`.

mod fuzz;
mod live;
mod macos;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

/// A task's name, what it does, and its entry point, which gets the remaining arguments.
type Task = (&'static str, &'static str, fn(&[String]) -> Result<()>);

const TASKS: &[Task] = &[
    ("test", "unit, property and integration tests", test),
    ("fuzz", "[--seconds N] [TARGET...]: coverage-guided runs of the parsers", fuzz::main),
    ("live", "[llama|ollama|mcp...]: tests against real model and MCP servers", live::main),
    ("macos", "type-check and lint the program for macOS", macos::main),
];

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let Some((name, rest)) = words.split_first()
        && let Some((_, _, task)) = TASKS.iter().find(|task| task.0 == name)
    {
        return task(rest);
    }
    let list: String = TASKS.iter().map(|(name, about, _)| format!("\n  {name:10} {about}")).collect();
    bail!("usage: cargo xtask TASK{list}")
}

fn test(arguments: &[String]) -> Result<()> {
    run(cargo().args(["test", "--workspace", "--locked"]).args(arguments))
}

/// The top of the checkout.
fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    cargo
}

/// Runs a command to its end and fails unless it succeeds.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
