//! What checkpoints may read and change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_policy::{Access, Answer, Grant};

/// The workspace, without what must be left alone.
#[derive(Clone, Debug)]
pub struct Scope {
    /// A real path.
    pub workspace: PathBuf,
    /// A file is copied only if all of these may read it, and restored only if none protects it.
    pub grants: Vec<Arc<Grant>>,
    /// Real paths to leave alone, in addition to every `.git`.
    pub apart: Vec<PathBuf>,
    /// A file that holds one of these is not copied.
    pub keys: Vec<String>,
    /// How much is covered and kept.
    pub limits: Limits,
}

/// Bounds on a snapshot and on the store.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of the largest file that is covered.
    pub file: u64,
    /// Past this many bytes in a snapshot only small files are covered, and past twice as many none.
    pub snapshot: u64,
    /// The most entries in a snapshot. A workspace with more gets no snapshot.
    pub entries: u64,
    /// The bytes that a store keeps beside its latest snapshot, when it is pruned.
    pub history: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { file: 32 << 20, snapshot: 1 << 30, entries: 1_000_000, history: 1 << 30 }
    }
}

impl Limits {
    /// The largest file that a snapshot still takes when it has covered `bytes`. A folder of data must not
    /// crowd out the source files that come after it.
    pub(crate) fn largest_file(&self, bytes: u64) -> u64 {
        match bytes / self.snapshot.max(1) {
            0 => self.file,
            1 => self.file / 256,
            _ => 0,
        }
    }
}

impl Scope {
    /// Whether undo must not change `path`, which is relative to the workspace. A path that is neither granted nor
    /// denied is not protected, because a rule or an approval may have let the turn change it.
    pub(crate) fn protects(&self, path: &Path) -> bool {
        let path = self.workspace.join(path);
        let access = Access::Write(&path);
        self.apart.iter().any(|apart| path.starts_with(apart) && apart.starts_with(&self.workspace))
            || self.grants.iter().any(|grant| {
                matches!(grant.check(access), Answer::Denied(_))
                    || !grant.check(Access::Read(&path)).is_allowed()
                    || grant.ceilings.iter().any(|ceiling| !ceiling.check(access).is_allowed())
            })
    }

    /// Whether a symlink or a file at `path` would replace a folder that holds protected settings.
    pub(crate) fn needs_folder(&self, path: &Path) -> bool {
        let path = self.workspace.join(path);
        self.grants.iter().any(|grant| grant.cursor().descend(&path).leads_to_denied())
    }
}
