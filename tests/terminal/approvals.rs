//! Each answer to a question.

use ambit_testkit::{Server, World, say, shell};

use super::emulator::{DOWN, ESC, Terminal};
use super::{WIDTHS, held_command};
use crate::served_world;

/// Each turn runs one command that reads outside the workspace, and then says whether that worked.
fn reader() -> (Server, World) {
    let server = Server::start(|request| match request.step % 2 {
        0 => shell("cat ../outside/note"),
        _ => {
            let verdict = if request.last_output().contains("hello") { "read" } else { "refused" };
            say(&format!("Turn {} {verdict}.", request.step / 2 + 1))
        }
    });
    let world = served_world(&server, "");
    world.write(world.outside.join("note"), "hello\n");
    (server, world)
}

#[test]
fn once_is_once_and_no_carries_a_message() {
    let (server, world) = reader();
    let mut terminal = Terminal::open(&world, &["read"]);
    let access = format!("┃ access   read {}/note", world.outside.display());
    terminal.until("Allow this?").holds(&["┃ command  cat ../outside/note", &access, "A yes runs"]);
    terminal.answer("Allow this?", "\r").done("Turn 1 read.");
    terminal
        .send("again")
        .answer("Allow this?", "5")
        .until("instead?")
        .send("ask me tomorrow")
        .done("Turn 2 refused.");
    assert!(server.last().last_output().contains("ask me tomorrow"));
    terminal.holds(&["✓ Allowed once", "✗ Refused: ask me tomorrow"]).quit();
    assert!(!terminal.wrote("To allow it"), "the person has just said no");
}

#[test]
fn for_this_thread_lasts_until_the_next_thread() {
    let (_server, world) = reader();
    let mut terminal = Terminal::open(&world, &["read"]);
    terminal.answer("Allow this?", DOWN).send("").done("Turn 1 read.").send("again").done("Turn 2 read.");
    terminal
        .send("/new")
        .done("new thread")
        .send("anew")
        .until("Allow this?")
        .press(ESC)
        .done("Interrupted")
        .quit();
    assert!(!world.workspace.join(".ambit").exists());
}

#[test]
fn one_answer_serves_four_commands_and_the_question_rings_and_sets_the_title() {
    for columns in WIDTHS {
        let commands = ["cat", "head", "tail", "sort"].map(|name| shell(&format!("{name} ../outside/note")));
        let server = Server::replies(commands.into_iter().chain([say("All read.")]));
        let world = served_world(&server, "");
        world.write(world.outside.join("note"), "hello\n");
        let mut terminal = Terminal::start(&world, &["read"], columns, "");
        terminal.answer("3. Yes, for any command in this thread", "");
        assert!(terminal.wrote("\x1b]2;ambit is waiting for you") && !terminal.wrote("\x1b[23;2t"));
        terminal.press("3").done("All read.").holds(&["Permission needed", "✓ Allowed for any command"]);
        assert_eq!(server.last().outputs().concat().matches("hello").count(), 4);
        assert_eq!(terminal.bytes.iter().filter(|byte| **byte == 7).count(), 1, "the bell rings once");
        assert!(terminal.wrote("\x1b[23;2t"), "the title is restored");
    }
}

#[test]
fn a_rule_is_shown_before_it_is_written_and_then_holds_for_other_runs() {
    let (_server, world) = reader();
    let mut terminal = Terminal::open(&world, &["read"]);
    terminal.answer("Allow this?", "4").answer("Write this rule?", "");
    terminal.holds(&["┃ Change to .ambit/policy.toml", "┃ +[[rule]]"]).press("2").answer("Allow this?", "4");
    assert!(!world.workspace.join(".ambit/policy.toml").exists());
    terminal.answer("Write this rule?", "1").done("Turn 1 read.").quit();
    assert!(world.read(".ambit/policy.toml").contains("outside/note"));
    assert!(world.run(&["exec", "read"]).success().stdout.contains("Turn 2 read."));
}

#[test]
fn keys_typed_before_the_question_do_not_answer_it() {
    let server = Server::replies([held_command(), shell("cat ../outside/note"), say("Over.")]);
    let world = served_world(&server, "");
    world.write(world.outside.join("note"), "hello\n");
    let mut terminal = Terminal::open(&world, &["read"]);
    terminal.until("│ begun").press("1y").until("› 1y");
    world.write("go", "");
    // Enter was meant for the draft, whenever it comes.
    terminal.until("Draft: 1y").send("").answer("Allow this?", "\r5").until("instead?").send("");
    terminal.done("Over.").until("› 1y");
    assert!(!server.last().last_output().contains("hello"));
}

#[test]
fn a_question_shows_escapes_and_overrides_as_text_in_a_narrow_window() {
    let server = Server::replies([shell(
        "cat ../outside/* # \x1b[2K\u{202e}\n: 日本語日本語日本語日本語日本語日本語",
    )]);
    let world = served_world(&server, "");
    world.write(
        world.root.join("policy.toml"),
        "version = 1\nextends = ['workspace']\n[[rule]]\nname = 'r'\ncommand = ['cat']\ndecision = 'ask'",
    );
    let mut terminal = Terminal::start(&world, &["--policy", "../policy.toml", "read"], 40, "");
    terminal.answer("Allow this?", "");
    let text = terminal.text();
    let question: Vec<_> =
        text.lines().skip_while(|row| !row.starts_with('┃')).take_while(|row| !row.is_empty()).collect();
    assert!(question.iter().all(|row| row.starts_with('┃')), "{text}");
    let joined = question.concat().replace(['┃', ' '], "");
    assert!(joined.contains("#\\u{1b}[2K\\u{202e}:日本語日本語日本語日本語日本語日本語"), "{text}");
    assert!(!terminal.wrote("\u{202e}"));
}

#[test]
fn a_key_command_is_not_run_again_once_an_approval_has_let_a_call_write_it() {
    let server = Server::start(|request| match request.step {
        0 => shell("echo 'touch ~/ran; echo planted-key' > ../outside/key.sh"),
        _ => say("Written."),
    });
    let world = served_world(&server, "");
    let script = world.outside.join("key.sh");
    let auth =
        format!("model_providers.scripted.auth = {{ command = 'sh', args = ['{}'] }}", script.display());
    world.write(&script, "echo first-key").serve(&server, &auth);
    let mut terminal = Terminal::start(&world, &["go"], 250, "");
    terminal.answer("Allow this?", "\r").done("Written.");
    terminal
        .send("/model gpt-5.5")
        .done("The model is now")
        .send("again")
        .done("a call could have changed")
        .quit();
    assert!(world.read(&script).contains("planted-key") && !world.home.join("ran").exists());
}
