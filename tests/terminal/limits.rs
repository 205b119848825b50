//! How far back the prompt's history, the list of threads and the transcript reach.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use ambit_testkit::{Server, World, say, shell};

use super::emulator::Terminal;
use crate::served_world;

/// The journal of a new thread.
fn thread(world: &World, prompt: &str) -> PathBuf {
    let started = world.run(&["exec", "--json", prompt]).success().events_of("thread.started");
    world.state.join(format!("threads/{}.jsonl", started[0]["thread_id"].as_str().unwrap()))
}

fn copy(journal: &Path, numbers: Range<usize>) {
    let id = journal.file_stem().unwrap().to_str().unwrap();
    for number in numbers {
        fs::copy(journal, journal.with_file_name(format!("{}{number:012}.jsonl", &id[..24]))).unwrap();
    }
}

#[test]
fn history_and_resume_reach_back_only_so_far() {
    let server = Server::start(|_| say("Done."));
    let world = served_world(&server, "");
    let [_, newer] = ["oldest", "newer"].map(|prompt| thread(&world, prompt));
    let history_has = |count: usize| {
        Terminal::open(&world, &[]).press("\x12").until("Earlier messages").until(&format!("1 of {count}"));
    };
    File::options().write(true).open(thread(&world, "huge")).unwrap().set_len((32 << 20) + 1).unwrap();
    copy(&newer, 3..200);
    history_has(2);
    copy(&newer, 200..201);
    history_has(1);
    copy(&newer, 201..501);
    Terminal::start(&world, &["resume"], 100, "").until("1 of 500");
}

#[test]
fn a_resumed_thread_shows_its_last_three_turns() {
    let server = Server::replies((1..=4).map(|n| say(&format!("Reply {n}."))));
    let world = served_world(&server, "");
    thread(&world, "go");
    (2..=4).for_each(|_| _ = world.run(&["exec", "resume", "--last", "go on"]).success());
    let text = Terminal::start(&world, &["resume", "--last"], 100, "").until("Reply 4.").text();
    assert!(
        text.contains("Reply 2.") && !text.contains("Reply 1.") && text.contains("`ambit log "),
        "{text}"
    );
}

#[test]
fn the_last_thirty_folds_can_be_opened() {
    let calls = (0..31).map(|n| shell(&format!("seq -f 'call {n}, line %g.' 9")));
    let server = Server::replies(calls.chain([say("Folded."), say("Opened.")]));
    let world = served_world(&server, "");
    let mut terminal = Terminal::open(&world, &[]);
    let text =
        terminal.send("go").done("Folded.").press(&"\x0f".repeat(31)).send("on").done("Opened.").text();
    assert!(text.contains("call 1, line 1.") && !text.contains("call 0, line 1."), "{text}");
}
