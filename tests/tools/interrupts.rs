//! A command gets a signal, and time to clean up, before it is killed.

use ambit_testkit::{Live, Server, World, call, has, json, say, shell, wait_until};
use nix::sys::signal::Signal;

use crate::{AMBIT, tiered_world};

/// Holds `.git/index.lock` while its editor runs, and has a trap that takes a moment.
const COMMIT: &str = "trap 'sleep 0.2; echo cleaned up; touch trapped; exit 0' INT TERM; echo new > file; \
                      GIT_EDITOR='touch ready; sleep 600; :' git commit -a";

fn repository() -> World {
    let world = tiered_world();
    world.write("file", "old\n").commit_all();
    world
}

fn wait_for_the_lock(world: &World) {
    wait_until("the editor runs", || world.workspace.join("ready").exists());
    assert!(world.workspace.join(".git/index.lock").exists());
}

#[track_caller]
fn assert_cleaned_up(world: &World) {
    assert!(world.workspace.join("trapped").exists(), "the trap did not run");
    assert!(!world.workspace.join(".git/index.lock").exists());
}

#[test]
fn ctrl_c_lets_a_command_clean_up() {
    // Without the wait the command runs on between calls, and is ended with the run.
    for wait in [300_000, 0] {
        let world = repository();
        let commit = call("exec_command", json!({ "cmd": COMMIT, "yield_time_ms": wait }));
        let server = Server::replies([commit, shell("touch next; sleep 600")]);
        let live = Live::start(world.serve(&server, "").ambit(&["exec", "--json", "go"]));
        wait_for_the_lock(&world);
        wait_until("the next call runs", || wait > 0 || world.workspace.join("next").exists());
        let commands = live.end_with(Signal::SIGINT).exits(130).items("command_execution");
        assert_cleaned_up(&world);
        assert_eq!(commands.iter().filter(|command| command["exit_code"] == 130).count(), 1, "{commands:?}");
    }
}

#[test]
fn a_timeout_lets_a_command_clean_up() {
    // A command that has a rule runs in a sandbox of its own.
    let rule = "[[rule]]\ncommand = ['bash commit.sh']\nenv.set.RULED = '1'";
    for (cmd, policy) in [(COMMIT, ""), ("bash commit.sh", rule)] {
        let world = repository();
        let commit = call("exec_command", json!({ "cmd": cmd, "timeout_ms": 1500 }));
        let turn = world.write("commit.sh", COMMIT).play_with("", policy, [commit]);
        turn.says(&["code 124"]);
        has(&turn.outputs[0], "cleaned up");
        assert_cleaned_up(&world);
    }
    let world = repository();
    let policy = world.write_policy(world.root.join("policy.toml"), "limits.timeout = '1500ms'");
    world.run(&["run", "--policy", &policy, "--", "bash", "-c", COMMIT]).fails(137, "limits.timeout");
    assert_cleaned_up(&world);
}

#[test]
fn a_command_that_will_not_end_is_killed() {
    let stubborn = "exec 9> held; flock 9; trap 'echo not now' TERM; while :; do sleep 0.05; done";
    let calls =
        [call("exec_command", json!({ "cmd": stubborn, "timeout_ms": 1000 })), shell("flock -n held true")];
    has(&tiered_world().play(calls).says(&["code 124", "code 0"]).outputs[0], "not now");
}

#[test]
fn a_command_starts_with_default_signal_handling() {
    let world = tiered_world();
    let probe = "trap 'echo trapped' INT; kill -INT $$; trap -p HUP QUIT USR1; echo end";
    let masks = "grep -h '^Sig[BI]' /proc/self/status";
    let server = Server::replies([shell(probe), shell(masks), say("done")]);
    let careless =
        |command: &str| world.sh(&format!("trap '' INT HUP QUIT USR1; {command}")).success().stdout;
    assert!(!careless(&format!("bash -c \"{}\"", probe.replace('$', "\\$"))).contains("trapped"));
    world.serve(&server, "");
    careless(&format!("'{AMBIT}' exec go"));
    has(&server.last().outputs()[0], "Output:\ntrapped\nend\n");
    if cfg!(target_os = "linux") {
        let clear = format!("SigBlk:\t{0:016}\nSigIgn:\t{0:016}\n", 0);
        has(&server.last().outputs()[1], &clear);
        assert_eq!(careless(&format!("'{AMBIT}' run -- {masks}")), clear);
    }
}

#[test]
fn under_nohup_a_hangup_does_not_reach_the_command() {
    let world = tiered_world();
    let command = "bash -c 'trap \"exit 7\" USR1; touch ready; while :; do sleep 0.01; done'";
    let signals = "until [ -e ready ]; do sleep 0.01; done; kill -HUP $!; kill -USR1 $!; wait $!";
    world.sh(&format!("nohup '{AMBIT}' run -- {command} & {signals}")).exits(7);
}
