//! The three ways to compact, and what survives them.

use ambit_testkit::{
    Reply, Request, Server, asks_for_summary, assert_extends, assert_well_formed, call, has, json, patch,
    say, shell,
};

use crate::served_world;

const SMALL: &str = "model_context_window = 8000";

fn methods(outcome: &ambit_testkit::Outcome) -> Vec<String> {
    outcome
        .events_of("context.compacted")
        .iter()
        .map(|event| event["method"].as_str().unwrap().into())
        .collect()
}

fn too_long() -> Reply {
    Reply::error(400, "context_length_exceeded", "too long")
}

/// Works through a plan, then fills the window until it has been compacted.
fn work(request: &Request) -> Reply {
    assert_well_formed(request);
    match request.step {
        _ if request.text().contains("<ledger>") => say("done").into(),
        0 => Reply::items(vec![
            call("update_plan", json!({"plan": [{"step": "tune the cache", "status": "in_progress"}]})),
            patch("*** Add File: made.txt\n+one"),
            shell("seq 900; echo \"error: no $((6 * 7))\"; seq 900; exit 7"),
            call("exec_command", json!({"cmd": "sleep 600", "yield_time_ms": 250})),
        ]),
        step => shell(&format!("seq {step}001 {step}500")).into(),
    }
}

#[track_caller]
fn assert_survivors(request: &Request) {
    for part in [
        "<permissions>",
        "house rules",
        "never touch main",
        "[in progress] tune the cache",
        "made.txt",
        "exit 7 (item",
        "error: no 42",
        ": `sleep 600`",
        "`recall`",
    ] {
        has(request.text(), part);
    }
    assert!(request.raw.len() / 4 < 6_000 && !request.outputs().is_empty());
}

#[test]
fn a_summary_is_asked_for_by_appending() {
    let server =
        Server::start(
            |request| if asks_for_summary(request) { say("All is well.").into() } else { work(request) },
        );
    let world = served_world(&server, SMALL);
    let outcome =
        world.write("AGENTS.md", "house rules").run(&["exec", "--json", "never touch main"]).success();
    assert_eq!(methods(&outcome), ["summary"]);
    assert_eq!((outcome.events_of("cache.broken").len(), outcome.items("agent_message").len()), (1, 1));
    let requests = server.requests();
    let (last, earlier) = requests.split_last().unwrap();
    earlier.windows(2).for_each(|pair| assert_extends(&pair[0], &pair[1]));
    assert!(earlier.iter().all(|request| request.raw.len() / 4 < 8_000));
    has(last.text(), "All is well.");
    assert_survivors(last);
}

#[test]
fn without_a_summary_the_history_is_cut() {
    for failure in [Reply::error(500, "server_error", "oops"), shell("touch ran").into(), too_long()] {
        let server = Server::start(
            move |request| if asks_for_summary(request) { failure.clone() } else { work(request) },
        );
        let world = served_world(&server, SMALL);
        let outcome =
            world.write("AGENTS.md", "house rules").run(&["exec", "--json", "never touch main"]).success();
        assert_eq!(methods(&outcome), ["cut"]);
        assert_survivors(&server.last());
        assert!(!world.workspace.join("ran").exists());
    }
}

#[test]
fn the_providers_item_is_sent_back_unchanged_also_after_a_resume() {
    let item = json!({"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"});
    let output = json!({"object": "response.compaction", "output": [item]});
    let server = Server::any_route(move |request| match request.path.as_str() {
        "/v1/responses/compact" => Reply::json(output.clone()),
        _ => work(request),
    });
    let world = served_world(&server, SMALL);
    let outcome =
        world.write("AGENTS.md", "house rules").run(&["exec", "--json", "never touch main"]).success();
    assert_eq!(methods(&outcome), ["endpoint"]);
    let compacted = server.last();
    assert!(compacted.input().contains(&item));
    assert_survivors(&compacted);

    world.run(&["exec", "resume", "--last", "go on"]).success();
    assert_extends(&compacted, &server.last());
    has(&server.last().messages("developer").concat(), "ended when ambit last exited:\nsession");
}

