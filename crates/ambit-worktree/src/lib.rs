//! Worktrees: a thread's own copy of a workspace, and merging its changes back. Internal to ambit.
//!
//! A worktree is copied from its *origin*, and has a repository of its own that borrows the origin's objects. Its
//! *base* is what each file held when it was copied, or last applied. docs/reference/worktrees.md describes the store.
//!
//! Invariants:
//! - git is never run. A command may have written any config, attribute or pointer that git would obey.
//! - This runs outside the sandbox, in trees that commands control. So every path is reached one name at a time, no
//!   link is followed, and no existing file of the origin is written to.
//! - No file of a worktree is a hard link to one outside it.
//! - The base lies where no command can reach it.
//! - An apply is logged before its first change. If it does not finish, [`Store::recover`] takes it back.
#![forbid(unsafe_code)]

mod apply;
mod base;
mod changes;
mod copy;
mod dependencies;
mod diff;
mod files;
mod ignored;
mod merge;
mod moved;
mod repository;
mod store;
mod walk;

use std::io;
use std::path::{Path, PathBuf};

use ambit_protocol::FileError;
pub use changes::{Change, Work};
pub use dependencies::copy_packages;
pub use diff::unified;
pub use files::{Version, remove_all};
pub use ignored::IsRebuilt;
pub use merge::{Conflict, Plan};
pub use store::{Origin, Record, Store, Worktree};

/// The most files and folders that a worktree holds, without its dependencies and ignored folders.
const MAX_ENTRIES: u64 = 1_000_000;
/// The most bytes of changed files, which are held in memory together.
const MAX_CHANGED_BYTES: u64 = 1 << 30;

/// The result of a function of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a worktree could not be made, read or applied.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file operation failed.
    #[error(transparent)]
    Io(FileError),
    /// The tree is past the limit on entries.
    #[error("{} has over {MAX_ENTRIES} files and folders that git does not ignore; list some in .gitignore", .0.display())]
    TooMany(PathBuf),
    /// The changes are past the limit on bytes.
    #[error("the changed files hold over 1 GiB, with {}; remove or ignore the large ones", .0.display())]
    TooLarge(PathBuf),
    /// Another process works in the worktree with this id.
    #[error("worktree {0} is in use by another ambit process; wait for it, or leave its prompt")]
    Busy(String),
    /// The caller no longer wants the worktree.
    #[error("the copy of the workspace was cancelled")]
    Cancelled,
}

fn failed<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io(FileError { action, path: path.to_owned(), cause: cause.into() })
}
