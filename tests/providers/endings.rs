//! What follows each way in which a reply can end. The lists are those of openai 3.76.1 and anthropic 2.25.0.

use ambit_testkit::{Reply, Server, assert_extends, call, has, json, reasoning, say, sse};

use super::wires::{Turn, Wire, chunk};
use crate::served_world;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Then {
    /// The reply is the answer.
    Ends,
    /// Its calls run.
    Runs,
    /// It is sent back as it is.
    Resumes,
    /// The model is asked for the rest.
    Continues,
    /// It is dropped, and the model is asked again.
    Discards,
    Fails,
}

/// A reply that ends for `reason`.
fn ending(wire: Wire, turn: &Turn<'_>, reason: &str) -> Reply {
    let mut events = wire.events(turn);
    let last = events.len() - 1;
    match (wire, reason) {
        (Wire::Chat, _) => events[last - 1]["choices"][0]["finish_reason"] = json!(reason),
        (Wire::Messages, _) => events[last - 1]["delta"]["stop_reason"] = json!(reason),
        (_, "end_turn: false") => events[last]["response"]["end_turn"] = json!(false),
        (_, "completed" | "cancelled" | "incomplete" | "in_progress" | "queued") => {
            events[last]["response"]["status"] = json!(reason);
        }
        _ => {
            events[last]["type"] = json!("response.incomplete");
            events[last]["response"]["incomplete_details"] = json!({"reason": reason});
        }
    }
    Reply::stream(wire.frame(&events))
}

