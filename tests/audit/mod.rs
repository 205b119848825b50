//! `ambit audit`, `ambit policy tighten` and the replay of recorded use.

mod browser;
mod guide;
mod journal;
mod recorded;
mod report;
mod tighten;

use ambit_testkit::{Value, World};

use crate::world;

#[track_caller]
fn audit(world: &World, threads: &[&str]) -> Value {
    world.run(&[&["audit", "--format=json"], threads].concat()).success().stdout.parse().unwrap()
}

/// Each grant that is not built in, as `STATE KEY VALUE`.
fn own_grants(audit: &Value) -> Vec<String> {
    let own = audit["grants"].as_array().unwrap().iter().filter(|grant| grant["built_in"] == false);
    own.map(|grant| ["state", "key", "value"].map(|key| grant[key].as_str().unwrap()).join(" ")).collect()
}
