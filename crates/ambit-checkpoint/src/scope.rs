//! What checkpoints may read and change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_policy::model::File;
use ambit_policy::{Access, Answer, Cursor, Grant, Level};

/// The folders that a turn can write, without what must be left alone.
#[derive(Clone, Debug)]
pub struct Scope {
    /// A real path.
    pub workspace: PathBuf,
    /// The other folders and files that a call may write.
    pub folders: Vec<PathBuf>,
    /// A file is copied and restored only if none of these hides it.
    pub grants: Vec<Arc<Grant>>,
    /// Real paths to leave alone.
    pub apart: Vec<PathBuf>,
    /// A file that holds one of these is not copied.
    pub keys: Vec<String>,
    /// How much is covered and kept.
    pub limits: Limits,
}

/// Bounds on a snapshot and on the store. Source files, ignored files and git's files are counted apart, and so is
/// each folder outside the workspace, so that none crowds out another.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of the largest file that is copied.
    pub file: u64,
    /// Past this many bytes in a snapshot only small files are covered, and past twice as many none.
    pub snapshot: u64,
    /// The most entries in a snapshot. A workspace with more source files gets no snapshot.
    pub entries: u64,
    /// The bytes that a store keeps beside its latest snapshot, when it is pruned.
    pub history: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { file: 4 << 30, snapshot: 8 << 30, entries: 1_000_000, history: 1 << 30 }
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

/// How the policy guards a path, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    None,
    /// It can run code later. git can still change it, to a version from the user's history.
    RunsCode,
    /// No command can change it, unless a rule or an approval makes an exception.
    ReadOnly,
    Hidden,
}

impl Scope {
    /// The real paths of the other folders, without those that lie in the workspace or in one another.
    pub(crate) fn real_folders(&self) -> Vec<PathBuf> {
        let real = |path: &PathBuf| {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            // A command may have made the link, so it is followed only to a place that the policy grants.
            let is_writable = self.grants.iter().any(|grant| grant.check(Access::Write(&real)).is_allowed());
            let is_wanted = (real == *path || is_writable)
                && real.parent().is_some()
                && real.to_str().is_some()
                && !self.apart.iter().chain([&self.workspace]).any(|top| real.starts_with(top))
                && self.grants.iter().any(|grant| reaches(&grant.cursor().descend(&real)));
            is_wanted.then_some(real)
        };
        let mut folders: Vec<PathBuf> = self.folders.iter().filter_map(real).collect();
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        folders
    }

    /// An absolute path as plans name it: from the workspace, if it lies there.
    pub(crate) fn short<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.workspace).unwrap_or(path)
    }

    /// The grants that have a say beneath `top`. A folder that one run was given is unknown to the grant of the
    /// next, which does not mean that this grant hides it.
    pub(crate) fn grants_at(&self, top: &Path) -> Vec<&Arc<Grant>> {
        let has_a_say = |grant: &&Arc<Grant>| {
            matches!(grant.check(Access::Read(top)), Answer::Allowed(_) | Answer::Denied(_))
        };
        let grants: Vec<_> = self.grants.iter().filter(has_a_say).collect();
        if grants.is_empty() { self.grants.iter().collect() } else { grants }
    }

    /// `path` is absolute, or relative to the workspace. A path that is neither granted nor denied is not protected,
    /// because a rule or an approval may have let the turn change it.
    pub(crate) fn protection(&self, path: &Path) -> Protection {
        let path = self.workspace.join(path);
        let is_apart = |apart: &PathBuf| path.starts_with(apart) && !self.workspace.starts_with(apart);
        let of_grant = |grant: &Arc<Grant>| match grant.check(Access::Write(&path)) {
            _ if !grant.check(Access::Read(&path)).is_allowed() => Protection::Hidden,
            Answer::Allowed(_) | Answer::NotGranted => Protection::None,
            Answer::Denied(source)
                if File::is_built_in(&source.file) && !path.iter().any(|name| name == ".ambit") =>
            {
                Protection::RunsCode
            }
            Answer::Denied(_) | Answer::AboveCeiling(_) => Protection::ReadOnly,
        };
        match self.grants_at(&path).into_iter().map(of_grant).max() {
            Some(protection) if !self.apart.iter().any(is_apart) => protection,
            _ => Protection::Hidden,
        }
    }

    /// Whether a symlink or a file at `path` would replace a folder that holds protected settings.
    pub(crate) fn needs_folder(&self, path: &Path) -> bool {
        let path = self.workspace.join(path);
        self.grants.iter().any(|grant| grant.cursor().descend(&path).leads_to_denied())
    }
}

/// Whether anything at or beneath the cursor can be read.
fn reaches(cursor: &Cursor) -> bool {
    cursor.level() != Level::None || cursor.names_that_matter().is_none_or(|names| !names.is_empty())
}
