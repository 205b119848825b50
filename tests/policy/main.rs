//! `ambit policy`, `ambit trust` and `ambit replay`, through the real binary and the real kernel.
#![cfg(test)]

mod check;
mod ci;
mod diff;
mod docs;
mod kernel;
mod learn;
mod modes;
mod threads;
mod trust;

use std::path::{Path, PathBuf};

use ambit_testkit::{Outcome, World};

/// A world whose scripts find this build of ambit.
fn world() -> World {
    let binary = Path::new(env!("CARGO_BIN_EXE_ambit"));
    let mut world = World::new(binary);
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    world.set_env("PATH", path);
    world
}

/// A file of this repository.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Writes a policy that extends `workspace`.
fn policy(world: &World, name: &str, text: &str) {
    world.write(name, format!("version = 1\nextends = [\"workspace\"]\n{text}\n"));
}

#[track_caller]
fn assert_says(outcome: &Outcome, text: &str) {
    let all = format!("{}{}", outcome.stdout, outcome.stderr);
    assert!(all.contains(text), "expected {text:?} in:\n{all}");
}
