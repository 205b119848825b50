//! `!command`, `/add-dir`, `/ps`, and publishing a dev server's port.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use ambit_testkit::{KEY, Outcome, SECRET, Server, has, lacks, say, shell};

use super::WIDTHS;
use super::emulator::{ESC, Terminal};
use crate::{TIERS, served_world};

#[test]
fn a_typed_command_runs_in_the_sandbox_and_the_model_sees_it_with_the_next_message() {
    for columns in WIDTHS {
        let server = Server::replies([say("Seen."), say("Again.")]);
        let world = served_world(&server, "");
        world.write("key.txt", KEY);
        has(&world.sh("cat ~/.netrc").stdout, SECRET);
        let mut terminal = Terminal::start(&world, &[], columns, "");
        terminal.done("").send("!echo made-$((1+1)) | tee made; cat key.txt").done("│ made-2");
        terminal.send("!cat ~/.netrc").done("exit 1").send("!").done("Give a command");
        terminal.send("!echo BEGUN | tr A-Z a-z; sleep 600").until("│ begun").press(ESC).done("stopped");
        assert!(server.requests().is_empty() && world.read("made") == "made-2\n");
        terminal.send("look").done("Seen.");
        let message = server.last().messages("user").pop().unwrap();
        ["look", "\nmade-2\n", "[exit code 1]"].iter().for_each(|part| has(&message, part));
        [SECRET, KEY].iter().for_each(|part| lacks(&message, part));
        terminal.send("more").done("Again.").quit();
        assert_eq!(server.last().messages("user").pop().unwrap(), "more");
        assert!(!terminal.wrote(SECRET) && !terminal.wrote(KEY));
        has(&world.run(&["log"]).stdout, "look\n");
    }
}

#[test]
fn a_typed_command_that_fails_fails_a_script_and_only_the_last_eight_are_attached() {
    let server = Server::replies([say("Seen.")]);
    let world = served_world(&server, "");
    Outcome::with_input(&mut world.ambit(&[]), "!false\n").exits(1);
    let lines: String = (1..=9).map(|number| format!("!echo line-{number}\n")).collect();
    Outcome::with_input(&mut world.ambit(&[]), lines + "look\n").success();
    assert!(server.last().text().contains("line-2") && !server.last().text().contains("line-1"));
}

#[test]
fn add_dir_makes_one_folder_writable_and_never_a_denied_one() {
    for columns in WIDTHS {
        let server = Server::replies([shell("echo x > '../outside/a b/new'"), say("Written.")]);
        let world = served_world(&server, "");
        world.write("../outside/a b/old", "");
        let mut terminal = Terminal::start(&world, &[], columns, "");
        terminal.done("").send("!touch '../outside/a b/new'").done("exit 1");
        terminal
            .send("/add-dir ~/.ssh")
            .done("denies it")
            .send("/add-dir nowhere")
            .done("Cannot use the folder");
        terminal
            .send("!sleep 600 &")
            .done("$ sleep")
            .send("/add-dir \"../outside/a b\"")
            .done("is writable until");
        terminal.until("`sleep 600` has ended").send("write").done("This turn changed 1 file");
        terminal.send(r"/add-dir ../outside/a\ b").done("is writable already");
        terminal.send("!touch ../outside/beside; echo code-$?").done("code-1").quit();
        assert_eq!(world.read("../outside/a b/new"), "x\n");
    }
}

fn page(port: u16) -> Option<String> {
    let (mut stream, mut text) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    stream.read_to_string(&mut text).ok().map(|_| text)
}

/// A model that starts a server in the background, and the server's port.
fn dev_server() -> (Server, u16) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let code = format!(
        "require('net').createServer(c => c.end('served'))\
         .listen({port}, '127.0.0.1', () => require('fs').writeFileSync('up', ''))"
    );
    let script = format!(
        "echo \"{code}\" > dev.js; node dev.js > /dev/null 2>&1 & until rm up; do sleep 0.02; done 2>/dev/null"
    );
    (Server::replies([shell(&script), say("It runs.")]), port)
}

#[test]
fn a_dev_servers_port_is_published_on_a_yes_and_ps_lists_and_stops_it() {
    for (columns, tier) in
        WIDTHS.into_iter().flat_map(|columns| TIERS.iter().map(move |tier| (columns, *tier)))
    {
        let (server, port) = dev_server();
        let world = served_world(&server, "");
        let mut terminal = Terminal::start(&world, &["--tier", tier], columns, "");
        terminal.done("").send("/ps").done("No command is running.").send("serve");
        if tier == "namespaces" {
            terminal.answer(&format!("Publish port {port}?"), "");
            assert_eq!(page(port), None);
            if columns == 80 {
                terminal.press("y");
            } else {
                terminal.press("n").done("").send("/ps").done("opens it to you");
                assert_eq!(page(port), None);
                terminal.send(&format!("/ps publish {port}"));
            }
            terminal.done("leads to the server");
        } else {
            terminal.done("`node dev.js` is at");
        }
        assert_eq!(page(port).as_deref(), Some("served"));
        terminal.holds(&["Still running: `node dev.js`. See /ps."]);
        terminal.send("/ps").done(&format!("        at http://localhost:{port}"));
        let text = terminal.text();
        let id =
            text.lines().rev().find_map(|row| row.strip_suffix(" node dev.js")).unwrap().trim().to_owned();
        terminal
            .send("/ps stop 1")
            .done("No command 1 is running")
            .send(&format!("/ps stop {id}"))
            .done("Stopped");
        assert_ne!(page(port).as_deref(), Some("served"));
        terminal.quit();
    }
}

#[test]
fn a_server_that_listens_only_after_its_command_is_offered_too_and_a_restart_closes_its_port() {
    if TIERS[0] != "namespaces" {
        return;
    }
    let (server, port) = dev_server();
    let world = served_world(&server, "");
    world.write("dev.js", format!("require('net').createServer(c => c.end('served')).listen({port})"));
    let mut terminal = Terminal::start(&world, &[], 80, "");
    terminal
        .done("")
        .send("!(until [ -e go ]; do sleep 0.02; done; node dev.js) > /dev/null &")
        .done("$ (until");
    world.write("go", "");
    terminal.answer(&format!("Publish port {port}?"), "y").done("leads to the server");
    assert_eq!(page(port).as_deref(), Some("served"));
    terminal.send("/plan").done("plan mode · ").wait("the port is closed", |_| page(port).is_none());
}

#[test]
fn a_port_above_a_ceiling_is_never_published() {
    if TIERS[0] != "namespaces" {
        return;
    }
    let (server, port) = dev_server();
    let world = served_world(&server, "ceiling = 'workspace'");
    let mut terminal = Terminal::start(&world, &["serve"], 80, "");
    terminal.done("It runs.").send(&format!("/ps publish {port}")).done("above a ceiling");
    assert!(page(port).is_none() && !terminal.wrote("Publish port"));
}
