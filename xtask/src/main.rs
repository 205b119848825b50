//! Tasks for developing ambit: `cargo xtask TASK`.

mod fuzz;
mod live;
mod macos;
mod overhead;
mod programs;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

/// A task's name, what it does, and its entry point, which gets the remaining arguments.
type Task = (&'static str, &'static str, fn(&[String]) -> Result<()>);

const TASKS: &[Task] = &[
    ("test", "unit, property and integration tests", test),
    ("agree", "10,000 random trees and policies, put to the kernel and to the evaluator", agree),
    ("overhead", "[true|git|cargo...]: what each tier of the sandbox costs", overhead::main),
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
    programs::install_missing()?;
    run(cargo().args(["test", "--workspace", "--locked"]).args(arguments))
}

fn agree(_: &[String]) -> Result<()> {
    let test = ["test", "--locked", "--test", "sandbox", "evaluator", "--", "--nocapture"];
    run(cargo().args(test).env("AMBIT_TEST_CASES", "10000"))
}

/// The top of the checkout.
fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    // These describe xtask itself. ring's build script watches them, so passing them on would rebuild
    // it, and all above it, whenever a task follows a plain `cargo build`.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs a command to its end and fails unless it succeeds.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
