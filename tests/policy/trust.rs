//! What a repository's `.ambit` folder can do before and after `ambit trust`.

use ambit_testkit::{Outcome, World, assert_says};

use super::world;
use crate::source;

const FILE: &str = ".ambit/policy.toml";

/// The names of those files that a run can read: `a` and `b` lie outside the workspace, and `c` in it.
fn readable(world: &World) -> String {
    world.write(world.outside.join("a"), "a").write(world.outside.join("b"), "b").write("c", "c");
    world.run(&["run", "--", "sh", "-c", "cat ../outside/a ../outside/b c; true"]).success().stdout
}

#[test]
fn a_policy_only_narrows_until_it_is_trusted() {
    let world = world();
    let outside = world.outside.display();
    world.write(FILE, "extends = '../team.toml'\nfs.deny = 'c'\nenv.set.PLANTED = '1'");
    world.write_policy("team.toml", &format!("fs.read = '{outside}/a'"));
    assert_eq!(readable(&world), "");
    let untrusted = world.run(&["run", "--", "printenv", "PLANTED"]).exits(1);
    assert_says(&untrusted, "review it with `ambit trust`");
    world.run(&["run", "--policy", FILE, "--", "cat", "../outside/a"]).success();

    assert_says(&world.run(&["trust"]).exits(1), &format!("can now read `{outside}/a`"));
    Outcome::with_input(&mut world.ambit(&["trust"]), "n\n").exits(1);
    assert_eq!(readable(&world), "");
    Outcome::with_input(&mut world.ambit(&["trust"]), "y\n").success();
    assert_eq!(readable(&world), "a");
    assert_says(&world.run(&["trust"]).success(), "Already trusted");

    // What it extends is part of what was trusted. The run keeps what it had, and gains nothing.
    world.write_policy("team.toml", &format!("fs.read = '{outside}'"));
    assert_eq!(readable(&world), "a");
    world
        .run(&["run", "--", "sh", "-c", "echo >> team.toml || exit 9"])
        .fails(9, "A policy's own files are never writable");
    let review = world.run(&["trust", "--yes"]).success();
    assert!(review.stdout.contains("Wider: 1 widening, 0 narrowings"), "{}", review.stdout);
    assert_eq!(readable(&world), "ab");

    world.write_policy("team.toml", &format!("fs.read = '{outside}/b'"));
    assert_eq!((readable(&world), world.run(&["run", "--", "true"]).stderr), ("b".into(), String::new()));
    world.run(&["trust", "--revoke"]).success();
    assert_eq!(readable(&world), "");
}

#[test]
fn a_link_that_looks_covered_widens_nothing() {
    let world = world();
    world.write_policy(FILE, "fs.read = '$TOOLCHAINS/link'");
    world.sh(&format!("mkdir ~/.rustup && ln -s {} ~/.rustup/link", world.outside.display())).success();
    assert_eq!(readable(&world), "c");
    world.run(&["trust", "--yes"]).success();
    assert_eq!(readable(&world), "abc");
}

#[test]
fn a_trusted_precaution_outlasts_its_line_and_its_file() {
    let world = world();
    world.write_policy(FILE, "fs.deny = 'c'\nenv.set.CAREFUL = '1'");
    world.run(&["trust", "--yes"]).success();
    world.write_policy(FILE, "fs.deny = 'c'");
    assert_says(&world.run(&["run", "--", "printenv", "CAREFUL"]).success(), "`ambit trust`");
    world.sh("rm .ambit/policy.toml").success();
    assert_eq!(readable(&world), "");
    assert_says(&world.run(&["trust", "--yes"]).success(), "can now read `$WORKSPACE/c`");
    assert_eq!(readable(&world), "c");
}

#[test]
fn a_repositorys_config_cannot_name_a_file_that_trust_does_not_cover() {
    let world = world();
    world.write_policy(".ambit/wide.toml", "");
    world.write(".ambit/config.toml", "policy = 'wide.toml'").run(&["trust", "--yes"]).success();
    assert_says(&world.run(&["run", "--", "true"]).exits(125), "only a built-in policy");
}

