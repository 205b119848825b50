//! The checkpoints of one thread: taking them around its turns, and reverting to them.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use crate::compare::differences;
use crate::history::{History, Line, Root, Step};
use crate::listing::name;
use crate::plan::SkipReason;
use crate::stat::{Time, now};
use crate::store::{self, Store};
use crate::{Conflicts, Direction, Error, Plan, Scope, diff, prune, restore, snapshot};

/// The checkpoints of one thread in one workspace. The caller holds that thread's journal.
pub struct Checkpoints {
    folder: PathBuf,
    history: History,
    scope: Scope,
}

/// The snapshot before a turn, and when the turn's calls ran.
pub struct Checkpoint {
    /// Files were left out because the workspace as a whole is too large.
    pub partial: bool,
    began: Time,
    before: Root,
    /// The intervals in which calls ran. The last is open while a call runs.
    busy: Vec<(Time, Time)>,
}

/// The result of an undo or a redo.
pub struct Reverted {
    /// For the user.
    pub summary: String,
    /// For the model.
    pub notice: String,
    /// Whether every path could be changed. If not, trying again does the rest.
    pub complete: bool,
}

impl Checkpoint {
    /// Whether a call that may write has run.
    pub fn is_used(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Records that no call is running, so that later changes are attributed to someone else.
    pub fn rest(&mut self) {
        self.busy.last_mut().into_iter().for_each(|(_, end)| *end = now().min(*end));
    }
}

impl Checkpoints {
    /// Nothing is read or made until a checkpoint is.
    pub fn new(state: &Path, thread: &str, mut scope: Scope) -> Self {
        let folder = store::folder(state, &scope.workspace);
        scope.apart.push(state.to_owned());
        Self { history: History::new(&folder, thread), folder, scope }
    }

    fn open(&self) -> Result<Store, Error> {
        Store::open(&self.folder, &self.scope.workspace, &AtomicBool::new(false))
    }

    fn snapshot(&self, store: &mut Store, like: &[Root]) -> Result<Root, Error> {
        Ok(snapshot::take(store, &self.scope, like, &AtomicBool::new(false))?.root)
    }

    /// Takes the snapshot before a turn. `label` identifies the turn to the user.
    pub fn begin(&self, label: &str, cancelled: &AtomicBool) -> Result<Checkpoint, Error> {
        let mut store = Store::open(&self.folder, &self.scope.workspace, cancelled)?;
        let began = now();
        let snapshot::Snapshot { root: before, partial } =
            snapshot::take(&mut store, &self.scope, &[], cancelled)?;
        self.history.append(&Line::Begin { step: began, before, label: label.into(), direction: None })?;
        Ok(Checkpoint { partial, began, before, busy: Vec::new() })
    }

    /// Notes that a call which may write is about to run.
    pub fn work(&self, checkpoint: &mut Checkpoint) -> Result<(), Error> {
        if !checkpoint.is_used() {
            self.history.append(&Line::Write { step: checkpoint.began })?;
        }
        if checkpoint.busy.last().is_none_or(|(_, end)| *end < Time::MAX) {
            checkpoint.busy.push((now(), Time::MAX));
        }
        Ok(())
    }

    /// Takes the snapshot after a turn, if the turn may have written, and prunes the store if that is due.
    pub fn end(&self, checkpoint: Checkpoint) -> Result<(), Error> {
        if !checkpoint.is_used() {
            return Ok(());
        }
        let (Checkpoint { began: step, before, busy, .. }, mut store) = (checkpoint, self.open()?);
        let after = self.snapshot(&mut store, &[before])?;
        let changed = !differences(&mut store.pack, before, after)?.is_empty();
        self.history.append(&Line::End { step, after, changed, busy, reverted: None })?;
        prune::if_due(&mut store, &self.scope.limits)
    }

