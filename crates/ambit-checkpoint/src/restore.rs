//! Carries a plan out, in a tree that commands may be changing at the same time.
//!
//! An existing file is never opened for writing or given a mode. Each file is created under a new name and renamed
//! into place, so a planted symlink or hard link is replaced rather than followed.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use rustix::fs::{self, AtFlags, CWD, Gid, OFlags, Uid};

use crate::history::Step;
use crate::pack::{self, Pack};
use crate::plan::Change;
use crate::scope::Protection;
use crate::stat::{Stat, open_above, open_file, open_folder, permissions};
use crate::tree::{Entry, Hash};
use crate::{Error, Scope, failed};

/// Makes the changes, which lead back to before `step`. Returns the paths that failed.
pub(crate) fn restore(
    pack: &mut Pack,
    scope: &Scope,
    changes: &BTreeMap<PathBuf, Change>,
    step: &Step,
) -> Result<BTreeMap<PathBuf, io::Error>, Error> {
    let workspace = &scope.workspace;
    let top = open_folder(CWD, workspace.as_os_str()).map_err(failed("open", workspace))?;
    let wanted = || changes.iter().filter_map(|(path, change)| Some((path, change.wanted.as_ref()?)));
    let mut hard_links = HashMap::new();
    if wanted().any(|(_, entry)| entry.stat.shared) {
        find_hard_links(pack, Path::new(""), step.before.0, &mut hard_links)?;
    }
    let draft = format!(".ambit-undo-{:016x}", RandomState::new().hash_one(())).into();
    let mut tree = Tree { top, folders: &step.folders, scope, hard_links, draft };

    let mut failures = BTreeMap::new();
    let mut note = |path: &PathBuf, outcome: io::Result<()>| {
        if let Err(error) = outcome {
            failures.entry(path.clone()).or_insert(error);
        }
    };
    for (path, change) in changes.iter().rev().filter(|(_, change)| change.needs_removal()) {
        let is_folder = change.now.as_ref().is_some_and(|now| now.stat.is_folder());
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        note(path, tree.within(path, false, |folder, name| Ok(fs::unlinkat(folder, name, flags)?)));
    }
    for (path, entry) in wanted() {
        note(path, tree.put(pack, path, entry));
    }
    for (path, entry) in wanted().rev().filter(|(_, entry)| entry.stat.is_folder()) {
        note(path, tree.open(path, false).and_then(|folder| own(&folder, &entry.stat)));
    }
    Ok(failures)
}

/// The paths of a snapshot's hard-linked files, by inode and content.
type HardLinks = HashMap<(u64, Hash), Vec<PathBuf>>;

fn find_hard_links(
    pack: &mut Pack,
    folder: &Path,
    tree: Hash,
    hard_links: &mut HardLinks,
) -> Result<(), Error> {
    for entry in pack.entries(Some(tree))? {
        match entry.content {
            Ok(tree) if entry.stat.is_folder() => {
                find_hard_links(pack, &folder.join(entry.name), tree, hard_links)?
            }
            Ok(hash) if entry.stat.is_file() && entry.stat.shared => {
                hard_links.entry((entry.stat.inode, hash)).or_default().push(folder.join(entry.name));
            }
            _ => {}
        }
    }
    Ok(())
}

struct Tree<'a> {
    top: OwnedFd,
    /// The only places outside the workspace that may be changed.
    folders: &'a [PathBuf],
    scope: &'a Scope,
    hard_links: HardLinks,
    /// The temporary name of the file that is being written.
    draft: OsString,
}

