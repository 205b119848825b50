//! The checkpoints of one thread: taking them around its turns, and reverting to them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::compare::{Lookup, differences};
use crate::git::{OthersCommits, Repositories, Role};
use crate::history::{History, Line, Root, Step};
use crate::listing::name;
use crate::pack::Pack;
use crate::plan::{Conflict, SkipReason};
use crate::scope::Protection;
use crate::snapshot::{Request, Snapshot};
use crate::stat::{Stat, Time, changed_in, now};
use crate::store::{self, Store};
use crate::watch::Watch;
use crate::{Conflicts, Direction, Error, Plan, Scope, diff, prune, restore, snapshot};

/// How often a turn calls [`Checkpoints::mark_alive`].
pub const HEARTBEAT: Duration = Duration::from_secs(2);

/// The checkpoints of one thread in one workspace. The caller holds that thread's journal.
pub struct Checkpoints {
    folder: PathBuf,
    pub(crate) history: History,
    scope: Scope,
}

/// The snapshot before a turn, and when the turn's calls ran.
pub struct Checkpoint {
    /// The first path that was left out for its size, fit to be shown.
    pub too_large: Option<String>,
    /// What approvals have let calls write. It is too late to copy it, but undo says if it has changed.
    pub approved: Vec<PathBuf>,
    /// The commits to which commands have moved branches, if all are known. Any other is someone else's.
    pub commits: Option<BTreeSet<String>>,
    folders: Vec<PathBuf>,
    watch: Watch,
    is_used: bool,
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
    /// Whether nothing stays but dependencies, build output and what may be the user's own.
    pub complete: bool,
}

impl Checkpoint {
    /// Whether a call that may write has run.
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    fn is_busy(&self) -> bool {
        self.busy.last().is_some_and(|(_, end)| *end == Time::MAX)
    }

    /// Records that a call is about to run, so that changes from now on are attributed to the turn.
    pub fn work(&mut self) {
        if !self.is_busy() {
            self.watch.drain(true);
            self.busy.push((now(), Time::MAX));
        }
    }

    /// Records that no call is running, so that later changes are attributed to someone else.
    pub fn rest(&mut self) {
        if self.is_busy() {
            self.busy.last_mut().into_iter().for_each(|(_, end)| *end = now());
            self.watch.drain(false);
        }
    }
}

impl Checkpoints {
    /// Nothing is read or made until a checkpoint is.
    pub fn new(state: &Path, thread: &str, mut scope: Scope) -> Self {
        let folder = store::folder(state, &scope.workspace);
        scope.apart.push(state.to_owned());
        Self { history: History::new(&folder, thread), folder, scope }
    }

    pub(crate) fn open(&self) -> Result<Store, Error> {
        Store::open(&self.folder, &self.scope.workspace, &AtomicBool::new(false))
    }

    /// What the thread's checkpoints in `workspace` cover beside it.
    pub fn folders(state: &Path, thread: &str, workspace: &Path) -> Result<BTreeSet<PathBuf>, Error> {
        let steps = History::new(&store::folder(state, workspace), thread).steps()?;
        Ok(steps.into_iter().flat_map(|step| step.folders).collect())
    }

    /// Whether the policy keeps the workspace's file `name` out of checkpoints.
    pub fn hides(&self, name: &Path) -> bool {
        self.scope.protection(name) == Protection::Hidden
    }

    /// Whether a step of the thread ended with the file at the absolute `path` as it is now, and stored it.
    pub fn has_stored(&self, path: &Path) -> bool {
        let find = || {
            let (name, steps) = (path.strip_prefix(&self.scope.workspace).ok()?, self.history.steps().ok()?);
            let (now, _) = Stat::at(rustix::fs::CWD, path.as_os_str()).ok()?;
            let mut store = steps.last().and_then(|_| self.open().ok())?;
            let mut stored = |after| Lookup::new(after).get(&mut store.pack, name).ok()?.ok()?;
            let mut entries = steps.iter().rev().filter_map(|step| stored(step.after?));
            entries.find(|entry| entry.content.is_ok() && entry.stat == now)
        };
        find().is_some()
    }

    fn snapshot(&self, store: &mut Store, folders: &[PathBuf], like: &[Root]) -> Result<Snapshot, Error> {
        let request = Request { folders, like, cancelled: &AtomicBool::new(false) };
        snapshot::take(store, &self.scope, &request, &mut Watch::default())
    }

    /// Takes the snapshot before a turn. `label` identifies the turn to the user.
    pub fn begin(&self, label: &str, cancelled: &AtomicBool) -> Result<Checkpoint, Error> {
        let mut store = Store::open(&self.folder, &self.scope.workspace, cancelled)?;
        let (began, folders, mut watch) = (now(), self.scope.real_folders(), Watch::start());
        let request = Request { folders: &folders, like: &[], cancelled };
        let Snapshot { root: before, too_large, .. } =
            snapshot::take(&mut store, &self.scope, &request, &mut watch)?;
        self.history.append(&Line::Begin {
            step: began,
            before,
            label: label.into(),
            direction: None,
            folders: folders.clone(),
            reverts_killed: false,
        })?;
        let too_large = too_large.map(|path| name(self.scope.short(&path)));
        let approved = Vec::new();
        Ok(Checkpoint {
            too_large,
            approved,
            commits: None,
            folders,
            watch,
            is_used: false,
            began,
            before,
            busy: Vec::new(),
        })
    }

