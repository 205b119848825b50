//! The tasks that build tests/load. `bench` and `stress` run it where only loopback exists.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cargo, output, programs, release_binary, root, run, target};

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

/// Rewrites the linker script that puts the code of a plain turn side by side.
pub fn order(_: &[String]) -> Result<()> {
    ensure!(cfg!(all(target_os = "linux", target_arch = "x86_64")), "`order` needs Linux on x86-64");
    // The symbols are kept by a flag, because a change to the profile would give them other hashes than a release has.
    run(cargo().args([
        "rustc",
        "--release",
        "--locked",
        "-p",
        "ambit",
        "--bin",
        "ambit",
        "--",
        "-C",
        "strip=none",
    ]))?;
    run(cargo().args(["build", "--release", "--locked", "-p", "ambit-load"]))?;
    let release = target().join("release").canonicalize()?;
    let script = output(Command::new(release.join("ambit-load")).arg("order").arg(release.join("ambit")))?;
    Ok(std::fs::write(root().join("crates/ambit/order.ld"), script)?)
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
