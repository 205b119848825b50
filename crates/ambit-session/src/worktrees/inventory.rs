//! Finds worktrees, and says what work each holds.

use std::path::{Path, PathBuf};

use ambit_sandbox::Host;
use ambit_worktree::{Store, Worktree};

use super::apply::work;
use crate::error::{Error, Result};
use crate::place::held;
use crate::{discards, threads, undo};

/// Makes a worktree whose workspace is gone a worktree of this one.
pub fn repair(mut worktree: Worktree, host: &Host) -> Result<()> {
    match worktree.record.origins.first().filter(|_| worktree.lost_checkout().is_none()) {
        Some(old) if old == host.workspace() => Ok(()),
        Some(old) => Err(Error::Invalid(format!("its workspace {} is still there", old.display()))),
        None => Ok(worktree.repair(host.workspace())?),
    }
}

/// The worktrees of `workspace`, or all, oldest first. One that is being applied or removed is left out.
pub fn all(host: &Host, workspace: Option<&Path>) -> Result<Vec<Worktree>> {
    let (store, mut found) = (Store::new(host.state()), Vec::new());
    for id in store.ids() {
        match store.open(&id) {
            Err(ambit_worktree::Error::Busy(_)) => {}
            opened => found.extend(opened?),
        }
    }
    found.retain(|it| {
        workspace.is_none_or(|workspace| it.record.origins.iter().any(|root| root == workspace))
    });
    found.sort_by_key(|worktree| worktree.record.made);
    Ok(found)
}

/// The journal and the worktree that `name` stands for: a worktree's id, the start of a thread's, or by default the
/// latest thread here. At least one of the two is found.
pub fn find(name: Option<&str>, host: &Host) -> Result<(Option<PathBuf>, Option<Worktree>)> {
    let store = Store::new(host.state());
    if let Some(worktree) = name.map(|id| store.open(id)).transpose()?.flatten() {
        return Ok((worktree.threads().iter().rev().find_map(|id| threads::named(id).ok()), Some(worktree)));
    }
    let journal = match name.map_or_else(|| undo::latest_thread(host), threads::named) {
        // Threads are listed under the folder in which they began, so one from another disk has only its worktrees.
        Err(error) if name.is_none() => {
            let latest = all(host, Some(host.workspace()))?.pop().ok_or(error)?;
            return find(Some(&latest.id), host);
        }
        journal => journal?,
    };
    let thread = threads::id_of(&journal);
    let Some(id) = store.id_of(&thread)? else { return Ok((Some(journal), None)) };
    let gone = || Error::Invalid(format!("the worktree of thread {thread} has been removed"));
    Ok((Some(journal), Some(store.open(&id)?.ok_or_else(gone)?)))
}

/// What a worktree holds.
pub struct Summary {
    /// The start of its first message.
    pub title: String,
    /// Each kind of work that would be lost with it, in words.
    pub unapplied: Vec<String>,
}

impl Summary {
    /// Looks through the worktree. If that fails, the failure counts as work.
    pub fn of(worktree: &Worktree, host: &Host) -> Self {
        let counted = |count: usize, what: &str| match count {
            0 => None,
            1 => Some(format!("1 {what}")),
            _ => Some(format!("{count} {what}s")),
        };
        let mut unapplied = match work(worktree, host) {
            Ok(work) => vec![
                counted(work.changes.len(), "changed file"),
                counted(work.left_out.len(), "ignored path"),
                work.new_repositories.first().map(|top| format!("the history of {}", top.display())),
            ],
            Err(error) => vec![Some(format!("files that cannot be compared ({error})"))],
        };
        unapplied.extend([
            counted(held(worktree, host).len(), "held change"),
            discards::has_own_commits(worktree).then(|| "commits that you have not fetched".to_owned()),
            worktree.has_other_refs().then(|| "a stash or another branch".to_owned()),
        ]);
        let first = worktree.threads().into_iter().next();
        let mut listed = threads::store().ok().and_then(|store| store.list().ok()).into_iter().flatten();
        let title = listed.find(|thread| Some(&thread.id) == first.as_ref()).map(|thread| thread.title);
        Self { title: title.unwrap_or_default(), unapplied: unapplied.into_iter().flatten().collect() }
    }
}
