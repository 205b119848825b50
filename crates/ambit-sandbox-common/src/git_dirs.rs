//! Follows a work tree's `.git` to the folders that hold its index and its refs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ambit_git::Index;

use crate::sys::read_exactly;

/// Room for some millions of files.
pub const MAX_INDEX_BYTES: u64 = 512 << 20;
const MAX_POINTER_BYTES: u64 = 64 << 10;

/// The folder with the `HEAD` and the index of the work tree at `root`. A command may have pointed it anywhere.
pub fn own(root: &Path) -> Option<PathBuf> {
    let dot_git = root.join(".git");
    // This runs for most directories of a tree, so the usual case takes one system call.
    if dot_git.symlink_metadata().ok()?.is_dir() {
        return Some(dot_git);
    }
    let target = dot_git.canonicalize().ok()?;
    if target.is_dir() { Some(target) } else { follow(root, &target, "gitdir:") }
}

/// The folder with the objects and the refs, given the [`own`] one. They differ in a linked worktree.
pub fn common(own: &Path) -> PathBuf {
    follow(own, &own.join("commondir"), "").unwrap_or_else(|| own.into())
}

/// The index of the work tree at `root`. One that cannot be read tracks nothing.
pub fn index(root: &Path) -> Index {
    let content = own(root).and_then(|own| read_exactly(&own.join("index"), MAX_INDEX_BYTES).ok());
    Index::parse(&content.unwrap_or_default())
}

fn follow(from: &Path, file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_exactly(file, MAX_POINTER_BYTES).ok()?;
    from.join(OsStr::from_bytes(text.strip_prefix(prefix.as_bytes())?.trim_ascii())).canonicalize().ok()
}
