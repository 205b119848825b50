//! A command and its output, from its start until somebody has seen it end.
//!
//! A command that outlasts its first tick gets a thread for its [`OutputReader`], so that it never blocks on a full pipe
//! and its limits hold between calls too.

mod environment;
mod held;
mod output;
mod screen;
mod table;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_protocol::{CallContext, lock};
use ambit_sandbox::{Call, Child, Error, Program, Report, Run, Stdio};
use ambit_secrets::Stream;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use self::environment::unattended;
use self::held::HeldConnections;
use self::output::OutputReader;
use self::screen::Screen;
pub(crate) use self::table::CommandTable;
use crate::capture::{Capture, whole_characters};
use crate::permission::widenings;

/// How often a waiting call looks for cancellation and passes output on for display.
pub(crate) const TICK: Duration = Duration::from_millis(20);

/// The most output that is passed on for display in one tick.
const LIVE_BYTES: usize = 16 << 10;

const TOO_LATE: &str = "The command ended while the user was deciding on its connection.";

/// The longest that a call waits for a command that it has interrupted, which is killed well before.
const MAX_STOP_TIME: Duration = Duration::from_secs(3);

/// The exit code of a command that the user interrupted, whatever its traps return.
const INTERRUPTED: i32 = 130;

/// A command to start.
pub(crate) struct Launch<'a> {
    pub script: &'a str,
    pub cwd: &'a Path,
    pub terminal: bool,
    pub timeout: Option<Duration>,
    pub context: CallContext<'a>,
    pub holds_connections: bool,
}

pub(crate) struct RunningCommand {
    pub script: String,
    cwd: PathBuf,
    pub has_terminal: bool,
    shared: Arc<Shared>,
    /// Redaction keeps state, because a secret may be split between two polls or two pieces of live output.
    polls: Mutex<Stream>,
    display: Mutex<Stream>,
}

/// The state that a command shares with its output reader.
struct Shared {
    pub child: Child,
    pub held: Arc<HeldConnections>,
    /// The reading end of a pipe, or the master of a terminal. Never blocks.
    pub stream: File,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    screen: Screen,
    exit_code: Option<i32>,
    stopped: Option<String>,
    /// The exit code to report in place of the command's own, because ambit has told it to end.
    imposed_code: Option<i32>,
    live: Vec<u8>,
}

/// What has happened since the last poll.
pub(crate) struct Update {
    pub output: Capture,
    /// Whether the command overwrote or erased some of its output.
    pub is_redrawn: bool,
    /// Absent while the command runs.
    pub exit_code: Option<i32>,
    /// Why ambit ended it.
    pub stopped: Option<String>,
}

impl RunningCommand {
    pub fn start(run: &Run, launch: &Launch<'_>) -> Result<Self, Error> {
        let failed = |error: io::Error| Error::Host(format!("cannot set up the command's output: {error}"));
        let (pipe, stdio) = streams(launch.terminal).map_err(failed)?;
        let mut call = Call::new(Program::Script(launch.script.into()), launch.cwd, stdio);
        (call.env, call.hides_script) = (unattended(run), true);
        (call.approved, call.widenings) = (launch.context.approved, widenings(launch.context.given));
        let held = Arc::new(HeldConnections::default());
        call.connect_approver = launch.holds_connections.then(|| held.approver());
        let mut child = run.spawn(call)?;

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
        let mut reader = OutputReader::new(shared.clone(), launch.timeout);
        if !reader.run_for(TICK) {
            thread::Builder::new().spawn(move || reader.run()).map_err(failed)?;
        }
        Ok(Self {
            script: launch.script.into(),
            cwd: launch.cwd.into(),
            has_terminal: launch.terminal,
            polls: Mutex::default(),
            display: Mutex::default(),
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
    pub fn wait(&self, time: Duration, context: CallContext<'_>) -> Update {
        let (start, mut time) = (Instant::now(), time);
        let mut state = self.shared.state();
        loop {
            let whole = whole_characters(&state.live);
            let live: Vec<u8> = state.live.drain(..whole).collect();
            let left = time.saturating_sub(start.elapsed());
            let exit_code = state.exit_code;
            let update = (exit_code.is_some() || left.is_zero()).then(|| {
                let (output, is_redrawn) = state.screen.take(exit_code.is_some());
                Update {
                    output,
                    is_redrawn,
                    exit_code,
                    stopped: state.stopped.take_if(|_| exit_code.is_some()),
                }
            });
            let cancel = state.imposed_code.is_none() && context.cancelled.load(Ordering::Relaxed);
            drop(state);
            let has_ended = update.as_ref().is_some_and(|update| update.exit_code.is_some());
            let live = lock(&self.display).push(context.secrets, &String::from_utf8_lossy(&live), has_ended);
            if !live.is_empty() {
                (context.on_output)(&live);
            }
            if let Some(update) = update {
                let redact = |text: &str| lock(&self.polls).push(context.secrets, text, has_ended);
                return Update { output: update.output.redacted(redact), ..update };
            }
            if cancel {
                self.shared.terminate(
                    nix::libc::SIGINT,
                    INTERRUPTED,
                    "The user interrupted the command.".into(),
                );
                time = start.elapsed() + MAX_STOP_TIME;
            }
            let asked = Instant::now();
            if self.shared.held.ask(context) {
                self.shared.state().stopped.get_or_insert(TOO_LATE.into());
            }
            time += asked.elapsed();
            let waited = self
                .shared
                .ended
                .wait_timeout_while(self.shared.state(), left.min(TICK), |state| state.exit_code.is_none());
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

    pub fn child(&self) -> &Child {
        &self.shared.child
    }

    pub fn is_running(&self) -> bool {
        self.shared.state().exit_code.is_none()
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

impl Drop for RunningCommand {
    fn drop(&mut self) {
        if self.is_running() {
            self.shared.child.terminate(nix::libc::SIGTERM);
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn kill(&self, why: String) {
        self.state().stopped.get_or_insert(why);
        self.child.kill();
    }

    /// Lets the command clean up before it is killed. Another thread waits for that, so that its output is still read.
    pub fn terminate(self: &Arc<Self>, signal: i32, exit_code: i32, why: String) {
        let mut state = self.state();
        if state.exit_code.is_some() || state.imposed_code.is_some() {
            return;
        }
        state.imposed_code = Some(exit_code);
        state.stopped.get_or_insert(why);
        drop(state);
        let shared = Arc::clone(self);
        let started = thread::Builder::new().spawn(move || shared.child.terminate(signal));
        if started.or_log("start a thread to end a command").is_none() {
            self.child.kill();
        }
    }

    pub fn end(&self, exit_code: i32) {
        self.held.end();
        let mut state = self.state();
        state.exit_code = state.imposed_code.or(Some(exit_code));
        self.ended.notify_all();
    }

    pub fn keep(&self, bytes: &[u8]) {
        let mut state = self.state();
        state.screen.push(bytes);
        state.live.extend_from_slice(bytes);
        if let Some(excess) = state.live.len().checked_sub(LIVE_BYTES).filter(|excess| *excess > 0) {
            // The rest of a word that is cut could be the end of a token, which no pattern would match.
            let word = state.live[excess..].iter().position(u8::is_ascii_whitespace).unwrap_or(0);
            state.live.drain(..excess + word);
        }
    }
}
