//! Works out what reverting a step would do to each path.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::compare::{Difference, Lookup, differences};
use crate::history::{Root, Step};
use crate::pack::Pack;
use crate::stat::Time;
use crate::tree::{Entry, Gap, alike};
use crate::{Error, Scope};

/// Which way to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Revert the latest turn that changed files.
    Undo,
    /// Revert the latest undo.
    Redo,
}

/// What to do with files that someone else has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflicts {
    /// Change nothing at all.
    Refuse,
    /// Leave those files, and do the rest.
    Keep,
    /// Overwrite them. They are copied first, where they are covered.
    Overwrite,
}

/// What an undo or a redo would do. Its `Display` is the list for the user.
#[derive(Debug)]
pub struct Plan {
    pub(crate) direction: Direction,
    pub(crate) step: Time,
    pub(crate) label: String,
    /// Keyed by relative path, so each folder comes before its contents.
    pub(crate) changes: BTreeMap<PathBuf, Change>,
    /// What the step changed that will stay as it is.
    pub(crate) left: BTreeMap<PathBuf, SkipReason>,
}

#[derive(Debug)]
pub(crate) struct Change {
    pub now: Option<Entry>,
    pub wanted: Option<Entry>,
    pub conflict: Option<Conflict>,
}

/// Why a change needs the user's confirmation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conflict {
    /// The path has changed since the step.
    Since,
    /// It changed during the turn, but while no call ran.
    BetweenCalls,
    /// The step has no snapshot of its end.
    Unfinished,
    /// What is there now has no copy.
    Uncopied,
}

/// Why a path that the step changed is not reverted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SkipReason {
    Uncovered(Gap),
    Protected,
    /// It is older than the step, so it was moved here from a place that is not covered.
    MovedIn,
    /// It is a folder that holds files which are to stay.
    InUse,
    /// A path above it is no longer a folder.
    Blocked,
    /// It had a conflict, and the user chose to keep it.
    Kept,
    Failed,
}

impl Plan {
    /// Compares a step's two snapshots with one of the present.
    pub(crate) fn new(
        pack: &mut Pack,
        scope: &Scope,
        direction: Direction,
        step: &Step,
        present: Root,
    ) -> Result<Self, Error> {
        let (changes, left) = Default::default();
        let mut plan = Self { direction, step: step.began, label: step.label.clone(), changes, left };
        let (found, mut lookup) =
            (differences(pack, step.before, step.after.unwrap_or(present))?, Lookup::new(present));
        let copied = found.iter().filter_map(|found| found.old.as_ref().filter(|old| old.content.is_ok()));
        let copied: HashSet<u64> = copied.map(|old| old.stat.inode).collect();
        for difference in found {
            let now = lookup.get(pack, &difference.path)?;
            if now.as_ref().is_ok_and(|now| alike(now.as_ref(), difference.old.as_ref())) {
                continue;
            }
            let judged = now.map_err(SkipReason::Uncovered).and_then(|now| {
                let conflict = conflict_of(scope, step, &difference, now.as_ref(), &copied)?;
                Ok(Change { now, wanted: difference.old.clone(), conflict })
            });
            match judged {
                Ok(change) => plan.add(pack, &mut lookup, difference.path, change)?,
                Err(why) => drop(plan.left.insert(difference.path, why)),
            }
        }
        plan.keep_nonempty_folders(pack, &mut lookup)?;
        Ok(plan)
    }

    /// Adds a change, unless something other than a folder is in the way above it.
    fn add(
        &mut self,
        pack: &mut Pack,
        lookup: &mut Lookup,
        path: PathBuf,
        mut change: Change,
    ) -> Result<(), Error> {
        let is_no_folder =
            |entry: &Option<Entry>| entry.as_ref().is_some_and(|entry| !entry.stat.is_folder());
        for above in path.ancestors().skip(1).filter(|_| change.now.is_none()) {
            match self.changes.get(above) {
                Some(planned) => {
                    let depends_on_it = planned.now.is_none() || is_no_folder(&planned.now);
                    change.conflict = change.conflict.or(planned.conflict.filter(|_| depends_on_it));
                    break;
                }
                None if lookup.get(pack, above)?.is_ok_and(|now| is_no_folder(&now)) => {
                    self.left.insert(path.clone(), SkipReason::Blocked);
                    return Ok(());
                }
                None => {}
            }
        }
        self.changes.insert(path, change);
        Ok(())
    }