    /// Notes that files may change from here on.
    pub fn mark_used(&self, checkpoint: &mut Checkpoint) -> Result<(), Error> {
        match std::mem::replace(&mut checkpoint.is_used, true) {
            true => Ok(()),
            false => self
                .history
                .append(&Line::Write { step: checkpoint.began })
                .and_then(|()| self.mark_alive(checkpoint)),
        }
    }

    /// Notes that the turn still runs. If it is killed, later commits are then known to be the user's.
    pub fn mark_alive(&self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let until = now().saturating_add((HEARTBEAT + HEARTBEAT / 4).as_nanos() as Time);
        self.history.append(&Line::Alive { step: checkpoint.began, until })
    }

    /// Notes that a turn is about to change files without a checkpoint, so that undo can say so.
    pub fn mark_missed(&self, label: &str) -> Result<(), Error> {
        self.history.append(&Line::Missed { step: now(), label: label.into() })
    }

    /// The same, where checkpoints are switched off. This makes no store for a thread that has none.
    pub fn mark_switched_off(state: &Path, thread: &str, workspace: &Path, label: &str) -> Result<(), Error> {
        let history = History::new(&store::folder(state, workspace), thread);
        if history.0.exists() {
            history.append(&Line::Missed { step: now(), label: label.into() })
        } else {
            Ok(())
        }
    }

