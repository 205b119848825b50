//! The plain line mode: a dumb terminal, and pipes.

use std::io::Write;
use std::process::Stdio;

use ambit_testkit::{Outcome, Server, say, shell};

use super::emulator::{CTRL_C, Terminal};
use super::held_command;
use crate::served_world;

#[test]
fn a_dumb_terminal_gets_no_escape_and_can_steer_answer_and_interrupt() {
    let server = Server::replies([
        held_command(),
        shell("cat ../outside/note"),
        say("**Read.**"),
        shell("touch begun; sleep 600"),
    ]);
    let mut world = served_world(&server, "");
    world.set_env("TERM", "dumb").write("../outside/note", "hello\n");
    let mut terminal = Terminal::open(&world, &[]);
    terminal.send("start").wait("the turn runs", |_| server.requests().len() == 1);
    // The first line steers, and the second is typed ahead of the question.
    terminal.send("be brief").press("1").until("be brief\n1");
    world.write("go", "");
    terminal
        .until("Allow this?")
        .until("\n? ")
        .send("")
        .until("Answer with one of the numbers")
        .send("1")
        .until("• Read.");
    assert!(server.last().last_output().contains("hello") && server.last().text().contains("be brief"));
    terminal.send("again").wait("the command runs", |_| world.workspace.join("begun").exists());
    terminal.press(CTRL_C).until("Interrupted").press(CTRL_C).exits(0);
    assert!(!terminal.wrote("\x1b"));
}

#[test]
fn piped_lines_are_turns_and_never_answer_a_question() {
    let server = Server::replies([shell("touch made; cat ../outside/note"), say("One."), say("Two.")]);
    let world = served_world(&server, "");
    world.write("../outside/note", "hello\n");
    let outcome =
        Outcome::with_input(&mut world.ambit(&[]), "\u{feff}first\r\n\r\n/undo\r\n1\\\r\ny").success();
    assert!(server.last().messages("user").ends_with(&["first".into(), "1\ny".into()]));
    assert!(
        outcome.stdout.contains("• One.") && outcome.stdout.contains("nobody can answer"),
        "{}",
        outcome.stdout
    );
    assert!(!outcome.stdout.contains(['\x1b', '\r']) && !server.last().text().contains("hello"));
    assert!(world.workspace.join("made").exists());
}

#[test]
fn piped_input_joins_a_prompt_and_none_or_too_much_is_an_error() {
    let server = Server::replies([say("Seen.")]);
    let world = served_world(&server, "");
    Outcome::with_input(&mut world.ambit(&["explain"]), "a\nb\n").success();
    assert_eq!(server.last().messages("user").pop().unwrap(), "explain\n\n<stdin>\na\nb\n</stdin>");
    assert!(world.run(&[]).exits(2).stderr.contains("nothing to do"));
    assert!(
        Outcome::with_input(&mut world.ambit(&[]), vec![b'a'; 17 << 20])
            .exits(1)
            .stderr
            .contains("over 16 MiB")
    );
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let server = Server::start(|_| held_command());
    let world = served_world(&server, "");
    let mut child = world.ambit(&[]).stdin(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"go\n").unwrap();
    assert_eq!(Outcome::wait(child).exits(1).stderr, "");
}

#[test]
fn undo_and_redo_take_a_yes_beforehand() {
    let server =
        Server::start(|request| if request.step % 2 == 0 { shell("touch made") } else { say("Made.") });
    for (lines, is_there) in [("go\n/undo --yes\n", false), ("go\n/undo --yes\n/redo --yes\n", true)] {
        let world = served_world(&server, "");
        let shown = Outcome::with_input(&mut world.ambit(&[]), lines).success().stdout;
        assert!(
            world.workspace.join("made").exists() == is_there && !shown.contains("Nothing may"),
            "{shown}"
        );
    }
}

#[test]
fn joined_lines_have_the_limit_of_one() {
    let server = Server::replies([say("Never.")]);
    let lines = format!("{}\\\n", "a".repeat(1 << 20)).repeat(17);
    assert!(
        Outcome::with_input(&mut served_world(&server, "").ambit(&[]), lines)
            .exits(1)
            .stderr
            .contains("over 16 MiB")
    );
}
