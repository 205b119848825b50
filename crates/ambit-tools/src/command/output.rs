//! Reads a command's output as it comes, and stops the command at its limits.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_policy::Limits;
use ambit_sandbox::Exit;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Shared;
use super::held::HeldConnections;

/// After a command has ended, a pipe can hold no more than this of its output.
const PIPE_BYTES: usize = 1 << 20;

/// The exit code of a command that ran out of time, as `timeout` gives it.
const TIMED_OUT: i32 = 124;

/// When a command is stopped, and the words that say why.
struct Bounds {
    /// The call's own limit, which is paused while a person is asked, and the policy's, which does not.
    times: [Option<(Duration, String)>; 2],
    bytes: Option<(u64, String)>,
}

impl Bounds {
    fn new(limits: &Limits, asked: Option<Duration>) -> Self {
        let after =
            |time: Duration, why: String| (time, format!("Stopped after {} s, {why}.", time.as_secs_f64()));
        let asked = asked.map(|time| after(time, "as timeout_ms asked".into()));
        let set = limits
            .timeout
            .as_ref()
            .map(|set| after(set.value, format!("by limits.timeout at {}", set.source)));
        let bytes = limits.output.as_ref().map(|set| {
            (
                set.value,
                format!("Stopped after {} bytes of output, by limits.output at {}.", set.value, set.source),
            )
        });
        Self { times: [asked, set], bytes }
    }

    fn time(&self, held: &HeldConnections) -> Option<(Duration, &String)> {
        let limits = self.times.iter().zip([held.time_asking(), Duration::ZERO]);
        limits
            .filter_map(|(limit, more)| limit.as_ref().map(|(time, why)| (time.saturating_add(more), why)))
            .min()
    }
}

pub(super) struct OutputReader {
    shared: Arc<Shared>,
    bounds: Bounds,
    start: Instant,
    buffer: Vec<u8>,
    total: u64,
    /// Whether anything may still write output.
    open: bool,
    ended: bool,
}

impl OutputReader {
    /// `timeout` is the call's own.
    pub fn new(shared: Arc<Shared>, timeout: Option<Duration>) -> Self {
        let (bounds, buffer) = (Bounds::new(shared.child.limits(), timeout), vec![0; 64 << 10]);
        let start = Instant::now();
        Self { shared, bounds, start, buffer, total: 0, open: true, ended: false }
    }

    /// Works for at most `time` from its start. Returns whether nothing is left to do.
    pub fn run_for(&mut self, time: Duration) -> bool {
        while let Some(left) = time.checked_sub(self.start.elapsed()).filter(|_| !self.ended) {
            self.step(Some(left));
        }
        self.ended && !self.open
    }

    /// Reads until the command has ended and its output is closed.
    pub fn run(mut self) {
        while !self.ended {
            self.step(None);
        }
        // A server that the command left behind would die of a closed pipe at its next line of output.
        while self.open {
            poll(&mut [PollFd::new(self.shared.stream.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
                .or_log("wait for a command's output");
            self.read();
        }
    }

    fn step(&mut self, max_wait: Option<Duration>) {
        let exit = self.wait(max_wait);
        // What the command wrote before it ended is in the pipe by now. More can only come from a child.
        self.keep(if exit.is_some() { PIPE_BYTES } else { 1 });
        self.enforce_limits(exit.is_none());
        if let Some(exit) = exit {
            self.ended = true;
            self.shared.end(exit.status());
        }
    }

    /// Waits for output, for the command's end or for its time to be up.
    fn wait(&self, max_wait: Option<Duration>) -> Option<Exit> {
        let Shared { child, stream, held, .. } = &*self.shared;
        let left = self.bounds.time(held).map(|(time, _)| time.saturating_sub(self.start.elapsed()));
        let timeout = left.into_iter().chain(max_wait).min().map_or(PollTimeout::NONE, |left| {
            left.saturating_add(Duration::from_millis(1)).try_into().unwrap_or(PollTimeout::MAX)
        });
        let mut fds = [child.as_fd(), stream.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut fds[..1 + usize::from(self.open)], timeout).or_log("wait for a command's output");
        if fds[0].any() == Some(false) { None } else { child.try_wait() }
    }

    /// Reads `wanted` bytes or more, if they are there, and keeps those that the limit allows.
    fn keep(&mut self, mut wanted: usize) {
        while self.open && wanted > 0 {
            let count = self.read();
            let room =
                self.bounds.bytes.as_ref().map_or(u64::MAX, |(most, _)| most.saturating_sub(self.total));
            self.shared.keep(&self.buffer[..count.min(room.try_into().unwrap_or(usize::MAX))]);
            self.total += count as u64;
            wanted = if count == 0 { 0 } else { wanted.saturating_sub(count) };
        }
    }

    /// Reads what is there. A terminal reports its end as an error.
    fn read(&mut self) -> usize {
        let result = (&self.shared.stream).read(&mut self.buffer);
        self.open = match &result {
            Ok(count) => *count > 0,
            Err(error) => matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
        };
        result.unwrap_or(0)
    }

    fn enforce_limits(&mut self, is_running: bool) {
        if let Some((_, why)) = self.bounds.bytes.as_ref().filter(|(most, _)| self.total > *most) {
            self.shared.kill(why.clone());
        }
        let too_long = self.bounds.time(&self.shared.held);
        if let Some((_, why)) = too_long.filter(|(time, _)| is_running && self.start.elapsed() >= *time) {
            self.shared.terminate(nix::libc::SIGTERM, TIMED_OUT, why.clone());
            self.bounds.times = [None, None];
        }
    }
}
