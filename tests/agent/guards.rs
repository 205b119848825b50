//! Limits, loops and signals: each stops a turn and leaves a thread that goes on.

use std::io::Read;

use ambit_testkit::{
    Live, Outcome, Reply, Server, World, assert_extends, assert_well_formed, has, patch, say, shell,
    wait_until,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{AMBIT, served_world};

/// A model that plays `script` until it is told to wrap up.
fn until_resumed(mut script: impl FnMut(usize) -> Reply + Send + 'static) -> Server {
    Server::start(
        move |request| {
            if request.text().contains("wrap up") { say("done").into() } else { script(request.step) }
        },
    )
}

#[track_caller]
fn assert_resumes(world: &World, server: &Server) {
    let before = server.last();
    world.run(&["exec", "resume", "--last", "wrap up"]).success();
    assert_well_formed(&server.last());
    assert_extends(&before, &server.last());
}

#[track_caller]
fn assert_guard(outcome: Outcome, guard: &str) {
    assert_eq!(outcome.events().last().unwrap()["guard"], guard);
    has(&outcome.exits(3).stderr, "ambit exec resume");
}

#[test]
fn limits_stop_the_turn() {
    for (flag, value, guard, requests) in [
        ("--max-steps", "3", "steps", 3),
        ("--max-tokens", "9000", "tokens", 2),
        ("--max-cost", "0.02", "cost", 4),
    ] {
        let server = until_resumed(|step| Reply::items(vec![shell(&format!("echo {step}"))]).usage(5_000, 0));
        let world = served_world(&server, "[prices.\"gpt-5.5\"]\ninput = 1.1\noutput = 1");
        assert_guard(world.run(&["exec", "--json", flag, value, "go"]), guard);
        assert_eq!(server.requests().len(), requests);
        assert_resumes(&world, &server);
    }
}

#[test]
fn the_time_limit_breaks_into_a_command_a_stream_and_a_wait() {
    let busy = Reply::error(429, "rate_limit_exceeded", "wait").header("Retry-After", "100");
    for reply in [shell("sleep 600").into(), Reply::items(vec![say("so")]).stall(), busy] {
        let server = until_resumed(move |_| reply.clone());
        let world = served_world(&server, "");
        assert_guard(world.run(&["exec", "--json", "--max-time", "1s", "go"]), "time");
        wait_until("the request has arrived", || !server.requests().is_empty());
        assert_resumes(&world, &server);
    }
}

#[test]
fn a_loop_earns_a_warning_and_then_a_stop() {
    for cycle in [1, 3] {
        let server = until_resumed(move |step| shell(&format!("cat missing-{}", step % cycle)).into());
        let world = served_world(&server, "");
        assert_guard(world.run(&["exec", "--json", "go"]), "repetition");
        assert_eq!(server.requests().len(), 10);
        assert_eq!(server.last().text().matches("You are repeating").count(), 1);
        assert_resumes(&world, &server);
    }
}

#[test]
fn testing_between_edits_is_no_loop() {
    let server = Server::start(|request| match request.step {
        30 => say("done"),
        step if step % 2 == 0 => shell("echo 1 failed; exit 1"),
        step => patch(&format!("*** Add File: try.txt\n+{step}")),
    });
    served_world(&server, "").run(&["exec", "go"]).success();
    assert!(!server.last().text().contains("You are repeating"));
}

#[test]
fn a_signal_ends_the_process_tree_and_keeps_its_output() {
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let script =
            "echo part$((1 + 1)); exec 9> held; flock 9; trap '' INT TERM; sleep 600 & touch ready; wait";
        let server = until_resumed(move |_| Reply::items(vec![shell(script), shell("touch later")]));
        let world = served_world(&server, "");
        let live = Live::start(world.ambit(&["exec", "--json", "go"]));
        wait_until("the command runs", || world.workspace.join("ready").exists());
        world.sh("flock -n held true").exits(1);
        live.end_with(signal).exits(code);
        world.sh("flock -n held true").success();
        assert_resumes(&world, &server);
        has(&server.last().outputs()[0], "part2");
        has(&server.last().outputs()[1], "not run");
        assert!(!world.workspace.join("later").exists());
    }
}

#[test]
fn a_signal_in_mid_stream_keeps_the_text_so_far() {
    let server = until_resumed(|_| Reply::items(vec![say("half a thought"), shell("touch ran")]).stall());
    let world = served_world(&server, "");
    let script = format!(
        "set -m; '{}' exec go 2> ../progress & until grep -q thought ../progress; do sleep 0.01; done; kill -INT $!; wait $!",
        AMBIT
    );
    assert_eq!(world.sh(&script).exits(130).stdout, "");
    assert_resumes(&world, &server);
    assert_eq!(server.last().messages("assistant"), ["half a thought"]);
    assert!(!world.workspace.join("ran").exists());
}

#[test]
fn a_signal_is_obeyed_while_nobody_reads_the_output() {
    let server = until_resumed(|_| say(&"x".repeat(200_000)).into());
    let world = served_world(&server, "");
    let mut child = world.ambit(&["exec", "--json", "go"]).spawn().unwrap();
    // The answer has begun, and the rest of it is more than a pipe holds.
    let mut stdout = child.stdout.take().unwrap();
    stdout.read_exact(&mut [0; 1000]).unwrap();
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM).unwrap();
    wait_until("ambit has ended", || child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_resumes(&world, &server);
}
