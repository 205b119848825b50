//! The team guide's policies: their own tests, their place in the guide, and a working day under one of them.

#[cfg(target_os = "linux")]
mod company;
#[cfg(target_os = "linux")]
mod day;

use std::fs;
use std::path::{Path, PathBuf};

use crate::{source, world};

const POLICIES: [&str; 3] = ["team/laptop.toml", "team/ci.toml", "team/agent.toml"];
const CEILING: &str = "team/ceiling.toml";

fn in_docs(name: &str) -> PathBuf {
    source("docs").join(name).canonicalize().unwrap()
}

#[test]
fn the_guide_links_to_each_policy() {
    let guide = fs::read_to_string(in_docs("guide/teams.md")).unwrap();
    for name in POLICIES.into_iter().chain([CEILING]) {
        assert!(guide.contains(&format!("](../{name})")), "docs/guide/teams.md does not link to {name}");
    }
}

#[test]
fn each_policy_passes_its_tests_and_the_lints() {
    let mut world = world();
    world.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
    for name in POLICIES {
        let path = in_docs(name);
        assert!(fs::read_to_string(&path).unwrap().contains("\n[[test]]\n"), "{name} has no tests");
        let (path, ceiling) = (path.to_str().unwrap(), in_docs(CEILING));
        world.run(&["policy", "test", path]).success();
        world.run(&["policy", "check", "--ceiling", ceiling.to_str().unwrap(), path]).success();
    }
}

#[test]
fn the_policy_for_ci_fits_inside_the_ceiling_of_the_job() {
    let mut world = world();
    world.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
    let [ceiling, ci, laptop] = ["../deploy/ceiling.toml", "team/ci.toml", "team/laptop.toml"].map(in_docs);
    let check = |policy: &Path| {
        world.run(&["policy", "check", "--ceiling", ceiling.to_str().unwrap(), policy.to_str().unwrap()])
    };
    check(&ci).success();
    check(&ceiling).success();
    // A pod is given no SSH key.
    check(&laptop).fails(1, "above the ceiling: `git fetch` can connect");
}
