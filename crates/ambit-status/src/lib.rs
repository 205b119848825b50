//! A repository's branch, changes and latest commits, for a thread's first message and for undo. Internal to ambit.
//!
//! Running git in the sandbox would hold up the first request by several milliseconds, and running it outside would run
//! what the repository configures. So this reads git's files, and can do so while the sandbox starts.
//!
//! Invariants:
//! - Nothing is run or written, and no symlink inside the repository leads to a file that is read.
//! - A command may have written any of the input. None of it causes a panic, and time and memory are bounded.
//! - What cannot be worked out within those bounds is left out, not guessed.
#![forbid(unsafe_code)]

mod changes;
mod commits;
mod folder;
mod moves;
mod objects;
#[cfg(test)]
mod tests;
mod untracked;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use self::commits::Commits;
use self::folder::Folder;
pub use self::moves::changed_paths;
use self::objects::Objects;

const COMMITS: usize = 5;
/// `packed-refs` is sorted, so branches come before the remotes and tags that make it large.
const PACKED_REFS_BYTES: u64 = 256 << 10;

/// Where a repository is. The first three paths have no symlinks.
#[derive(Debug, Clone)]
pub struct Repository {
    /// The top of its files.
    pub work_tree: PathBuf,
    /// The folder with `HEAD` and the index.
    pub git_dir: PathBuf,
    /// The folder with the objects and branches, which is another one for a linked worktree.
    pub common_dir: PathBuf,
    /// The user's own list of ignored files.
    pub user_ignore: PathBuf,
}

/// The state of a repository.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// `None` if `HEAD` is detached.
    pub branch: Option<String>,
    /// Each path, after its two letters of `git status --short --no-renames`. `None` if they could not be found.
    pub changes: Option<Vec<([char; 2], PathBuf)>>,
    /// The latest commits along first parents, each as a short id and its subject.
    pub commits: Vec<String>,
}

impl Repository {
    /// Its state, as far as that can be read within `time`.
    pub fn status(&self, time: Duration) -> Option<Status> {
        let deadline = Instant::now() + time;
        let (own, common) = (Folder::open(&self.git_dir)?, Folder::open(&self.common_dir)?);
        let head = own.text("HEAD", 1024)?;
        let (branch, tip) = match head.trim().strip_prefix("ref: ") {
            // This is all that a repository with a reftable has there.
            Some("refs/heads/.invalid") => return None,
            Some(name) => (Some(name.strip_prefix("refs/heads/")?.to_owned()), resolve(&common, name)?),
            None => (None, Some(head.trim().to_owned())),
        };
        let objects = Objects::new(&common, deadline);
        let (mut commits, mut tree, mut next) = (Vec::new(), None, tip.clone());
        while let Some(id) = next.take().filter(|_| commits.len() < COMMITS) {
            let Some(commit) = objects.read(&id) else { break };
            let commit = String::from_utf8_lossy(&commit);
            let (headers, message) = commit.split_once("\n\n").unwrap_or((&commit, ""));
            let header = |name| headers.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
            commits.push(format!("{id:.7} {}", message.lines().next().unwrap_or_default()));
            (tree, next) = (tree.or_else(|| header("tree ")), header("parent "));
        }
        let is_known = tip.is_none() || tree.is_some();
        let changes = is_known.then(|| changes::find(self, &own, &objects, tree.as_deref())).flatten();
        Some(Status { branch, changes, commits })
    }
}

/// The commit of a branch, or `Some(None)` if it has none yet.
fn resolve(common: &Folder, name: &str) -> Option<Option<String>> {
    if let Some(id) = common.text(name, 1024) {
        return Some(Some(id.trim().to_owned()));
    }
    let packed = common.text("packed-refs", PACKED_REFS_BYTES).unwrap_or_default();
    let id = packed.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix(' '));
    (id.is_some() || (packed.len() as u64) < PACKED_REFS_BYTES).then(|| id.map(String::from))
}
