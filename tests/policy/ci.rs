//! The scripts of the GitHub Action and of the pre-commit hook.

use ambit_testkit::{Outcome, assert_says};

use super::world;
use crate::source;

const FILE: &str = ".ambit/policy.toml";

#[test]
fn the_action_reads_its_ceiling_from_the_base() {
    let world = world();
    world.write_policy(FILE, "");
    world.write_policy("org.toml", "fs.read = '/srv/data'");
    world.commit_all();
    let review = |fail_on_wider| {
        world.write(world.outside.join("output"), "");
        let mut command = world.command(source(".github/actions/policy/review.sh"));
        command.envs([
            ("POLICY", FILE),
            ("CEILING", "org.toml"),
            ("BASE", "HEAD"),
            ("FAIL_ON_WIDER", fail_on_wider),
        ]);
        command.envs(
            [("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary"), ("RUNNER_TEMP", "")]
                .map(|(name, file)| (name, world.outside.join(file))),
        );
        (Outcome::of(&mut command), world.read(world.outside.join("output")).starts_with("wider=true\n"))
    };
    let (outcome, wider) = review("true");
    assert!(!wider, "{}", outcome.success().stdout);

    world.write_policy(FILE, "fs.read = '/srv/data/public'");
    let (outcome, wider) = review("false");
    outcome.success();
    assert!(
        wider
            && world
                .read(world.outside.join("summary"))
                .contains("- the agent can now read `/srv/data/public`")
    );
    review("true").0.fails(1, "Wider: 1 widening");

    world.write_policy(FILE, "fs.read = '/srv'");
    world.write_policy("org.toml", "fs.read = '/srv'");
    assert_says(&review("false").0.exits(1), "above the ceiling: the agent can read `/srv`");
}

#[test]
fn the_hook_shows_a_widening_and_stops_a_failing_test() {
    let world = world();
    std::fs::copy(
        source(".github/actions/policy/pre-commit.sh"),
        world.workspace.join(".git/hooks/pre-commit"),
    )
    .unwrap();
    for path in ["/srv/a", "/srv/b"] {
        world.write_policy(FILE, &format!("fs.read = '{path}'"));
        assert_says(
            &world.sh("git add -A && git commit -m Widen").success(),
            &format!("can now read `{path}`"),
        );
    }
    world.write_policy(FILE, "[[test]]\ncan = 'read .env'");
    assert_says(&world.sh("git commit -am Break").exits(1), "FAILED");
}
