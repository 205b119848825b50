//! Which thread `undo`, `diff` and `apply` mean when the user names none.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ambit_checkpoint::{Checkpoints, Direction};
use ambit_journal::{Listing, Reader};
use ambit_policy::{Access, Grant};
use ambit_protocol::Record;
use ambit_sandbox::Host;
use ambit_worktree::Store;

use crate::error::{Error, Result};
use crate::threads;

/// Where a thread may have begun that belongs here. The turn may have destroyed the repository by which the
/// workspace is found, so the current folder counts too, and so does one with the remains of a `.git`.
pub(crate) fn workspaces(host: &Host) -> Vec<&Path> {
    let remains = host.cwd().ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok());
    let remains = remains.filter(|folder| !host.home().starts_with(folder));
    [host.workspace(), host.cwd()].into_iter().chain(remains).collect()
}

/// The threads that belong here, newest first.
fn threads_here(host: &Host) -> Result<impl Iterator<Item = Listing>> {
    threads::listed_in(workspaces(host))
}

fn worktree_of(thread: &str, host: &Host) -> Option<String> {
    Store::new(host.state()).id_of(thread).ok().flatten()
}

/// The present path of the workspace of a thread that belongs here.
fn workspace_of<'a>(thread: &Listing, host: &'a Host) -> &'a Path {
    workspaces(host).into_iter().find(|at| thread.is_listed_in(Some(at))).unwrap_or(host.workspace())
}

/// Whether a thread could never change the workspace, as a review cannot.
fn only_reads(thread: &Listing, host: &Host) -> bool {
    let workspace = Path::new(&thread.workspace);
    let may_write = |grant: Grant| grant.check(Access::Write(workspace)).is_allowed();
    let mut records = Reader::open(&thread.path).into_iter().flat_map(Reader::records).flatten();
    // A turn that changes nothing can still have begun a checkpoint.
    let has_step = |direction| {
        Checkpoints::next_began(host.state(), &thread.id, workspace_of(thread, host), direction).is_some()
    };
    ![Direction::Undo, Direction::Redo].into_iter().any(has_step)
        && !records.any(|stored| {
            matches!(stored.record, Record::Opened { grant, .. } if grant.read::<Grant>().is_none_or(may_write))
        })
}

/// The journal of the latest thread that belongs here. One that could only read counts only if there is no other.
pub fn latest_thread(host: &Host) -> Result<PathBuf> {
    if let Some(thread) = crate::detect::around(host)?.and_then(|worktree| worktree.threads().pop()) {
        return threads::named(&thread);
    }
    let writer = threads_here(host)?.find(|it| worktree_of(&it.id, host).is_some() || !only_reads(it, host));
    match writer.or(threads_here(host)?.next()) {
        Some(thread) => Ok(thread.path),
        None => threads::latest(Some(host.workspace())),
    }
}

/// The journal of the thread to undo or redo. `name` is a worktree's id, or the start of a thread's. Without it, that is
/// the latest thread that worked in the user's files, or else the thread of a later apply.
pub fn thread_to_revert(name: Option<&str>, direction: Direction, host: &Host) -> Result<PathBuf> {
    let next =
        |thread: &str, workspace: &Path| Checkpoints::next_began(host.state(), thread, workspace, direction);
    let is_wanted =
        |thread: &String| worktree_of(thread, host).is_some_and(|id| name.is_none_or(|it| it == id));
    let applies = Checkpoints::threads(host.state(), host.workspace()).into_iter().filter(is_wanted);
    let apply =
        applies.filter_map(|id| Some((next(&id, host.workspace())?, threads::named(&id).ok()?))).max();
    if let Some(name) = name {
        let last = || Store::new(host.state()).open(name).ok()??.threads().pop();
        return apply.map_or_else(|| threads::named(last().as_deref().unwrap_or(name)), |(_, path)| Ok(path));
    }
    let plain = threads_here(host)?.find(|it| worktree_of(&it.id, host).is_none() && !only_reads(it, host));
    let plain = plain.map(|thread| {
        let workspace = workspace_of(&thread, host);
        // If the latest thread changed nothing, an undo must say so, and not take back something older.
        let is_idle = direction == Direction::Undo
            && Checkpoints::next_began(host.state(), &thread.id, workspace, Direction::Redo).is_none();
        let otherwise = if is_idle { thread.updated } else { SystemTime::UNIX_EPOCH };
        (next(&thread.id, workspace).unwrap_or(otherwise), thread.path)
    });
    let path = apply.max(plain).map_or_else(|| latest_thread(host), |(_, path)| Ok(path))?;
    let chosen = threads_here(host)?.find(|thread| thread.path == path);
    match chosen.filter(|thread| thread.began_in_replaced(workspace_of(thread, host))) {
        Some(Listing { id, .. }) => Err(Error::Invalid(format!(
            "the latest thread began in an earlier folder at this path; go to that folder, or name the thread to use it \
             here: {id}"
        ))),
        None => Ok(path),
    }
}
