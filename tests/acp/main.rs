//! `ambit acp` and the approvals behind it, through the real binary and the real sandbox.
#![cfg(test)]

mod approvals;
mod connections;
mod editor;
mod official;
mod protocol;
mod rules;

use std::path::Path;
use std::sync::LazyLock;

use ambit_testkit::World;

const NOTE: &str = "kept outside";

/// The tiers that this machine has, or the one that `AMBIT_TIER` names.
static TIERS: LazyLock<Vec<String>> = LazyLock::new(|| {
    if let Ok(tier) = std::env::var("AMBIT_TIER") {
        return vec![tier];
    } else if cfg!(target_os = "macos") {
        return vec!["seatbelt".into()];
    }
    let probe = World::new(env!("CARGO_BIN_EXE_ambit")).run(&["run", "--tier", "namespaces", "--", "true"]);
    if probe.stderr.contains("tier does not work here") && std::env::var_os("CI").is_none() {
        let skipped = format!("skipped: the namespaces tier: {}", probe.stderr);
        std::io::Write::write_all(&mut std::io::stderr(), skipped.as_bytes()).unwrap();
        return vec!["landlock".into()];
    }
    vec!["namespaces".into(), "landlock".into()]
});

/// A world on the best tier, with [`NOTE`] in the files `note` and `other` outside the workspace.
fn world() -> World {
    let mut world = World::new(env!("CARGO_BIN_EXE_ambit"));
    world.set_env("AMBIT_TIER", &TIERS[0]);
    world.write(world.outside.join("note"), NOTE).write(world.outside.join("other"), NOTE);
    world
}

fn each_tier(test: impl Fn(&World)) {
    for tier in TIERS.iter() {
        println!("on the {tier} tier");
        test(world().set_env("AMBIT_TIER", tier));
    }
}

fn outside(world: &World, name: &str) -> String {
    world.outside.join(name).display().to_string()
}

/// Writes a policy that adds these lines to the default one, and returns its path.
fn policy(world: &World, name: impl AsRef<Path>, lines: &str) -> String {
    let path = world.root.join(name);
    world.write(&path, format!("version = 1\nextends = [\"workspace\"]\n{lines}\n"));
    path.display().to_string()
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.3000}");
}

#[track_caller]
fn lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text:.3000}");
}
