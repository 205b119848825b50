//! Takes a snapshot of the workspace before and after each turn, so that the turn can be undone.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ambit_agent::{Frontend, Opening, Task, warn};
use ambit_checkpoint::{Checkpoint, Checkpoints, Limits, Scope};
use ambit_policy::model::Key;
use ambit_policy::{BoundPolicy, Grant};
use ambit_protocol::{CallContext, Fact, Middleware, ToolCall, ToolResult, Toolbox, lock, one_line, text_of};
use ambit_sandbox::{Host, Run};
use anyhow::Result;

const PARTIAL: &str = "The workspace holds over 1 GiB that git does not ignore, so undo covers only part of it. \
    List data and build folders in .gitignore.";

/// The barrier of the turn that is running, if that turn can write.
#[derive(Clone, Default)]
pub struct CurrentSnapshot(Arc<Mutex<Option<Arc<SnapshotBarrier>>>>);

/// Blocks calls that may write until the snapshot, which is taken in the background, is complete.
#[derive(Default)]
struct SnapshotBarrier {
    state: Mutex<State>,
    opened: Condvar,
    cancelled: AtomicBool,
}

#[derive(Default)]
struct State {
    is_open: bool,
    taken: Option<(Checkpoints, Checkpoint)>,
    warning: Option<String>,
    running: usize,
    /// The ids of commands that are still running after their calls returned.
    lingering: BTreeSet<u64>,
}

impl SnapshotBarrier {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn open(&self, taken: Result<(Checkpoints, Checkpoint)>) {
        let mut state = self.state();
        state.warning = match &taken {
            Ok((_, checkpoint)) => checkpoint.partial.then(|| PARTIAL.into()),
            Err(error) => Some(format!("This turn cannot be undone: {error}")),
        };
        (state.taken, state.is_open) = (taken.ok(), true);
        self.opened.notify_all();
    }

    fn pass(&self, cancelled: &AtomicBool, write: impl FnOnce() -> ToolResult) -> ToolResult {
        let mut state = self.state();
        while !state.is_open {
            if cancelled.load(Ordering::Relaxed) {
                self.cancelled.store(true, Ordering::Relaxed);
                return ToolResult::error("Nothing was run.");
            }
            let waited = self.opened.wait_timeout(state, Duration::from_millis(20));
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        if let Some(Err(error)) = state.taken.as_mut().map(|(all, checkpoint)| all.work(checkpoint)) {
            (state.taken, state.warning) = (None, Some(format!("This turn cannot be undone: {error}")));
        }
        state.running += 1;
        drop(state);

        let mut result = write();
        let state = &mut *self.state();
        state.running -= 1;
        for fact in &result.facts {
            match fact {
                Fact::Command { session: Some(id), exit_code: None, .. } => state.lingering.insert(*id),
                Fact::Command { session: Some(id), .. } => state.lingering.remove(id),
                _ => false,
            };
        }
        if let Some((_, checkpoint)) = &mut state.taken
            && state.running == 0
            && state.lingering.is_empty()
        {
            checkpoint.rest();
        }
        result.facts.extend(state.warning.take().map(|message| Fact::Warning { message }));
        result
    }
}

impl Middleware for CurrentSnapshot {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        if inner.only_reads(call) || call.name == "update_plan" {
            return inner.run(call, context);
        }
        self.pass(context.cancelled, || inner.run(call, context))
    }
}

impl CurrentSnapshot {
    /// Starts the snapshot for a turn in the background, if the turn could change the workspace.
    pub fn begin(&self, opening: &Opening, run: &Run, all: Option<Checkpoints>) {
        *lock(&self.0) = None;
        let (Task::Message(content), Some(all)) = (&opening.task, all) else { return };
        let can_ask = opening.prefix.tools.iter().any(|tool| tool.name == "request_permission");
        if !can_ask && !may_write(run.policy(), run.host()) {
            return;
        }
        let (label, barrier) = (one_line(&text_of(content), 60), Arc::new(SnapshotBarrier::default()));
        let opener = Arc::clone(&barrier);
        let started = std::thread::Builder::new().spawn(move || {
            let taken = all.begin(&label, &opener.cancelled);
            opener.open(taken.map(|checkpoint| (all, checkpoint)).map_err(Into::into));
        });
        if let Err(error) = started {
            barrier.open(Err(error.into()));
        }
        *lock(&self.0) = Some(barrier);
    }

    /// Runs `write` once the snapshot is complete.
    pub fn pass(&self, cancelled: &AtomicBool, write: impl FnOnce() -> ToolResult) -> ToolResult {
        let barrier = lock(&self.0).clone();
        match barrier {
            Some(barrier) => barrier.pass(cancelled, write),
            None => write(),
        }
    }

    /// Takes the snapshot after the turn. If no call could have written, this does not wait for the first
    /// snapshot, which goes on in the background and saves the next turn some work.
    pub async fn end(&self, frontend: &mut dyn Frontend) {
        let taken = lock(&self.0).as_ref().and_then(|barrier| barrier.state().taken.take());
        let Some((all, checkpoint)) = taken.filter(|(_, checkpoint)| checkpoint.is_used()) else { return };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || all.end(checkpoint)).await {
            warn(frontend, format!("the checkpoint after the turn failed: {error}"));
        }
    }
}

/// A thread's checkpoints, which cover only what `grants` allow. The grants must name real paths.
pub fn checkpoints(thread: &str, host: &Host, grants: Vec<Arc<Grant>>, keys: Vec<String>) -> Checkpoints {
    let git = ["GIT_DIR", "GIT_COMMON_DIR"].into_iter().filter_map(|name| host.variables().paths.get(name));
    let scope = Scope {
        workspace: host.workspace().to_owned(),
        grants,
        apart: git.flatten().cloned().collect(),
        keys,
        limits: Limits::default(),
    };
    Checkpoints::new(host.state(), thread, scope)
}

/// Whether a call might write anywhere in the workspace without an approval.
fn may_write(policy: &BoundPolicy, host: &Host) -> bool {
    let overlaps =
        |root: &std::path::Path| root.starts_with(host.workspace()) || host.workspace().starts_with(root);
    policy.base().fs.write.entries().any(|entry| overlaps(&entry.value.split().0))
        || policy
            .policy()
            .rules()
            .iter()
            .any(|rule| rule.permissions.grants().any(|(key, _)| key == Key::Write))
}
