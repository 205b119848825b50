//! `ambit replay` and `ambit policy learn --from`, on a thread that `ambit exec` has recorded.

use ambit_testkit::{Reply, Server, World, assert_says, call, patch, say, shell};
use serde_json::json;

use super::world;

/// Records five calls, of which the first is refused, and gives the thread's id.
fn record(world: &World) -> String {
    world.write(world.outside.join("data"), "x").write("notes", "x");
    let calls = [
        shell(&format!("cd . && ls && cat {}/data", world.outside.display())),
        shell("ls && git status"),
        call("read_file", json!({ "path": "notes" })),
        patch("*** Add File: src/new\n+x"),
        shell("true"),
        say("Done."),
    ];
    let server = Server::replies(calls.map(|item| Reply::items(vec![item])));
    let outcome = world.serve(&server, "").run(&["exec", "--json", "Go"]).success();
    outcome.events_of("thread.started")[0]["thread_id"].as_str().unwrap().to_owned()
}

#[test]
fn replay_lists_the_calls_that_would_go_otherwise() {
    let world = world();
    let thread = record(&world);
    assert_says(&world.run(&["replay", &thread, "--policy", "workspace"]).success(), "0 of 5 calls");

    let text = format!(
        "fs.deny = 'notes'\nfs.deny_write = 'src'\n[[rule]]\ncommand = 'cat'\nfs.read = '{}'\n\
         [[rule]]\ncommand = 'git status'\ndecision = 'forbid'",
        world.outside.display()
    );
    world.write_policy("p.toml", &text);
    let outcome = world.run(&["replay", &thread, "--policy", "p.toml"]).exits(1);
    for want in [
        "data was refused, and would now be allowed by p.toml:7",
        "would now be forbidden by the rule `git status`",
        "notes went ahead, and would now be refused: denied by p.toml:3",
        "src/new went ahead, and would now be refused: denied by p.toml:4",
        "4 of 5 calls",
    ] {
        assert_says(&outcome, want);
    }
    assert_says(&world.run(&["replay", "nothing"]).exits(2), "there is no thread");
}

#[test]
fn learn_makes_a_rule_for_the_command_that_was_refused() {
    let world = world();
    let thread = record(&world);
    world.run(&["policy", "learn", "--from", &thread, "--yes"]).success();
    let rule = format!("command = [\"cat\"]\nfs.read = [\"{}/data\"]\n", world.outside.display());
    assert!(world.read(".ambit/policy.toml").ends_with(&rule), "{}", world.read(".ambit/policy.toml"));
    assert_says(&world.run(&["replay", &thread]).exits(1), "1 of 5 calls");
}
