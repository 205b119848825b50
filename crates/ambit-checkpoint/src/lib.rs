//! Checkpoints of the folders that a turn can write, with undo and redo. Internal to ambit: no stability is promised.
//!
//! A *snapshot* is a tree of folders whose entries name contents by hash. A *step* is a turn, an undo or a redo,
//! with a snapshot from before it and one from after. Every step is reverted in the same way: each path on which
//! its two snapshots differ gets its old state, unless it has changed again since. docs/reference/undo.md
//! describes the store.
//!
//! Invariants:
//! - This runs outside the sandbox, in a tree that commands control. So every path is reached from the
//!   top of its folder one name at a time, no link is followed, and no existing file is written to.
//! - Nothing that the policy hides is kept or changed. Undo gives a file that it protects only the content that the
//!   file had before the step.
//! - A snapshot lists the files that it does not copy, so undo never deletes a file because it was left out.
//! - git is never run, and no object is deleted, as git wrote it, from a repository that stays.
//! - One process at a time uses a workspace's store, and may be killed at any point.
#![forbid(unsafe_code)]

mod compare;
mod diff;
mod git;
mod history;
mod large;
mod listing;
mod pack;
mod plan;
mod prune;
mod rebuilt;
mod restore;
mod scope;
mod screen;
mod since;
mod snapshot;
mod stat;
mod store;
mod thread;
mod tree;
mod watch;
mod worktrees;

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ambit_protocol::FileError;
use ambit_sandbox_common::sys::private_folder;
pub use plan::{Conflicts, Direction, Plan};
pub use rebuilt::is_rebuilt;
pub use scope::{Limits, Scope};
pub use thread::{Checkpoint, Checkpoints, HEARTBEAT, Reverted};

/// Why a checkpoint could not be taken or used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Error {
    /// A file operation failed.
    #[error(transparent)]
    Io(FileError),
    /// The store's format is from a later release.
    #[error("{} is in checkpoint format {version}, and this ambit reads {}; upgrade ambit", path.display(), store::VERSION)]
    Newer { path: PathBuf, version: u64 },
    /// Something that was stored does not match its hash.
    #[error("the checkpoints in {} are damaged, so nothing was changed; remove that folder to start afresh", .0.display())]
    Damaged(PathBuf),
    /// Another process has held the store for too long.
    #[error("another ambit process is still using {}; if it is suspended, resume or end it", .0.display())]
    Busy(PathBuf),
    /// The workspace is past the limit on entries.
    #[error(
        "the workspace has over {0} files and folders that git does not ignore; list some in .gitignore (they are counted again in an hour), or set `checkpoints = false`"
    )]
    TooMany(u64),
    /// The caller no longer wants the snapshot.
    #[error("the checkpoint was cancelled")]
    Cancelled,
    /// There is no step to revert. The text tells of any turns that were skipped.
    #[error("there is nothing to {0} in this thread{1}")]
    Nothing(Direction, String),
    /// The step's snapshots are gone.
    #[error("the checkpoint of that turn has been pruned, so it cannot be taken back")]
    Pruned,
    /// The plan has conflicts, and the caller did not say what to do with them.
    #[error("nothing was changed, because edits that the turn may not have made would be lost")]
    Conflicts,
    /// The plan is no longer what would happen.
    #[error("files have changed since the list was shown, so nothing was done; try again")]
    Outdated,
}

/// Options that create a missing file, which only the user can read.
fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

fn failed<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io(FileError { action, path: path.to_owned(), cause: cause.into() })
}
