//! Running a program to its end, and what it printed.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only a hang takes this long, even on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(240);

/// A program that has ended.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code; `None` if a signal ended it.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Outcome {
    /// Runs a command to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Self::wait(spawn(command))
    }

    /// Runs a command to its end with these bytes piped into it.
    #[track_caller]
    pub fn with_input(command: &mut Command, input: impl Into<Vec<u8>>) -> Self {
        let mut child = spawn(command.stdin(Stdio::piped()));
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.into());
        thread::spawn(move || stdin.write_all(&input));
        Self::wait(child)
    }

    /// Waits for a child and collects whichever pipes it still has. A child that hangs is killed.
    #[track_caller]
    pub fn wait(mut child: Child) -> Self {
        let (stdout, stderr) = (collect(child.stdout.take()), collect(child.stderr.take()));
        let ended = poll(|| child.try_wait().unwrap().is_some());
        if !ended {
            child.kill().unwrap();
        }
        let code = child.wait().unwrap().code();
        let text =
            |pipe: Receiver<String>| pipe.recv_timeout(PATIENCE).expect("no process keeps the pipe open");
        let outcome = Self { code, stdout: text(stdout), stderr: text(stderr) };
        assert!(ended, "the program did not end: {outcome:#?}");
        outcome
    }

    /// Asserts that the exit code is 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    /// Asserts the exit code, and shows the output if it differs.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts the exit code, and that the program gave this reason on either stream.
    #[track_caller]
    pub fn fails(self, code: i32, reason: &str) -> Self {
        let outcome = self.exits(code);
        let Self { stdout, stderr, .. } = &outcome;
        assert!(
            stdout.contains(reason) || stderr.contains(reason),
            "it failed without saying {reason:?}: {outcome:#?}"
        );
        outcome
    }

    /// Standard output as one JSON value a line.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e} in the line {line}"));
        self.stdout.lines().map(parse).collect()
    }

    /// The events with this `type`.
    #[track_caller]
    pub fn events_of(&self, kind: &str) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["type"] == kind).collect()
    }

    /// The id in the `thread.started` event.
    #[track_caller]
    pub fn thread_id(&self) -> String {
        self.events_of("thread.started")[0]["thread_id"].as_str().unwrap().to_owned()
    }

    /// The `item` of each `item.completed` event whose item has this `type`.
    #[track_caller]
    pub fn items(&self, kind: &str) -> Vec<Value> {
        let items = self.events_of("item.completed").into_iter().map(|mut event| event["item"].take());
        items.filter(|item| item["type"] == kind).collect()
    }
}

/// Waits until `condition` holds; fails the test, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(condition), "gave up waiting until {what}");
}

fn poll(mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

#[track_caller]
fn spawn(command: &mut Command) -> Child {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(mut pipe) = pipe {
            let _ = pipe.read_to_end(&mut bytes);
        }
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    });
    receiver
}