    /// Keeps each folder that would not be empty. A folder that is removed inherits any conflict of its contents.
    fn keep_nonempty_folders(&mut self, pack: &mut Pack, lookup: &mut Lookup) -> Result<(), Error> {
        let going = self.changes.iter().filter(|(_, change)| change.needs_removal());
        let going = going.filter_map(|(path, change)| Some((path.clone(), change.now.as_ref()?.tree()?)));
        for (path, tree) in going.rev().collect::<Vec<_>>() {
            let inner =
                lookup.entries(pack, tree)?.iter().map(|entry| self.changes.get(&path.join(&entry.name)));
            match inner.map(|change| change.map(|change| change.conflict)).collect::<Option<Vec<_>>>() {
                Some(conflicts) => {
                    let inner = conflicts.into_iter().flatten().next();
                    self.changes.entry(path).and_modify(|change| change.conflict = change.conflict.or(inner));
                }
                None => {
                    self.changes.remove(&path);
                    self.left.insert(path, SkipReason::InUse);
                }
            }
        }
        Ok(())
    }

    /// Whether it would overwrite something that the step may not have made.
    pub fn has_conflicts(&self) -> bool {
        self.changes.values().any(|change| change.conflict.is_some())
    }

    /// Whether both would do the same to the same files.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let same = |(a, b): ((&PathBuf, &Change), (&PathBuf, &Change))| {
            a.0 == b.0 && a.1.conflict == b.1.conflict && alike(a.1.now.as_ref(), b.1.now.as_ref())
        };
        (self.step, self.changes.len()) == (other.step, other.changes.len())
            && self.changes.iter().zip(&other.changes).all(same)
    }
}

impl Change {
    /// Whether what is there must be removed, and not just replaced or given another mode.
    pub fn needs_removal(&self) -> bool {
        let is_folder = |entry: &Option<Entry>| entry.as_ref().map(|entry| entry.stat.is_folder());
        self.now.is_some() && is_folder(&self.now) != is_folder(&self.wanted)
    }
}

/// Whether a path can be restored, and with what conflict. `copied` holds the inodes of the covered files that the
/// step changed or moved.
fn conflict_of(
    scope: &Scope,
    step: &Step,
    Difference { path, old, new }: &Difference,
    now: Option<&Entry>,
    copied: &HashSet<u64>,
) -> Result<Option<Conflict>, SkipReason> {
    let gap = |entry: Option<&Entry>| entry.and_then(|entry| entry.content.err());
    let (old, new) = (old.as_ref(), new.as_ref());
    let is_off_limits = |gap: &Gap| {
        old.is_none()
            || matches!(gap, Gap::Hidden | Gap::Key | Gap::Reserved)
            || now.is_some_and(|now| now.stat.is_folder())
    };
    if let Some(gap) = gap(old).or(gap(new).or(gap(now)).filter(is_off_limits)) {
        return Err(SkipReason::Uncovered(gap));
    }
    if is_protected(scope, path, old) {
        return Err(SkipReason::Protected);
    }
    let made = new.map(|new| &new.stat).filter(|stat| !stat.is_folder());
    let is_older = made.is_some_and(|stat| {
        (1..step.began - stat.tick()).contains(&stat.created) && !stat.shared && !copied.contains(&stat.inode)
    });
    if old.is_none() && is_older {
        return Err(SkipReason::MovedIn);
    }
    Ok(match () {
        () if gap(now).is_some() => Some(Conflict::Uncopied),
        () if step.after.is_none() => Some(Conflict::Unfinished),
        () if !alike(now, new) => Some(Conflict::Since),
        () => made.is_some_and(|stat| step.was_idle_for(stat)).then_some(Conflict::BetweenCalls),
    })
}

fn is_protected(scope: &Scope, path: &Path, wanted: Option<&Entry>) -> bool {
    scope.protects(path) || wanted.is_some_and(|wanted| wanted.stat.is_link() && scope.needs_folder(path))
}
