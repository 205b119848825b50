//! A checkpoint around each turn, and going back to one between turns.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ambit_agent::{Frontend, Opening, Task, warn};
use ambit_checkpoint::{Checkpoint, Checkpoints, Conflicts, Direction, Limits, Plan, Scope};
use ambit_policy::model::Key;
use ambit_policy::{BoundPolicy, Grant};
use ambit_protocol::{CallContext, Fact, ToolCall, ToolResult, Toolbox, Wrapper, lock, one_line, text_of};
use ambit_sandbox::Host;
use anyhow::{Context, Result, ensure};

use super::Session;

const PARTIAL: &str = "The workspace holds over 1 GiB that git does not ignore, so undo covers only part of it. \
    List data and build folders in .gitignore.";

/// Holds back a turn's first call that may write until the checkpoint has been taken.
#[derive(Default)]
pub struct Gate {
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
    /// Commands that have outlived their calls.
    lingering: BTreeSet<u64>,
}

impl Gate {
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

    /// Does something that may write, once the checkpoint is there.
    pub fn pass(&self, cancelled: &AtomicBool, write: impl FnOnce() -> ToolResult) -> ToolResult {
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

    /// Takes the snapshot after the turn. If nothing may have written, one from before that is still being
    /// taken is not waited for: it goes on, and spares the next turn the work.
    pub(super) async fn close(&self, frontend: &mut dyn Frontend) {
        let taken = self.state().taken.take();
        let Some((all, checkpoint)) = taken.filter(|(_, checkpoint)| checkpoint.is_used()) else { return };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || all.end(checkpoint)).await {
            warn(frontend, format!("the checkpoint after the turn failed: {error}"));
        }
    }
}

impl Wrapper for Gate {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        if inner.only_reads(call) || call.name == "update_plan" {
            return inner.run(call, context);
        }
        self.pass(context.cancelled, || inner.run(call, context))
    }
}

impl Session {
    /// Begins the checkpoint for a turn in the background, if the turn could change the workspace.
    pub(super) fn checkpoint(&self, opening: &Opening) -> Option<Arc<Gate>> {
        let (Task::Message(content), Ok(all)) = (&opening.task, self.checkpoints()) else { return None };
        let can_ask = opening.prefix.tools.iter().any(|tool| tool.name == "request_permission");
        if !can_ask && !may_write(self.run.policy(), self.run.host()) {
            return None;
        }
        let (label, gate) = (one_line(&text_of(content), 60), Arc::new(Gate::default()));
        let opener = Arc::clone(&gate);
        let started = std::thread::Builder::new().spawn(move || {
            let taken = all.begin(&label, &opener.cancelled);
            opener.open(taken.map(|checkpoint| (all, checkpoint)).map_err(Into::into));
        });
        if let Err(error) = started {
            gate.open(Err(error.into()));
        }
        Some(gate)
    }

    fn checkpoints(&self) -> Result<Checkpoints> {
        ensure!(!self.ephemeral, "--ephemeral keeps no checkpoints");
        let is_on = self.setup.config.checkpoints != Some(false);
        ensure!(is_on, "checkpoints are switched off by `checkpoints = false` in config.toml");
        let agent = self.agent.as_ref().context("no turn has been taken yet")?;
        let grants = vec![self.run.real_grant()];
        Ok(checkpoints(agent.id(), self.run.host(), grants, self.setup.secrets().keys()))
    }

    /// What an undo or a redo would change. The error says why there is nothing to do.
    pub fn plan_undo(&self, direction: Direction) -> Result<Plan> {
        Ok(self.checkpoints()?.plan(direction)?)
    }

    /// Carries a plan out, and has the model told at its next turn. Returns a line for the user.
    pub fn undo(&mut self, plan: &Plan, conflicts: Conflicts) -> Result<String> {
        let reverted = self.checkpoints()?.apply(plan, conflicts)?;
        self.agent.iter_mut().try_for_each(|agent| agent.note_undo(reverted.notice.clone()))?;
        ensure!(reverted.complete, reverted.summary);
        Ok(reverted.summary)
    }

    /// A unified diff of what the thread has changed.
    pub fn diff(&self) -> Result<String> {
        if self.agent.is_none() {
            return Ok(String::new());
        }
        Ok(self.checkpoints()?.diff()?)
    }
}

/// A thread's checkpoints, bounded by grants that name real paths.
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
