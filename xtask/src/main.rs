//! Tasks for developing ambit: `cargo xtask TASK`.

mod dist;
mod fuzz;
mod installs;
mod layers;
mod links;
mod lint;
mod live;
mod load;
mod macos;
mod overhead;
mod programs;
mod prompt;
mod test;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

/// A task's name, what it does, and its entry point, which gets the remaining arguments.
type Task = (&'static str, &'static str, fn(&[String]) -> Result<()>);

const TASKS: &[Task] = &[
    ("test", "unit, property and integration tests", test::main),
    ("programs", "install the outside programs that those drive", |_| programs::install_missing()),
    ("agree", "10,000 random trees and policies, put to the kernel and to the evaluator", agree),
    ("bench", "[--binary PATH] [JOB...]: ambit beside other agents and sandboxes", load::bench),
    ("stress", "[--binary PATH] [JOB...]: long, crowded and starved runs", load::stress),
    ("overhead", "[--binary PATH] [true|git|cargo...]: what each tier of the sandbox costs", overhead::main),
    ("prompt", "[--binary PATH]: how soon the prompt takes a key", prompt::main),
    ("order", "rewrite crates/ambit/order.ld from the functions that a turn runs", load::order),
    ("fuzz", "[--seconds N] [TARGET...]: coverage-guided runs of the parsers", fuzz::main),
    (
        "live",
        "[llama|ollama|mcp|agents|projects|builds...]: tests against real servers, agents and build tools",
        live::main,
    ),
    ("macos", "type-check and lint the program for macOS", macos::main),
    (
        "layers",
        "check the crates' layers, imports and trusted core against docs/architecture.md",
        layers::main,
    ),
    ("lint", "check licences, bans, sources, workflows, scripts and manifests", lint::main),
    ("package", "package the public crates, and build each from its package", lint::package),
    ("dist", "[--binary PATH]: the archive, the .deb and their checksums", dist::main),
    (
        "installs",
        "[--debug | --binary PATH]: make those, then install and run ambit in each way",
        installs::main,
    ),
];

fn main() -> ExitCode {
    let Err(error) = run_task() else { return ExitCode::SUCCESS };
    // A backtrace of xtask itself would push the message of the test that failed off the end of a log.
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run_task() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let Some((name, rest)) = words.split_first()
        && let Some((_, _, task)) = TASKS.iter().find(|task| task.0 == name)
    {
        return task(rest);
    }
    let list: String = TASKS.iter().map(|(name, about, _)| format!("\n  {name:10} {about}")).collect();
    bail!("usage: cargo xtask TASK{list}")
}

fn agree(_: &[String]) -> Result<()> {
    let test = ["test", "--locked", "--test", "integration", "sandbox::evaluator", "--", "--nocapture"];
    run(cargo().args(test).env("AMBIT_TEST_CASES", "10000"))
}

/// The top of the checkout.
fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Where cargo builds.
fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// What cargo knows of the packages.
fn metadata(flags: &[&str]) -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&output(
        cargo().args(["metadata", "--locked", "--format-version=1"]).args(flags),
    )?)?)
}

/// The binary that `--binary PATH` names, or else a release build; and the arguments that are left.
fn release_binary(arguments: &[String]) -> Result<(PathBuf, &[String])> {
    match arguments {
        [flag, path, rest @ ..] if flag == "--binary" => Ok((std::path::absolute(path)?, rest)),
        rest => {
            run(cargo().args(["build", "--release", "--locked"]))?;
            Ok((target().join("release/ambit"), rest))
        }
    }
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

/// The same, and returns what it printed.
fn output(command: &mut Command) -> Result<String> {
    let ended = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(
        ended.status.success(),
        "{command:?} ended with {}: {}",
        ended.status,
        String::from_utf8_lossy(&ended.stderr)
    );
    Ok(String::from_utf8(ended.stdout)?)
}
