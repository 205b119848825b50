//! Runs the tests, each under a time limit, which Rust's own test harness lacks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::{cargo, programs};

/// Longer than the test kit waits for anything, so that its more telling failure comes first.
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// The harness names a test in these words once it has run for this long.
const SLOW: (&str, Duration) = (" has been running for over 60 seconds", Duration::from_secs(60));

pub fn main(arguments: &[String]) -> Result<()> {
    programs::install_missing()?;
    // Many tests wait for a process or a timer, so one thread for each core would leave cores idle.
    let threads = std::thread::available_parallelism().map_or(1, usize::from) + 2;
    let threads = std::env::var_os("RUST_TEST_THREADS").unwrap_or_else(|| threads.to_string().into());
    let mut command = cargo();
    command.args(["test", "--workspace", "--locked"]).args(arguments).env("RUST_TEST_THREADS", threads);
    run_within(&mut command, TIME_LIMIT)
}

/// Passes the output of `cargo test` on, and ends the test binary when one of its tests passes `limit`.
fn run_within(command: &mut Command, limit: Duration) -> Result<()> {
    let mut cargo = command.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
    let (stdout, (sender, lines)) = (cargo.stdout.take().context("cargo has no output")?, mpsc::channel());
    std::thread::spawn(move || {
        BufReader::new(stdout).split(b'\n').flatten().try_for_each(|line| sender.send(line))
    });
    // On one thread the harness names no slow test, so a silence as long as the limit counts too.
    let (mut deadlines, mut is_testing) = (BTreeMap::<String, Instant>::new(), false);
    loop {
        let first =
            deadlines.values().min().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let line = match lines.recv_timeout(first.unwrap_or(limit)) {
            Ok(line) => String::from_utf8_lossy(&line).into_owned(),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) if !is_testing => continue,
            Err(RecvTimeoutError::Timeout) => {
                // The test binary is cargo's only child.
                Command::new("pkill").args(["-KILL", "-P", &cargo.id().to_string()]).status()?;
                cargo.kill().and_then(|()| cargo.wait())?;
                bail!("a test passed its time limit of {limit:?}; still running: {:?}", deadlines.keys());
            }
        };
        println!("{line}");
        is_testing = line.starts_with("running ") || (is_testing && !line.starts_with("test result:"));
        let about = line.strip_prefix("test ").unwrap_or_default();
        if let Some(name) = about.strip_suffix(SLOW.0) {
            deadlines.insert(name.into(), Instant::now() + limit.saturating_sub(SLOW.1));
        }
        deadlines
            .retain(|name, _| is_testing && about.split_once(" ... ").is_none_or(|(ended, _)| ended != name));
    }
    let status = cargo.wait()?;
    ensure!(status.success(), "the tests ended with {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_hangs_is_ended_and_named() {
        let run = |script: &str, limit| run_within(Command::new("sh").args(["-c", script]), limit);
        let hangs = format!("echo 'running 1 test'; echo 'test stuck{}'; sleep 600; :", SLOW.0);
        assert!(run(&hangs, SLOW.1).unwrap_err().to_string().ends_with("still running: [\"stuck\"]"));
        assert!(run("echo 'running 1 test'; sleep 600; :", Duration::from_millis(50)).is_err());
        // A build may take as long as it likes.
        run("sleep 0.2", Duration::from_millis(50)).unwrap();
    }
}
