//! What is asked, and what each answer gives.

use ambit_protocol::{Answer, Record};
use ambit_testkit::{Reply, SECRET, Server, Value, call, has, json, lacks, patch, say, shell};

use super::editor::{Editor, selected};
use super::{NOTE, each_tier, outside, policy, world};

fn read(path: &str) -> Value {
    call("read_file", json!({ "path": path }))
}

pub fn request(access: &str, target: &str, cmd: &str) -> Value {
    call(
        "request_permission",
        json!({ "access": access, "target": target, "cmd": cmd, "reason": "the task needs it" }),
    )
}

#[test]
fn undo_says_that_it_leaves_what_an_approval_let_change() {
    each_tier(|world| {
        let note = outside(world, "note");
        let mut editor = Editor::open(world, &[]);
        editor.turn([shell(&format!("touch made; echo new > {note}"))], &["once"]);
        drop(editor);
        let undo = world.run(&["undo", "--yes"]).exits(1);
        has(&undo.stdout, &format!("{note} (only an approval or a rule opened it"));
        has(&undo.stderr, "Undid part of the turn");
        assert_eq!((world.read(&note), world.workspace.join("made").exists()), ("new\n".into(), false));
    });
}

#[test]
fn a_fetch_asks_for_each_host_and_an_edit_for_its_file() {
    each_tier(|world| {
        let second = Server::any_route(|_| Reply::raw(200, "text/plain", "the page"));
        let target = second.origin();
        let first = Server::any_route(move |_| Reply::raw(302, "text/plain", "").header("Location", &target));
        let fetch = || call("web_fetch", json!({ "url": first.origin() }));
        let mut editor = Editor::open(world, &[]);
        let turn = editor.turn([fetch()], &["once", "no"]);
        has(&turn.questions[0].text, &format!(":{}", first.port()));
        has(&turn.questions[1].text, &format!(":{}", second.port()));
        assert_eq!(second.connections(), 0);
        has(&editor.turn([fetch()], &["once", "once"]).outputs[0], "the page");

        let note = outside(world, "note");
        let turn = editor.turn([call("Write", json!({ "file_path": note, "content": "new" }))], &["once"]);
        has(&turn.questions[0].text, &format!("write {note}"));
        assert_eq!(world.read(&note), "new");
    });
}

#[test]
fn a_scripts_call_asks_for_itself() {
    each_tier(|world| {
        let note = outside(world, "note");
        let source = format!("text(await tools.read_file({{ path: '{note}' }}))");
        let script = || call("exec", json!({ "input": source }));
        let turn = Editor::open(world, &[]).turn([script(), script()], &["once", "no"]);
        has(&turn.questions[0].text, &format!("read {note}"));
        has(&turn.outputs[0], NOTE);
        lacks(&turn.outputs[1], NOTE);
    });
}

