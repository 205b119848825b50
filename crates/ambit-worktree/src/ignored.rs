//! Finds the work in files that git ignores, such as results and notes.
//!
//! Such a file is applied only if the origin's is as it was. Two logs or two databases cannot be merged, and they must
//! not hold up the source files, so the worktree's is then left out. A deletion is never applied.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::base::{Contents, Stored};
use crate::copy::{MAX_IGNORED_ENTRIES, nanoseconds};
use crate::files::{Found, Tree, list};
use crate::{Change, Record, Result, Work};

/// Whether a folder, given with its parent and its siblings, holds dependencies or build output.
pub type IsRebuilt = fn(BorrowedFd<'_>, &OsStr, &[OsString]) -> bool;

/// How the names end of what compilers, linters and test runners leave among the sources.
const BY_PRODUCTS: &str =
    ".o .pyc .class .tsbuildinfo .egg-info .eslintcache .DS_Store .coverage .nyc_output .hypothesis";

/// What is known of an ignored path.
#[derive(Clone, Copy)]
pub(crate) enum Known {
    /// It was copied or linked. Only a regular file has a status, and its content is not stored.
    Copied(Option<Stored>),
    Applied(Stored),
}

pub(crate) struct Search<'a> {
    pub record: &'a Record,
    pub tree: &'a Tree,
    pub origin: Option<&'a Tree>,
    pub contents: &'a Contents,
    pub known: &'a HashMap<PathBuf, Known>,
    pub is_rebuilt: IsRebuilt,
}

impl Search<'_> {
    /// Whether a tool makes the entry `name` again.
    pub fn is_remade(&self, parent: BorrowedFd<'_>, name: &OsStr, kind: FileType, all: &[OsString]) -> bool {
        BY_PRODUCTS.split(' ').any(|end| name.as_encoded_bytes().ends_with(end.as_bytes()))
            || kind == FileType::Directory && (self.is_rebuilt)(parent, name, all)
    }

    /// Adds to `work` what has changed at or beneath the ignored `top`, and takes its bytes from `room`.
    pub fn add(&self, top: &Path, work: &mut Work, room: &mut u64) {
        let Some(files) = self.touched(top, work) else { return work.left_out.push(top.into()) };
        for (path, size) in files {
            match (size <= *room).then(|| self.compare(&path).ok()).flatten() {
                Some(Verdict::Same) => {}
                Some(Verdict::Changed(change)) => {
                    *room -= size;
                    work.ignored.insert(path);
                    work.changes.push(change);
                }
                Some(Verdict::BothChanged) | None => work.left_out.push(path),
            }
        }
    }

    /// The files that may have changed, with their sizes. `None` if they are too many, or cannot be listed.
    fn touched(&self, top: &Path, work: &mut Work) -> Option<Vec<(PathBuf, u64)>> {
        let (mut waiting, mut files) = (vec![top.to_owned()], Vec::new());
        while let Some(path) = waiting.pop() {
            let meta = status(self.tree, &path)?;
            if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git")) {
                let is_as_copied = |name: &str| {
                    let path = path.join(name);
                    status(self.tree, &path).is_none_or(|meta| self.is_untouched(&path, &meta))
                };
                if !["HEAD", "logs/HEAD"].into_iter().all(is_as_copied) {
                    work.new_repositories.extend(path.parent().map(Path::to_owned));
                }
            } else if meta.is_dir() {
                let folder = self.tree.folder(&path, false).ok()?;
                let entries = list(&folder).ok()?;
                let names: Vec<_> = entries.iter().map(|(name, _)| name.clone()).collect();
                let kept = entries.iter().filter(|it| !self.is_remade(folder.as_fd(), &it.0, it.1, &names));
                waiting.extend(kept.map(|(name, _)| path.join(name)));
            } else if (meta.is_file() || meta.is_symlink()) && !self.is_untouched(&path, &meta) {
                files.push((path, meta.len()));
                (files.len() as u64 <= MAX_IGNORED_ENTRIES).then_some(())?;
            }
        }
        Some(files)
    }

    fn is_untouched(&self, path: &Path, meta: &Metadata) -> bool {
        let is_old = nanoseconds(meta.ctime(), meta.ctime_nsec()) <= self.record.made;
        match self.known.get(path) {
            Some(Known::Copied(Some(copied))) => is_old && matches(meta, copied),
            Some(Known::Copied(None)) => {
                is_old || meta.is_symlink() && self.record.shared.iter().any(|(own, _)| own == path)
            }
            _ => false,
        }
    }

    fn compare(&self, path: &Path) -> Result<Verdict> {
        let (new, known) = (self.tree.read(path)?.version(), self.known.get(path));
        let applied = match known {
            Some(Known::Applied(stored)) => self.contents.read(Some(*stored), path)?,
            _ => None,
        };
        if new.is_none() || new == applied {
            return Ok(Verdict::Same);
        }
        let Some(origin) = self.origin else { return Ok(Verdict::BothChanged) };
        let old = match (origin.read(path)?, known) {
            (Found::File(ours), _) if Some(&ours) == new.as_ref() => return Ok(Verdict::Same),
            (Found::Nothing, None) => None,
            (Found::File(ours), _) if Some(&ours) == applied.as_ref() => applied,
            (Found::File(ours), Some(Known::Copied(Some(copied))))
                if status(origin, path).is_some_and(|meta| matches(&meta, copied)) =>
            {
                Some(ours)
            }
            _ => return Ok(Verdict::BothChanged),
        };
        Ok(Verdict::Changed(Change { path: path.into(), old, new }))
    }
}

enum Verdict {
    Same,
    Changed(Change),
    BothChanged,
}

fn status(tree: &Tree, path: &Path) -> Option<Metadata> {
    tree.root.join(path).symlink_metadata().ok()
}

fn matches(meta: &Metadata, copied: &Stored) -> bool {
    (meta.len(), nanoseconds(meta.mtime(), meta.mtime_nsec())) == (copied.length, copied.modified)
}