#[test]
fn a_context_length_error_is_recovered_from() {
    // The config promises far more than the server has.
    let server = Server::start(|request| match request {
        _ if request.raw.len() > 30_000 => too_long(),
        _ if asks_for_summary(request) => say("All is well.").into(),
        _ => work(request),
    });
    let world = served_world(&server, "");
    let outcome =
        world.write("AGENTS.md", "house rules").run(&["exec", "--json", "never touch main"]).success();
    assert_eq!(methods(&outcome), ["summary"]);
    assert_survivors(&server.last());
}

#[test]
fn a_server_that_refuses_everything_cannot_make_it_spin() {
    let server = Server::start(|request| if request.step < 3 { work(request) } else { too_long() });
    let outcome = served_world(&server, "").run(&["exec", "go"]).exits(1);
    has(&outcome.stderr, "no compaction can make the request fit");
    assert!(server.requests().len() <= 10);
}

#[test]
fn a_thread_is_compacted_on_demand() {
    let server = Server::replies([shell("seq 100 900"), say("done"), say("All is well."), say("again")]);
    let world = served_world(&server, "");
    world.run(&["exec", "count"]).success();
    let outcome = world.run(&["exec", "compact", "--last"]).success();
    assert_eq!(outcome.stdout, "");
    has(&outcome.stderr, "compacted with a summary");
    world.run(&["exec", "resume", "--last", "more"]).success();
    assert!(server.last().outputs().is_empty());
    has(&server.last().messages("user").concat(), "All is well.");
}

#[test]
fn recall_finds_and_pages_output_that_was_cut() {
    let server = Server::start(|request| {
        let output = request.outputs().pop().unwrap_or_default();
        let number =
            |after| output.split_once(after).unwrap().1.split(|c: char| !c.is_ascii_digit()).next().unwrap();
        match request.step {
            0 => shell("seq 50000; echo needle-$((6 * 7)); seq 50000"),
            1 => {
                assert!(!output.contains("needle-42") && number("full output as item ") == "5", "{output}");
                call("recall", json!({"query": "NEEDLE-4"}))
            }
            2 => call("recall", json!({"item": number("item "), "offset": number("offset ")})),
            3 => call("recall", json!({"item": 5.0, "offset": number("with offset ")})),
            _ => say("done"),
        }
    });
    served_world(&server, "").run(&["exec", "go"]).success();
    let outputs = server.last().outputs();
    assert!(outputs[1].starts_with("Matches: 1,"), "{}", outputs[1]);
    let page =
        |output: &str| output.split_once(":\n").unwrap().1.rsplit_once("\n[For more").unwrap().0.to_owned();
    let whole: String = (1..=50_000).map(|n| format!("{n}\n")).collect();
    let pages = page(&outputs[2]) + &page(&outputs[3]);
    assert!(pages.len() == 80_000 && format!("needle-42\n{whole}").starts_with(&pages));
}

#[test]
fn a_limit_that_compaction_cannot_reach_earns_one_warning() {
    let server = Server::replies((0..6).map(|n| shell(&format!("echo {n}"))).chain([say("done")]));
    let outcome = served_world(&server, "model_auto_compact_token_limit = 500")
        .run(&["exec", "--json", "go"])
        .success();
    assert_eq!((methods(&outcome).len(), server.requests().len()), (0, 7));
    assert_eq!(outcome.stdout.matches("would free too little").count(), 1);
}

#[test]
fn no_request_is_sent_that_is_known_to_exceed_the_window() {
    let server = Server::any_route(|request| match request {
        _ if asks_for_summary(request) => say("All is well."),
        _ if request.text().contains("<ledger>") => say("done"),
        _ => shell(&format!(": {}", "word ".repeat(9_000))),
    });
    let outcome = served_world(&server, SMALL).run(&["exec", "--json", "--max-steps", "2", "go"]).success();
    assert_eq!(methods(&outcome), ["summary"]);
    assert!(server.requests().iter().all(|request| request.raw.len() / 4 < 8_000));
}

#[test]
fn output_past_the_cap_is_not_called_full() {
    let server = Server::replies([shell("head -c 9000000 /dev/zero | tr '\\0' x"), say("done")]);
    served_world(&server, "").run(&["exec", "go"]).success();
    has(&server.last().last_output(), "only its head and tail, as item 5");
}
