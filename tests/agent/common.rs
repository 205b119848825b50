//! What the tests of the agent share.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command};

use ambit_testkit::{Outcome, Request, Server, Value, World};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A world whose model is `server`, with more config.
pub fn world(server: &Server, config: &str) -> World {
    let world = World::new(env!("CARGO_BIN_EXE_ambit"));
    world.serve(server, config);
    world
}

/// The id in a run's `thread.started` event.
#[track_caller]
pub fn thread_id(outcome: &Outcome) -> String {
    outcome.events_of("thread.started")[0]["thread_id"].as_str().unwrap().to_owned()
}

pub fn journal(world: &World, id: &str) -> PathBuf {
    world.state.join(format!("threads/{id}.jsonl"))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

/// Whether ambit is asking for a summary, and not for the next step.
pub fn asks_for_summary(request: &Request) -> bool {
    request.input().last().unwrap().to_string().contains("about to be compacted")
}

/// What a strict server checks: each call is followed by its one output before any message from the user.
#[track_caller]
pub fn assert_well_formed(request: &Request) {
    let mut open = Vec::new();
    for item in request.input() {
        let kind = item["type"].as_str().unwrap_or("message");
        if kind.ends_with("_call") {
            open.push(&item["call_id"]);
        } else if kind.ends_with("_call_output") {
            assert!(
                !open.is_empty() && *open.remove(0) == item["call_id"],
                "an output without its call: {item}"
            );
        } else if kind == "message" && item["role"] != "assistant" {
            assert!(open.is_empty(), "calls without outputs: {open:?}");
        }
    }
    assert!(open.is_empty(), "calls without outputs: {open:?}");
}

/// `later` is `earlier` and a suffix: the same bytes up to the end of the earlier history.
#[track_caller]
pub fn assert_extends(earlier: &Request, later: &Request) {
    assert!(later.input().starts_with(earlier.input()), "step {} rewrote the history", later.step);
    let same = earlier.raw.iter().zip(&later.raw).take_while(|(a, b)| a == b).count();
    let rest = &earlier.raw[same..];
    assert!(rest.starts_with(b"]") && later.raw.ends_with(rest), "the bytes differ at {same}");
}

/// A run of `exec --json` that is still going.
pub struct Live {
    child: Child,
    lines: BufReader<std::process::ChildStdout>,
    seen: String,
}

impl Live {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()), child, seen: String::new() }
    }

    /// The next event.
    #[track_caller]
    pub fn next(&mut self) -> Value {
        let start = self.seen.len();
        assert!(
            self.lines.read_line(&mut self.seen).unwrap() > 0,
            "ambit ended early, after:\n{}",
            self.seen
        );
        self.seen[start..].parse().unwrap()
    }

    /// The next event of this type.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Value {
        std::iter::repeat_with(|| self.next()).find(|event| event["type"] == kind).unwrap()
    }

    /// Sends a signal, and waits for the end. Only whole lines count as reported.
    pub fn end_with(mut self, signal: Signal) -> Outcome {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
        while self.lines.read_line(&mut self.seen).unwrap() > 0 {}
        self.seen.truncate(self.seen.rfind('\n').map_or(0, |end| end + 1));
        let output = self.child.wait_with_output().unwrap();
        Outcome {
            code: output.status.code(),
            stdout: self.seen,
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}
