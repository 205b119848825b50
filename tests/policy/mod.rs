//! `ambit policy`, `ambit trust` and `ambit replay`, through the real binary and the real kernel.

mod check;
mod ci;
mod diff;
pub mod docs;
mod kernel;
mod learn;
mod modes;
mod mutations;
mod repository;
mod threads;
mod trust;

use std::path::Path;

use ambit_testkit::World;

use crate::AMBIT;

/// A world whose scripts find this build of ambit.
pub fn world() -> World {
    let binary = Path::new(AMBIT);
    let mut world = World::new(binary);
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    world.set_env("PATH", path);
    world
}
