//! Watching a run of `ambit exec --json` while it goes on.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::Outcome;
use crate::outcome::PATIENCE;

/// A run of `exec --json` that is still going.
pub struct Live {
    child: Child,
    lines: Receiver<String>,
    seen: String,
}

impl Live {
    /// Starts the command, whose output must be piped.
    pub fn start(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (mut stdout, (sender, lines)) =
            (BufReader::new(child.stdout.take().unwrap()), mpsc::sync_channel(0));
        std::thread::spawn(move || {
            let mut line = Vec::new();
            // Only whole lines count as reported.
            while stdout.read_until(b'\n', &mut line).is_ok()
                && line.ends_with(b"\n")
                && sender.send(String::from_utf8(std::mem::take(&mut line)).unwrap()).is_ok()
            {}
        });
        Self { lines, child, seen: String::new() }
    }

    /// The next line, or `None` at the end of the output. A run that hangs is killed.
    #[track_caller]
    fn next_line(&mut self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        if line == Err(RecvTimeoutError::Timeout) {
            self.child.kill().unwrap();
            panic!("ambit hangs, after:\n{}", self.seen);
        }
        line.inspect(|line| self.seen += line).ok()
    }

    /// The next event.
    #[track_caller]
    pub fn next_event(&mut self) -> Value {
        self.next_line()
            .unwrap_or_else(|| panic!("ambit ended early, after:\n{}", self.seen))
            .parse()
            .unwrap()
    }

    /// The next event of this type.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Value {
        std::iter::repeat_with(|| self.next_event()).find(|event| event["type"] == kind).unwrap()
    }

    /// Sends a signal, and waits for the end.
    pub fn end_with(mut self, signal: Signal) -> Outcome {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
        while self.next_line().is_some() {}
        Outcome { stdout: self.seen, ..Outcome::wait(self.child) }
    }
}
