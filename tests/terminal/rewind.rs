//! The files that a turn changed, and going back to an earlier message.

use ambit_testkit::{Server, World, lacks, patch, say, shell};

use super::emulator::{ESC, Terminal};
use super::{WIDTHS, held_command};
use crate::served_world;

#[test]
fn a_turn_ends_with_the_files_that_its_calls_changed() {
    for columns in WIDTHS {
        let script = "echo new > a.txt; rm gone; mkdir -p d node_modules/x; touch 'd/é b' $'x\\ny' node_modules/x/i; \
                      touch scratch; rm scratch; git add a.txt; git commit -qm change";
        let server = Server::replies([
            shell(script),
            patch("*** Add File: patched\n+x"),
            say("One."),
            shell("cat a.txt"),
            say("Two."),
            shell("touch $(seq -f many%02g 22)"),
            say("Three."),
        ]);
        let world = served_world(&server, "");
        world.write("a.txt", "old\n").write("gone", "").write(".gitignore", "node_modules\n").commit_all();
        let mut terminal = Terminal::start(&world, &["change"], columns, "");
        let list = "6 files:\n    M a.txt\n    A d/é b\n    D gone\n    A node_modules/\n    A patched\n    A x\\ny\n";
        terminal.done("This turn changed").holds(&["One.", list]);
        world.write("mine", "");
        terminal.send("look").done("Two.").holds(&["This turn changed"]);
        terminal.send("more").done("and 2 more").holds(&["22 files:", "A many20"]).quit();
    }
}

#[test]
fn what_the_user_saves_between_calls_is_not_listed_and_exec_lists_too() {
    let world = std::sync::Arc::new(crate::world());
    let saver = std::sync::Arc::clone(&world);
    let server = Server::start(move |request| match request.step {
        0 => held_command(),
        1 => {
            saver.write("saved", "");
            shell("touch made")
        }
        _ => say("Done."),
    });
    world.serve(&server, "").write("go", "");
    Terminal::start(&world, &["exec", "change"], 80, "").exits(0).holds(&["changed 1 file:\n  A made\n"]);
}

/// Three turns, each of which writes its number to `n` and makes a file.
fn three_turns(columns: u16) -> (Server, World, Terminal) {
    let server = Server::start(|request| match (request.step / 2 + 1, request.step % 2) {
        (turn, 0) => shell(&format!("echo {turn} > n; touch made-{turn}")),
        (turn, _) => say(&format!("Turn {turn}.")),
    });
    let world = served_world(&server, "");
    let mut terminal = Terminal::start(&world, &[], columns, "");
    terminal.done("").send("/rewind").done("no message to go back to");
    for (turn, message) in ["apples", "pears", "plums"].iter().enumerate() {
        terminal.send(message).done(&format!("A made-{}", turn + 1));
    }
    (server, world, terminal)
}

#[test]
fn rewind_brings_back_the_thread_the_files_and_the_message_and_can_go_further() {
    for columns in WIDTHS {
        let (server, world, mut terminal) = three_turns(columns);
        let made = || [1, 2, 3, 4].map(|turn| world.workspace.join(format!("made-{turn}")).exists());
        terminal.press(ESC).until("Press Esc again").press(ESC).until("which message?").send("pears");
        terminal.until("has changed 3 files").answer("before that message?", "1").done("Went back");
        assert_eq!((world.read("n"), made()), ("1\n".into(), [true, false, false, false]));
        terminal.send(" and figs").done("Turn 4.");
        assert_eq!(server.last().messages("user").last().unwrap(), "pears and figs");
        assert_eq!(server.last().messages("assistant"), ["Turn 1."]);
        lacks(server.last().text(), "plums");

        // The fork can undo the turns that it shares with the first thread.
        terminal.send("/rewind").until("1 of 2").send("apples").answer("before that message?", "1");
        terminal.wait("no file is left", |_| made() == [false; 4]).done("").press("\x15").quit();
        assert_eq!(world.run(&["log"]).success().stdout.lines().count(), 3);
    }
}

#[test]
fn rewind_can_leave_the_files_and_asks_before_it_overwrites_an_edit() {
    let (_server, world, mut terminal) = three_turns(80);
    terminal
        .send("/rewind")
        .until("which message?")
        .send("")
        .answer("before that message?", "2")
        .done("Went back");
    assert_eq!(world.read("n"), "3\n");
    world.write("n", "mine\n");
    terminal.press("\x15").send("/rewind").until("1 of 2").send("").answer("before that message?", "1");
    terminal.answer("Overwrite my later edits", "n").done("goes on from where it was").quit();
    assert_eq!(world.read("n"), "mine\n");
}

#[test]
fn rewind_asks_about_an_earlier_turns_conflict_before_it_undoes_a_later_turn() {
    let (_server, world, mut terminal) = three_turns(80);
    world.write("made-1", "mine\n");
    for (answer, end, left) in
        [("n", "goes on from where", "made-1\nmade-2\nmade-3\nn\n"), ("1", "Went back", "made-1\n")]
    {
        terminal.send("/rewind").until("1 of 3").send("apples").answer("before that message?", "1");
        terminal.until("Overwrite my later edits");
        assert_eq!(world.read("n"), "3\n");
        terminal.answer("Overwrite my later edits", answer).done(end);
        assert_eq!(world.sh("ls").stdout, left);
    }
    terminal.press("\x15").quit();
}

#[test]
fn rewind_redoes_what_it_undid_if_the_user_stops_at_a_commit_of_theirs() {
    let commit = |name: &str| shell(&format!("touch {name}; git add {name}; git commit -qm {name}"));
    let server = Server::replies([commit("a"), say("One."), commit("b"), say("Two.")]);
    let world = served_world(&server, "");
    let mut terminal = Terminal::start(world.write("first", "").commit_all(), &["apples"], 80, "");
    terminal.done("A a");
    world.git(&["commit", "-q", "--allow-empty", "-m", "mine"]);
    terminal.send("pears").done("A b").send("/rewind").until("1 of 2").send("apples");
    terminal
        .answer("before that message?", "1")
        .answer("Overwrite my later edits", "n")
        .done("goes on from")
        .quit();
    assert_eq!(world.sh("ls; git log --format=%s; git status -s").stdout, "a\nb\nfirst\nb\nmine\na\nStart\n");
}

#[test]
fn a_fork_has_the_whole_thread_and_leaves_the_original() {
    let (server, world, mut terminal) = three_turns(80);
    terminal.send("/fork").done("a copy of the thread").send("figs").done("Turn 4.").quit();
    Terminal::start(&world, &["fork", "--last", "limes"], 80, "").done("Turn 5.").quit();
    assert_eq!(server.last().messages("assistant").len(), 4);
    assert_eq!(world.run(&["log"]).success().stdout.lines().count(), 3);
}
