//! `cargo xtask macos`: type-checks and lints the program for macOS, on any system.

use std::process::Command;

use anyhow::{Context, Result};

const TARGET: &str = "aarch64-apple-darwin";

pub fn main(arguments: &[String]) -> Result<()> {
    // Not `$CARGO`: the toolchain that has this target may be another, put first on the PATH.
    let mut clippy = Command::new("cargo");
    clippy.current_dir(crate::root()).env_remove("RUSTC").args(["clippy", "--locked", "--target", TARGET]);
    if !cfg!(target_os = "macos") {
        // Nothing is linked, so the C code of dependencies need not really be compiled.
        let variable = |tool: &str| format!("{tool}_{}", TARGET.replace('-', "_"));
        clippy.env(variable("CC"), "true").env(variable("AR"), "true").env("SDKROOT", "/");
    }
    clippy.args(["-p", "ambit", "-p", "ambit-sandbox", "-p", "ambit-sandbox-macos"]).args(arguments);
    crate::run(clippy.args(["--", "-D", "warnings"]))
        .with_context(|| format!("if the standard library is missing, run `rustup target add {TARGET}`"))
}
