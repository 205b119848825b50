//! Codex's modes can only narrow the policy, and nothing sets a trusted one aside unseen.

use ambit_testkit::{Server, World, assert_says, say, shell};

use super::world;

const FILE: &str = ".ambit/policy.toml";
const CONFIG: &str = ".ambit/config.toml";

/// Prints a word for each thing that the sandbox allows.
const PROBE: &str = "exec 2>/dev/null; cat private ../outside/granted; echo $CAREFUL; \
    touch made && echo writes; touch .git/made && echo commits; touch ../added/made && echo added";

/// What a command of `ambit exec` with these flags can do, and the warnings of the run.
fn probe(world: &World, config: &str, flags: &[&str]) -> (String, String) {
    let server = Server::replies([shell(&format!("({PROBE}) | xargs echo can:")), say("Done.")]);
    world.write("private", "private\n").write(world.outside.join("granted"), "granted\n");
    world.write(world.root.join("added/file"), "").serve(&server, config);
    let said = world.run(&[&["exec"], flags, &["Go"]].concat()).success().stderr;
    let output = server.last().last_output();
    (output.lines().find_map(|line| line.strip_prefix("can: ")).unwrap().to_owned(), said)
}

fn with_a_trusted_policy() -> World {
    let world = world();
    let outside = world.outside.display();
    world.write_policy(
        FILE,
        &format!("fs.deny = 'private'\nfs.read = '{outside}'\nenv.set.CAREFUL = 'careful'"),
    );
    world.run(&["trust", "--yes"]).success();
    world
}

#[test]
fn a_mode_keeps_the_denies_and_the_grants_of_a_trusted_policy() {
    for (mode, can) in [
        ("workspace-write", "granted careful writes commits"),
        ("danger-full-access", "granted careful writes commits"),
        ("read-only", "granted careful"),
    ] {
        let (world, line) = (with_a_trusted_policy(), format!("sandbox_mode = '{mode}'"));
        world.write(world.state.join("codex.config.toml"), &line);
        let ways = [["-c", &line], ["-p", "codex"], ["--sandbox", mode]];
        for flags in ways.iter().filter(|flags| flags[1] != "danger-full-access") {
            assert_eq!(probe(&world, "", flags).0, can, "{flags:?}");
        }
        world.write(CONFIG, &line).run(&["trust", "--yes"]).success();
        assert_eq!(probe(&world, "", &[]).0, can, "{mode} in the project's config");
        world.run(&["run", "--", "cat", "private"]).fails(1, ".ambit/policy.toml:3 says so");
        world.run(&["policy", "explain", "read", "private"]).fails(1, "denied by .ambit/policy.toml:3");
        world.run(&["policy", "explain", "write", "made"]).exits((mode == "read-only").into());
        assert_eq!(probe(&world, "", &["--policy", "workspace"]).0, "private writes commits");
    }
}

#[test]
fn read_only_takes_a_rules_network_and_keeps_an_added_folder() {
    let world = world();
    world.write_policy(FILE, "[[rule]]\ncommand = 'npm ci'\nnet.allow = 'example.com:443'");
    let install = ["policy", "explain", "--command", "npm ci", "connect", "example.com:443"];
    for (mode, code) in [("workspace-write", 0), ("read-only", 1)] {
        world.write(CONFIG, format!("sandbox_mode = '{mode}'")).run(&["trust", "--yes"]).success();
        world.run(&install).exits(code);
    }
    for tier in [&[][..], if cfg!(target_os = "linux") { &["--tier", "landlock"] } else { &[] }] {
        assert_eq!(probe(&world, "", &[&["--add-dir", "../added"], tier].concat()).0, "private added");
    }
    assert_says(
        &world.write(CONFIG, "").run(&["trust"]).exits(1),
        "wider: .ambit/config.toml ends `read-only` mode",
    );
}

#[test]
fn workspace_write_lifts_only_a_mode_of_the_users_own() {
    let (world, flag) = (world(), ["--sandbox", "workspace-write"]);
    let read_only = "sandbox_mode = 'read-only'";
    assert_eq!(probe(&world, read_only, &[]).0, "private");
    assert_eq!(probe(&world, read_only, &flag).0, "private writes commits");
    assert_eq!(probe(&world, "policy = 'strict'", &flag).0, "private writes");
    let (can, said) = probe(&world, "policy = 'read-only'", &flag);
    assert!(can == "private" && said.contains("stays read-only"), "{can}\n{said}");

    world.write(CONFIG, "sandbox_mode = 'workspace-write'").run(&["trust", "--yes"]).success();
    assert_eq!(probe(&world, read_only, &[]).0, "private");
    assert_eq!(probe(&world, "policy = 'strict'", &[]).0, "private writes");
    world.write(CONFIG, read_only).run(&["trust", "--yes"]).success();
    let (can, said) = probe(&world, "", &flag);
    assert!(can == "private" && said.contains("stays read-only"), "{can}\n{said}");
}

#[test]
fn a_policy_that_the_projects_config_names_is_reviewed_as_a_widening() {
    let world = with_a_trusted_policy();
    let review = world.write(CONFIG, "policy = 'workspace'").run(&["trust"]).exits(1);
    assert_says(&review, "puts `workspace` in the place of `.ambit/policy.toml`");
    assert_says(&review, "can now read `$WORKSPACE/private`");
    assert!(!probe(&world, "", &[]).0.contains("private"));
    world.run(&["trust", "--yes"]).success();
    let (can, said) = probe(&world, "", &[]);
    assert!(
        can.contains("private") && said.contains("config.toml:1:10 puts `workspace` in the place"),
        "{said}"
    );

    // A deny that is added later would not be in force either.
    world.write_policy(FILE, "fs.deny = 'later'");
    assert_says(&world.run(&["trust"]).exits(1), "can now read `$WORKSPACE/later`");

    let world = super::world();
    world.config("policy = 'read-only'").write(CONFIG, "policy = 'workspace'");
    assert_says(&world.run(&["trust"]).exits(1), "can now write `$WORKSPACE`");
    world.config("").write(CONFIG, "sandbox_mode = 'read-only'").run(&["trust", "--yes"]).success();
    assert_says(&world.write(CONFIG, "").run(&["trust"]).exits(1), "can now write `$WORKSPACE`");
}

#[test]
fn a_flag_that_sets_a_trusted_policy_aside_says_so() {
    let world = with_a_trusted_policy();
    for flags in [["--policy", "workspace"], ["-c", "policy=read-only"]] {
        assert!(probe(&world, "", &flags).1.contains("in the place of the trusted .ambit/policy.toml"));
    }
    assert_says(&world.run(&["run", "--policy", "strict", "--", "true"]).success(), "in the place of");
    assert_eq!(world.run(&["run", "--policy", FILE, "--", "true"]).success().stderr, "");
}
