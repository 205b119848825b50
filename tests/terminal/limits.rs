//! How far back the prompt's history and the list of threads reach.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use ambit_testkit::{Server, World, say};

use crate::terminal::Terminal;
use crate::world;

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
    let world = world(&server);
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
