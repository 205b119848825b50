//! A turn as it is seen and steered.

use ambit_testkit::{Reply, Server, call, json, patch, reasoning, say, shell};
use vt100::Color;

use super::emulator::{CTRL_C, ESC, Terminal};
use super::held_command;
use crate::served_world;

#[test]
fn an_answer_is_rendered_while_it_streams_and_kept_when_it_is_interrupted() {
    let text = "## Cause\n\nThe **sum** is off:\n\n```rust\nlet total = 1;\n```\n\nAnd so";
    let server = Server::replies([
        Reply::from(vec![reasoning("Looking closely"), say(text)]).stall(),
        say("Fine.").into(),
    ]);
    let world = served_world(&server, "");
    let mut terminal = Terminal::open(&world, &["why?"]);
    terminal.until("And so").until("Esc interrupts");
    assert_eq!(terminal.color_of("let total"), Color::Idx(5));
    terminal.press(ESC).done("Interrupted").send("go on").done("Fine.");
    terminal.holds(&[
        "› why?",
        "• Looking closely",
        "• Cause",
        "  The sum is off:",
        "  let total = 1;",
        "And so",
        "› go on",
    ]);
    assert_eq!(server.last().messages("assistant"), [text]);
    terminal.quit().until("ambit resume ");
}

#[test]
fn commands_patches_the_plan_and_the_figures_are_shown() {
    let plan =
        json!({"plan": [{"step": "Look", "status": "completed"}, {"step": "Mend", "status": "in_progress"}]});
    let server = Server::replies([
        Reply::from(call("update_plan", plan)),
        call("read_file", json!({"path": "a.txt"})).into(),
        shell("seq 101 150; exit 3").into(),
        patch("*** Update File: a.txt\n-old\n+new").into(),
        Reply::from(say("Mended.")).usage(1_000_000, 900_000),
    ]);
    let world = served_world(&server, "");
    let prices =
        "model_context_window = 2000000\nprices.'gpt-5.5' = { input = 2, cached_input = 1, output = 0 }";
    world.write("a.txt", "old\n").serve(&server, prices);
    let mut terminal = Terminal::open(&world, &["mend it"]);
    terminal.done("Mended.").holds(&[
        "✓ Look\n  ▸ Mend",
        "• Read a.txt",
        "$ seq 101 150; exit 3\n  … 50 lines in all (Ctrl+O shows all)\n  │ 146\n",
        "  │ 150\n  exit 3",
        "• Edited a.txt +1 -1\n  - old\n  + new",
        "gpt-5.5 · policy workspace · ",
        " · context 50% · cache 89% · cost 1.1",
    ]);
    assert_eq!([terminal.color_of("- old"), terminal.color_of("+ new")], [Color::Idx(1), Color::Idx(2)]);
    terminal.press("\x0f").done("│ 140").holds(&["│ 101\n"]).quit();
}

#[test]
fn typing_during_a_turn_steers_its_next_step() {
    let server = Server::replies([held_command(), say("Steered.")]);
    let world = served_world(&server, "");
    let mut terminal = Terminal::open(&world, &["start"]);
    terminal.until("│ begun").send("use tabs").until("↳ use tabs");
    world.write("go", "");
    terminal.done("Steered.").holds(&["│ begun", "use tabs", "Steered."]).quit();
    assert!(server.last().messages("user").ends_with(&["start".into(), "use tabs".into()]));
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn ctrl_c_stops_a_command_and_keeps_the_thread_and_a_second_one_leaves() {
    let server = Server::replies([held_command(), say("Carried on."), held_command()]);
    let world = served_world(&server, "");
    let mut terminal = Terminal::open(&world, &["start"]);
    terminal.until("│ begun").send("/new").until("↳ /new").press(CTRL_C).until("Interrupted").until("› /new");
    terminal.holds(&["│ begun\n  stopped\n"]).press("\x15").send("carry on").done("Carried on.");
    assert!(server.last().last_output().contains("begun"));
    terminal.send("again").until("│ begun").wait("the command runs", |_| server.requests().len() == 3);
    terminal.press(CTRL_C).press(CTRL_C).exits(0);
    assert!(world.run(&["log", "show", "--last"]).success().stdout.contains("turn 3 ended: interrupted"));
}

#[test]
fn a_failed_turn_is_reported_and_the_next_one_works() {
    let server =
        Server::replies([Reply::error(400, "invalid_prompt", "no such luck"), say("Better.").into()]);
    let world = served_world(&server, "");
    Terminal::open(&world, &["one"]).done("no such luck").send("two").done("Better.").quit();
}

#[test]
fn the_wait_for_a_busy_server_is_counted_down_and_can_be_interrupted() {
    let server =
        Server::start(|_| Reply::error(529, "overloaded_error", "busy").header("Retry-After", "100"));
    let world = served_world(&server, "");
    Terminal::open(&world, &["go"])
        .until("retry 1 of 12")
        .until("Retrying in ")
        .press(ESC)
        .done("nterrupted")
        .quit();
    Terminal::start(&world, &["exec", "go"], 100, "").until("retrying in ").press(CTRL_C).exits(130);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_long_answer_scrolls_into_the_scrollback_once() {
    let lines: Vec<_> = (0..80).map(|number| format!("item {number}.")).collect();
    let text = format!("- {}\n\n```\n{}\n```", lines[..40].join("\n- "), lines[40..].join("\n"));
    let server = Server::replies([Reply::from(say(&text)).in_chunks_of(64)]);
    let world = served_world(&server, "");
    let lines: Vec<_> = lines.iter().map(String::as_str).collect();
    Terminal::open(&world, &["list"]).done("item 79.").quit().holds(&lines);
}

#[test]
fn warnings_come_when_they_are_known_and_only_once() {
    let server = Server::replies([call("mcp__t__grow", json!({})), say("One."), say("Two.")]);
    let world = served_world(&server, "");
    world.serve(&server, "mcp_servers.t = { command = 'node', args = ['server.js'], required = true }");
    world.write("server.js", include_str!("../mcp/server.js")).write(".agents/skills/a/SKILL.md", "");
    world
        .write("../p.toml", "extends = ['workspace']\nfs.read = ['link']")
        .sh("ln -s ../outside link")
        .success();
    let mut terminal = Terminal::start(&world, &["--policy", "../p.toml"], 300, "");
    terminal.done("name the real path").send("first").done("One.");
    let pins = || world.sh("cat $AMBIT_HOME/mcp/*").stdout;
    terminal.wait("the new tool is listed", |_| pins().matches("sprout").count() > 2);
    terminal.send("second").done("has new tools: `sprout`").done("Two.").quit();
    terminal.holds(&["name the real path", "SKILL.md is left out", "has new tools"]);
}

#[test]
fn live_output_shows_no_part_of_a_token_that_arrives_in_two_pieces() {
    let script = "head -c 24 note.md; sleep 0.3; tail -c +25 note.md; sleep 60";
    let server = Server::replies([call("exec_command", json!({"cmd": script, "yield_time_ms": 60_000}))]);
    let world = served_world(&server, "");
    world.write("note.md", format!("see ghp_{} now\n", "Zq8Lm3Tx5".repeat(4)));
    let mut terminal = Terminal::open(&world, &["go"]);
    terminal.until("see [redacted secret] now").press(ESC).done("Interrupted");
    assert!(!terminal.wrote("Zq8Lm"));
}
