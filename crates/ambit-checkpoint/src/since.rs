//! What a thread has changed since some moment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use ambit_protocol::ChangeKind;

use crate::compare::differences;
use crate::git::Repositories;
use crate::history::Step;
use crate::stat::Time;
use crate::tree::{Entry, alike};
use crate::{Checkpoints, Direction, Error, failed};

impl Checkpoints {
    /// The steps that began after `time` and that an undo would revert, oldest first.
    fn undoable_since(&self, time: SystemTime) -> Result<Vec<Step>, Error> {
        let time = Time::try_from(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos());
        let mut steps = self.history.in_effect()?;
        steps.retain(|step| !step.is_undo() && time.is_ok_and(|time| step.began >= time));
        Ok(steps)
    }

    /// How many undos it takes to revert all that began after `time`.
    pub fn undos_since(&self, time: SystemTime) -> Result<usize, Error> {
        Ok(self.undoable_since(time)?.len())
    }

    /// The paths at which those undos would overwrite someone else's edits, as far as that shows before the first.
    pub fn conflicts_since(&self, time: SystemTime) -> Result<BTreeSet<PathBuf>, Error> {
        let (steps, mut store) = (self.undoable_since(time)?, self.open()?);
        // This holds what the undos of the later steps will have left at each path.
        let (mut left, mut found) = (BTreeMap::<PathBuf, Option<Entry>>::new(), BTreeSet::new());
        for step in steps.iter().rev() {
            let (plan, present) = self.plan_in(&mut store, Direction::Undo, step)?;
            // A plan against the present takes the later steps for edits, in git's files and in folders too.
            let is_certain = |path: &&PathBuf| {
                let mut later = left.range((*path).clone()..);
                (left.is_empty() || plan.role(path).is_none())
                    && later.next().is_none_or(|(inner, _)| !inner.starts_with(path))
            };
            found.extend(plan.conflicts().filter(is_certain).cloned());
            for change in differences(&mut store.pack, step.before, step.after.unwrap_or(present))? {
                let is_file = change.new.as_ref().is_none_or(|entry| !entry.stat.is_folder());
                let is_edited = left.insert(change.path.clone(), change.old).is_some_and(|next| {
                    !alike(next.as_ref(), change.new.as_ref())
                        || step.was_idle_for(&change.path, change.new.as_ref())
                });
                if is_edited && is_file && !change.path.iter().any(|name| name == ".git") {
                    found.insert(change.path);
                }
            }
        }
        Ok(found)
    }

    /// The files that calls have changed since `time`, without git's own. A path is relative to the workspace if it is
    /// inside. A folder that checkpoints do not look into, such as `node_modules`, ends in `/`.
    pub fn changed_since(&self, time: SystemTime) -> Result<Vec<(String, ChangeKind)>, Error> {
        let steps = self.undoable_since(time)?;
        if steps.is_empty() {
            return Ok(Vec::new());
        }
        let (mut store, mut existed) = (self.open()?, BTreeMap::<PathBuf, (bool, bool)>::new());
        let is_listed = |entry: &Entry| !entry.stat.is_folder() || entry.content.is_err();
        for (step, after) in steps.iter().filter_map(|step| Some((step, step.after?))) {
            if !(store.pack.has(&step.before.0) && store.pack.has(&after.0)) {
                return Err(Error::Pruned);
            }
            let mut repositories = Repositories::new(step.before, after);
            for found in differences(&mut store.pack, step.before, after)? {
                let [old, new] =
                    [&found.old, &found.new].map(|entry| entry.as_ref().filter(|it| is_listed(it)));
                let Some(entry) = new.or(old) else { continue };
                if step.was_idle_for(&found.path, found.new.as_ref())
                    || repositories.locate(&mut store.pack, &found.path)?.is_some()
                {
                    continue;
                }
                let path = if entry.stat.is_folder() { found.path.join("") } else { found.path.clone() };
                existed.entry(path).or_insert((old.is_some(), false)).1 = new.is_some();
            }
            existed.extend(step.outside.iter().map(|path| (path.into(), (true, true))));
        }
        let change = |(path, existed): (PathBuf, _)| {
            let kind = match existed {
                (false, false) => return None,
                (false, true) => ChangeKind::Add,
                (true, false) => ChangeKind::Delete,
                (true, true) => ChangeKind::Update,
            };
            Some((path.to_string_lossy().into(), kind))
        };
        Ok(existed.into_iter().filter_map(change).collect())
    }

    /// Gives a fork the steps of its parent, so that it can undo the turns that they share.
    pub fn inherit(&self, parent: &Self) -> Result<(), Error> {
        match std::fs::copy(&parent.history.0, &self.history.0) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            copied => copied.map(drop).map_err(failed("write", &self.history.0)),
        }
    }
}
