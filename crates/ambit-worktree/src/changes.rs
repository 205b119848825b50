//! Finds how the files of a worktree differ from its base.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ambit_git::Index;
use ambit_protocol::lock;
use rustix::fs::FileType;

use crate::base::{Contents, Stored, read_list};
use crate::copy::nanoseconds;
use crate::files::{Tree, Version, git_mode, open};
use crate::store::top_ignores;
use crate::walk::{Entry, Role, Walk};
use crate::{Error, MAX_CHANGED_BYTES, Result, Worktree};

/// A file that differs. `None` stands for no file.
#[derive(Clone, Debug)]
pub struct Change {
    /// From the top of the tree.
    pub path: PathBuf,
    /// What it was.
    pub old: Option<Version>,
    /// What it is, or is to be.
    pub new: Option<Version>,
}

/// The letter of `git status` and the path.
impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let letter = self.old.as_ref().map_or('A', |_| self.new.as_ref().map_or('D', |_| 'M'));
        write!(f, "{letter} {}", self.path.display())
    }
}

impl Worktree {
    /// The changes that have not been applied, by path. `undone` holds the numbers of the applies that were taken back.
    pub fn changes(&self, undone: &[u64]) -> Result<Vec<Change>> {
        let (mut base, mut ignored) = (BTreeMap::new(), HashSet::new());
        let applies = self.applies().into_iter().filter(|number| !undone.contains(number));
        for list in [self.folder.join("base")].into_iter().chain(applies.map(|number| self.log_of(number))) {
            for (path, versions) in read_list(&list)? {
                let path = path.into_os_string();
                match versions.last() {
                    Some(Some(stored)) => _ = base.insert(path.into_vec(), *stored),
                    Some(None) => _ = base.remove(path.as_encoded_bytes()),
                    None => _ = ignored.insert(path),
                }
            }
        }

        let (tree, contents) = (Tree::open(&self.record.root)?, Contents::open(&self.folder)?);
        let index = Index::parse(&tree.bytes(".git/index"));
        let tracks = |path: &[u8]| {
            let folder = [path, b"/"].concat();
            let mut beneath = base.range::<[u8], _>((Bound::Included(&folder[..]), Bound::Unbounded));
            base.contains_key(path)
                || beneath.next().is_some_and(|(inner, _)| inner.starts_with(&folder))
                || index.tracks_beneath(path)
        };
        // What was ignored when it was copied stays out, even if a command has edited `.gitignore` since.
        let skips = |path: &Path| ignored.contains(path.as_os_str());
        let (untouched, doubtful) = (Mutex::new(HashSet::new()), Mutex::new(Vec::new()));
        let ignores = top_ignores(&self.record.user_ignore, &tree.bytes(".git/info/exclude"));
        Walk { tree: &tree, tracks: &tracks, skips: &skips, is_lenient: false }.run(
            ignores,
            &|_, folder, entries| {
                for entry in
                    entries.iter().filter(|it| it.role == Role::Source && it.kind != FileType::Directory)
                {
                    let name = entry.path.as_os_str().as_encoded_bytes();
                    match base.get(name).is_some_and(|stored| self.is_untouched(folder, entry, stored)) {
                        true => _ = lock(&untouched).insert(name.to_vec()),
                        false => lock(&doubtful).push(entry.path.clone()),
                    }
                }
                Ok(())
            },
        )?;

        let (untouched, mut paths) = (lock(&untouched), lock(&doubtful));
        let others = base.keys().filter(|name| !untouched.contains(*name));
        paths.extend(others.map(|name| PathBuf::from(OsString::from_vec(name.clone()))));
        paths.sort();
        paths.dedup();
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for path in paths.drain(..) {
            let old = contents.read(base.get(path.as_os_str().as_encoded_bytes()).copied(), &path)?;
            let new = tree.read(&path)?.version();
            if old != new {
                bytes +=
                    new.iter().chain(&old).map(|version| version.content.len() as u64).max().unwrap_or(0);
                if bytes > MAX_CHANGED_BYTES {
                    return Err(Error::TooLarge(path));
                }
                changes.push(Change { path, old, new });
            }
        }
        Ok(changes)
    }

    /// Whether a file's status shows that it is still the copy. No program can set the time of an inode's last change.
    fn is_untouched(&self, folder: &OwnedFd, entry: &Entry, stored: &Stored) -> bool {
        entry.kind == FileType::RegularFile
            && stored.modified != 0
            && open(folder, &entry.name).and_then(|file| file.metadata()).is_ok_and(|meta| {
                (meta.len(), git_mode(meta.mode())) == (stored.length, git_mode(stored.mode))
                    && nanoseconds(meta.mtime(), meta.mtime_nsec()) == stored.modified
                    && nanoseconds(meta.ctime(), meta.ctime_nsec()) <= self.record.made
            })
    }
}