    /// What an undo or a redo would do now.
    pub fn plan(&self, direction: Direction) -> Result<Plan, Error> {
        let step = self.history.next(direction)?;
        Ok(self.plan_in(&mut self.open()?, direction, &step)?.0)
    }

    fn plan_in(&self, store: &mut Store, direction: Direction, step: &Step) -> Result<(Plan, Root), Error> {
        let like: Vec<Root> = step.after.into_iter().chain([step.before]).collect();
        if !like.iter().all(|root| store.pack.has(&root.0)) {
            return Err(Error::Pruned);
        }
        let present = self.snapshot(store, &like)?;
        Ok((Plan::new(&mut store.pack, &self.scope, direction, step, present)?, present))
    }

    /// Carries out `shown`, if it is still what would be done. This is itself a step, so it can be reverted.
    pub fn apply(&self, shown: &Plan, conflicts: Conflicts) -> Result<Reverted, Error> {
        let (direction, mut store) = (shown.direction, self.open()?);
        let target = self.history.next(direction)?;
        let (mut plan, before) = self.plan_in(&mut store, direction, &target)?;
        match conflicts {
            _ if !plan.agrees_with(shown) => return Err(Error::Outdated),
            Conflicts::Refuse if plan.has_conflicts() => return Err(Error::Conflicts),
            Conflicts::Keep => {
                let kept = plan.changes.extract_if(.., |_, change| change.conflict.is_some());
                plan.left.extend(kept.map(|(path, _)| (path, SkipReason::Kept)));
            }
            Conflicts::Refuse | Conflicts::Overwrite => {}
        }
        // Verify the old and the current contents before touching anything, because the store is about to hold the
        // only copy.
        let entries = plan.changes.values().flat_map(|change| change.now.iter().chain(&change.wanted));
        entries
            .filter_map(|entry| entry.content.ok())
            .try_for_each(|hash| store.pack.read(&hash).map(drop))?;
        store.pack.sync()?;

        let (step, label) = (now(), target.label.clone());
        self.history.append(&Line::Begin { step, before, label, direction: Some(direction) })?;
        self.history.append(&Line::Write { step })?;
        let mut problems = Vec::new();
        for (path, cause) in restore::restore(&mut store.pack, &self.scope, &plan.changes, target.before)? {
            problems.push(format!("cannot change {}: {cause}", name(&path)));
            plan.changes.remove(&path);
            plan.left.insert(path, SkipReason::Failed);
        }
        let (reverted, changed) = (problems.is_empty().then_some(target.began), !plan.changes.is_empty());
        let ended = self.snapshot(&mut store, &[before, target.before]).and_then(|after| {
            self.history.append(&Line::End { step, after, changed, busy: Vec::new(), reverted })
        });
        problems.truncate(20);
        problems.extend(ended.err().map(|error| error.to_string()));

        let (count, verb) =
            (plan.changes.len(), if direction == Direction::Undo { "Undid" } else { "Redid" });
        let mut summary =
            format!("{verb} the turn: {count} path{} changed.", if count == 1 { "" } else { "s" });
        summary.extend(problems.iter().map(|problem| format!("\n{problem}")));
        Ok(Reverted { summary, notice: plan.notice(), complete: problems.is_empty() })
    }

    /// A unified diff of the files that the thread has changed, from before it did so until now.
    pub fn diff(&self) -> Result<String, Error> {
        let mut steps = self.history.steps()?;
        steps.retain(|step| step.changed);
        let Some(last) = steps.last().cloned() else { return Ok(String::new()) };
        let mut store = self.open()?;
        steps.retain(|step| step.after.iter().chain([&step.before]).all(|root| store.pack.has(&root.0)));
        if steps.is_empty() {
            return Err(Error::Pruned);
        }
        let like = Some(last.after.unwrap_or(last.before)).filter(|root| store.pack.has(&root.0));
        let present = self.snapshot(&mut store, like.as_slice())?;
        diff::unified(&mut store.pack, &steps, present)
    }
}
