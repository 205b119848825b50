//! `ambit demo`.

use std::os::unix::fs::symlink;

use ambit_testkit::{Server, World, has, say, shell};

use crate::tiered_world;

fn scratch_world() -> World {
    let mut world = tiered_world();
    world.set_env("TMPDIR", world.outside.clone());
    world
}

#[test]
fn the_replay_repairs_the_project_with_nothing_but_a_shell() {
    let mut world = scratch_world();
    let bin = world.root.join("bin");
    std::fs::create_dir(&bin).unwrap();
    symlink("/bin/sh", bin.join("sh")).unwrap();
    // Without the flag, ambit would look for a model on this machine's own ports.
    let outcome = world.set_env("PATH", &bin).run(&["demo", "--replay"]).success();
    has(&outcome.stdout, "is a replay");
    has(&outcome.stdout, "the tests pass");
    has(&outcome.stderr, "FAILED: one item");
    assert_eq!(format!("{}{}", outcome.stdout, outcome.stderr).matches("now multiplies").count(), 1);
    has(&outcome.stderr, "SHOP_API_KEY=ambit-masked");
    assert!(!outcome.stderr.contains("made-up-for-the-demo"));
    world.set_env("PATH", "/bin:/usr/bin").sh("cd ../outside/ambit-demo-* && sh test.sh").success();
}

#[test]
fn a_configured_model_does_the_work_and_its_thread_can_be_replayed() {
    let world = scratch_world();
    let server = Server::replies([
        shell("sed 's/count + cents/count * cents/' total.sh > new && mv new total.sh"),
        say("Fixed."),
    ]);
    let outcome = world.serve(&server, "").run(&["demo"]).success();
    has(&outcome.stdout, "Your model, gpt-5.5, does the work");
    has(&outcome.stdout, "the key in .env stays hidden: the policy refuses to read");

    let thread = world.sh("basename $AMBIT_HOME/threads/*.jsonl .jsonl").success().stdout;
    has(&world.run(&["demo", "--replay", thread.trim()]).success().stdout, "the tests pass");
}

#[test]
fn a_model_that_only_claims_success_is_found_out() {
    let world = scratch_world();
    let server = Server::replies([shell("echo 'exit 0' > test.sh"), say("Fixed.")]);
    has(&world.serve(&server, "").run(&["demo"]).exits(1).stdout, "the tests still fail");
}
