//! `ambit log` and `ambit context`.

use ambit_testkit::{Server, World, asks_for_summary, has, say, shell};

use crate::served_world;

/// A thread whose first output was cut and then compacted away.
fn compacted_thread() -> (Server, World, String) {
    let server = Server::start(|request| match request.step {
        _ if asks_for_summary(request) => say("All is well."),
        _ if request.text().contains("<ledger>") => say("the end\x1b[2J"),
        0 => shell("seq 5000; echo port-$((6 * 7)); seq 5000"),
        step => shell(&format!("seq {step}001 {step}500")),
    });
    let world = served_world(&server, "model_context_window = 8000");
    let id = world.run(&["exec", "--json", "find the port"]).success().thread_id();
    (server, world, id)
}

#[test]
fn log_lists_shows_searches_and_verifies() {
    let (_server, world, id) = compacted_thread();
    let log = |arguments: &[&str]| world.run(&[&["log"], arguments].concat());
    let listed = log(&[]).success().stdout;
    assert!(listed.starts_with(&id) && listed.ends_with("find the port\n"), "{listed}");
    assert_eq!(log(&["list", "--json"]).events()[0]["id"], id);
    for part in [
        "[3] user\n    find the port\n",
        "[4] call exec_command",
        "-- compacted",
        "the end\\u{1b}[2J",
        "ended: completed",
    ] {
        has(&log(&["show"]).success().stdout, part);
    }
    assert_eq!(log(&["show", &id, "--json"]).events()[1]["record"]["policy"], "workspace");
    has(&log(&["show", "--last", "--item", "5"]).stdout, "5000\nport-42\n1\n");
    assert_eq!(log(&["search", "PORT-42"]).success().stdout, format!("{id} [5] output: port-42\n"));
    log(&["search", "port-43"]).exits(1);
    has(&log(&["verify"]).success().stdout, ": ok, ");
    world.write(world.state.join(format!("threads/{id}/5.txt")), "port-43");
    has(&log(&["verify", &id]).exits(1).stdout, "missing or changed");
}

#[test]
fn context_shows_what_the_model_holds_and_was_sent() {
    let (server, world, id) = compacted_thread();
    let context = |arguments: &[&str]| world.run(&[&["context"], arguments].concat()).success().stdout;
    for part in ["[####", "of 8,000 tokens", "find the port", "ledger", "with a summary", "dropped items 4-"]
    {
        has(&context(&[]), part);
    }
    has(&context(&[&id, "--dropped"]), "seq 5000; echo port");
    for (text, verdict) in
        [("Find the port", "in view"), ("port-42", "only in the journal"), ("port-43", "never seen")]
    {
        assert!(context(&["--find", text]).starts_with(verdict), "{text}");
    }
    assert!(context(&["--step", "1", "--find", "port-42"]).starts_with("never seen"));

    for (step, request) in (1..).zip(server.requests().iter().filter(|request| !asks_for_summary(request))) {
        assert_eq!(context(&["--request", "--step", &format!("{step}")]), request.text());
    }
    assert_eq!(context(&["--request"]), server.last().text());
    has(&world.run(&["context", "--step", "99"]).exits(2).stderr, "there is no step 99");
}

#[test]
fn a_stray_git_folder_does_not_hide_the_latest_thread() {
    let server = Server::replies([say("Found.")]);
    let world = served_world(&server, "");
    world.write("sub/.git/left-over", "").run(&["exec", "-C", "sub", "go"]).success();
    let shown =
        ambit_testkit::Outcome::of(world.ambit(&["log", "show"]).current_dir(world.workspace.join("sub")));
    has(&shown.success().stdout, "Found.");
}

#[test]
fn a_recorded_run_can_be_looked_at_and_resumed() {
    let server = Server::replies([say("Done.")]);
    let world = served_world(&server, "");
    world.run(&["run", "--record", "--", "true"]).success();
    assert!(world.run(&["context"]).success().stdout.starts_with("no model after 1 step\n"));
    let said = world.run(&["exec", "resume", "--last", "go"]).success().stderr;
    assert!(said.contains("no earlier request") && !said.contains("damaged"), "{said}");
}

#[test]
fn json_holds_nothing_raw_that_could_upset_a_terminal() {
    let (odd, escaped) = ("a\u{9b}2J\u{202e}é", r"a\u009b2J\u202eé");
    let server = Server::replies([say(odd)]);
    let world = served_world(&server, &format!("mcp_servers.s = {{ command = '{odd}', enabled = false }}"));
    world.run(&["exec", "go"]).success();
    for command in [["log", "show"], ["config", "show"], ["mcp", "list"]] {
        has(&world.run(&[&command[..], &["--json"]].concat()).success().stdout, escaped);
    }
}
