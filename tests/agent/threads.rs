//! Journals: resuming, forking, and living through damage.

use std::fs;

use ambit_policy::Grant;
use ambit_protocol::Record;
use ambit_testkit::{
    Live, Outcome, Reply, Server, Value, assert_extends, assert_well_formed, call, has, json, say, shell,
    wait_until,
};
use nix::sys::signal::Signal;

use crate::{AMBIT, served_world, source};

#[test]
fn a_call_in_flight_at_a_crash_is_reported_and_not_run_again() {
    let server = Server::replies([shell("echo ran >> count; sleep 600"), say("done")]);
    let world = served_world(&server, "");
    let mut live = Live::start(world.ambit(&["exec", "--json", "go"]));
    let id = live.until("thread.started")["thread_id"].as_str().unwrap().to_owned();
    wait_until("the command runs", || {
        fs::read(world.workspace.join("count")).is_ok_and(|text| !text.is_empty())
    });

    has(&world.run(&["exec", "resume", &id, "me too"]).exits(1).stderr, "in use by another ambit process");
    live.end_with(Signal::SIGKILL);

    world.run(&["exec", "resume", &id, "go on"]).success();
    has(&server.last().last_output(), "outcome is unknown");
    assert_eq!(world.read("count"), "ran\n");
    assert!(!server.last().text().contains("me too"));
}

#[test]
fn a_thread_resumes_whichever_line_is_damaged() {
    let server = Server::start(|request| match request.step {
        0 | 1 => vec![shell("echo a"), shell("echo b")],
        _ => vec![say("done")],
    });
    let world = served_world(&server, "");
    let id = world.run(&["exec", "--json", "go"]).success().thread_id();
    let whole = world.read(world.journal(&id));
    for number in 1..=whole.lines().count() {
        let damage = |(at, line): (usize, &str)| {
            if at + 1 == number { line.replacen(':', ";", 4) } else { line.into() }
        };
        let damaged: String = whole.split_inclusive('\n').enumerate().map(damage).collect();
        world.write(world.journal(&id), &damaged);
        let outcome = world.run(&["exec", "resume", "--last", "go on"]).success();
        has(&outcome.stderr, &format!("line {number} is damaged"));
        assert_well_formed(&server.last());
        has(server.last().text(), "<permissions>");
        assert!(server.last().tools().contains(&"exec_command"));
        assert!(server.last().body()["prompt_cache_key"] == id, "line {number}");
        assert!(world.read(world.journal(&id)).starts_with(&damaged));
        assert_eq!(
            world.run(&["log", "verify", &id]).exits(1).stdout,
            format!("{id}: line {number} is damaged\n")
        );
    }
}

#[test]
fn a_full_disk_stops_the_turn_before_anything_runs_unrecorded() {
    let server = Server::start(|request| match request.text().contains("wrap up") {
        true => vec![say("done")],
        false => vec![say(&"long ".repeat(8_000)), shell(&format!("touch ran-{}", request.step))],
    });
    let world = served_world(&server, "");
    // A limit on file size makes a write fail part-way through, as a full disk does.
    let script = format!("trap '' XFSZ; ulimit -f 300; exec '{}' exec --json go", AMBIT);
    let outcome = world.sh(&script).exits(1);
    has(&outcome.stderr, "ambit exec resume");
    assert_eq!(outcome.events().last().unwrap()["type"], "turn.failed");
    let last = server.last();
    let ran = |step: usize| world.workspace.join(format!("ran-{step}")).exists();
    assert!(ran(last.step - 1) && !ran(last.step));

    has(&world.run(&["exec", "resume", "--last", "wrap up"]).success().stderr, "is torn");
    assert_extends(&last, &server.last());
}

#[test]
fn a_fork_shares_the_past_and_nothing_else() {
    let server = Server::start(|request| Reply::from(say(&format!("answer {}", request.step))));
    let world = served_world(&server, "");
    let id = world.run(&["exec", "--json", "one"]).success().thread_id();
    world.run(&["exec", "resume", &id[..30], "two"]).success();
    let before = world.read(world.journal(&id));

    let fork = world.run(&["exec", "--json", "fork", "--turn", "1", &id, "instead"]).success().thread_id();
    assert_ne!(fork, id);
    assert_extends(&server.requests()[0], &server.last());
    assert_eq!(server.last().messages("user")[1..], ["one", "instead"]);
    has(&world.run(&["exec", "fork", "--turn", "3", &id, "go"]).exits(2).stderr, "has 2 turns");

    world.run(&["exec", "--ephemeral", "resume", &id, "aside"]).success();
    assert_eq!(server.last().messages("user")[1..], ["one", "two", "aside"]);
    assert_eq!(world.read(world.journal(&id)), before);
    assert_eq!(world.sh("cd \"$AMBIT_HOME\" && find . -name '*.jsonl'").stdout.lines().count(), 2);
    world.run(&["log", "verify"]).success();
}

#[test]
fn last_means_the_last_in_this_workspace() {
    let server = Server::start(|_| say("done"));
    let world = served_world(&server, "");
    world.run(&["exec", "here"]).success();
    world.run(&["exec", "-C", "../outside", "there"]).success();
    world.sh("touch -d 2001-01-01 $(grep -l '\"here\"' \"$AMBIT_HOME\"/threads/*)").success();
    world.run(&["exec", "--ephemeral", "resume", "--last", "--all", "go"]).success();
    assert_eq!(server.last().messages("user")[1], "there");
    world.run(&["exec", "resume", "--last", "go"]).success();
    assert_eq!(server.last().messages("user")[1], "here");
}

