//! Dropping old checkpoints.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ambit_log::OrLog;

use crate::history::{History, THREADS};
use crate::pack::Pack;
use crate::stat::{SECOND, Time, now};
use crate::store::{HEAD, Lock, NEXT_PACK, PACK, Store};
use crate::tree::Hash;
use crate::{Error, Limits, failed};

const DAY: Time = 86_400 * SECOND;
/// How long a step is kept, and the store of a workspace that is no longer used.
const KEPT: Time = 14 * DAY;

/// Prunes a store that has grown by half, or that has not been pruned for a week. Pruning copies everything that
/// stays, so this schedule keeps its cost proportional to what was added.
pub(crate) fn if_due(store: &mut Store, limits: &Limits) -> Result<(), Error> {
    let (time, size) = (now(), store.pack.len());
    match store.head.pruned {
        Some((then, was)) if time - then < 7 * DAY && size < was + (was / 2).max(limits.history / 4) => {
            return Ok(());
        }
        Some(_) => prune(store, limits, time)?,
        None => {}
    }
    store.head.pruned = Some((time, store.pack.len()));
    store.folder.parent().into_iter().for_each(remove_unused);
    store.save()
}

fn prune(store: &mut Store, limits: &Limits, time: Time) -> Result<(), Error> {
    let (folder, mut steps) = (&store.folder, Vec::new());
    for file in fs::read_dir(folder.join(THREADS)).map_err(failed("list", folder))?.flatten() {
        let mut recent = History(file.path()).steps()?;
        recent.retain(|step| time - step.began < KEPT);
        if recent.is_empty() {
            fs::remove_file(file.path()).map_err(failed("remove", &file.path()))?;
        }
        // A thread's last step may be under way, and have changed nothing yet.
        steps.extend(recent.pop_if(|step| step.after.is_none()));
        steps.extend(recent.into_iter().filter(|step| step.changed));
    }
    steps.sort_by_key(|step| std::cmp::Reverse(step.began));

    let (current, next, old) = (folder.join(PACK), folder.join(NEXT_PACK), folder.join("pack.old"));
    for leftover in [&next, &old].into_iter().filter(|path| path.exists()) {
        fs::remove_dir_all(leftover).or_log("remove the leftovers of an earlier prune");
    }
    let mut kept = Pack::open(&next)?;
    store.head.latest.iter().try_for_each(|root| copy(&mut store.pack, &mut kept, root.0))?;
    let most = kept.len().saturating_add(limits.history);
    for step in steps {
        if kept.len() <= most {
            let mut roots = step.after.into_iter().chain([step.before]);
            roots.try_for_each(|root| copy(&mut store.pack, &mut kept, root.0))?;
        }
    }
    kept.sync()?;
    let swapped = fs::rename(&current, &old).and_then(|()| fs::rename(&next, &current));
    swapped.and_then(|()| fs::remove_dir_all(&old)).map_err(failed("prune", folder))?;
    drop(kept);
    store.pack = Pack::open(&current)?;
    Ok(())
}

/// Copies a snapshot, unless it is damaged or was pruned before.
fn copy(from: &mut Pack, to: &mut Pack, root: Hash) -> Result<(), Error> {
    match copy_tree(from, to, root) {
        Err(Error::Damaged(_)) => Ok(()),
        copied => copied,
    }
}

/// A tree is stored after everything that it refers to, so a pack that has the tree has those too.
fn copy_tree(from: &mut Pack, to: &mut Pack, tree: Hash) -> Result<(), Error> {
    if to.has(&tree) {
        return Ok(());
    }
    for entry in from.entries(Some(tree))? {
        match entry.content {
            Ok(tree) if entry.stat.is_folder() => copy_tree(from, to, tree)?,
            Ok(hash) if !to.has(&hash) && from.large.has(&hash) => {
                to.large.link(&from.large, &hash).map_err(failed("keep", entry.name.as_ref()))?
            }
            Ok(hash) if !to.has(&hash) => drop(to.add_bytes(&from.read(&hash)?)?),
            _ => {}
        }
    }
    to.add_bytes(&from.read(&tree)?).map(drop)
}

/// Removes the stores that nobody has used for long, such as those of deleted workspaces.
fn remove_unused(stores: &Path) {
    let is_unused = |store: &Path| {
        let age = fs::metadata(store.join(HEAD)).ok().and_then(|head| head.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age > Duration::from_nanos(KEPT.unsigned_abs()))
    };
    for store in fs::read_dir(stores).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if is_unused(&store)
            && let Ok(Some(_lock)) = Lock::try_take(&store)
            && is_unused(&store)
        {
            // Rename it first, so that a process that needs this store creates a new one instead of using a
            // half-deleted one.
            let doomed = store.with_extension("unused");
            fs::rename(&store, &doomed)
                .and_then(|()| fs::remove_dir_all(&doomed))
                .or_log("remove an unused store");
        }
    }
}