impl Tree<'_> {
    /// Opens a folder without following any symlink. With `make`, missing folders are created.
    fn open(&self, path: &Path, make: bool) -> io::Result<OwnedFd> {
        let (top, path) = if path.is_absolute() {
            let folder = self.folders.iter().find(|top| path.starts_with(top) || top.parent() == Some(path));
            let above = folder.and_then(|folder| folder.parent()).ok_or(io::ErrorKind::InvalidInput)?;
            (open_above(above)?, path.strip_prefix(above).map_err(io::Error::other)?)
        } else {
            (self.top.try_clone()?, path)
        };
        path.iter().try_fold(top, |above, name| match open_folder(&above, name) {
            Err(error) if make && error.kind() == io::ErrorKind::NotFound => {
                fs::mkdirat(&above, name, permissions(0o777))?;
                open_folder(&above, name)
            }
            folder => folder,
        })
    }

    /// Calls `act` with an entry's folder and name, making the folder writable for the duration.
    fn within(
        &self,
        path: &Path,
        make: bool,
        act: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let (folder, name) = self.entry(path, make)?;
        let mode = Stat::of(&folder)?.0.mode;
        let unlocked = mode & 0o200 == 0 && fs::fchmod(&folder, permissions(mode | 0o200)).is_ok();
        let outcome = act(&folder, name);
        if unlocked {
            fs::fchmod(&folder, permissions(mode))?;
        }
        outcome
    }

    fn entry<'p>(&self, path: &'p Path, make: bool) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        if path.is_absolute() && !self.folders.iter().any(|top| path.starts_with(top)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok((self.open(above, make)?, name))
    }

    fn put(&mut self, pack: &mut Pack, path: &Path, entry: &Entry) -> io::Result<()> {
        let (stat, hash) = (&entry.stat, entry.content.map_err(|_| io::ErrorKind::InvalidInput)?);
        if stat.is_folder() {
            return self.within(path, true, |folder, name| {
                match fs::mkdirat(folder, name, permissions(0o700)) {
                    Err(rustix::io::Errno::EXIST) => Ok(()),
                    made => Ok(made?),
                }
            });
        }

        let hard_links = self.hard_links.remove(&(stat.inode, hash)).unwrap_or_default();
        let draft = self.draft.as_os_str();
        self.within(path, true, |folder, name| {
            let mut make = || {
                if stat.is_link() {
                    fs::symlinkat(pack.read(&hash).map_err(io::Error::other)?, folder, draft)?;
                    fs::chownat(folder, draft, user(stat), group(stat), AtFlags::SYMLINK_NOFOLLOW)
                        .or_log("restore a symlink's owner");
                } else if !hard_links
                    .iter()
                    .any(|other| other != path && self.link(other, entry, folder).is_ok())
                {
                    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                    let mut file = File::from(fs::openat(folder, draft, flags, permissions(0o600))?);
                    pack.copy(&hash, &mut file)?;
                    own(&file.into(), stat)?;
                }
                io::Result::Ok(fs::renameat(folder, draft, folder, name)?)
            };
            let outcome = make();
            // The draft remains after a failure, and after a rename onto a hard link to the same file.
            let removed = fs::unlinkat(folder, draft, AtFlags::empty());
            if removed != Err(rustix::io::Errno::NOENT) {
                removed.or_log("remove a draft");
            }
            outcome
        })?;
        if !hard_links.is_empty() {
            self.hard_links.insert((stat.inode, hash), vec![path.to_owned()]);
        }
        Ok(())
    }

    /// Makes the draft a hard link to `other`, if that file still matches `entry`.
    fn link(&self, other: &Path, entry: &Entry, folder: &OwnedFd) -> io::Result<()> {
        let ((from, name), draft) = (self.entry(other, false)?, self.draft.as_os_str());
        let (file, stat, identity) = open_file(&from, name)?;
        let mut hasher = blake3::Hasher::new();
        let is_alike = self.scope.protection(other) == Protection::None
            && (stat.mode, stat.size) == (entry.stat.mode, entry.stat.size)
            && Ok(pack::hash(hasher.update_reader(file.take(stat.size))?)) == entry.content;
        if is_alike {
            fs::linkat(&from, name, folder, draft, AtFlags::empty())?;
            if Stat::at(folder, draft)?.1 == identity {
                return Ok(());
            }
            fs::unlinkat(folder, draft, AtFlags::empty())?;
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}

fn user(stat: &Stat) -> Option<Uid> {
    Some(Uid::from_raw_unchecked(stat.user))
}

fn group(stat: &Stat) -> Option<Gid> {
    Some(Gid::from_raw_unchecked(stat.group))
}

/// Sets a file's owner, if the user may, and its mode. If the owner cannot be restored, the set-id bits are
/// dropped.
fn own(file: &OwnedFd, stat: &Stat) -> io::Result<()> {
    let is_owned = fs::fchown(file, user(stat), group(stat)).is_ok() || stat.is_folder();
    Ok(fs::fchmod(file, permissions(if is_owned { stat.mode } else { stat.mode & !0o6000 }))?)
}