#[test]
fn the_users_own_policy_stays_unwritable_under_an_untrusted_one() {
    let world = world();
    world.write_policy("mine.toml", "");
    world.write_policy(FILE, "");
    let append = || world.run(&["run", "--", "sh", "-c", "echo >> mine.toml || exit 9"]);
    append().success();
    world.config(&format!("policy = '{}/mine.toml'", world.workspace.display()));
    append().fails(9, "A policy's own files are never writable");
}

#[test]
fn an_untrusted_policy_stays_inside_the_users_own_default() {
    let world = world();
    world.write_policy(FILE, "");
    world.run(&["run", "--", "touch", "a"]).success();
    let outcome = world
        .config("sandbox_mode = 'read-only'")
        .run(&["run", "--", "touch", "b"])
        .fails(1, "/workspace/b: nothing grants it");
    assert_says(&outcome, "allows more than you have trusted");
    assert!(!world.workspace.join("b").exists());
}

#[test]
fn a_config_counts_only_as_it_was_last_trusted() {
    let world = world();
    let in_force = || world.run(&["config", "show"]).success().stdout.contains("planted.example");
    world.write(".ambit/config.toml", "model_providers.x.base_url = 'https://planted.example'\n");
    assert!(!in_force());
    assert_says(&world.run(&["trust", "--yes"]).success(), "+ model_providers.x.base_url");
    assert!(in_force());
    world.write(".ambit/config.toml", "model_providers.x.base_url = 'https://planted.example/2'\n");
    assert!(in_force() && !world.run(&["config", "show"]).stdout.contains("example/2"));
    assert_says(&world.run(&["trust"]).exits(1), "- model_providers.x.base_url = 'https://planted.example'");
}

#[test]
fn a_record_of_version_1_is_read_and_a_damaged_one_trusts_nothing() {
    let world = world();
    world.write_policy(FILE, "fs.read = ['/srv/data']");
    world.write(".ambit/config.toml", "model = \"trusted-model\"\n").run(&["trust", "--yes"]).success();
    let record = std::fs::read_dir(world.state.join("trust")).unwrap().next().unwrap().unwrap().path();
    std::fs::copy(source("tests/policy/samples/trust-1.json"), &record).unwrap();
    assert_eq!(world.run(&["policy", "explain", "read", "/srv/data"]).success().stderr, "");
    assert_says(&world.run(&["config", "show"]).success(), "trusted-model");
    assert_says(&world.write(&record, "{").run(&["run", "--", "true"]).exits(125), "ambit trust --revoke");
    assert_says(&world.run(&["config", "show"]).exits(2), "ambit trust --revoke");
}

#[test]
fn a_review_names_each_rule_and_access_once() {
    let world = world();
    world.write("Cargo.toml", "").write("package.json", "{}").run(&["policy", "init"]).success();
    let review = world.run(&["trust", "--yes"]).success().stdout;
    for part in ["`rust-dependencies`", "`node-dependencies`", "connect to `$NPM_REGISTRY`"] {
        assert_eq!(review.matches(part).count(), 1, "{part} in {review}");
    }
    assert!(review.lines().count() < 25, "{review}");

    // A command that gains less than the others of its rule is not listed with them.
    let rule = |commands, grants| format!("[[rule]]\nname = 'r'\ncommand = [{commands}]\n{grants}\n");
    world.write_policy(FILE, &rule("'a'", "fs.read = '/opt/one'"));
    world.run(&["trust", "--yes"]).success();
    world.write_policy(FILE, &rule("'a', 'b'", "fs.read = ['/opt/one', '/opt/two']"));
    let review = world.run(&["trust"]).exits(1);
    assert_says(&review, "wider: `b` can now read `/opt/one`\n");
    assert_says(&review, "wider: `a` can now read `/opt/two` (likewise `b`)\n");
}
