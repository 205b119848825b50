//! The run's own entries in the host's `/tmp`, on the tier that cannot mount a private one.
//!
//! The supervisor could redirect `open`, but not `stat`, `chdir` or `exec`, so the entries are really there. Each has a
//! record in ambit's state, which all the sandboxes of the run share: a symlink of the same name, whose target
//! identifies the file.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;

use crate::Spec;
use crate::scanner::remove_tree;
use crate::sys::FileId;

pub(crate) const TMP: &str = "/tmp";

pub(crate) struct SharedTmp {
    records: PathBuf,
}

/// The time of birth tells a file from a later one that reuses its inode.
fn identity(meta: &Metadata) -> PathBuf {
    format!("{} {} {:?}", meta.dev(), meta.ino(), meta.created().ok()).into()
}

/// The user's tools look for these in every directory above the one that they run in.
fn is_searched_for(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
        || ["HEAD", "node_modules", "package.json", "conftest.py"].iter().any(|known| name == *known)
}

impl SharedTmp {
    pub fn of(spec: &Spec) -> Self {
        let run = spec.quarantine.file_name().unwrap_or_default();
        Self { records: spec.review.store.join(run).with_added_extension("tmp") }
    }

    /// Whether `path` lies directly in `/tmp`.
    pub fn holds(path: &Path) -> bool {
        path.parent() == Some(Path::new(TMP))
    }

    /// The entry of `/tmp` with this name, if the run made it.
    fn own_entry(&self, name: &OsStr) -> Option<Metadata> {
        let recorded = self.records.join(name).read_link().ok()?;
        Path::new(TMP).join(name).symlink_metadata().ok().filter(|meta| identity(meta) == recorded)
    }

    /// Whether `path`, at which `file` was found, is the run's own or free to become so.
    pub fn admits(&self, path: &Path, file: Option<FileId>) -> bool {
        let Some(name) = path.strip_prefix(TMP).ok().and_then(|rest| rest.iter().next()) else {
            return false;
        };
        match (Self::holds(path), file) {
            (true, None) => !is_searched_for(name),
            (true, Some(file)) => self.own_entry(name).is_some_and(|meta| (meta.dev(), meta.ino()) == file),
            (false, _) => self.own_entry(name).is_some(),
        }
    }

    /// Records that a command has just put a file at `path`, or has removed what was there.
    pub fn record(&self, path: &Path, is_there: bool) {
        let record = self.records.join(path.file_name().unwrap_or_default());
        let _ = fs::remove_file(&record);
        if let Some(meta) = path.symlink_metadata().ok().filter(|_| is_there) {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.records);
            made.and_then(|()| symlink(identity(&meta), record)).or_log("record a file in /tmp");
        }
    }

    /// Removes the run's entries. No command may be left.
    pub fn clear(&self) {
        let Ok(records) = self.records.read_dir() else { return };
        for name in records.flatten().map(|record| record.file_name()) {
            let remove = |meta: Metadata| {
                let path = Path::new(TMP).join(&name);
                if meta.is_dir() { remove_tree(&path) } else { fs::remove_file(path) }
            };
            self.own_entry(&name).map(remove).transpose().or_log("remove a file in /tmp");
        }
        remove_tree(&self.records).or_log("remove the records of /tmp");
    }
}
