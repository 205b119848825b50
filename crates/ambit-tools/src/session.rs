//! A command and its output, from its start until somebody has seen it end.
//!
//! A thread of its own reads the output, so the command never blocks on a full pipe and its limits hold
//! between calls too.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ambit_policy::Limits;
use ambit_protocol::{CallContext, lock};
use ambit_sandbox::{Call, Child, Error, Exit, Program, Report, Run, Stdio};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::approvals::widenings;
use crate::capture::{Capture, whole_characters};
use crate::held::Held;

/// How often a waiting call looks for cancellation and passes output on for display.
pub(crate) const TICK: Duration = Duration::from_millis(20);

/// The most output that is passed on for display in one tick.
const LIVE_BYTES: usize = 16 << 10;

/// After a command has ended, a pipe can hold no more than this of its output.
const PIPE_BYTES: usize = 1 << 20;

/// The exit code of a command that ran out of time, as `timeout` gives it.
const TIMED_OUT: i32 = 124;

const TOO_LATE: &str = "The command ended while the user was deciding on its connection.";

/// Keeps programs from paging, colouring and drawing for a person who is not there.
const ENVIRONMENT: [(&str, &str); 5] =
    [("TERM", "dumb"), ("NO_COLOR", "1"), ("PAGER", "cat"), ("GIT_PAGER", "cat"), ("GH_PAGER", "cat")];

/// A command to start.
pub(crate) struct Launch<'a> {
    pub script: &'a str,
    pub cwd: &'a Path,
    pub terminal: bool,
    pub timeout: Option<Duration>,
    pub context: CallContext<'a>,
    pub holds_connections: bool,
}

/// When a command is stopped, and the words that say why.
struct Bounds {
    /// The call's own limit, which stands still while a person is asked, and the policy's, which does not.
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

    fn time(&self, held: &Held) -> Option<(Duration, &String)> {
        let limits = self.times.iter().zip([held.time_asking(), Duration::ZERO]);
        limits
            .filter_map(|(limit, more)| limit.as_ref().map(|(time, why)| (time.saturating_add(more), why)))
            .min()
    }
}

pub(crate) struct Session {
    pub script: String,
    cwd: PathBuf,
    pub has_terminal: bool,
    shared: Arc<Shared>,
}

struct Shared {
    child: Child,
    held: Arc<Held>,
    /// The reading end of a pipe, or the master of a terminal. Never blocks.
    stream: File,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    news: News,
    live: Vec<u8>,
}

/// What has happened since the last look.
#[derive(Default)]
pub(crate) struct News {
    pub output: Capture,
    /// Absent while the command runs.
    pub exit_code: Option<i32>,
    /// Why ambit ended it.
    pub stopped: Option<String>,
}

