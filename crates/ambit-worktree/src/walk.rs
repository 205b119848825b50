//! Walks a tree on several threads, and tells its source files from what git ignores.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use ambit_log::OrLog;
use ambit_protocol::lock;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::FileType;

use crate::files::{Tree, has, list};
use crate::{Error, MAX_ENTRIES, Result, failed};

const MAX_THREADS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// git tracks it, or would offer to.
    Source,
    Ignored,
    /// It is a `node_modules` or a virtual environment.
    Dependencies,
}

pub(crate) struct Entry {
    pub name: OsString,
    /// From the top of the tree.
    pub path: PathBuf,
    pub kind: FileType,
    pub role: Role,
}

/// A list of ignored files, and those of the folders above it.
pub(crate) struct Ignores(Gitignore, Option<Arc<Ignores>>);

impl Ignores {
    pub fn new(folder: &Path, text: &[u8], above: Option<Arc<Self>>) -> Arc<Self> {
        let mut builder = GitignoreBuilder::new(Path::new("/").join(folder));
        for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
            builder.add_line(None, line).or_log("parse an ignore pattern");
        }
        Arc::new(Self(builder.build().unwrap_or_else(|_| Gitignore::empty()), above))
    }

    fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let path = Path::new("/").join(path);
        let lists = std::iter::successors(Some(self), |list| list.1.as_deref());
        let mut answers = lists.map(|list| list.0.matched(&path, is_folder));
        answers.find(|answer| !answer.is_none()).is_some_and(|answer| answer.is_ignore())
    }
}

pub(crate) struct Walk<'a> {
    pub tree: &'a Tree,
    /// Whether there is a tracked file at or beneath a path.
    pub tracks: &'a (dyn Fn(&[u8]) -> bool + Sync),
    /// A path to pass over altogether.
    pub skips: Option<&'a Path>,
    /// Whether a path is ignored, whatever the lists say now.
    pub was_ignored: &'a (dyn Fn(&Path) -> bool + Sync),
    /// Whether a folder that cannot be listed may count as empty.
    pub is_lenient: bool,
}

/// A folder to list. It has no list of ignored files if it is ignored itself.
type Pending = (PathBuf, Option<Arc<Ignores>>);

/// Takes a folder's path, its descriptor and its entries.
type Visit<'a> = dyn Fn(&Path, &OwnedFd, &[Entry]) -> Result<()> + Sync + 'a;

impl Walk<'_> {
    /// Calls `visit` for each folder of source files, after its parent.
    pub fn run(&self, ignores: Arc<Ignores>, visit: &Visit<'_>) -> Result<()> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let (mut level, count) = (vec![(PathBuf::new(), Some(ignores))], AtomicU64::new(0));
        while !level.is_empty() {
            let (helpers, next) = (threads.min(level.len()) - 1, Mutex::new(Ok(Vec::new())));
            let waiting = Mutex::new(level);
            let take = || lock(&waiting).pop();
            let work = || {
                while let Some(pending) = take() {
                    match (self.enter(pending, &count, visit), &mut *lock(&next)) {
                        (Ok(inner), Ok(all)) => all.extend(inner),
                        (_, Err(_)) => break,
                        (failure, all) => *all = failure,
                    }
                }
            };
            std::thread::scope(|scope| {
                for _ in 0..helpers {
                    std::thread::Builder::new().spawn_scoped(scope, work).or_log("start a thread for a walk");
                }
                work();
            });
            level = std::mem::replace(&mut *lock(&next), Ok(Vec::new()))?;
        }
        Ok(())
    }

    fn enter(
        &self,
        (path, mut ignores): Pending,
        count: &AtomicU64,
        visit: &Visit<'_>,
    ) -> Result<Vec<Pending>> {
        let (listed, folder) = match self.tree.folder(&path, false).and_then(|it| Ok((list(&it)?, it))) {
            Err(error) if self.is_lenient && is_out_of_reach(&error) => return Ok(Vec::new()),
            opened => opened.map_err(failed("list", &self.tree.root.join(&path)))?,
        };
        let added = listed.len() as u64;
        if count.fetch_add(added, Ordering::Relaxed) + added > MAX_ENTRIES {
            return Err(Error::TooMany(self.tree.root.clone()));
        }
        if ignores.is_some() && listed.iter().any(|(name, _)| name == ".gitignore") {
            ignores = Some(Ignores::new(&path, &self.tree.bytes(path.join(".gitignore")), ignores));
        }
        let (mut entries, mut inner) = (Vec::with_capacity(listed.len()), Vec::new());
        for (name, kind) in listed {
            let (path, is_folder) = (path.join(&name), kind == FileType::Directory);
            if name.eq_ignore_ascii_case(".git") || self.skips == Some(&*path) {
                continue;
            }
            let is_ignored = || ignores.as_ref().is_none_or(|ignores| ignores.covers(&path, is_folder));
            let role = match () {
                () if (self.was_ignored)(&path) => Role::Ignored,
                () if (self.tracks)(path.as_os_str().as_encoded_bytes()) => Role::Source,
                () if is_folder && holds_dependencies(&folder, &name) => Role::Dependencies,
                () if is_ignored() => Role::Ignored,
                () => Role::Source,
            };
            if is_folder && role == Role::Source {
                inner.push((path.clone(), ignores.clone().filter(|_| !is_ignored())));
            }
            entries.push(Entry { name, path, kind, role });
        }
        visit(&path, &folder, &entries).map(|()| inner)
    }
}

fn holds_dependencies(parent: &OwnedFd, name: &OsStr) -> bool {
    name == "node_modules" || has(parent, Path::new(name).join("pyvenv.cfg"))
}

/// Whether a file has gone since it was listed, or belongs to someone else, as a container's data often does.
pub(crate) fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_stops_at_its_limit() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), "").unwrap();
        let tree = Tree::open(folder.path()).unwrap();
        let walk =
            Walk { tree: &tree, tracks: &|_| true, skips: None, was_ignored: &|_| false, is_lenient: false };
        let enter = |counted: u64| walk.enter((PathBuf::new(), None), &counted.into(), &|_, _, _| Ok(()));
        assert!(enter(MAX_ENTRIES - 1).is_ok() && matches!(enter(MAX_ENTRIES), Err(Error::TooMany(_))));
    }
}