fn check(wire: Wire, reasons: &[(&'static str, Then)]) {
    for &(reason, then) in reasons {
        let has_call = matches!(then, Then::Runs | Then::Discards | Then::Fails);
        let calls = has_call.then(|| ("exec_command", json!({"cmd": "touch ran"}))).into_iter().collect();
        let first = ending(wire, &Turn { text: Some("first "), calls, ..Turn::default() }, reason);
        let server = Server::any_route(move |request| match request.step {
            0 => first.clone(),
            _ => wire.say("second"),
        });
        let world = served_world(&server, &wire.config());
        let outcome = world.run(&["exec", "go"]);
        let (code, answer, is_sent_back) = match then {
            Then::Ends => (0, "first \n", false),
            Then::Runs | Then::Resumes => (0, "second\n", true),
            Then::Continues => (0, "first second\n", true),
            Then::Discards => (0, "second\n", false),
            Then::Fails => (1, "", false),
        };
        let (last, case) = (server.last(), format!("{reason}: {}", outcome.stderr));
        assert_eq!((outcome.code, &*outcome.stdout), (Some(code), answer), "{case}");
        assert_eq!(last.text().contains("\"first \""), is_sent_back, "{case}");
        assert_eq!(world.workspace.join("ran").exists(), then == Then::Runs, "{case}");
    }
}

#[test]
fn each_stop_reason_of_messages() {
    let reasons = [
        ("end_turn", Then::Ends),
        ("stop_sequence", Then::Ends),
        ("tool_use", Then::Runs),
        ("max_tokens", Then::Continues),
        ("server_timeout", Then::Continues),
        ("pause_turn", Then::Resumes),
        ("compaction", Then::Resumes),
        ("refusal", Then::Fails),
        ("schema_enforcement_failed", Then::Discards),
        ("never_seen", Then::Discards),
        ("", Then::Runs),
    ];
    check(Wire::Messages, &reasons);
}

#[test]
fn each_finish_reason_of_chat() {
    let reasons = [
        ("stop", Then::Ends),
        ("tool_calls", Then::Runs),
        ("function_call", Then::Runs),
        ("length", Then::Continues),
        ("content_filter", Then::Fails),
        ("SAFETY", Then::Fails),
        ("MALFORMED_FUNCTION_CALL", Then::Discards),
    ];
    check(Wire::Chat, &reasons);
}

#[test]
fn each_status_and_reason_of_responses() {
    let reasons = [
        ("completed", Then::Ends),
        ("end_turn: false", Then::Resumes),
        ("max_output_tokens", Then::Continues),
        ("reasoning_deadline_exceeded", Then::Continues),
        ("max_messages", Then::Resumes),
        ("steered", Then::Resumes),
        ("content_filter", Then::Fails),
        ("incomplete", Then::Discards),
        ("cancelled", Then::Discards),
        ("in_progress", Then::Discards),
        ("queued", Then::Discards),
    ];
    check(Wire::Responses, &reasons);
}

#[test]
fn a_reply_that_fills_the_window_starts_a_compaction() {
    let wire = Wire::Messages;
    let server = wire.serve(move |request| {
        let step = Turn { calls: vec![("exec_command", json!({"cmd": "echo x >> ran"}))], ..Turn::default() };
        match request.step {
            0 => wire.reply(&step),
            1 => ending(wire, &step, "model_context_window_exceeded"),
            _ => wire.say("done"),
        }
    });
    let world = served_world(&server, &wire.config());
    let outcome = world.run(&["exec", "--json", "go"]).success();
    assert_eq!((outcome.events_of("context.compacted").len(), &*world.read("ran")), (1, "x\n"));
}

#[test]
fn a_model_that_never_finishes_fails_the_turn_within_a_bound() {
    let words = Turn { text: Some("so"), ..Turn::default() };
    let thought = Turn { thought: Some("hm"), ..Turn::default() };
    let stop = json!({"choices": [{"finish_reason": "stop"}]});
    let native = |reason: &str| {
        let mut hidden = stop.clone();
        hidden["choices"][0]["native_finish_reason"] = reason.into();
        Reply::stream(sse(&[chunk(json!({"content": "so"})), hidden]))
    };
    let (mut refusal, mut commentary) = (say(""), say("I will now run the tests."));
    refusal["content"] = json!([{"type": "refusal", "refusal": "no"}]);
    commentary["phase"] = "commentary".into();
    for (wire, reply, requests, why) in [
        (Wire::Responses, Reply::items(Vec::new()), 3, "was empty"),
        (Wire::Responses, say(" \n").into(), 3, "was empty"),
        (Wire::Responses, reasoning("hm").into(), 3, "was empty"),
        (Wire::Chat, Wire::Chat.reply(&Turn::default()), 3, "was empty"),
        (Wire::Messages, Wire::Messages.reply(&Turn::default()), 3, "was empty"),
        (Wire::Messages, ending(Wire::Messages, &thought, "max_tokens"), 3, "before it said anything"),
        (Wire::Chat, ending(Wire::Chat, &words, "tool_calls"), 3, "without a call"),
        (Wire::Chat, native("MALFORMED_FUNCTION_CALL"), 3, "MALFORMED_FUNCTION_CALL"),
        (Wire::Chat, ending(Wire::Chat, &words, ""), 3, "no stop reason"),
        (Wire::Messages, ending(Wire::Messages, &words, ""), 3, "no stop reason"),
        (Wire::Chat, native("UNEXPECTED_TOOL_CALL"), 3, "UNEXPECTED_TOOL_CALL"),
        (Wire::Chat, native("SAFETY"), 1, "SAFETY"),
        (Wire::Chat, native("MAX_TOKENS"), 10, "cut off"),
        (Wire::Chat, Reply::stream(sse(&[chunk(json!({"refusal": "no"})), stop.clone()])), 1, "refusal"),
        (Wire::Responses, refusal.into(), 1, "refusal"),
        (Wire::Responses, commentary.into(), 10, "paused"),
        (Wire::Chat, ending(Wire::Chat, &words, "length"), 10, "cut off"),
        (Wire::Messages, ending(Wire::Messages, &words, "pause_turn"), 10, "paused"),
    ] {
        let server = wire.serve(move |_| reply.clone());
        let outcome = served_world(&server, &wire.config()).run(&["exec", "--json", "go"]).exits(1);
        has(&outcome.stderr, why);
        assert_eq!(server.requests().len(), requests, "{why}");
    }
}

#[test]
fn an_answer_in_several_blocks_is_whole() {
    let block = |index: u8, text| json!({"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": text}});
    let mut events = Wire::Messages.events(&Turn::default());
    events.splice(1..1, [block(0, "One, "), block(1, "two.")]);
    let server = Wire::Messages.serve(move |_| Reply::stream(Wire::Messages.frame(&events)));
    let world = served_world(&server, &Wire::Messages.config());
    assert_eq!(world.run(&["exec", "go"]).success().stdout, "One, two.\n");
}

#[test]
fn an_empty_reply_is_followed_by_an_appended_notice() {
    let server = Server::replies([Vec::new(), vec![say("done")]]);
    assert_eq!(served_world(&server, "").run(&["exec", "go"]).success().stdout, "done\n");
    assert_extends(&server.requests()[0], &server.last());
    has(server.last().messages("developer").last().unwrap(), "was empty");
}

fn cut(text: &str) -> Reply {
    ending(Wire::Responses, &Turn { text: Some(text), ..Turn::default() }, "max_output_tokens")
}

#[test]
fn a_continued_answer_is_whole_in_the_file_the_events_and_a_sub_task() {
    let delegate = call("delegate", json!({"task": "count"})).into();
    let server =
        Server::replies([delegate, cut("a"), say("b").into(), cut("one, t"), cut("wo"), say("!").into()]);
    let world = served_world(&server, "");
    let outcome = world.run(&["exec", "--json", "-o", "out", "go"]).success();
    assert_eq!([&server.last().last_output(), &world.read("out")], ["ab", "one, two!"]);
    assert_eq!(outcome.items("agent_message").last().unwrap()["text"], "one, two!");
    server.requests()[3..].windows(2).for_each(|pair| assert_extends(&pair[0], &pair[1]));
}

#[test]
fn a_cut_answer_under_a_schema_is_written_anew() {
    let server = Server::replies([cut("{\"a"), say("{}").into()]);
    let world = served_world(&server, "");
    let outcome = world.write("schema", "{}").run(&["exec", "--output-schema", "schema", "go"]).success();
    assert_eq!(outcome.stdout, "{}\n");
}

#[test]
fn the_call_that_the_limit_cut_is_not_run_though_it_looks_whole() {
    let calls = ["touch whole", "touch cut"].map(|cmd| ("exec_command", json!({"cmd": cmd}))).into();
    let first = ending(Wire::Responses, &Turn { calls, ..Turn::default() }, "max_output_tokens");
    let server = Server::replies([first, say("done").into()]);
    let world = served_world(&server, "");
    world.run(&["exec", "go"]).success();
    assert_eq!(["whole", "cut"].map(|name| world.workspace.join(name).exists()), [true, false]);
    has(&server.last().last_output(), "cut it off");
}
