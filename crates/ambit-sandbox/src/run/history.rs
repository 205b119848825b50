//! Searches git's history for past versions of secret files, in the background of a turn.
//!
//! git runs in the shared sandbox like any command, so a protected file that appears meanwhile is quarantined. The
//! search therefore stops with the turn, before the user can edit, and the next turn resumes it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use ambit_log::OrLog;
use ambit_sandbox_common::lock;

use super::Run;
use super::sandboxes::Sandboxes;
use crate::git::{search_failure, search_history};
use crate::program::Launcher;

/// How long calls wait for one search.
const MAX_WAIT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(10);

const UNFINISHED: &str = "git's history is still being searched for secret files. Until that is done, output may \
    show their past values. The search goes on while turns run";

/// The number of hidden paths and the time of the last fetch. A change in either needs a new search.
type Stamp = (usize, Option<SystemTime>);

/// The search of one run's repositories. It adds to the secrets that [`Run::gather_hidden_values`] was given.
pub struct HistorySearch {
    run: Arc<Sandboxes>,
    keeps_progress: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The stamp of the last search that completed.
    searched: Option<Stamp>,
    running: Option<Running>,
    /// Whether a call has timed out waiting. Later calls do not wait until a search has ended.
    is_overdue: bool,
}

struct Running {
    stamp: Stamp,
    flags: Arc<Flags>,
    /// Receives whether the search completed.
    ended: Receiver<bool>,
}

#[derive(Default)]
struct Flags {
    stop: AtomicBool,
    /// Whether calls may be running. A rescan would disturb them, and each rescans for itself anyway.
    beside_calls: AtomicBool,
}

impl HistorySearch {
    /// Prepares a search without starting it. It writes no file unless `keeps_progress` is set.
    pub fn new(run: &Run, keeps_progress: bool) -> Self {
        Self { run: Arc::clone(&run.sandboxes), keeps_progress, state: Mutex::default() }
    }

    /// Starts a search, unless one is running or nothing has changed since the last.
    pub fn begin(&self) {
        self.begin_in(&mut lock(&self.state));
    }

    fn begin_in(&self, state: &mut State) {
        let context = &self.run.context;
        let fetched = context.host.variables().path("GIT_DIR").map(|folder| folder.join("FETCH_HEAD"));
        let fetched = fetched.and_then(|file| file.metadata().ok()?.modified().ok());
        let stamp = (self.run.state.secrets.files.all().len(), fetched);
        if state.running.is_some() || state.searched == Some(stamp) {
            return;
        }
        let flags = Arc::new(Flags { beside_calls: state.is_overdue.into(), ..Flags::default() });
        let (run, shared, keeps_progress) = (Arc::clone(&self.run), Arc::clone(&flags), self.keeps_progress);
        let (sender, ended) = mpsc::channel();
        let search = move || {
            let sandbox = |is_first| {
                // Without this, the protected files and the commits that the user has made would be blamed on git.
                if is_first {
                    run.before_own_command();
                }
                run.base().map(|base| base as Arc<dyn Launcher>)
            };
            let has_run_git =
                search_history(&run.context, &run.state.secrets, &shared.stop, keeps_progress, sandbox);
            let is_whole = !shared.stop.load(Ordering::Relaxed);
            if has_run_git && !shared.beside_calls.load(Ordering::Relaxed) {
                run.rescan(None);
            }
            sender.send(is_whole).or_log("announce the end of the history search");
        };
        match std::thread::Builder::new().spawn(search) {
            Ok(_) => state.running = Some(Running { stamp, flags, ended }),
            Err(error) => context.warn_once(search_failure(context.host.workspace(), &error)),
        }
    }

    /// Waits until the past values are known, or reports that they are not. Returns `false` if it was cancelled.
    pub fn wait(&self, cancelled: &AtomicBool) -> bool {
        let (state, start) = (&mut *lock(&self.state), Instant::now());
        self.begin_in(state);
        while let Some(running) = &state.running {
            match running.ended.recv_timeout(if state.is_overdue { Duration::ZERO } else { TICK }) {
                Err(RecvTimeoutError::Timeout) if state.is_overdue => break,
                Err(RecvTimeoutError::Timeout) if cancelled.load(Ordering::Relaxed) => return false,
                Err(RecvTimeoutError::Timeout) if start.elapsed() < MAX_WAIT => {}
                Err(RecvTimeoutError::Timeout) => {
                    running.flags.beside_calls.store(true, Ordering::Relaxed);
                    self.run.context.warn(UNFINISHED.into());
                    state.is_overdue = true;
                }
                _ => *state = State { searched: Some(running.stamp), ..State::default() },
            }
        }
        true
    }

    /// Ends the search. No call may be running.
    pub fn stop(&self) {
        let state = &mut *lock(&self.state);
        let Some(Running { stamp, flags, ended }) = state.running.take() else { return };
        flags.stop.store(true, Ordering::Relaxed);
        if ended.recv() == Ok(true) {
            *state = State { searched: Some(stamp), ..State::default() };
        }
        if flags.beside_calls.load(Ordering::Relaxed) {
            self.run.rescan(None);
        }
    }
}

impl Drop for HistorySearch {
    fn drop(&mut self) {
        self.stop();
    }
}
