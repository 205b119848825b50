//! Approvals for every call of a thread, and approvals for MCP tools.

use ambit_testkit::{SECRET, Server, call, has, json, lacks, say, shell};

use super::approvals::request;
use super::connections::{OWN_SERVER, PAGE, site};
use super::editor::Editor;
use super::{NOTE, each_tier, outside, policy, world};

#[test]
fn an_approval_for_any_call_gives_that_path_alone_and_keeps_the_agents_server_in_reach() {
    each_tier(|world| {
        let (note, other) = (outside(world, "note"), outside(world, "other"));
        let mut editor = Editor::open(world, &[]);
        let calls = [
            shell(&format!("cat {note}")),
            shell(&format!("head {note}")),
            call("read_file", json!({ "path": note })),
            shell(&format!("cat {other}")),
            shell(&format!("echo x >> {note}")),
            shell(OWN_SERVER),
            shell("curl -sS http://localhost:$(cat port)/"),
        ];
        let turn = editor.turn(calls, &["any", "no", "no"]);
        let read: Vec<_> = turn.outputs[..4].iter().map(|output| output.contains(NOTE)).collect();
        assert_eq!((read, world.read(&note)), (vec![true, true, true, false], NOTE.into()));
        has(&turn.outputs[6], "the agent's own");

        // A command that does not name the file is never run twice unasked. The model repeats it.
        world.write("show.sh", format!("echo ran >> runs; cat {note}"));
        let turn = editor.turn([shell("sh show.sh"), shell("sh show.sh")], &[]);
        has(&turn.outputs[0], "if you make it again");
        has(&turn.outputs[1], NOTE);
        assert_eq!(world.read("runs"), "ran\nran\n");

        let session = editor.close();
        let ceiling = format!("ceiling = {:?}", policy(world, "ceiling.toml", ""));
        for (config, is_read) in [("", true), (ceiling.as_str(), false)] {
            let server = Server::replies([shell(&format!("tail {note}")), say("done")]);
            world.serve(&server, config).run(&["exec", "resume", &session, "again"]).success();
            assert_eq!(server.last().last_output().contains(NOTE), is_read);
        }
        lacks(&Editor::open(world, &[]).turn([shell(&format!("cat {note}"))], &["no"]).outputs[0], NOTE);
    });
}

#[test]
fn a_host_for_any_call_is_reached_from_the_shared_sandbox() {
    each_tier(|world| {
        let (_site, fetch) = site("app.localhost");
        let both = format!("{fetch}second; curl -sS http://localhost:$(cat port)/");
        let calls = [shell(OWN_SERVER), shell(&fetch), shell(&both)];
        let turn = Editor::open(world, &[]).turn(calls, &["any", "any"]);
        has(&turn.outputs[2], PAGE);
        has(&turn.outputs[2], "the agent's own");
    });
}

#[test]
fn private_data_ends_an_approval_for_any_call_and_no_request_is_offered() {
    let world = world();
    let ((open, fetch), (ruled, post)) = (site("app.localhost"), site("localhost"));
    world.write("hr/pay", "figures");
    let lines =
        format!("private.paths = ['hr']\nnet.http = [{{ host = 'http://localhost:{}' }}]", ruled.port());
    let mut editor = Editor::open(&world, &["--policy", &policy(&world, "p.toml", &lines)]);
    let both = || [shell(&fetch), shell(&format!("{post} -d x"))];
    editor.turn(both(), &["any", "any", "any"]);
    editor.turn([shell("cat hr/pay")].into_iter().chain(both()), &[]);
    assert_eq!([open.requests().len(), ruled.requests().len()], [1, 1]);
}

#[test]
fn a_folder_for_any_call_leaves_out_its_secrets_and_an_ask_rule_has_no_such_answer() {
    let world = world();
    let (folder, key) = (world.outside.display().to_string(), outside(&world, "hidden"));
    world.write(&key, SECRET);
    let lines = format!("fs.deny = [{key:?}]\n[[rule]]\ncommand = 'touch'\ndecision = 'ask'");
    let calls = [request("read", &folder, "true"), shell(&format!("cat {key}")), shell("touch a")];
    let turn = Editor::open(&world, &["--policy", &policy(&world, "p.toml", &lines)])
        .turn(calls, &["any", "no", "any"]);
    lacks(&turn.outputs[1], SECRET);
    assert!(!turn.questions[2].options.contains(&"any".into()) && !world.workspace.join("a").exists());
}

#[test]
fn what_an_mcp_server_is_refused_is_asked_for_and_ends_with_the_call() {
    each_tier(|world| {
        world.write("server.js", include_str!("../mcp/server.js"));
        let config = "mcp_servers.files = { command = 'node', args = ['server.js'], required = true }";
        let mut editor = Editor::start(world, &[], config);
        editor.new_session(world, json!([]));
        let note = outside(world, "note");
        let read = || call("mcp__files__read", json!({ "path": note }));
        let turn = editor.turn([read(), read()], &["once", "no"]);
        has(&turn.questions[0].text, &format!("read {note}\n"));
        has(&turn.outputs[0], NOTE);
        lacks(&turn.outputs[1], NOTE);

        // An answer for the file tools is not one for a server, nor the other way round.
        let own = || call("read_file", json!({ "path": note }));
        let turn = editor.turn([own(), read(), read()], &["thread", "rule"]);
        assert_eq!(turn.outputs.concat().matches(NOTE).count(), 3);
        has(&world.read(".ambit/policy.toml"), "tool = \"mcp__files__read\"");
    });
}
