//! `ambit acp` and the approvals behind it, through the real binary and the real sandbox.

mod any_call;
mod approvals;
mod commands;
mod connections;
mod editor;
mod official;
mod protocol;
mod rules;

use std::path::Path;

use ambit_testkit::World;

use crate::{TIERS, tiered_world};

const NOTE: &str = "kept outside";

/// A world with [`NOTE`] in the files `note` and `other` outside the workspace.
fn world() -> World {
    let world = tiered_world();
    world.write(world.outside.join("note"), NOTE).write(world.outside.join("other"), NOTE);
    world
}

/// Runs the test on each tier of this machine, or only on the one that `AMBIT_TIER` names.
fn each_tier(test: impl Fn(&World)) {
    let named = std::env::var("AMBIT_TIER");
    for tier in named.as_deref().map_or_else(|_| TIERS.clone(), |tier| vec![tier]) {
        println!("on the {tier} tier");
        test(world().set_env("AMBIT_TIER", tier));
    }
}

fn outside(world: &World, name: &str) -> String {
    world.outside.join(name).display().to_string()
}

/// Writes a policy that adds these lines to the default one, and returns its path.
fn policy(world: &World, name: impl AsRef<Path>, lines: &str) -> String {
    world.write_policy(world.root.join(name), lines)
}