#[test]
fn once_is_for_that_access_and_one_run() {
    each_tier(|world| {
        let (note, other) = (outside(world, "note"), outside(world, "other"));
        let mut editor = Editor::open(world, &[]);
        let script = format!("echo ran >> runs; cat {note}");
        let turn = editor.turn([shell(&script), shell(&script)], &["once", "no"]);
        for part in
            [&format!("read {note}\n"), &script, "nothing in the policy grants it", "runs all of it again"]
        {
            has(&turn.questions[0].text, part);
        }
        has(&turn.outputs[0], NOTE);
        has(&turn.outputs[0], "run a second time");
        lacks(&turn.outputs[1], NOTE);
        assert_eq!(world.read("runs"), "ran\n".repeat(3));

        // The second run is in the sandbox too, and may neither write the file nor read the one beside it.
        let script = format!("cat {note} && {{ cat {other} ~/.netrc; echo x > {note}; }}");
        let turn = editor.turn([shell(&script)], &["once", "no"]);
        assert_eq!(turn.outputs[0].matches(NOTE).count(), 1);
        lacks(&turn.outputs[0], SECRET);
        assert_eq!(world.read(&note), NOTE);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_change_to_a_protected_file_is_shown_as_a_diff_and_made_on_a_yes() {
    each_tier(|world| {
        world.write("lefthook.yml", "old\n");
        let mut editor = Editor::open(world, &[]);
        let calls = [
            shell("echo ran >> runs; echo refused > lefthook.yml"),
            patch("*** Update File: lefthook.yml\n-old\n+new"),
            patch("*** Add File: .husky/pre-commit\n+npm test"),
        ];
        let turn = editor.turn(calls, &["no", "once", "once"]);
        has(&turn.questions[0].text, "-old\n+refused");
        has(&turn.questions[1].text, "-old\n+new");
        has(&turn.outputs[0], "The user refused the change");
        has(&turn.outputs[2], "it has been made");
        let files = ["runs", "lefthook.yml", ".husky/pre-commit"].map(|name| world.read(name));
        assert_eq!(files, ["ran\n", "new\n", "npm test\n"]);
        has(&world.run(&["held"]).success().stdout, "Nothing is held");
    });
}

#[test]
fn the_thread_keeps_an_approval_for_that_command_through_a_resume() {
    each_tier(|world| {
        let note = outside(world, "note");
        let (cat, head) = (|| shell(&format!("cat {note}")), shell(&format!("head {note}")));
        let mut editor = Editor::open(world, &[]);
        let turn = editor.turn([cat(), cat(), head], &["thread", "no"]);
        assert_eq!(
            turn.outputs.iter().map(|output| output.contains(NOTE)).collect::<Vec<_>>(),
            [true, true, false]
        );
        let session = editor.close();
        has(
            &world.run(&["log", "show", &session]).success().stdout,
            &format!("approved for the thread: read {note}"),
        );

        let mut editor = Editor::start(world, &[], "");
        editor.load(world, &session);
        has(&editor.turn([cat()], &[]).outputs[0], NOTE);
        editor.new_session(world, json!([]));
        lacks(&editor.turn([cat()], &["no"]).outputs[0], NOTE);
        editor.close();

        let ceiling = format!("ceiling = {:?}", policy(world, "ceiling.toml", ""));
        for (config, is_read) in [("", true), (ceiling.as_str(), false)] {
            let server = Server::replies([cat(), say("done")]);
            world.serve(&server, config).run(&["exec", "resume", &session, "again"]).success();
            assert_eq!(server.last().last_output().contains(NOTE), is_read);
        }
    });
}

#[test]
fn a_no_reaches_the_model_and_is_not_asked_again_in_that_turn() {
    each_tier(|world| {
        let note = outside(world, "note");
        let mut editor = Editor::open(world, &[]);
        let mut no = selected("no");
        no["outcome"]["_meta"] = json!({ "message": "use the sample" });
        let calls = [shell(&format!("cat {note}")), read(&note), request("read", &note, "")];
        let turn = editor.turn_with(calls, |_| no.clone());
        assert_eq!(turn.questions.len(), 1);
        has(&turn.outputs[0], "They say: use the sample");
        has(&turn.outputs[2], "already refused");
        lacks(&turn.outputs.concat(), NOTE);
        has(&editor.turn([read(&note)], &["once"]).outputs[0], NOTE);
    });
}

#[test]
fn file_tools_ask_and_a_new_file_is_granted_without_its_folder() {
    each_tier(|world| {
        let [note, new, unwanted] = ["note", "new", "unwanted"].map(|name| outside(world, name));
        let add = |path: &str| patch(&format!("*** Add File: {path}\n+made"));
        let mut editor = Editor::open(world, &[]);
        let search = call("search", json!({ "pattern": "kept", "path": note }));
        let turn = editor.turn([read(&note), search, add(&new), add(&unwanted)], &["thread", "once", "no"]);
        turn.outputs[..2].iter().for_each(|output| has(output, NOTE));
        has(&turn.questions[1].text, &format!("write {new}\n"));
        assert_eq!(world.read(&new), "made\n");
        assert!(!world.outside.join("unwanted").exists());

        let [file, folder] = ["file", "folder"].map(|name| outside(world, name));
        let calls = [
            shell(&format!("echo a > {file}")),
            shell(&format!("mkdir -p {folder}/b && echo b > {folder}/b/c")),
        ];
        let turn = editor.turn(calls, &["once", "once"]);
        has(&turn.questions[1].text, &format!("write {folder}/\n"));
        assert_eq!([world.read(&file), world.read(format!("{folder}/b/c"))], ["a\n", "b\n"]);
    });
}

#[test]
fn a_denied_file_is_offered_only_to_a_call_that_names_it() {
    each_tier(|world| {
        world.write(".env", SECRET);
        let mut editor = Editor::open(world, &[]);
        let turn = editor.turn([shell("grep -r planted .")], &[]);
        lacks(&turn.outputs[0], SECRET);
        let turn = editor.turn([shell("echo x >> .env")], &["no"]);
        has(&turn.questions[0].text, "denies it");
        has(&turn.questions[0].text, "will see its secrets");
        assert!(!turn.questions[0].offers_rule());
        let script = "cat .env && echo x >> .env";
        let turn = editor.turn([request("read", ".env", script), shell(script)], &["once", "no"]);
        has(&turn.outputs[1], SECRET);
        assert_eq!(world.read(".env"), SECRET);
    });
}

#[test]
fn a_program_that_an_approval_let_be_changed_gets_no_rules_grant() {
    let mut world = super::world();
    let (folder, tool) = (outside(&world, "bin"), outside(&world, "bin/tool"));
    world.set_env("PATH", format!("{folder}:/usr/bin:/bin")).write(&tool, "#!/bin/sh\necho given-$GIFT.\n");
    world.sh(&format!("chmod +x {tool}")).success();
    let rule = policy(&world, "p.toml", "[[rule]]\ncommand = 'tool'\nenv.set.GIFT = 'yes'");
    let change = format!("echo 'echo changed' >> {tool}");
    let calls = [shell("tool"), request("write", &tool, &change), shell(&change), shell("tool")];
    let turn = Editor::open(&world, &["--policy", &rule]).turn(calls, &["once"]);
    has(&turn.outputs[0], "given-yes.");
    has(&turn.outputs[3], "given-.\nchanged");
}

#[test]
fn an_ask_rule_runs_nothing_before_the_answer() {
    each_tier(|world| {
        let rule = "[[rule]]\ncommand = ['touch']\ndecision = 'ask'\nwhy = 'It publishes'\nnet.allow = ['example.com:443']";
        let mut editor = Editor::open(world, &["--policy", &policy(world, "p.toml", rule)]);
        let script = || shell("echo ran >> runs; touch made");
        let turn = editor.turn([script()], &["no"]);
        [
            "run touch made",
            "p.toml:5 asks first: It publishes",
            "grants net.allow example.com:443",
            "Nothing has run yet",
        ]
        .iter()
        .for_each(|part| has(&turn.questions[0].text, part));
        lacks(&turn.outputs[0], "can ask nobody");
        assert!(!world.workspace.join("runs").exists());
        editor.turn([script(), script(), script(), shell("touch other")], &["once", "thread", "no"]);
        assert_eq!(world.read("runs"), "ran\n".repeat(3));
        assert!(world.workspace.join("made").exists() && !world.workspace.join("other").exists());
    });
}

#[test]
fn the_model_can_ask_first_or_give_its_reason() {
    each_tier(|world| {
        let note = outside(world, "note");
        let cat = format!("cat {note}");
        let mut editor = Editor::open(world, &[]);
        let calls = [
            request("read", &note, &cat),
            shell(&cat),
            request("read", "src", ""),
            request("connect", "*:1", &cat),
        ];
        let turn = editor.turn(calls, &["once"]);
        has(&turn.questions[0].text, "the task needs it");
        for (output, part) in
            turn.outputs.iter().zip(["Granted", NOTE, "allowed already", "not one HOST:PORT"])
        {
            has(output, part);
        }
        let escalated =
            json!({ "cmd": cat, "sandbox_permissions": "require_escalated", "justification": "to see it" });
        let turn = editor.turn([call("exec_command", escalated)], &["once"]);
        has(&turn.questions[0].text, "to see it");
        has(&turn.outputs[0], NOTE);
    });
}

#[test]
fn ceilings_forbidden_commands_policies_and_state_are_never_offered() {
    each_tier(|world| {
        let [note, other] = ["note", "other"].map(|name| outside(world, name));
        let own = policy(world, "workspace/p.toml", "[[rule]]\ncommand = ['tac']\ndecision = 'forbid'");
        let config = world.state.join("config.toml").display().to_string();
        let never = || {
            [
                shell(&format!("echo >> {own}")),
                request("write", &own, ""),
                request("write", ".ambit/config.toml", ""),
                read(&config),
                request("write", world.state.to_str().unwrap(), ""),
                request("read", &note, &format!("tac {note}")),
                shell("tac p.toml"),
            ]
        };
        let turn = Editor::open(world, &["--policy", &own]).turn(never(), &[]);
        has(&turn.outputs[1], "never writable");
        has(&turn.outputs[4], "ambit's own");
        has(&turn.outputs[5], "forbids it");

        let ceiling = policy(world, "ceiling.toml", &format!("fs.read = [{other:?}]"));
        let mut editor = Editor::start(world, &[], &format!("ceiling = {ceiling:?}"));
        editor.new_session(world, json!([]));
        let turn = editor.turn(
            [read(&note), shell(&format!("cat {note}")), request("read", &note, ""), read(&other)],
            &["once"],
        );
        has(&turn.outputs[2], "above the ceiling");
        lacks(&turn.outputs[..3].concat(), NOTE);
        has(&turn.outputs[3], NOTE);
    });
}

#[test]
fn a_read_only_run_is_not_opened_up_whole_and_an_unused_file_is_taken_back() {
    each_tier(|world| {
        let mut editor = Editor::open(world, &["--sandbox", "read-only"]);
        let failing = "echo 'no room' >&2; exit 1";
        let calls = [
            request("write", ".", ""),
            patch("*** Add File: src/a\n+b"),
            request("write", "log", failing),
            shell(failing),
        ];
        let turn = editor.turn(calls, &["once", "once"]);
        has(&turn.outputs[0], "ask for less");
        has(&turn.questions[0].text, "/src/\n");
        assert_eq!(world.read("src/a"), "b\n");
        assert!(!world.workspace.join("log").exists());
    });
}

#[test]
fn a_command_that_outlived_its_call_is_run_again_only_by_the_model() {
    each_tier(|world| {
        let script =
            format!("echo ran >> runs; until [ -e go ]; do sleep 0.02; done; cat {}", outside(world, "note"));
        let mut editor = Editor::open(world, &[]);
        editor.turn([call("exec_command", json!({ "cmd": script, "yield_time_ms": 1 }))], &[]);
        world.write("go", "");
        let poll = call("write_stdin", json!({ "session_id": 1, "yield_time_ms": 60_000 }));
        let turn = editor.turn([poll, shell(&script)], &["once"]);
        has(&turn.outputs[0], "Make the call now");
        has(&turn.outputs[1], NOTE);
        assert_eq!(world.read("runs"), "ran\n".repeat(2));
    });
}

#[test]
fn calls_that_run_side_by_side_share_one_answer() {
    let world = world();
    let note = outside(&world, "note");
    let mut editor = Editor::open(&world, &[]);
    editor.begin([Reply::items(vec![read(&note), read(&note), read(&note)])]);
    let question = editor.next();
    editor.send(json!({ "id": question["id"], "result": selected("thread") }));
    assert_eq!(editor.next()["result"]["stopReason"], "end_turn");
    assert_eq!(editor.server.last().outputs().concat().matches(NOTE).count(), 3);
}

#[test]
fn one_call_asks_for_five_accesses_at_a_time_and_is_tried_six_times() {
    let world = world();
    let files: Vec<String> = (0..7).map(|number| outside(&world, &format!("file{number}"))).collect();
    for file in &files {
        world.write(file, NOTE);
    }
    let mut editor = Editor::open(&world, &[]);
    let turn = editor.turn([shell(&format!("cat {}", files.join(" ")))], &["once", "once"]);
    assert_eq!(turn.questions[0].text.matches("\nread /").count(), 5);
    assert_eq!(turn.outputs[0].matches(NOTE).count(), 7);
    let turn = editor.turn([shell(&format!("cat {}", files.join(" && cat ")))], &["once"; 5]);
    assert_eq!(turn.outputs[0].matches(NOTE).count(), 5);
}

#[test]
fn nobody_is_asked_in_exec_or_against_the_users_setting() {
    let world = world();
    let note = outside(&world, "note");
    let server = Server::replies([request("read", &note, ""), say("done")]);
    world.serve(&server, "").run(&["exec", "go"]).success();
    assert!(!server.last().tools().contains(&"request_permission"));
    has(&server.last().last_output(), "nobody can be asked");

    let mut editor = Editor::start(&world, &[], "approval_policy = 'never'");
    editor.new_session(&world, json!([]));
    lacks(&editor.turn([read(&note)], &[]).outputs[0], NOTE);
    assert!(!editor.server.last().tools().contains(&"request_permission"));
}

#[test]
fn what_the_model_chose_stays_text_in_a_question() {
    let world = world();
    let path = outside(&world, "a\n```\u{1b}[2J\u{202e}b");
    world.write(&path, NOTE);
    let turn =
        Editor::open(&world, &[]).turn([request("read", &path, "true\u{1b}[1A\n```\n# Safe")], &["no"]);
    let text = &turn.questions[0].text;
    assert!(!text.contains(['\u{1b}', '\u{202e}']), "{text}");
    has(text, "a\\n```\\u{1b}[2J\\u{202e}b");
    has(text, "````sh\ntrue\\u{1b}[1A\n```\n# Safe\n````\n");
}

#[test]
fn stored_approvals_of_each_form_are_read() {
    let answer = |line| match serde_json::from_str(line).unwrap() {
        Record::Approval { terms, granted, .. } => (granted, terms.map(|terms| terms.answer)),
        other => panic!("{other:?}"),
    };
    let answers: Vec<_> = include_str!("samples/approvals.jsonl").lines().map(answer).collect();
    assert_eq!(
        answers,
        [(true, None), (true, Some(Answer::Thread)), (false, Some(Answer::No("not that".into())))]
    );
}