impl Session {
    pub fn start(run: &Run, launch: &Launch<'_>) -> Result<Self, Error> {
        let failed = |error: io::Error| Error::Host(format!("cannot set up the command's output: {error}"));
        let (pipe, stdio) = streams(launch.terminal).map_err(failed)?;
        let mut call = Call::new(Program::Script(launch.script.into()), launch.cwd, stdio);
        call.env = ENVIRONMENT.map(|(name, value)| (name.into(), value.into())).into();
        (call.approved, call.widenings) = (launch.context.approved, widenings(launch.context.given));
        let held = Arc::new(Held::default());
        call.ticket = launch.holds_connections.then(|| held.ticket());
        let mut child = run.spawn(call)?;

        let bounds = Bounds::new(child.limits(), launch.timeout);
        let stream = pipe
            .or_else(|| child.take_terminal())
            .ok_or_else(|| failed(io::ErrorKind::NotConnected.into()))?;
        fcntl(&stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(|errno| failed(errno.into()))?;
        let shared = Arc::new(Shared {
            child,
            held,
            stream: stream.into(),
            state: Mutex::default(),
            ended: Condvar::new(),
        });
        let pump = shared.clone();
        thread::Builder::new().spawn(move || pump.pump(bounds)).map_err(failed)?;
        Ok(Self {
            script: launch.script.into(),
            cwd: launch.cwd.into(),
            has_terminal: launch.terminal,
            shared,
        })
    }

    /// The names of the rules that have matched so far.
    pub fn rules(&self) -> Vec<String> {
        self.shared.child.rules()
    }

    /// The refusals that the command's output shows.
    pub fn explain(&self, run: &Run, output: &str) -> Vec<Report> {
        let mut reports = run.explain(output, &self.cwd);
        reports.retain(|report| !self.shared.child.had_access(report));
        reports
    }

    /// Waits until the command ends, the time is up or the call is cancelled.
    pub fn wait(&self, time: Duration, context: CallContext<'_>) -> News {
        let (start, mut time) = (Instant::now(), time);
        let mut state = self.shared.state();
        loop {
            let whole = whole_characters(&state.live);
            let live: Vec<u8> = state.live.drain(..whole).collect();
            let left = time.saturating_sub(start.elapsed());
            let news = match state.news.exit_code {
                exit_code @ Some(_) => {
                    Some(std::mem::replace(&mut state.news, News { exit_code, ..News::default() }))
                }
                None if left.is_zero() => {
                    Some(News { output: state.news.output.take_whole_characters(), ..News::default() })
                }
                None => None,
            };
            let cancel = state.news.stopped.is_none() && context.cancelled.load(Ordering::Relaxed);
            drop(state);
            if !live.is_empty() {
                (context.on_output)(&String::from_utf8_lossy(&live));
            }
            if let Some(news) = news {
                return news;
            }
            if cancel {
                self.shared.stop("The user interrupted the command.".into());
                time = start.elapsed() + Duration::from_secs(1);
            }
            let asked = Instant::now();
            if self.shared.held.ask(context) {
                self.shared.state().news.stopped.get_or_insert(TOO_LATE.into());
            }
            time += asked.elapsed();
            let waited = self.shared.ended.wait_timeout_while(self.shared.state(), left.min(TICK), |state| {
                state.news.exit_code.is_none()
            });
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Types on the command's terminal. Returns how many bytes it would not take in the time given.
    pub fn type_in(&self, mut bytes: &[u8], time: Duration, context: CallContext<'_>) -> usize {
        let start = Instant::now();
        while !bytes.is_empty() && start.elapsed() < time && !context.cancelled.load(Ordering::Relaxed) {
            match (&self.shared.stream).write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && self.is_running() => {
                    thread::sleep(TICK)
                }
                Err(_) => break,
            }
        }
        bytes.len()
    }

    pub fn interrupt(&self) {
        self.shared.child.signal(nix::libc::SIGINT);
    }

    pub fn is_running(&self) -> bool {
        self.shared.state().news.exit_code.is_none()
    }
}

/// Our end of the command's output, unless it gets a terminal, and its own streams.
fn streams(terminal: bool) -> io::Result<(Option<OwnedFd>, Stdio)> {
    if terminal {
        return Ok((None, Stdio::Terminal { rows: 40, columns: 120 }));
    }
    let (reader, writer) = io::pipe()?;
    Ok((
        Some(reader.into()),
        Stdio::Files([File::open("/dev/null")?.into(), writer.try_clone()?.into(), writer.into()]),
    ))
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_running() {
            self.shared.child.kill();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn stop(&self, why: String) {
        self.state().news.stopped.get_or_insert(why);
        self.child.kill();
    }

    fn pump(&self, mut bounds: Bounds) {
        let (start, mut buffer) = (Instant::now(), vec![0; 64 << 10]);
        let (mut open, mut total, mut timed_out) = (true, 0, false);
        let exit = loop {
            let left = bounds.time(&self.held).map(|(time, _)| time.saturating_sub(start.elapsed()));
            let mut fds =
                [self.child.as_fd(), self.stream.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let timeout = left.map_or(PollTimeout::NONE, |left| {
                (left + Duration::from_millis(1)).try_into().unwrap_or(PollTimeout::MAX)
            });
            let _ = poll(&mut fds[..1 + usize::from(open)], timeout);
            let exit = if fds[0].any() == Some(false) { None } else { self.child.try_wait() };

            // What the command wrote before it ended is in the pipe by now. More can only come from a child.
            let mut wanted = if exit.is_some() { PIPE_BYTES } else { 1 };
            while open && wanted > 0 {
                let count = self.read(&mut buffer, &mut open);
                let room = bounds.bytes.as_ref().map_or(u64::MAX, |(bytes, _)| bytes.saturating_sub(total));
                self.keep(&buffer[..count.min(room.try_into().unwrap_or(usize::MAX))]);
                total += count as u64;
                wanted = if count == 0 { 0 } else { wanted.saturating_sub(count) };
            }
            let too_much =
                bounds.bytes.as_ref().filter(|(bytes, _)| total > *bytes).map(|(_, why)| why.clone());
            let too_long =
                bounds.time(&self.held).filter(|(time, _)| exit.is_none() && start.elapsed() >= *time);
            let too_long = too_long.map(|(_, why)| why.clone());
            if too_long.is_some() {
                (timed_out, bounds.times) = (true, [None, None]);
            }
            if let Some(why) = too_much.or(too_long) {
                self.stop(why);
            }
            if let Some(exit) = exit {
                break exit;
            }
        };
        self.held.end();
        self.state().news.exit_code = Some(match exit {
            _ if timed_out => TIMED_OUT,
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
        });
        self.ended.notify_all();

        // A server that the command left behind would die of a closed pipe at its next line of output.
        while open {
            let _ = poll(&mut [PollFd::new(self.stream.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            self.read(&mut buffer, &mut open);
        }
    }

    /// Reads what is there. A terminal reports its end as an error.
    fn read(&self, buffer: &mut [u8], open: &mut bool) -> usize {
        let result = (&self.stream).read(buffer);
        *open = match &result {
            Ok(count) => *count > 0,
            Err(error) => matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
        };
        result.unwrap_or(0)
    }

    fn keep(&self, bytes: &[u8]) {
        let mut state = self.state();
        state.news.output.push(bytes);
        state.live.extend_from_slice(&bytes[bytes.len().saturating_sub(LIVE_BYTES)..]);
        let excess = state.live.len().saturating_sub(LIVE_BYTES);
        state.live.drain(..excess);
    }
}
