//! Takes a snapshot of the workspace before and after each turn, so that the turn can be undone.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ambit_agent::{Opening, Task};
use ambit_checkpoint::{Checkpoint, Checkpoints, HEARTBEAT, Limits, Scope};
use ambit_log::OrLog;
use ambit_policy::model::Key;
use ambit_policy::{Access, BoundPolicy, PER_SANDBOX_FOLDERS};
use ambit_protocol::{CallContext, Fact, Middleware, ToolCall, ToolResult, Toolbox, lock, one_line, text_of};
use ambit_sandbox::{Host, Run};
use anyhow::Result;

/// How long the snapshot waits, so that it does not compete with the first request for the processor.
const DELAY: Duration = Duration::from_millis(3);

/// The barrier of the turn that is running, if that turn can write.
#[derive(Clone, Default)]
pub struct CurrentSnapshot(Arc<Mutex<Option<Arc<SnapshotBarrier>>>>);

/// Blocks calls that may write until the snapshot, which is taken in the background, is complete.
struct SnapshotBarrier {
    all: Checkpoints,
    label: String,
    state: Mutex<State>,
    opened: Condvar,
    started: AtomicBool,
    cancelled: AtomicBool,
}

#[derive(Default)]
struct State {
    is_open: bool,
    taken: Option<Checkpoint>,
    warning: Option<String>,
    /// How many calls are running whose changes count as the turn's.
    running: usize,
}

impl SnapshotBarrier {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Starts the snapshot, unless that has been done.
    fn start(self: &Arc<Self>) {
        if self.started.swap(true, Ordering::Relaxed) {
            return;
        }
        let own = Arc::clone(self);
        let take = move || own.open(own.all.begin(&own.label, &own.cancelled).map_err(Into::into));
        if let Err(error) = std::thread::Builder::new().spawn(take) {
            self.open(Err(error.into()));
        }
    }

    fn tick(self: &Arc<Self>) {
        self.start();
        if let Some(checkpoint) = self.state().taken.as_ref().filter(|checkpoint| checkpoint.is_used()) {
            self.all.mark_alive(checkpoint).or_log("note that the turn still runs");
        }
    }

    fn open(&self, taken: Result<Checkpoint>) {
        let mut state = self.state();
        state.warning = match &taken {
            Ok(checkpoint) => checkpoint.too_large.as_ref().map(|path| {
                format!("Undo does not cover {path}, which is too large for a checkpoint or for the free disk space.")
            }),
            Err(error) => Some(format!("This turn cannot be undone: {error}")),
        };
        (state.taken, state.is_open) = (taken.ok(), true);
        self.opened.notify_all();
    }

    /// If the call `only_waits`, what changes meanwhile cannot be told from the user's own edits.
    fn pass(
        self: &Arc<Self>,
        cancelled: &AtomicBool,
        only_waits: bool,
        write: impl FnOnce() -> ToolResult,
    ) -> ToolResult {
        self.start();
        let mut state = self.state();
        while !state.is_open {
            if cancelled.load(Ordering::Relaxed) {
                self.cancelled.store(true, Ordering::Relaxed);
                return ToolResult::error("Nothing was run.");
            }
            let waited = self.opened.wait_timeout(state, Duration::from_millis(20));
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        if let Some(Err(error)) = state.taken.as_mut().map(|checkpoint| self.all.mark_used(checkpoint)) {
            (state.taken, state.warning) = (None, Some(format!("This turn cannot be undone: {error}")));
        }
        let warning = state.warning.take();
        match &mut state.taken {
            Some(checkpoint) if !only_waits => checkpoint.work(),
            None if warning.is_some() => {
                self.all.mark_missed(&self.label).or_log("note a missed checkpoint");
            }
            _ => {}
        }
        state.running += usize::from(!only_waits);
        drop(state);

        let mut result = write();
        let state = &mut *self.state();
        state.running -= usize::from(!only_waits);
        if let Some(checkpoint) = state.taken.as_mut().filter(|_| state.running == 0) {
            checkpoint.rest();
        }
        result.facts.extend(warning.map(|message| Fact::Warning { message }));
        result
    }
}

impl Middleware for CurrentSnapshot {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        if inner.only_reads(call) || call.name == "update_plan" {
            return inner.run(call, context);
        }
        let barrier = lock(&self.0).clone();
        match barrier {
            Some(barrier) => barrier.pass(context.cancelled, only_waits(call), || inner.run(call, context)),
            None => inner.run(call, context),
        }
    }
}

