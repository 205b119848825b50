//! Works out what reverting a step would do to each path.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::compare::{Difference, Lookup, differences};
use crate::git::{Repositories, Repository, Role};
use crate::history::{Skipped, Step};
use crate::pack::Pack;
use crate::scope::Protection;
use crate::snapshot::Snapshot;
use crate::stat::{Time, changed_in};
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
    /// Keyed by path, so each folder comes before its contents. Only a path outside the workspace is absolute.
    pub(crate) changes: BTreeMap<PathBuf, Change>,
    /// What the step changed that will stay as it is.
    pub(crate) left: BTreeMap<PathBuf, SkipReason>,
    /// The own folders of the repositories that the step changed.
    pub(crate) repositories: BTreeSet<PathBuf>,
    /// The later turns that this skips.
    pub(crate) skipped: Vec<Skipped>,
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
    /// It is a branch that someone else committed to while a call ran.
    OthersCommit,
    /// It is a file that such a commit changed.
    OthersFile,
    /// The step has no snapshot of its end.
    Unfinished,
    /// What is there now has no copy.
    Uncopied,
    /// The policy keeps commands from changing it, so someone else probably did.
    ReadOnly,
    /// A redo would bring back the turn's version of a file that can run code.
    RunsCode,
    /// It belongs to another worktree of the repository.
    OtherWorktree,
    /// It makes sense only together with another change that has a conflict.
    Dependent,
    /// It is a new branch, for the commits that overwriting a ref would leave without one.
    Backup,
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
    /// It cannot be reverted, but it changed while no call ran.
    Idle,
    /// No snapshot covers it, because only an approval or a rule opened it.
    Outside,
    /// It is a ref or a repository that the step made, and that may now hold someone else's commits.
    Committed,
    /// It is the index of a branch that has moved since, and that stays where it is.
    BranchMoved,
    Failed,
}

impl SkipReason {
    /// Whether a change of the turn's stays against the user's wish, and not by design or by their choice.
    pub fn is_shortfall(self) -> bool {
        !matches!(
            self,
            Self::Uncovered(Gap::Ignored)
                | Self::InUse
                | Self::Kept
                | Self::Idle
                | Self::Committed
                | Self::BranchMoved
        )
    }
}

impl Plan {
    /// Compares a step's two snapshots with one of the present.
    pub(crate) fn new(
        pack: &mut Pack,
        scope: &Scope,
        direction: Direction,
        step: &Step,
        present: &Snapshot,
    ) -> Result<Self, Error> {
        let (changes, left, repositories, skipped) = Default::default();
        let label = step.label.clone();
        let mut plan = Self { direction, step: step.began, label, changes, left, repositories, skipped };
        let after = step.after.unwrap_or(present.root);
        let (found, mut lookup) = (differences(pack, step.before, after)?, Lookup::new(present.root));
        let copied = found.iter().filter_map(|found| found.old.as_ref().filter(|old| old.content.is_ok()));
        let copied: HashSet<u64> = copied.map(|old| old.stat.inode).collect();
        let mut then = Repositories::new(step.before, after);
        let mut of_git: BTreeMap<PathBuf, Vec<_>> = BTreeMap::new();
        for difference in found {
            let (path, now) = (&difference.path, lookup.get(pack, &difference.path)?);
            let (matters, place) = (then.matters(pack, &difference)?, then.locate(pack, path)?);
            if matters && !now.as_ref().is_ok_and(|now| alike(now.as_ref(), difference.old.as_ref())) {
                let judged = now.map_err(SkipReason::Uncovered).and_then(|now| {
                    let conflict = conflict_of(scope, direction, step, &difference, now.as_ref(), &copied)?;
                    Ok(Change { now, wanted: difference.old.clone(), conflict })
                });
                match judged {
                    Ok(change) => plan.add(pack, &mut lookup, path.clone(), change)?,
                    Err(why) => {
                        let is_idle = why.is_shortfall() && step.was_idle_for(path, difference.new.as_ref());
                        plan.left.insert(path.clone(), if is_idle { SkipReason::Idle } else { why });
                    }
                }
            }
            if let Some((top, role)) = place {
                plan.repositories.extend(matters.then(|| top.clone()));
                of_git.entry(top).or_default().push((role, difference));
            }
        }
        for (top, differences) in &of_git {
            if plan.repositories.contains(top) {
                let (then, now, plan) = (&mut then, &mut lookup, &mut plan);
                Repository { top, differences, step, pack, then, now, plan }.adjust()?;
            }
        }
        plan.keep_nonempty_folders(pack, &mut lookup)?;
        plan.left.extend(step.outside.iter().map(|path| (path.into(), SkipReason::Outside)));
        let has_changed = |folder: &&PathBuf| step.is_turn() && changed_in(folder, step.began..=step.ended);
        for folder in present.left_out.iter().filter(has_changed) {
            plan.left.entry(scope.short(folder).into()).or_insert(SkipReason::Uncovered(Gap::Ignored));
        }
        Ok(plan)
    }

    /// What `path` is for, if it is one of git's own files.
    pub(crate) fn role(&self, path: &Path) -> Option<Role> {
        let top = path.ancestors().skip(1).find(|above| self.repositories.contains(*above))?;
        path.strip_prefix(top).ok().map(Role::of)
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
                    if self.role(&path).is_none() {
                        self.left.entry(path).or_insert(SkipReason::InUse);
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether it would overwrite something that the step may not have made.
    pub fn has_conflicts(&self) -> bool {
        self.changes.values().any(|change| change.conflict.is_some())
    }

    /// The paths at which it would.
    pub fn conflicts(&self) -> impl Iterator<Item = &PathBuf> {
        self.changes.iter().filter(|(_, change)| change.conflict.is_some()).map(|(path, _)| path)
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
    pub fn is_folder(&self) -> bool {
        self.wanted.as_ref().or(self.now.as_ref()).and_then(Entry::tree).is_some()
    }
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
    direction: Direction,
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
    let protection = scope.protection(path);
    let runs_code = old
        .filter(|old| direction == Direction::Redo && !old.stat.is_folder())
        .is_some_and(|old| protection > Protection::None || old.stat.is_link() && scope.needs_folder(path));
    // The sandbox never checked what a killed turn left behind.
    if protection == Protection::Hidden || runs_code && step.reverts_killed {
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
        () if step.was_idle_for(path, new) => Some(Conflict::BetweenCalls),
        () if step.others.contains(&*path.to_string_lossy()) => Some(Conflict::OthersFile),
        () if runs_code => Some(Conflict::RunsCode),
        () => (step.is_turn() && now.is_some() && protection == Protection::ReadOnly)
            .then_some(Conflict::ReadOnly),
    })
}
