//! What an editor sees, and what it may send.

use ambit_testkit::{Reply, SECRET, Value, call, has, json, lacks, patch, reasoning, say, shell, wait_until};

use super::editor::{Editor, selected};
use super::{NOTE, each_tier, outside, policy, world};

/// What an editor would show in the end: each call with its updates merged in, then the plans.
fn picture(editor: &Editor) -> Vec<Value> {
    let mut calls: Vec<Value> = editor.of_kind("tool_call").into_iter().cloned().collect();
    // The list of changed files comes from the checkpoints, and is no part of the thread.
    calls.retain(|call| !call["toolCallId"].as_str().unwrap().starts_with("changes_"));
    for update in editor.of_kind("tool_call_update") {
        let call = calls.iter_mut().find(|call| call["toolCallId"] == update["toolCallId"]).unwrap();
        call.as_object_mut().unwrap().extend(update.as_object().unwrap().clone());
    }
    calls.into_iter().chain(editor.of_kind("plan").into_iter().cloned()).collect()
}

#[test]
fn a_turn_is_streamed_and_looks_the_same_when_it_is_loaded() {
    let world = world();
    world.write("a.txt", "one\ntwo\n");
    let mut editor = Editor::open(&world, &[]);
    let plan = call("update_plan", json!({ "plan": [{ "step": "edit", "status": "in_progress" }] }));
    let edit = patch("*** Update File: a.txt\n@@\n one\n-two\n+three");
    editor.begin([
        Reply::items(vec![reasoning("I think"), plan, edit, shell("cat a.txt; false")]),
        say("All is done.").into(),
    ]);
    assert_eq!(editor.next()["result"]["stopReason"], "end_turn");
    assert_eq!(
        [editor.chunks("agent_thought_chunk"), editor.chunks("agent_message_chunk")],
        ["I think", "All is done."]
    );
    assert!(editor.of_kind("agent_message_chunk").len() > 1);
    let live = picture(&editor);
    let diff = json!({ "type": "diff", "path": world.workspace.join("a.txt"), "oldText": "one\ntwo\n", "newText": "one\nthree\n" });
    assert_eq!(
        [&live[1]["kind"], &live[1]["status"], &live[1]["content"][0]],
        [&json!("edit"), &json!("completed"), &diff]
    );
    assert_eq!([&live[2]["title"], &live[2]["status"]], ["cat a.txt; false", "failed"]);
    assert_eq!(live[2]["content"][0]["content"]["text"], "```\none\nthree\n```\n");
    assert_eq!(live[3]["entries"][0]["content"], "edit");
    let session = editor.close();

    let mut editor = Editor::start(&world, &[], "");
    let listed = editor.call("session/list", json!({ "cwd": world.workspace }));
    assert_eq!(
        [&listed["result"]["sessions"][0]["sessionId"], &listed["result"]["sessions"][0]["title"]],
        [&session, "go"]
    );
    for _ in 0..2 {
        editor.updates.clear();
        editor.load(&world, &session);
        assert_eq!(picture(&editor), live);
        assert_eq!(
            [editor.chunks("user_message_chunk"), editor.chunks("agent_message_chunk")],
            ["go", "All is done."]
        );
    }
    editor.turn([], &[]);
    assert_eq!(editor.server.last().outputs().len(), 3);
}

