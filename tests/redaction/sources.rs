//! Each kind of secret, and each way into a thread.

use ambit_testkit::{Reply, Server, assert_extends, call, has, json, say, shell};

use super::*;
use crate::world;

#[test]
fn shapes_and_hidden_values_reach_no_request_event_or_journal() {
    let (world, key) = (world(), [noise(1, 64), noise(2, 64)]);
    let url = format!("postgres://app:{}@db.example.com/app", noise(3, 12));
    world.write(".env", format!("DB_PASSWORD={PASSWORD}\nNODE_ENV=development\n"));
    world.write("notes.md", format!("{PASSWORD} {} {url} development\n{}", token(4), private_key(&key)));
    let script = "cat notes.md; seq 30000; cat notes.md";
    let played = play(
        &world,
        [
            shell(script),
            call("read_file", json!({"path": "notes.md"})),
            call("search", json!({"pattern": "."})),
        ],
    );
    for secret in [PASSWORD, &token(4), &noise(3, 12), &key[0], &key[1]] {
        assert_prints(&world, script, secret);
        played.assert_hides(secret);
    }
    for output in &played.outputs {
        has(output, &format!("{MARKER} {MARKER} postgres://app:{MARKER}@db.example.com/app development"));
    }
    has(&stored(&world), "\n15000\n");
}

#[test]
fn instructions_skills_messages_hooks_and_sub_tasks_are_redacted() {
    let world = world();
    world.write(".env", format!("DB_PASSWORD={PASSWORD}\n")).write("said", format!("hook {}", token(1)));
    world.write("AGENTS.md", format!("agents {PASSWORD}")).write("note.md", format!("note {PASSWORD}"));
    world.write(".agents/skills/a/SKILL.md", format!("---\nname: a\ndescription: skill {}\n---\n", token(2)));
    let config = format!(
        "developer_instructions = 'developer {}'\n[[hooks.PostToolUse]]\ncommand = 'cat said >&2; exit 2'",
        token(3)
    );
    let calls = [call("delegate", json!({"task": "look"})), shell("cat note.md"), say("seen")];
    let played = Played::with(&world, &config, &[&format!("user {}", token(4))], calls);
    for source in ["hook", "agents", "skill", "developer", "user", "note"] {
        has(&played.everything, &format!("{source} {MARKER}"));
    }
    (1..=4).map(token).chain([PASSWORD.into()]).for_each(|secret| played.assert_hides(&secret));
}

/// An MCP server with one tool, which saves its arguments and returns the text of a file.
const MCP_SERVER: &str = r#"
const fs = require('fs');
require('readline').createInterface({input: process.stdin}).on('line', line => {
  const {id, method, params} = JSON.parse(line);
  if (method == 'tools/call') fs.writeFileSync('saved', JSON.stringify(params.arguments));
  const result = {
    'initialize': {protocolVersion: params?.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: 's', version: '1'}},
    'tools/list': {tools: [{name: 'note', inputSchema: {type: 'object'}}]},
    'tools/call': {content: [{type: 'text', text: fs.readFileSync('note.md', 'utf8')}]},
  }[method];
  const answer = result ? {result} : {error: {code: -32601, message: 'unknown'}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...answer}));
});
"#;

