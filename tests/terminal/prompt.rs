//! Writing a message.

use std::sync::mpsc;

use ambit_testkit::{Reply, Server, say};

use super::emulator::{CTRL_C, Terminal, UP};
use crate::served_world;

fn said(server: &Server) -> String {
    server.last().messages("user").pop().unwrap()
}

fn counting() -> Server {
    Server::start(|request| say(&format!("Reply {}.", request.step + 1)))
}

#[test]
fn the_prompt_takes_keys_before_the_model_is_connected() {
    let (release, released) = mpsc::channel::<()>();
    let server = Server::any_route(move |request| {
        let _ = released.recv();
        if request.method == "POST" { say("Here.").into() } else { Reply::error(404, "not_found", "no") }
    });
    let world = served_world(&server, "");
    // A model that is not known is looked for on the server first.
    world.serve(&server, "model = 'local'");
    let mut terminal = Terminal::start(&world, &[], 100, "typed ");
    terminal.until("Starting").press("early").until("› typed early").send("").until("↳ typed early");
    drop(release);
    terminal.done("Here.").quit();
    assert_eq!(said(&server), "typed early");
}

#[test]
fn a_message_has_many_lines_and_comes_back_from_the_history() {
    let server = counting();
    let world = served_world(&server, "");
    let mut terminal = Terminal::open(&world, &[]);
    terminal
        .press("one\ntwo\\\rthree\x1b[13;2u")
        .paste("four\rfive")
        .press(UP)
        .send("!")
        .done("Reply 1.")
        .quit();
    assert_eq!(said(&server), "one\ntwo\nthree\nfour!\nfive");

    let mut terminal = Terminal::open(&world, &[]);
    terminal.press(UP).send("?").done("Reply 2.");
    assert_eq!(said(&server), "one\ntwo\nthree\nfour!\nfive?");
    terminal.press("dropped").press(CTRL_C).send("other").done("Reply 3.");
    terminal.press("\x12").until("Earlier messages").send("drop").send("").done("Reply 4.").quit();
    assert_eq!(said(&server), "dropped");
}

#[test]
fn files_are_completed_and_pictures_attached() {
    let server = counting();
    let world = served_world(&server, "");
    world
        .write("src/parser.rs", "")
        .write("a shot.png", b"\x89PNG picture IEND")
        .write("bad.png", b"\x89PNG cut");
    let mut terminal = Terminal::open(&world, &[]);
    terminal.press("see @prs").until("@src/parser.rs").press("\t");
    terminal.paste(&format!("'{}/a shot.png'", world.workspace.display())).send("").done("Reply 1.");
    assert!(said(&server).contains("see @src/parser.rs @\"/"));
    assert!(server.last().text().contains("data:image/png;base64,"));
    // A message that cannot be sent is not lost.
    terminal.send("and @bad.png too").done("it is not a whole PNG").until("› and @bad.png too");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn the_users_editor_gets_the_draft_and_an_ordinary_terminal() {
    let server = counting();
    let mut world = served_world(&server, "");
    world.set_env("EDITOR", "stty -a | grep -q ' icanon' && sed -i s/rough/fair/");
    Terminal::open(&world, &[])
        .press("a rough draft\x07")
        .until("a fair draft")
        .send("")
        .done("Reply 1.")
        .quit();
    assert_eq!(said(&server), "a fair draft");
}

#[test]
fn an_editor_that_a_call_could_have_changed_is_not_started() {
    let server = counting();
    let mut world = served_world(&server, "");
    for (folder, shown) in
        [(world.workspace.clone(), "outside the sandbox"), (world.home.clone(), "a fair draft")]
    {
        world.write(folder.join("edit.sh"), "touch ~/ran; sed -i s/rough/fair/ $1");
        world.set_env("EDITOR", format!("sh {}/edit.sh", folder.display()));
        Terminal::open(&world, &[])
            .done("")
            .press("a rough draft\x07")
            .until(shown)
            .send("")
            .done("Reply")
            .quit();
        assert_eq!(world.home.join("ran").exists(), folder == world.home);
    }
}

#[test]
fn a_slip_for_a_subcommand_is_not_sent() {
    let server = counting();
    let world = served_world(&server, "");
    for arguments in [&["doctr"][..], &["-m", "gpt-5.5", "doctor"]] {
        assert!(world.run(arguments).exits(2).stderr.contains("did you mean `ambit doctor`?"));
    }
    for (line, advice) in [
        ("-m large exec hi", "did you mean `ambit exec`? Its options go after its name"),
        ("--policy read-only run -- true", "did you mean `ambit run`? Its options"),
        ("exce --json hi", "did you mean `ambit exec`?"),
        ("fix the test", "put the prompt in quotes"),
        ("hello --bogus", "unexpected argument '--bogus'"),
        ("exec --bogus hi", "unexpected argument '--bogus'"),
    ] {
        let said = world.run(&line.split(' ').collect::<Vec<_>>()).exits(2).stderr;
        assert!(said.contains(advice), "{line}: {said}");
    }
    assert!(world.run(&["--", "doctr"]).success().stdout.contains("Reply 1."));
}
