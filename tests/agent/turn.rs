//! One turn: its calls, its retries, and what is printed of it.

use std::io::Read;

use ambit_testkit::{
    KEY, Reply, SECRET, Server, assert_extends, assert_well_formed, call, has, json, patch, reasoning, say,
    shell,
};

use crate::{AMBIT, served_world};

#[test]
fn progress_goes_to_stderr_and_only_the_answer_to_stdout() {
    let first = vec![say("Let me look."), shell(r"printf 'he%s\033[31m\302\2332J' llo; exit 4")];
    let server = Server::replies([first, vec![say("It says hello.")]]);
    let outcome = served_world(&server, "").run(&["exec", "look"]).success();
    assert_eq!(outcome.stdout, "It says hello.\n");
    for part in ["Let me look.\n", "$ printf", "  hello\\u{9b}2J\n  exit 4\n", "tokens: "] {
        has(&outcome.stderr, part);
    }
    assert!(!outcome.stderr.contains(['\x1b', '\u{9b}']));
}

#[test]
fn text_is_shown_before_its_reply_is_whole() {
    let server = Server::replies([Reply::items(vec![say("still thinking")]).stall()]);
    let world = served_world(&server, "");
    let mut child = world.ambit(&["exec", "go"]).spawn().unwrap();
    let (mut stderr, mut shown) = (child.stderr.take().unwrap(), Vec::new());
    while !shown.ends_with(b"still thinking") {
        let mut byte = [0];
        stderr.read_exact(&mut byte).unwrap();
        shown.extend(byte);
    }
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn json_events_tell_the_whole_turn() {
    let plan = |status| call("update_plan", json!({"plan": [{"step": "write", "status": status}]}));
    let server = Server::replies([
        Reply::items(vec![reasoning("hm"), plan("pending"), patch("*** Add File: a.txt\n+one")])
            .usage(1000, 0),
        Reply::items(vec![
            shell("cat a.txt"),
            call("read_file", json!({"path": "~/.ssh/id_ed25519"})),
            plan("completed"),
        ])
        .usage(2000, 900),
        Reply::items(vec![say("done")]).usage(3000, 1900),
    ]);
    let world = served_world(&server, "[prices.\"gpt-5.5\"]\ninput = 1000\ncached_input = 100\noutput = 0");
    let outcome = world.run(&["exec", "--json", "go"]).success();
    let name = |event: &ambit_testkit::Value| {
        let parts = [&event["type"], &event["item"]["type"], &event["item"]["id"]];
        parts.map(|part| part.as_str().unwrap_or_default()).join(" ").trim().to_owned()
    };
    let names: Vec<_> =
        outcome.events().iter().map(name).filter(|name| !name.contains("started file_change")).collect();
    let expected = [
        "thread.started",
        "turn.started",
        "item.completed reasoning item_0",
        "item.started todo_list item_1",
        "item.completed file_change item_2",
        "item.started command_execution item_3",
        "item.completed command_execution item_3",
        "item.completed tool_call item_4",
        "policy.denied",
        "item.updated todo_list item_1",
        "item.completed agent_message item_5",
        "item.completed todo_list item_1",
        "turn.completed",
    ];
    assert_eq!(names, expected);
    assert_eq!(outcome.items("command_execution")[0]["aggregated_output"], "one\n");
    let denied = &outcome.events_of("policy.denied")[0];
    assert_eq!(
        (&denied["access"], &denied["target"]),
        (&json!("read"), &json!(world.home.join(".ssh/id_ed25519")))
    );
    has(&server.last().outputs()[3], denied["source"].as_str().unwrap());
    let end = &outcome.events_of("turn.completed")[0];
    assert_eq!(
        (&end["usage"]["input_tokens"], &end["usage"]["cached_input_tokens"]),
        (&json!(6000), &json!(2800))
    );
    assert_eq!(end["cost"], 3.48);
    assert_eq!(outcome.stderr, "");
    assert!(!server.last().text().contains(SECRET));
}

#[test]
fn calls_take_effect_and_return_in_order() {
    let read = |name| call("read_file", json!({"path": name}));
    let calls =
        vec![shell("sleep 0.2; echo first > a"), read("a"), read("b"), shell("echo second > a"), read("a")];
    let server = Server::replies([calls, vec![say("done")]]);
    served_world(&server, "").write("b", "other").run(&["exec", "go"]).success();
    assert_well_formed(&server.last());
    let outputs = server.last().outputs();
    for (index, part) in [(1, "first"), (2, "other"), (4, "second")] {
        has(&outputs[index], part);
    }
}

#[test]
fn a_command_that_is_polled_is_one_item() {
    let server = Server::start(|request| {
        let Some(output) = request.outputs().pop() else {
            return call(
                "exec_command",
                json!({"cmd": "echo one; read x; echo $x", "tty": true, "yield_time_ms": 250}),
            );
        };
        let Some((_, session)) = output.split_once("session ID ") else { return say("done") };
        let session: u64 = session.lines().next().unwrap().parse().unwrap();
        call(
            "write_stdin",
            json!({"session_id": session, "chars": if request.step == 1 { "two\n" } else { "" }}),
        )
    });
    let outcome = served_world(&server, "").run(&["exec", "--json", "go"]).success();
    let [command] = &outcome.items("command_execution")[..] else { panic!("{}", outcome.stdout) };
    assert_eq!((&command["id"], &command["exit_code"]), (&json!("item_0"), &json!(0)));
    let output = command["aggregated_output"].as_str().unwrap();
    assert!(output.contains("one") && output.contains("two"), "{output}");
}

#[test]
fn a_retry_runs_no_tool_twice_and_doubles_no_item() {
    let step = || Reply::items(vec![reasoning("hm"), say("counting"), shell("echo ran >> count")]);
    let server = Server::replies([
        Reply::error(500, "server_error", "oops"),
        step().cut(),
        Reply::error(429, "rate_limit_exceeded", "slow down").header("Retry-After", "1"),
        step(),
        say("done").into(),
    ]);
    let world = served_world(&server, "");
    let outcome = world.run(&["exec", "--json", "go"]).success();
    assert_eq!(world.read("count"), "ran\n");
    assert_eq!((outcome.events_of("error").len(), outcome.items("agent_message").len()), (3, 2));
    let requests = server.requests();
    assert!(requests[1..4].iter().all(|request| request.raw == requests[0].raw));
    assert!((requests[3].arrived - requests[2].arrived).as_millis() >= 1000);
    assert_extends(&requests[3], &requests[4]);
    assert_eq!(requests[4].input().len(), requests[3].input().len() + 4);
}

#[test]
fn the_api_key_reaches_no_output_request_or_journal() {
    let server = Server::replies([shell("cat notes; seq 30000; cat notes"), say("done")]);
    let world = served_world(&server, "");
    world.write("notes", format!("key={KEY}\n")).write("AGENTS.md", KEY);
    let outcome = world.run(&["exec", "--json", &format!("use {KEY}")]).success();
    has(&server.last().last_output(), "key=[redacted API key]");
    assert!(!outcome.stdout.contains(KEY) && !server.last().text().contains(KEY));
    assert!(world.journal(&outcome.thread_id()).with_extension("").is_dir());
    world.sh(&format!("grep -r {KEY} \"$AMBIT_HOME\"")).exits(1);
}

#[test]
fn pictures_and_a_schema_go_in_and_the_answer_goes_to_a_file() {
    let server = Server::replies([say("{}")]);
    let world = served_world(&server, "");
    world
        .write("my shot.png", b"\x89PNG\r\n\x1a\nIEND")
        .write("schema.json", "\u{feff}{\"type\": \"object\"}\r\n");
    world
        .run(&["exec", "-i", "my shot.png", "--output-schema", "schema.json", "-o", "out.json", "go"])
        .success();
    has(server.last().text(), "data:image/png;base64,iVBORw0KGgpJRU5E");
    assert_eq!(server.last().body()["text"]["format"]["schema"], json!({"type": "object"}));
    assert_eq!(world.read("out.json"), "{}");
}

#[test]
fn the_answer_file_follows_only_a_link_that_no_command_or_commit_could_have_made() {
    let by_rule = "[[rule]]\ncommand = ['ln']\nfs.write = ['../reports']";
    for (file, lines) in [("out.txt", ""), (".env.answer", ""), ("../reports/out.txt", by_rule)] {
        let server = Server::replies([shell(&format!("ln -s ../outside/kept {file}")), say("answer")]);
        let world = served_world(&server, "");
        let reports = world.write("../outside/kept", "kept").write("../reports/old", "").root.join("reports");
        let policy = world.write_policy("../p.toml", &lines.replace("../reports", reports.to_str().unwrap()));
        world.run(&["exec", "--policy", &policy, "-o", file, "go"]).success();
        has(&server.last().last_output(), "exited with code 0");
        assert_eq!([world.read("../outside/kept"), world.read(file)], ["kept", "answer"], "{file}");
    }
    // The first link could have come with a pull request. The second is the user's own.
    for (file, kept) in [("out.txt", "kept"), ("../outside/out.txt", "answer")] {
        let server = Server::replies([say("answer")]);
        let world = served_world(&server, "");
        world.write("../outside/kept", "kept").sh(&format!("ln -s ../outside/kept {file}")).success();
        let said = world.run(&["exec", "--sandbox", "read-only", "-o", file, "go"]).success().stderr;
        assert_eq!(said.contains("the answer replaced it"), kept == "kept", "{said}");
        assert_eq!([world.read("../outside/kept"), world.read(file)], [kept, "answer"], "{file}");
    }
}

#[test]
fn an_answer_file_that_is_a_stream_keeps_what_its_log_holds() {
    let server = Server::replies([say("answer")]);
    let world = served_world(&server, "");
    world.sh(&format!("echo first > ../log; '{AMBIT}' exec -o /dev/fd/3 go 3>> ../log")).success();
    assert_eq!(world.read("../log"), "first\nanswer");
}

#[test]
fn flags_choose_the_policy_and_the_folder() {
    let server = Server::start(|request| match request.outputs().pop() {
        None => shell("touch here; touch ../../outside/there"),
        Some(_) => say("done"),
    });
    let world = served_world(&server, "");
    world.write("sub/file", "");
    let made = |flags: &[&str]| {
        world.run(&[&["exec", "-C", "sub", "--skip-git-repo-check"], flags, &["go"]].concat()).success();
        ["sub/here", "../outside/there"].map(|path| world.workspace.join(path).exists())
    };
    assert_eq!(made(&["--sandbox", "read-only"]), [false, false]);
    assert_eq!(made(&["-c", "sandbox_mode=read-only"]), [false, false]);
    assert_eq!(made(&[]), [true, false]);
    assert_eq!(made(&["--add-dir", "../outside"]), [true, true]);
}

#[test]
fn a_closed_pipe_ends_the_turn() {
    let server = Server::start(|request| shell(&format!("echo {}", request.step)));
    let world = served_world(&server, "");
    let outcome = world.sh(&format!("'{}' exec --json go | head -1; exit $PIPESTATUS", AMBIT));
    assert_eq!(outcome.exits(1).stderr, "error: the output was closed\n");
}

#[test]
fn the_answer_file_is_written_though_nobody_reads_the_output() {
    let server = Server::replies([say("answer")]);
    let (world, (reader, writer)) = (served_world(&server, ""), std::io::pipe().unwrap());
    drop(reader);
    let outcome = world.ambit(&["exec", "-o", "out.txt", "go"]).stdout(writer).output().unwrap();
    assert_eq!((outcome.status.code(), world.read("out.txt").as_str()), (Some(1), "answer"));
}