#[test]
fn a_cancel_ends_a_command_a_reply_or_a_question_and_the_thread_goes_on() {
    each_tier(|world| {
        let mut editor = Editor::open(world, &[]);
        let cancel = |editor: &mut Editor| {
            editor.send(json!({ "method": "session/cancel", "params": { "sessionId": editor.session } }));
            assert_eq!(editor.next()["result"]["stopReason"], "cancelled");
        };
        editor.begin([call(
            "exec_command",
            json!({ "cmd": "echo at' 'work; sleep 600", "yield_time_ms": 300_000 }),
        )]);
        while !editor.receive().to_string().contains("at work") {}
        let second = editor.call(
            "session/prompt",
            json!({ "sessionId": editor.session, "prompt": [{ "type": "text", "text": "a" }] }),
        );
        has(&second.to_string(), "under way");
        cancel(&mut editor);

        let sent = editor.server.requests().len();
        editor.begin([Reply::from(say("never ends")).stall()]);
        wait_until("the model is asked", || editor.server.requests().len() > sent);
        cancel(&mut editor);

        // A yes that comes after its question was withdrawn does not answer the next.
        let cat = || shell(&format!("cat {}", outside(world, "note")));
        editor.begin([cat()]);
        let withdrawn = editor.next();
        cancel(&mut editor);
        editor.begin([cat()]);
        let open = editor.next();
        editor.send(json!({ "id": withdrawn["id"], "result": selected("thread") }));
        editor.send(json!({ "id": open["id"], "result": selected("stop") }));
        assert_eq!(editor.next()["result"]["stopReason"], "cancelled");
        editor.turn([], &[]);
        lacks(&editor.server.last().outputs().concat(), NOTE);

        // The editor goes away while it is being asked.
        editor.begin([cat()]);
        editor.next();
        let session = editor.close();
        world.run(&["log", "verify", &session]).success();
    });
}

#[test]
fn a_signal_ends_the_turn_in_good_order() {
    let world = world();
    let mut editor = Editor::open(&world, &[]);
    editor.begin([shell(&format!("cat {}", outside(&world, "note")))]);
    editor.next();
    editor.terminate();
    assert_eq!(editor.next()["result"]["stopReason"], "cancelled");
    has(&world.read(world.state.join(format!("threads/{}.jsonl", editor.session))), "turn_ended");
}

#[test]
fn sessions_run_side_by_side_and_can_be_closed() {
    let world = world();
    let mut editor = Editor::open(&world, &[]);
    let first = editor.session.clone();
    editor.begin([shell(&format!("cat {}", outside(&world, "note")))]);
    assert_eq!(editor.next()["params"]["sessionId"], first);
    editor.new_session(&world, json!([]));
    has(&editor.turn([shell("echo second")], &[]).outputs[0], "second");
    assert_eq!(
        editor.call("session/close", json!({ "sessionId": first }))["result"]["stopReason"],
        "cancelled"
    );
    assert_eq!(editor.next()["result"], json!({}));
    editor.load(&world, &first);
}

#[test]
fn a_prompt_takes_pictures_links_and_attached_text() {
    let world = world();
    let mut editor = Editor::open(&world, &[]);
    let prompt = json!([
        { "type": "resource_link", "name": "n", "uri": format!("file://{}", outside(&world, "note")) },
        { "type": "resource", "resource": { "uri": "file:///my%20file", "text": "unsaved words" } },
        { "type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo=" },
    ]);
    editor.call("session/prompt", json!({ "sessionId": editor.session, "prompt": prompt }));
    let request = editor.server.last();
    [&outside(&world, "note"), "/my file", "unsaved words", "iVBORw0KGgo="]
        .iter()
        .for_each(|part| has(request.text(), part));
    lacks(request.text(), NOTE);
}

