//! `cargo xtask bench` and `cargo xtask stress`: builds tests/load, and runs it where only loopback exists.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cargo, programs, release_binary, run, target};

const RIVALS: [&str; 2] = ["@openai/codex@0.177.3", "@anthropic-ai/sandbox-runtime@0.0.78"];

/// bubblewrap, and what sandbox-runtime needs beside it.
const RIVALS_NEED: &[(&str, &str)] =
    &[("bwrap --version", "bubblewrap"), ("socat -V", "socat"), ("rg --version", "ripgrep")];

pub fn bench(arguments: &[String]) -> Result<()> {
    programs::install(RIVALS_NEED)?;
    programs::install_missing()?;
    let mut npm = Command::new("npm");
    npm.args(["install", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"]);
    run(npm.arg(rivals()).args(RIVALS))?;
    load("bench", arguments)
}

pub fn stress(arguments: &[String]) -> Result<()> {
    programs::install_missing()?;
    load("stress", arguments)
}

fn rivals() -> PathBuf {
    target().join("rivals")
}

fn load(kind: &str, arguments: &[String]) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "`{kind}` needs Linux");
    let (ambit, jobs) = release_binary(arguments)?;
    run(cargo().args(["build", "--release", "--locked", "--package", "ambit-load"]))?;
    let isolate = r#"[ "$(id -u)" = 0 ] || user=--map-root-user
        exec unshare $user --net --mount sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh "$@""#;
    let mut command = Command::new("sh");
    command.args(["-c", isolate, "sh"]).arg(target().join("release/ambit-load")).arg(kind);
    run(command.arg(ambit).arg(rivals().join("node_modules")).args(jobs))
}
