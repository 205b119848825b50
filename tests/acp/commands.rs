//! Modes, options and commands.

use ambit_testkit::{Value, has, json, lacks, say, shell};

use super::editor::Editor;
use super::world;

fn set(editor: &mut Editor, option: &str, value: &str) -> Value {
    let params = json!({ "sessionId": editor.session, "configId": option, "value": value });
    editor.call("session/set_config_option", params)
}

#[test]
fn plan_mode_is_read_only_until_the_editor_leaves_it_and_keeps_the_editors_servers() {
    let world = world();
    world.write("server.js", include_str!("../mcp/server.js"));
    let mut editor = Editor::start(&world, &[], "");
    editor.new_session(
        &world,
        json!([{ "name": "files", "command": "node", "args": ["server.js"], "env": [] }]),
    );
    let response = editor.call("session/set_mode", json!({ "sessionId": editor.session, "modeId": "plan" }));
    assert_eq!(response["result"]["configOptions"][0]["currentValue"], "plan");
    editor.turn([shell("touch made")], &[]);
    assert!(!world.workspace.join("made").exists());
    has(&set(&mut editor, "mode", "yolo")["error"].to_string(), "not a value on offer");

    set(&mut editor, "mode", "default");
    set(&mut editor, "effort", "high");
    editor.turn([shell("touch made")], &[]);
    assert_eq!(editor.server.last().body()["reasoning"]["effort"], "high");
    let changes = *editor.of_kind("tool_call").last().unwrap();
    assert_eq!(changes["title"], "This turn changed 1 file");
    assert_eq!(changes["locations"], json!([{ "path": world.workspace.join("made") }]));
    has(&editor.command("/ps", []), "node server.js");
}

#[test]
fn a_session_works_in_a_worktree_and_returns_to_it() {
    let world = world();
    let mut editor = Editor::open(&world, &["--worktree"]);
    editor.turn([shell("echo first > made")], &[]);
    let session = editor.session.clone();
    editor.close();

    let mut editor = Editor::start(&world, &[], "");
    editor.load(&world, &session);
    editor.turn([shell("echo second >> made")], &[]);
    editor.close();
    assert!(!world.workspace.join("made").exists());
    world.run(&["apply", &session]).success();
    assert_eq!(world.read("made"), "first\nsecond\n");
}

#[test]
fn commands_are_listed_and_carried_out() {
    let world = world();
    world.write(".claude/commands/greet.md", "Greet $1.").write("a.txt", "old\n");
    let mut editor = Editor::open(&world, &[]);
    while editor.of_kind("available_commands_update").is_empty() {
        editor.receive();
    }
    let listed =
        editor.of_kind("available_commands_update")[0]["availableCommands"].as_array().unwrap().clone();
    let names: Vec<_> = listed.iter().map(|command| command["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["compact", "plan", "review", "init", "add-dir", "ps", "greet"]);

    has(&editor.command("/undo", []), &format!("`ambit undo {}`", editor.session));
    assert!(editor.server.requests().is_empty());
    editor.command("/greet Ada", []);
    has(&editor.server.last().messages("user").pop().unwrap(), "Greet Ada.");
    has(&editor.command("/review", [shell("echo x > a.txt"), say("One finding.")]), "One finding.");
    lacks(editor.server.last().text(), "Greet Ada.");
    assert_eq!(world.read("a.txt"), "old\n");
    has(&editor.command("/add-dir ../outside", []), "is writable until");
    editor.turn([shell("touch ../outside/made")], &[]);
    has(editor.server.last().text(), "One finding.");
    assert!(world.outside.join("made").exists());
}

#[test]
fn a_typed_command_runs_in_the_sandbox_and_can_be_cancelled() {
    let world = world();
    let mut editor = Editor::open(&world, &[]);
    editor.command("!echo $((6 * 7)); touch made ../outside/escaped", []);
    assert!(editor.server.requests().is_empty());
    assert_eq!(editor.of_kind("tool_call")[0]["kind"], "execute");
    let ended = *editor.of_kind("tool_call_update").last().unwrap();
    assert_eq!(ended["status"], "failed");
    has(&ended["content"][0].to_string(), "42");
    has(&ended["content"][0].to_string(), "[exit code 1]");
    has(&ended["content"][1].to_string(), "outside/escaped is refused");
    assert!(world.workspace.join("made").exists() && !world.outside.join("escaped").exists());

    let prompt = json!([{ "type": "text", "text": "!echo at' 'work; sleep 600" }]);
    editor.request("session/prompt", json!({ "sessionId": editor.session, "prompt": prompt }));
    while !editor.receive().to_string().contains("at work") {}
    editor.send(json!({ "method": "session/cancel", "params": { "sessionId": editor.session } }));
    assert_eq!(editor.next()["result"]["stopReason"], "cancelled");

    editor.command("What did it print?", [say("42")]);
    has(editor.server.last().text(), "6 * 7");
    let session = editor.session.clone();
    editor.close();
    let mut editor = Editor::start(&world, &[], "");
    editor.load(&world, &session);
    assert_eq!(editor.chunks("user_message_chunk"), "What did it print?");
}
