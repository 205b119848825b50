//! Worktrees and sub-tasks at the prompt, in 80 columns.

use ambit_testkit::{Server, call, json, say, shell};

use super::emulator::Terminal;
use super::held_command;
use crate::served_world;

#[test]
fn a_conversation_works_in_a_worktree_and_resume_returns_to_it() {
    let server =
        Server::replies([shell("echo one > a"), say("First."), shell("echo two >> a"), say("Second.")]);
    let world = served_world(&server, "");
    let mut terminal = Terminal::start(&world, &["--worktree", "go"], 80, "");
    terminal.done("First.").send("/diff").done("+one").quit().until("ambit apply ");
    Terminal::start(&world, &["resume", "--last", "more"], 80, "").done("Second.").quit();
    assert!(!world.workspace.join("a").exists());
    Terminal::start(&world, &["diff"], 80, "").until("+one\n+two").exits(0);
    Terminal::start(&world, &["worktree", "list"], 80, "").until("1 changed file  go").exits(0);
    Terminal::start(&world, &["apply"], 80, "").until("Applied 1 file").exits(0);
    Terminal::start(&world, &["worktree", "remove", "--applied"], 80, "").until("Removed ").exits(0);
    assert_eq!(world.read("a"), "one\ntwo\n");
}

#[test]
fn the_prompt_applies_its_worktree_and_asks_first() {
    let script = "git checkout -q HEAD~ .envrc; echo theirs > a";
    let server = Server::replies([shell(script), say("Changed."), say("Still here.")]);
    let world = served_world(&server, "");
    world.write(".envrc", "echo first\n").commit_all().write(".envrc", "echo second\n").commit_all();
    let mut terminal = Terminal::start(&world, &["--worktree", "go"], 80, "");
    terminal.done("Changed.");
    world.write("a", "mine\n");
    terminal.send("/apply").done("conflict: a: both changed");
    world.sh("rm a").success();
    terminal.send("/apply").until("+echo first").answer("Apply these", "2").done("Nothing was applied.");
    assert_eq!(world.read(".envrc"), "echo second\n");
    terminal.send("/apply").answer("Apply these", "1").done("Applied.").send("more").done("Still here.");
    assert_eq!(world.read(".envrc") + &world.read("a"), "echo first\ntheirs\n");
    assert!(server.last().text().contains("The user has merged"));
    assert_eq!(world.run(&["diff"]).success().stdout, "");
    terminal.quit();
}

#[test]
fn each_running_sub_task_has_a_row() {
    let reader = |task: &str| call("delegate", json!({"task": task, "policy": "read-only"}));
    let server = Server::start(move |request| match (request.step, request.outputs().len()) {
        (0, _) => vec![reader("Read the parser"), reader("Read the lexer")],
        (_, 0) => vec![held_command()],
        (_, count) => vec![say(["Read.", "Both read."][count - 1])],
    });
    let world = served_world(&server, "");
    let mut terminal = Terminal::start(&world, &["go"], 80, "");
    terminal.until("▸ Read the parser · $ echo").until("▸ Read the lexer · $ echo");
    world.write("go", "");
    terminal.done("Both read.").holds(&["• Sub-task Read the parser\n• Sub-task Read the lexer"]);
    assert!(!terminal.shows("▸ Read"));
    terminal.quit();
}

#[test]
fn each_thread_is_resumed_where_it_worked_and_the_status_line_says_where() {
    let server = Server::start(|request| match request.step % 2 {
        0 => shell(&format!("touch {}", request.messages("user").pop().unwrap())),
        _ => say(&format!("Turn {}.", request.step / 2)),
    });
    let world = served_world(&server, "");
    let plain = world.run(&["exec", "--json", "a"]).success().thread_id();
    let mut terminal = Terminal::start(&world, &["--worktree", "b"], 80, "");
    terminal.done("Turn 1.");
    let threads = world.state.join("worktrees/threads");
    let id = world.read(threads.read_dir().unwrap().next().unwrap().unwrap().path());
    terminal.until(&format!("worktree {id} · "));
    terminal.send(&format!("/resume {plain}")).done("it works in your own files").send("c").done("Turn 2.");
    assert!(!terminal.shows(&format!("worktree {id} · ")) && !threads.join(&plain).exists());
    terminal.quit();
    Terminal::start(&world, &["resume", "--worktree", &plain, "d"], 80, "").done("Turn 3.").quit();
    assert_eq!(world.sh("ls").stdout, "a\nc\n");
}
