//! Mistakes by the model, the user and the server.

use std::process::Stdio;

use ambit_testkit::{
    Outcome, Reply, Server, assert_well_formed, call, has, json, patch, raw_call, say, shell,
};

use crate::served_world;

#[test]
fn a_bad_call_goes_back_to_the_model_and_the_turn_goes_on() {
    let cases = [
        (
            call("bash", json!({})),
            "There is no tool `bash`. Call one of these: apply_patch, delegate, exec_command",
        ),
        (raw_call("exec_command", "{\"cmd\": "), "JSON"),
        (patch("*** Update File: a.txt\n@@\n-absent\n+new"), "absent"),
        (call("exec_command", json!({"cmd": "true", "workdir": "nowhere"})), "nowhere"),
        (call("recall", json!({})), "Give `query`"),
        (call("recall", json!({"item": 999})), "There is no item 999"),
        (call("recall", json!({"item": 1, "offset": -1})), "whole numbers"),
        (call("recall", json!({"item": 1, "offset": 1e30})), "smaller `offset`"),
    ];
    let server = Server::replies([cases.iter().map(|case| case.0.clone()).collect(), vec![say("done")]]);
    served_world(&server, "").write("a.txt", "old\n").run(&["exec", "go"]).success();
    assert_well_formed(&server.last());
    for (output, (_, part)) in server.last().outputs().iter().zip(cases) {
        has(output, part);
    }
}

#[test]
fn two_calls_with_one_id_get_an_output_each() {
    let twice = shell("echo ran >> count");
    let server = Server::replies([vec![twice.clone(), twice], vec![say("done")]]);
    let world = served_world(&server, "");
    world.run(&["exec", "go"]).success();
    assert_well_formed(&server.last());
    assert_eq!(world.read("count").lines().count(), server.last().outputs().len());
}

#[test]
fn the_prompt_may_be_piped() {
    let server = Server::start(|_| say("done"));
    let world = served_world(&server, "");
    for (arguments, input, expected) in [
        (&["exec", "-"][..], &b"\xEF\xBB\xBFfrom a pipe"[..], "from a pipe"),
        (&["exec"], b"caf\xE9", "café"),
        (&["exec", "explain"], b"a log\r\n", "explain\n\n<stdin>\na log\n</stdin>"),
        (&["exec", "explain"], b"", "explain"),
        (&["exec", "resume", "--last"], b"more", "more"),
    ] {
        Outcome::with_input(&mut world.ambit(arguments), input).success();
        assert_eq!(server.last().messages("user").last().unwrap(), expected);
    }
}

#[test]
fn a_silent_pipe_is_passed_over() {
    let server = Server::replies([say("done")]);
    let world = served_world(&server, "");
    let mut child = world.ambit(&["exec", "--json", "go"]).stdin(Stdio::piped()).spawn().unwrap();
    let _held_open = child.stdin.take();
    let outcome = Outcome::wait(child).success();
    has(&outcome.stderr, "warning: stdin sent nothing");
    assert_eq!(outcome.events()[0]["type"], "thread.started");
    has(outcome.items("error")[0]["message"].as_str().unwrap(), "stdin sent nothing");
}

#[test]
fn a_mistake_by_the_user_is_one_message_and_leaves_no_thread() {
    let server = Server::replies(Vec::<Reply>::new());
    let mut world = served_world(&server, "");
    world.write("bad.toml", "version = 1\n[fs]\nraed = []\n").write("text.png", "text");
    let long = "word ".repeat(20_000);
    for (arguments, part) in [
        (&[" "][..], "the prompt is empty"),
        (&["-C", "nowhere", "go"], "nowhere"),
        (&["--add-dir", "nowhere", "go"], "nowhere"),
        (&["--policy", "bad.toml", "go"], "bad.toml:3:1"),
        (&["-c", "model_context_window=big", "go"], "model_context_window"),
        (&["-c", "model_context_window=600", "go"], "the context window of 600 tokens is too small"),
        (&["-c", "model_context_window=16000", &long], "put the text in a file"),
        (&["--sandbox", "danger-full-access", "go"], "extends = [\"workspace\"]"),
        (&["--dangerously-bypass-approvals-and-sandbox", "go"], "cannot be switched off"),
        (&["--max-cost", "1", "go"], "needs the model's prices"),
        (&["--max-time", "soon", "go"], "such as 90s"),
        (&["-i", "text.png", "go"], "not a whole PNG"),
        (&["--output-schema", "bad.toml", "go"], "line 1 column 1"),
        (&["-o", "nowhere/out", "go"], "cannot write the answer"),
        (&["resume", "--last", "go"], "there is no thread in"),
        (&["resume", "abc", "go"], "there is no thread `abc`"),
        (&["resume"], "--last"),
    ] {
        let outcome = world.run(&[&["exec"], arguments].concat()).exits(2);
        has(&outcome.stderr, part);
        assert_eq!(
            (outcome.stderr.matches("error:").count(), &*outcome.stdout),
            (1, ""),
            "{}",
            outcome.stderr
        );
    }
    world.env.remove("SCRIPTED_API_KEY");
    has(&world.run(&["exec", "go"]).exits(2).stderr, "SCRIPTED_API_KEY");
    assert!(!world.state.join("threads").exists());
}

#[test]
fn a_server_that_cannot_help_ends_the_turn_with_one_message() {
    let page = || Reply::raw(502, "text/html", "<html><head><title>Bad Gateway</title></head></html>");
    for (reply, attempts, part) in [
        (Reply::error(401, "invalid_api_key", "bad key"), 1, "bad key"),
        (Reply::error(429, "insufficient_quota", "no credit"), 1, "no credit"),
        (Reply::error(429, "rate_limit_exceeded", "no").header("Retry-After", "121"), 1, "a wait of 121 s"),
        (page(), 2, "502"),
        (Reply::hang_up(), 2, "tried 2 times"),
    ] {
        let server = Server::start(move |_| reply.clone());
        let outcome = served_world(&server, "model_providers.scripted.request_max_retries = 1")
            .run(&["exec", "--json", "go"])
            .exits(1);
        assert_eq!(
            (server.requests().len(), outcome.stderr.lines().count()),
            (attempts, 1),
            "{}",
            outcome.stderr
        );
        has(&outcome.stderr, part);
        assert!(!outcome.stderr.contains("<html>"));
        assert_eq!(outcome.events().last().unwrap()["type"], "turn.failed");
    }
}