    /// Takes the snapshot after a turn, if the turn may have written, and prunes the store if that is due.
    pub fn end(&self, mut checkpoint: Checkpoint) -> Result<(), Error> {
        if !checkpoint.is_used {
            return Ok(());
        }
        checkpoint.watch.drain(!checkpoint.is_busy());
        let Checkpoint { began: step, before, busy, folders, approved, commits, mut watch, .. } = checkpoint;
        let seen = std::mem::take(&mut watch.idle);
        drop(watch);
        let mut store = self.open()?;
        let after = self.snapshot(&mut store, &folders, &[before])?.root;
        let (mut repositories, mut changed, mut idle) =
            (Repositories::new(before, after), false, BTreeSet::new());
        let covered = || folders.iter().chain(&self.scope.apart).chain([&self.scope.workspace]);
        let writable = approved.iter().chain(&self.scope.folders);
        let outside = writable.map(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
        let outside = outside.filter(|path| !covered().any(|top| path.starts_with(top)));
        let outside: BTreeSet<String> = outside
            .filter(|path| changed_in(path, step..=Time::MAX))
            .map(|path| path.to_string_lossy().into())
            .collect();
        changed |= !outside.is_empty();
        let (mut others, mut theirs) = (BTreeSet::new(), OthersCommits::default());
        let all = differences(&mut store.pack, before, after)?;
        for found in &all {
            if let Some(commits) = &commits {
                let branch = repositories.branch_of_others(&mut store.pack, found, commits, &mut theirs)?;
                others.extend(branch.map(|path| path.to_string_lossy().into()));
            }
            changed = changed || repositories.matters(&mut store.pack, found)?;
            if self.scope.workspace.join(&found.path).ancestors().any(|path| seen.contains(path)) {
                idle.insert(found.path.to_string_lossy().into());
            }
        }
        for found in &all {
            if theirs.changed(&self.scope.workspace.join(&found.path))
                && repositories.locate(&mut store.pack, &found.path)?.is_none()
            {
                others.insert(found.path.to_string_lossy().into());
            }
        }
        self.history.append(&Line::End {
            step,
            after,
            changed,
            busy,
            reverted: None,
            idle,
            outside,
            others,
            ended: Some(now()),
        })?;
        prune::if_due(&mut store, &self.scope.limits)
    }

    /// The step that an undo or a redo would revert.
    fn next(&self, direction: Direction) -> Result<Step, Error> {
        if let Some(step) = self.history.next(direction)? {
            return Ok(step);
        }
        let skipped = self.history.skipped(0)?.into_iter().next().filter(|_| direction == Direction::Undo);
        Err(Error::Nothing(direction, skipped.map(|turn| format!(", skipping {turn}")).unwrap_or_default()))
    }

    /// What an undo or a redo would do now.
    pub fn plan(&self, direction: Direction) -> Result<Plan, Error> {
        let step = self.next(direction)?;
        let mut plan = self.plan_in(&mut self.open()?, direction, &step)?.0;
        if direction == Direction::Undo {
            plan.skipped = self.history.skipped(step.began)?;
        }
        Ok(plan)
    }

    pub(crate) fn plan_in(
        &self,
        store: &mut Store,
        direction: Direction,
        step: &Step,
    ) -> Result<(Plan, Root), Error> {
        let like: Vec<Root> = step.after.into_iter().chain([step.before]).collect();
        if !like.iter().all(|root| store.pack.has(&root.0)) {
            return Err(Error::Pruned);
        }
        let present = self.snapshot(store, &step.folders, &like)?;
        Ok((Plan::new(&mut store.pack, &self.scope, direction, step, &present)?, present.root))
    }

    /// Carries out `shown`, if it is still what would be done. This is itself a step, so it can be reverted.
    pub fn apply(&self, shown: &Plan, conflicts: Conflicts) -> Result<Reverted, Error> {
        let (direction, mut store) = (shown.direction, self.open()?);
        let target = self.next(direction)?;
        let (mut plan, before) = self.plan_in(&mut store, direction, &target)?;
        match conflicts {
            _ if !plan.agrees_with(shown) => return Err(Error::Outdated),
            Conflicts::Refuse if plan.has_conflicts() => return Err(Error::Conflicts),
            Conflicts::Keep => {
                let kept = plan.changes.extract_if(.., |_, change| change.conflict.is_some());
                let kept = kept.filter(|(_, change)| change.conflict != Some(Conflict::Backup));
                plan.left.extend(kept.map(|(path, _)| (path, SkipReason::Kept)));
            }
            Conflicts::Refuse | Conflicts::Overwrite => {}
        }
        // Verify the old and the current contents before touching anything, because the store is about to hold the
        // only copy.
        let entries = plan.changes.values().flat_map(|change| change.now.iter().chain(&change.wanted));
        entries.filter_map(|entry| entry.content.ok()).try_for_each(|hash| store.pack.secure(&hash))?;
        store.pack.sync()?;

        let step = now();
        self.history.append(&Line::Begin {
            step,
            before,
            label: target.label.clone(),
            direction: Some(direction),
            folders: target.folders.clone(),
            reverts_killed: target.after.is_none(),
        })?;
        self.history.append(&Line::Write { step })?;
        let mut problems = Vec::new();
        for (path, cause) in restore::restore(&mut store.pack, &self.scope, &plan.changes, &target)? {
            problems.push(format!("cannot change {}: {cause}", name(&path)));
            plan.changes.remove(&path);
            plan.left.insert(path, SkipReason::Failed);
        }
        // A ref that was kept may be all that leads to the turn's lost commits, so the turn stays open to `--force`.
        let changed = !plan.changes.is_empty();
        let is_ref = |path: &Path| plan.role(path) == Some(Role::Ref);
        let keeps_ref = plan.left.iter().any(|(path, why)| *why == SkipReason::Kept && is_ref(path));
        let reverted = (problems.is_empty() && !(changed && keeps_ref)).then_some(target.began);
        let ended = self.snapshot(&mut store, &target.folders, &[before, target.before]).and_then(|after| {
            let (after, busy, idle, ended) = (after.root, Vec::new(), BTreeSet::new(), Some(now()));
            self.history.append(&Line::End {
                step,
                after,
                changed,
                busy,
                reverted,
                idle,
                outside: BTreeSet::new(),
                others: BTreeSet::new(),
                ended,
            })
        });
        problems.truncate(20);
        problems.extend(ended.err().map(|error| error.to_string()));

        let paths = |count: usize| format!("{count} path{}", if count == 1 { "" } else { "s" });
        let (changed, verb) =
            (paths(plan.changes.len()), if direction == Direction::Undo { "Undid" } else { "Redid" });
        let mut summary = match plan.left.len() {
            0 => format!("{verb} the turn: {changed} changed."),
            left => format!("{verb} part of the turn: {changed} changed, and {} did not.", paths(left)),
        };
        if !problems.is_empty() {
            summary += &format!("\n{}\nPut that right, and try again to do the rest.", problems.join("\n"));
        }
        let complete = problems.is_empty() && !plan.left.values().any(|why| why.is_shortfall());
        Ok(Reverted { summary, notice: plan.notice(), complete })
    }

    /// A unified diff of the files that the thread has changed, from before it did so until now.
    pub fn diff(&self) -> Result<String, Error> {
        self.show_changes(diff::unified)
    }

    /// The same, as a letter and a name for each file.
    pub fn name_status(&self) -> Result<String, Error> {
        self.show_changes(diff::name_status)
    }

    fn show_changes(
        &self,
        show: fn(&mut Pack, &[Step], Root) -> Result<String, Error>,
    ) -> Result<String, Error> {
        let mut steps = self.history.steps()?;
        steps.retain(|step| step.changed);
        let Some(last) = steps.last().cloned() else { return Ok(String::new()) };
        let mut store = self.open()?;
        steps.retain(|step| step.after.iter().chain([&step.before]).all(|root| store.pack.has(&root.0)));
        if steps.is_empty() {
            return Err(Error::Pruned);
        }
        let like = Some(last.after.unwrap_or(last.before)).filter(|root| store.pack.has(&root.0));
        let present = self.snapshot(&mut store, &last.folders, like.as_slice())?.root;
        show(&mut store.pack, &steps, present)
    }
}