/// The sample is frozen: if this fails, change the code and not the sample.
#[test]
fn a_journal_of_version_1_still_resumes() {
    let server = Server::replies([call("recall", json!({"query": "error: 42"})), say("done")]);
    let world = served_world(&server, "instructions = 'Be brief.'");
    let samples = source("tests/agent/samples");
    Outcome::of(world.command("cp").arg("-R").arg(samples).arg(world.state.join("threads"))).success();
    has(&world.run(&["log", "verify"]).success().stdout, ": ok, 23 records");

    world.run(&["exec", "resume", "01a2ad4b", "go on"]).success();
    for part in [
        "Write the notes.",
        "the check fails",
        "[in progress] write the notes",
        "exit 1 (item 10): error: 42",
        "sealed",
    ] {
        has(server.requests()[0].text(), part);
    }
    has(&server.last().last_output(), "item 10 (output), offset 292: error: 42");
}

/// Frozen too. One real thread cannot hold every record, field and word of the format, so this does.
#[test]
fn every_record_of_version_1_is_read_and_written_as_it_was() {
    for line in [include_str!("records/records-1.jsonl"), include_str!("records/records-1-omitted.jsonl")]
        .concat()
        .lines()
    {
        let record: Record = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert_eq!(json!(record), serde_json::from_str::<Value>(line).unwrap());
    }
}

/// `ambit undo` reads the grant back, to protect what the thread's own policy protected.
#[test]
fn the_grant_in_a_journal_of_version_1_is_still_read() {
    let journal = include_str!("samples/01a2ad4b-8932-74fc-a841-55ce60963ac3.jsonl");
    let opened = journal.lines().find(|line| line.contains(r#""type":"opened""#)).unwrap();
    let stored = &serde_json::from_str::<Value>(opened).unwrap()["record"]["grant"];
    let grant: Grant = serde_json::from_value(stored.clone()).unwrap();
    assert!(!grant.fs.write.is_empty());
    assert_eq!(json!(grant), *stored);
}

#[test]
fn the_model_is_told_once_of_history_that_was_lost() {
    // The user's message, the call, and an answer with nothing after it.
    for (mark, is_last, lost) in [
        ("MYTASK", false, "item 3 "),
        ("touch made", false, "item 4 (`recall` item 5"),
        ("all over", true, "its last record"),
    ] {
        let server = Server::replies([shell("touch made"), say("all over"), say("a"), say("b")]);
        let world = served_world(&server, "");
        let id = world.run(&["exec", "--json", "MYTASK"]).success().thread_id();
        let whole = world.read(world.journal(&id));
        let end = whole.find(mark).unwrap();
        let end = if is_last { end + whole[end..].find('\n').unwrap() + 1 } else { whole.len() };
        world.write(world.journal(&id), whole[..end].replacen(mark, "?", 1).as_str());
        assert!(world.run(&["context", "--find", mark]).success().stdout.starts_with("unknown"));

        let outcome = world.run(&["exec", "--json", "resume", &id, "on"]).success();
        assert_eq!(outcome.events_of("cache.broken").len(), 1, "{mark}");
        let told = server.last();
        has(told.text(), &format!("lacks {lost}"));
        let outcome = world.run(&["exec", "--json", "resume", &id, "on"]).success();
        assert!(outcome.events_of("cache.broken").is_empty());
        assert_extends(&told, &server.last());
    }
}

#[test]
fn a_missing_output_file_is_owned_up_to() {
    let server = Server::replies([
        shell("seq 30000"),
        say("done"),
        call("recall", json!({"query": "15000"})),
        call("recall", json!({"item": 5, "offset": 70000})),
        say("done"),
    ]);
    let world = served_world(&server, "");
    let id = world.run(&["exec", "--json", "go"]).success().thread_id();
    fs::remove_file(world.state.join(format!("threads/{id}/5.txt"))).unwrap();
    assert!(world.run(&["context", "--find", "15000"]).success().stdout.starts_with("unknown"));
    has(&world.run(&["log", "search", "nowhere at all"]).exits(1).stderr, "could not be read");
    has(&world.run(&["exec", "resume", &id, "on"]).success().stderr, "missing or changed");
    let outputs = server.last().outputs();
    has(&outputs[1], "could not be read");
    has(&outputs[2], "Only the cut text is left");
}

#[test]
fn a_killed_ephemeral_run_leaves_nothing_and_a_live_one_loses_nothing() {
    let server = Server::start(|request| match request.text().contains("hold on") {
        true => shell("touch began; sleep 600"),
        false => say("done"),
    });
    let world = served_world(&server, "");
    let journals = || world.sh("grep -rl 'hold on' $AMBIT_HOME").stdout.lines().count();
    let live = Live::start(world.ambit(&["exec", "--json", "--ephemeral", "hold on"]));
    wait_until("the call runs", || world.workspace.join("began").exists());
    // This is what a power cut leaves.
    world.write(world.state.join("ephemeral-a1B2c3/threads/old.jsonl"), "hold on");
    world.write(world.state.join("ephemeral-notes/mine"), "");
    assert_eq!(journals(), 2);
    world.run(&["exec", "go"]).success();
    assert!(journals() == 1 && !world.state.join("ephemeral-a1B2c3").exists());
    live.end_with(Signal::SIGKILL);
    wait_until("the journal is gone", || {
        world.sh("cd $AMBIT_HOME; echo ephemeral-*").stdout == "ephemeral-notes\n"
    });
}