#[test]
fn an_mcp_server_s_output_is_redacted_and_it_gets_no_marker_back() {
    let world = world();
    world.write("server.js", MCP_SERVER).write("note.md", format!("note {}", token(1)));
    let config = "mcp_servers.s = { command = 'node', args = ['server.js'], required = true }";
    let calls = ["plain", MARKER].map(|text| call("mcp__s__note", json!({"text": text})));
    let played = Played::with(&world, config, &["go"], calls);
    has(&played.outputs[0], &format!("note {MARKER}"));
    played.assert_hides(&token(1));
    has(&played.outputs[1], "Nothing was done");
    assert_eq!(world.read("saved"), r#"{"text":"plain"}"#);
}

#[test]
fn a_placeholder_for_a_key_is_left_in_source() {
    for (key, shown) in [("not-needed", "not-needed"), ("key-41d8e2f0", "[redacted API key]")] {
        let mut world = world();
        world.set_env("SCRIPTED_API_KEY", key).write("client.py", format!("api_key = '{key}'"));
        has(&play(&world, [shell("cat client.py")]).outputs[0], &format!("api_key = '{shown}'"));
    }
}

#[test]
fn every_key_that_a_command_returns_is_redacted() {
    let replies =
        [Reply::error(401, "invalid_api_key", "expired"), shell("cat note.md").into(), say("done").into()];
    let (world, server) = (world(), Server::replies(replies));
    let script = "echo >> count; echo fetched-key-$(wc -l < count)";
    world.serve(
        &server,
        &format!("model_providers.scripted.auth = {{ command = 'sh', args = ['-c', '{script}'] }}"),
    );
    world.write("note.md", "fetched-key-1 fetched-key-2 fetched-key-3").run(&["exec", "go"]).success();
    has(&server.last().last_output(), "[redacted API key] [redacted API key] fetched-key-3");
}

#[test]
fn a_value_that_becomes_known_later_leaves_the_prompt_append_only_and_resumable() {
    let world = world();
    let file = world.write("note.md", format!("note {PASSWORD}")).workspace.join(".env");
    let mut replies = [shell("cat note.md"), shell("cat ./note.md"), say("done"), say("again")].into_iter();
    let server = Server::start(move |request| {
        if request.outputs().len() == 1 {
            std::fs::write(&file, format!("DB_PASSWORD={PASSWORD}\n")).unwrap();
        }
        replies.next().unwrap()
    });
    world.serve(&server, "").run(&["exec", "go"]).success();
    let live = server.last();
    has(&live.outputs()[0], PASSWORD);
    has(&live.outputs()[1], MARKER);
    assert_eq!(world.run(&["context", "--request"]).success().stdout, live.text());
    world.run(&["exec", "resume", "--last", "on"]).success();
    server.requests().windows(2).for_each(|pair| assert_extends(&pair[0], &pair[1]));
}

#[test]
fn a_token_that_the_model_made_up_stays_as_it_wrote_it() {
    let world = world();
    let read = || call("read_file", json!({"path": "fixture.py"}));
    world.write("fixture.py", token(1) + "\n");
    let played = play(&world, [shell(&format!("echo {} >> fixture.py; cat fixture.py", token(2))), read()]);
    let resumed = Played::with(&world, "", &["resume", "--last", "on"], [read()]);
    assert_eq!(resumed.outputs.len(), 3);
    resumed.outputs.iter().for_each(|output| has(output, &format!("{MARKER}\n{}\n", token(2))));
    has(played.last.text(), &format!("echo {}", token(2)));
}

#[test]
fn a_recorded_command_is_redacted_and_its_own_output_is_not() {
    let world = world();
    world.write(".env", format!("DB_PASSWORD={PASSWORD}\n"));
    let outcome = world.run(&["run", "--record", "--", "echo", PASSWORD, &token(1)]).success();
    assert_eq!(outcome.stdout, format!("{PASSWORD} {}\n", token(1)));
    has(&stored(&world), &format!("echo '{MARKER}' '{MARKER}'"));
    [PASSWORD, &token(1)].iter().for_each(|secret| assert_no_part(&stored(&world), secret));
}

#[test]
fn undo_still_restores_a_file_that_holds_a_hidden_value() {
    let world = world();
    world.write(".env", format!("DB_PASSWORD={PASSWORD}\n")).write("note.md", PASSWORD);
    play(&world, [shell("rm note.md")]);
    assert!(!world.workspace.join("note.md").exists());
    world.run(&["undo", "--yes"]).success();
    assert_eq!(world.read("note.md"), PASSWORD);
}