#[test]
fn bad_input_gets_an_error_and_the_session_lives_on() {
    let world = world();
    let mut editor = Editor::open(&world, &[]);
    for (line, code) in [("{", -32700), ("[]", -32600), ("{\"id\":1}", -32600)] {
        editor.send_line(line);
        assert_eq!(editor.next()["error"]["code"], code, "{line}");
    }
    let prompt = |block| json!({ "sessionId": editor.session, "prompt": [block] });
    for (method, params, part) in [
        ("session/fly", json!({}), "no method"),
        ("session/new", json!({ "cwd": "here" }), "absolute"),
        ("session/new", json!({ "cwd": "/no/such/folder" }), "/no/such/folder"),
        ("session/new", json!({ "cwd": world.home }), "home"),
        ("session/load", json!({ "cwd": world.workspace, "sessionId": "../config" }), "../config"),
        (
            "session/prompt",
            json!({ "sessionId": "x", "prompt": [{ "type": "text", "text": "a" }] }),
            "no session",
        ),
        ("session/prompt", prompt(json!({ "type": "text", "text": " " })), "empty"),
        ("session/prompt", prompt(json!({ "type": "audio" })), "audio"),
        (
            "session/prompt",
            prompt(json!({ "type": "image", "mimeType": "image/png", "data": "?" })),
            "base64",
        ),
    ] {
        has(editor.call(method, params)["error"]["message"].as_str().unwrap(), part);
    }
    editor.begin([Reply::error(400, "bad", "the model is retired")]);
    has(editor.next()["error"]["message"].as_str().unwrap(), "retired");

    // An error in the place of a choice is a no.
    editor.begin([shell(&format!("cat {}", outside(&world, "note")))]);
    let question = editor.next();
    editor.send(json!({ "id": question["id"], "error": { "code": -32601, "message": "no" } }));
    assert_eq!(editor.next()["result"]["stopReason"], "end_turn");
    lacks(&editor.server.last().last_output(), NOTE);
}

#[test]
fn no_more_than_sixty_four_sessions_open_at_once() {
    let world = world();
    let mut editor = Editor::start(&world, &[], "");
    (0..64).for_each(|_| editor.new_session(&world, json!([])));
    has(&editor.call("session/new", json!({ "cwd": world.workspace })).to_string(), "64 sessions are open");
}

#[test]
fn the_editors_mcp_servers_run_in_the_sandbox_and_under_ask_rules() {
    each_tier(|world| {
        world.write("server.js", include_str!("../mcp/server.js"));
        let rule = "[[rule]]\ntool = 'mcp__my_files__read'\ndecision = 'ask'";
        let mut editor = Editor::start(world, &["--policy", &policy(world, "p.toml", rule)], "");
        let servers = json!([
            { "name": "my files", "command": "node", "args": ["server.js"], "env": [] },
            { "type": "sse", "name": "old", "url": "http://127.0.0.1:1/", "headers": [] },
        ]);
        editor.new_session(world, servers);
        editor.turn([], &[]);
        has(&editor.chunks("agent_message_chunk"), "`old` is ignored");
        wait_until("the server is ready", || {
            editor.turn([], &[]);
            editor.server.last().text().contains("mcp__my_files__read")
        });
        world.write("inside", "may be read").write(".env", SECRET);
        let read = |path: &str| call("mcp__my_files__read", json!({ "path": path }));
        let turn =
            editor.turn([read("inside"), read(".env"), read(&outside(world, "note"))], &["thread", "no"]);
        has(&turn.outputs[0], "may be read");
        [SECRET, NOTE].iter().for_each(|part| lacks(&turn.outputs.concat(), part));
    });
}

#[test]
fn escapes_and_overrides_in_an_answer_reach_the_editor_as_text() {
    let world = world();
    let mut editor = Editor::open(&world, &[]);
    editor.begin([Reply::items(vec![reasoning("a\x1b[2J"), say("b\u{202e}c\r\n\t👨\u{200d}👧")])]);
    assert_eq!(editor.next()["result"]["stopReason"], "end_turn");
    assert_eq!(
        [editor.chunks("agent_thought_chunk"), editor.chunks("agent_message_chunk")],
        ["a\\u{1b}[2J", "b\\u{202e}c\n\t👨\u{200d}👧"]
    );
}

#[test]
fn an_editor_is_sent_the_end_of_a_running_commands_output() {
    let world = world();
    let mut editor = Editor::open(&world, &[]);
    let cmd = "printf '%9000s@' '' | tr ' ' '^'; sleep 300";
    editor.begin([call("exec_command", json!({ "cmd": cmd, "yield_time_ms": 300_000 }))]);
    let mut updates = std::iter::repeat_with(|| editor.receive().to_string());
    let update = updates.find(|update| update.contains("^@")).unwrap();
    assert_eq!(update.matches('^').count(), (8 << 10) - 1);
    editor.terminate();
}
