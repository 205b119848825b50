//! `cargo xtask lint` and `package`: checks of dependencies, workflows, scripts, manifests and public crates.

use std::process::Command;

use anyhow::{Context, Result};

use crate::live::{conda, once};
use crate::{cargo, metadata, output, root, run, target};

pub fn main(_: &[String]) -> Result<()> {
    let folder = target().join("lint");
    std::fs::create_dir_all(&folder)?;
    let has = |program: &str| output(Command::new(program).arg("--version")).is_ok();
    if has("micromamba") {
        conda(&folder, "programs", &["cargo-deny", "actionlint", "shellcheck"])?;
    } else if !has("cargo-deny") {
        run(cargo().args(["install", "--locked", "cargo-deny", "--root"]).arg(folder.join("programs")))?;
    }
    once(&folder, "python", |to| {
        let pip = ["-m", "pip", "install", "--quiet", "kubernetes-validate", "--target"];
        run(Command::new("python3").args(pip).arg(to))
    })?;
    let own = [folder.join("programs/bin"), folder.join("python/bin")];
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(std::env::split_paths(&path).chain(own))?;
    let check = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.current_dir(root()).env("PATH", &path).env("PYTHONPATH", folder.join("python"));
        run(command.args(&words[1..]))
            .with_context(|| format!("{} must be on PATH, or micromamba to install it", words[0]))
    };
    check(&["cargo-deny", "--locked", "check", "bans", "licenses", "sources"])?;
    check(&["actionlint"])?;
    let scripts = output(Command::new("git").current_dir(root()).args([
        "ls-files",
        ".ci/run",
        ".github/*.sh",
        "deploy/*.sh",
        "deploy/debian/post*",
    ]))?;
    check(&["shellcheck"].into_iter().chain(scripts.lines()).collect::<Vec<_>>())?;
    check(&["kubernetes-validate", "--strict", "deploy/job.yaml"])
}

/// Packages the public crates and builds each from its package. Arguments go to `cargo package`.
pub fn package(arguments: &[String]) -> Result<()> {
    let metadata = metadata(&["--no-deps"])?;
    let public =
        metadata["packages"].as_array().into_iter().flatten().filter(|package| package["publish"].is_null());
    let names = public.filter_map(|package| package["name"].as_str());
    run(cargo()
        .args(["package", "--locked"])
        .args(names.flat_map(|name| ["--package", name]))
        .args(arguments))
}
