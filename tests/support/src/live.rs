//! Watching a run of `ambit exec --json` while it goes on.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::Outcome;

/// A run of `exec --json` that is still going.
pub struct Live {
    child: Child,
    lines: BufReader<std::process::ChildStdout>,
    seen: String,
}

impl Live {
    /// Starts the command, whose output must be piped.
    pub fn start(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()), child, seen: String::new() }
    }

    /// The next event.
    #[track_caller]
    pub fn next_event(&mut self) -> Value {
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
        std::iter::repeat_with(|| self.next_event()).find(|event| event["type"] == kind).unwrap()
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