/// Whether a call only polls a command that runs in the background, or waits for the user's answer.
fn only_waits(call: &ToolCall) -> bool {
    let types_nothing = |arguments: serde_json::Value| arguments["chars"].as_str().is_none_or(str::is_empty);
    call.name == "request_permission"
        || call.name == "write_stdin" && serde_json::from_str(&call.arguments).is_ok_and(types_nothing)
}

impl CurrentSnapshot {
    /// Arranges for a turn's snapshot to be taken in the background, if the turn could change files.
    pub fn begin(&self, opening: &Opening, run: &Run, all: Option<Checkpoints>) {
        *lock(&self.0) = None;
        let (Task::Message(content), Some(all)) = (&opening.task, all) else { return };
        let can_ask = opening.prefix.tools.iter().any(|tool| tool.name == "request_permission");
        if !can_ask && !may_write(run.policy(), run.host()) {
            return;
        }
        let (label, (state, opened, started, cancelled)) =
            (one_line(ambit_protocol::as_typed(&text_of(content)), 60), Default::default());
        let barrier = Arc::new(SnapshotBarrier { all, label, state, opened, started, cancelled });
        let weak = Arc::downgrade(&barrier);
        *lock(&self.0) = Some(barrier);
        tokio::spawn(async move {
            tokio::time::sleep(DELAY).await;
            while weak.upgrade().map(|barrier| barrier.tick()).is_some() {
                tokio::time::sleep(HEARTBEAT).await;
            }
        });
    }

    /// Runs `write` once the snapshot is complete.
    pub fn pass(&self, cancelled: &AtomicBool, write: impl FnOnce() -> ToolResult) -> ToolResult {
        let barrier = lock(&self.0).clone();
        match barrier {
            Some(barrier) => barrier.pass(cancelled, false, write),
            None => write(),
        }
    }

    /// Ends the turn, and returns its checkpoint if a call could have written. Otherwise this does not wait for the
    /// snapshot, which goes on in the background and saves the next turn some work.
    pub fn take_used(&self, run: &Run) -> Option<Checkpoint> {
        let barrier = lock(&self.0).take()?;
        let mut checkpoint = barrier.state().taken.take().filter(Checkpoint::is_used)?;
        (checkpoint.approved, checkpoint.commits) = (run.approved_writes(), run.written_commits());
        Some(checkpoint)
    }
}

/// Notes a turn with checkpoints switched off, so that the undo of an earlier turn can say that it skips this one.
pub fn mark_missed(opening: &Opening, thread: &str, host: &Host) {
    if let Task::Message(content) = &opening.task {
        Checkpoints::mark_switched_off(
            host.state(),
            thread,
            host.workspace(),
            &one_line(&text_of(content), 60),
        )
        .or_log("note a turn without a checkpoint");
    }
}

/// The folders that checkpoints cover under `policy`. The caller adds the grants and the keys.
pub fn scope(policy: &BoundPolicy, host: &Host) -> Scope {
    let variables = policy.variables();
    let scratch = ["TMP", "CACHE"].into_iter().filter_map(|name| variables.path(name));
    let apart = scratch.chain(PER_SANDBOX_FOLDERS.iter().map(Path::new)).map(PathBuf::from).collect();
    let is_writable = |path: &&Path| policy.base().check(Access::Write(path)).is_allowed();
    let git = variables.path("GIT_COMMON_DIR").filter(|path| !path.starts_with(host.workspace()));
    let of_rules =
        policy.rules().flat_map(|rule| rule.permissions.grants()).filter(|(key, _)| *key == Key::Write);
    let of_rules =
        of_rules.flat_map(|(_, entry)| entry.value.paths(variables)).map(|pattern| pattern.split().0);
    let mut folders = policy.base().writable_trees().to_vec();
    folders.extend(git.filter(is_writable).map(PathBuf::from).into_iter().chain(of_rules));
    let (workspace, limits) = (host.workspace().to_owned(), Limits::default());
    Scope { workspace, folders, grants: Vec::new(), apart, keys: Vec::new(), limits }
}

/// Whether a call might write to the workspace or to another lasting folder without an approval.
fn may_write(policy: &BoundPolicy, host: &Host) -> bool {
    let overlaps = |root: &Path| root.starts_with(host.workspace()) || host.workspace().starts_with(root);
    policy.base().fs.write.entries().any(|entry| overlaps(&entry.value.split().0))
        || !policy.base().writable_trees().is_empty()
        || policy
            .policy()
            .rules()
            .iter()
            .any(|rule| rule.permissions.grants().any(|(key, _)| key == Key::Write))
}
