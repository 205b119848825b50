//! Watches a command that has a rule until it ends, its stub is gone, or it exceeds a limit.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;

use super::child::Child;
use crate::backend::{Channel, Exit};
use crate::program::Stdio;
use crate::rules::stub::Reply;

const TICK_MS: u8 = 20;

/// The exit code of `timeout`.
const TIMED_OUT: i32 = 124;

/// Counts a command's output on its way to the script, and passes on no more than the limit.
pub(super) struct Meter {
    limit: u64,
    total: Arc<AtomicU64>,
    copiers: Vec<JoinHandle<io::Result<()>>>,
}

impl Meter {
    pub fn insert(stdio: &mut Stdio, limit: u64) -> io::Result<Self> {
        let mut meter = Self { limit, total: Arc::default(), copiers: Vec::new() };
        let Stdio::Files([_, outputs @ ..]) = stdio else { return Ok(meter) };
        for output in outputs {
            let (mut from, writer) = io::pipe()?;
            let (mut to, total) = (File::from(std::mem::replace(output, writer.into())), meter.total.clone());
            meter.copiers.push(thread::Builder::new().spawn(move || {
                let mut buffer = [0; 16 << 10];
                while let count @ 1.. = from.read(&mut buffer)? {
                    let room = limit.saturating_sub(total.fetch_add(count as u64, Ordering::Relaxed));
                    to.write_all(&buffer[..count.min(room.try_into().unwrap_or(usize::MAX))])?;
                }
                Ok(())
            })?);
        }
        Ok(meter)
    }

    fn is_exceeded(&self) -> bool {
        self.total.load(Ordering::Relaxed) > self.limit
    }
}

pub(super) fn until_over(
    child: &Child,
    meter: Option<Meter>,
    stub: &Channel,
    call_ended: &AtomicBool,
) -> Reply {
    let (start, limits) = (Instant::now(), child.limits());
    let mut timed_out = None;
    let exit = loop {
        // A stub sends nothing more, so its connection turns readable only when it is gone.
        let mut fds = [child.as_fd(), stub.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut fds, TICK_MS).or_log("wait for a command");
        if let Some(exit) = child.try_wait() {
            break exit;
        }
        timed_out = limits.timeout.as_ref().filter(|timeout| start.elapsed() > timeout.value);
        if meter.as_ref().is_some_and(Meter::is_exceeded) {
            child.kill();
        } else if timed_out.is_some() || fds[1].any() == Some(true) || call_ended.load(Ordering::Relaxed) {
            child.terminate(Signal::SIGTERM as i32);
        }
    };
    // The copiers are not joined, because one blocks for as long as the script does not read.
    let is_copying = || meter.iter().flat_map(|meter| &meter.copiers).any(|copier| !copier.is_finished());
    while is_copying() && !call_ended.load(Ordering::Relaxed) {
        thread::sleep(Duration::from_millis(1));
    }
    let too_much = limits.output.as_ref().filter(|_| meter.as_ref().is_some_and(Meter::is_exceeded));
    let passed =
        timed_out.map(|set| ("timeout", &set.source)).or(too_much.map(|set| ("output", &set.source)));
    let code = match exit {
        _ if timed_out.is_some() => TIMED_OUT,
        _ if too_much.is_some() => Exit::Signal(Signal::SIGKILL as i32).status(),
        _ => exit.status(),
    };
    Reply::Exit { code, message: passed.map(|(key, source)| format!("stopped by limits.{key} at {source}")) }
}
