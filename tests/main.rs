//! The integration tests: the real binary and the real kernel, against a scripted model. Each folder tests one
//! feature. They share one process, so no test may change its environment, directory, limits or signal handlers.
#![cfg(test)]

mod acp;
mod agent;
mod audit;
mod config;
mod deploy;
mod endurance;
mod example_policies;
mod hooks;
mod http;
mod limits;
mod live;
#[cfg(target_os = "linux")]
mod managed;
mod mcp;
mod policy;
mod providers;
#[cfg(target_os = "linux")]
mod recording;
mod redaction;
mod rules;
mod sandbox;
mod skills;
mod subtasks;
mod telemetry;
#[cfg(target_os = "linux")]
mod terminal;
mod tools;
mod unconfined;
mod undo;
mod worktrees;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ambit_testkit::{Outcome, Server, World, skip};

/// The binary under test. Cargo gives its path only to this crate, so what needs it is here and not in the test kit.
const AMBIT: &str = env!("CARGO_BIN_EXE_ambit");

/// The sandbox tiers that work on this machine, best first.
static TIERS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    if cfg!(target_os = "macos") {
        return vec!["seatbelt"];
    }
    let probe = world().run(&["run", "--tier", "namespaces", "--", "true"]);
    if probe.stderr.contains("tier does not work here") {
        skip(&format!("the namespaces tier is missing: {}", probe.stderr));
        return vec!["landlock"];
    }
    vec!["namespaces", "landlock"]
});

fn world() -> World {
    World::new(AMBIT)
}

/// A world on the tier that `AMBIT_TIER` names, or else on the best one.
fn tiered_world() -> World {
    let mut world = world();
    if let Some(tier) = std::env::var_os("AMBIT_TIER") {
        world.set_env("AMBIT_TIER", tier);
    }
    world
}

/// A world whose model is `server`, with more lines of config.
fn served_world(server: &Server, config: &str) -> World {
    let world = world();
    world.serve(server, config);
    world
}

/// A file of this repository.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The folder `name` under target/, once `script` has filled `$TO`.
fn installed(name: &str, script: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !folder.exists() {
        let part = folder.with_file_name(format!("{name}-{}", std::process::id()));
        Outcome::of(Command::new("sh").args(["-c", script]).env("TO", &part)).success();
        // Another run may have got there first.
        let _ = std::fs::rename(part, &folder);
    }
    folder.canonicalize().unwrap()
}
