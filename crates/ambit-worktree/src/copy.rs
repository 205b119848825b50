//! Fills a new worktree with the files of its origin, as they are on the disk.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use ambit_protocol::lock;
use rustix::fs::{self, AtFlags, FileType};

use crate::base::{Contents, Kind, Stored, encode};
use crate::files::{LINK, Tree, Version, create, has, list, open, open_folder, permissions};
use crate::walk::{Entry, Role, is_out_of_reach};
use crate::{Error, Result, dependencies, failed};

/// An ignored file or folder with more than this is not copied.
const MAX_IGNORED_BYTES: u64 = 32 << 20;
pub(crate) const MAX_IGNORED_ENTRIES: u64 = 2000;
const CHUNK_BYTES: u64 = 1 << 20;
/// The names of ignored folders that a build writes. A large one is left out, because a read-only link would stop the build.
const OUTPUT: &str = "target build dist out obj bin _build .build .next .nuxt .svelte-kit .angular .turbo .cache \
    .parcel-cache .gradle .tox .nox coverage log logs tmp";

/// A folder of the origin, and the same folder in the worktree.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'a> {
    pub from: &'a OwnedFd,
    pub to: &'a OwnedFd,
}

impl Pair<'_> {
    /// Makes the folder `name` in the worktree, and passes that pair to `fill`.
    pub fn within(self, name: &OsStr, fill: impl FnOnce(Pair<'_>) -> io::Result<()>) -> io::Result<()> {
        let from = open_folder(self.from, name)?;
        fs::mkdirat(self.to, name, permissions(0o777))?;
        fill(Pair { from: &from, to: &open_folder(self.to, name)? })
    }
}

pub(crate) struct Copier<'a> {
    pub origin: &'a Tree,
    pub tree: &'a Tree,
    pub contents: &'a Contents,
    pub cancelled: &'a AtomicBool,
    /// Whether the file at a path from the top is untracked, and hidden from commands.
    pub is_secret: &'a (dyn Fn(&Path) -> bool + Sync),
    /// The list of the base.
    pub list: Mutex<Vec<u8>>,
    /// The folders that are submodules, nested repositories or git's own worktrees in the origin.
    pub repositories: Mutex<Vec<PathBuf>>,
    /// The files and folders of the origin that links lead to.
    pub shared: Mutex<Vec<PathBuf>>,
    /// The first copy of each file that has several names. The sandbox finds a secret's other names by its inode.
    pub hard_links: Mutex<HashMap<(u64, u64), PathBuf>>,
}

impl Copier<'_> {
    /// Copies the entries of one folder of source files.
    pub fn folder(&self, path: &Path, from: &OwnedFd, entries: &[Entry]) -> Result<()> {
        let to = self.tree.folder(path, false).map_err(failed("open", &self.tree.root.join(path)))?;
        let (pair, mut lines) = (Pair { from, to: &to }, Vec::new());
        if path != Path::new("") && has(from, ".git") {
            encode(&mut lines, Kind::Repository, path, &[]);
            lock(&self.repositories).push(path.into());
        }
        for Entry { name, path, kind, role } in entries {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            let copied = match (role, kind) {
                (Role::Source, FileType::Directory) => {
                    fs::mkdirat(&to, name, permissions(0o777)).map_err(Into::into)
                }
                (Role::Source, _) if self.is_linked(pair, name, path) => {
                    self.link(pair, name, path, &mut lines)
                }
                (Role::Source, _) => self.file(pair, name, path, *kind, true).map(|stored| {
                    stored
                        .into_iter()
                        .for_each(|stored| encode(&mut lines, Kind::Source, path, &[Some(stored)]));
                }),
                (Role::Ignored, _) => self.ignored(pair, name, path, *kind, &mut lines),
                (Role::Dependencies, _) => {
                    self.share(path, &mut lines);
                    dependencies::mirror(pair, name, path, &self.origin.root, &self.tree.root)
                }
            };
            if let Some(error) = copied.err().filter(|error| !is_out_of_reach(error)) {
                return Err(failed("copy", &self.origin.root.join(path))(error));
            }
        }
        lock(&self.list).extend_from_slice(&lines);
        Ok(())
    }

    fn share(&self, path: &Path, lines: &mut Vec<u8>) {
        encode(lines, Kind::Ignored, path, &[None]);
        lock(&self.shared).push(path.into());
    }

    /// Makes a read-only link to the origin's entry.
    fn link(&self, pair: Pair, name: &OsStr, path: &Path, lines: &mut Vec<u8>) -> io::Result<()> {
        self.share(path, lines);
        Ok(fs::symlinkat(self.origin.root.join(path), pair.to, name)?)
    }

    /// A secret is linked, since a copy would outlive its rotation and reach the backups of another folder. One that has
    /// several names is not, because the sandbox finds the other names by its inode.
    fn is_linked(&self, pair: Pair, name: &OsStr, path: &Path) -> bool {
        let is_plain = |stat: fs::Stat| FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_nlink == 1;
        (self.is_secret)(path) && fs::statat(pair.from, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_plain)
    }

    /// Copies what is small, such as local settings, so that the project runs. What is large is linked, or left to be rebuilt.
    fn ignored(
        &self,
        pair: Pair,
        name: &OsStr,
        path: &Path,
        kind: FileType,
        lines: &mut Vec<u8>,
    ) -> io::Result<()> {
        // These hold the origin's absolute paths, or are caches.
        let is_marked = |marker: &&str| has(pair.from, Path::new(name).join(marker));
        let is_folder = kind == FileType::Directory;
        if is_folder && (name == "__pycache__" || ["CACHEDIR.TAG", "CMakeCache.txt"].iter().any(is_marked)) {
            return Ok(());
        }
        if fits(pair.from, name, kind, &mut (0, 0)) {
            return self.whole(pair, name, path, kind, lines);
        }
        if is_folder && OUTPUT.split_whitespace().any(|known| name == known) {
            return Ok(());
        }
        self.link(pair, name, path, lines)
    }

    /// Copies a file or a whole folder, and stores none of its content.
    pub fn whole(
        &self,
        pair: Pair,
        name: &OsStr,
        path: &Path,
        kind: FileType,
        lines: &mut Vec<u8>,
    ) -> io::Result<()> {
        let copied = match kind {
            FileType::Directory => pair.within(name, |pair| {
                let mut entries = list(pair.from)?.into_iter();
                entries.try_for_each(|(name, kind)| self.whole(pair, &name, &path.join(&name), kind, lines))
            }),
            _ if self.is_linked(pair, name, path) => self.link(pair, name, path, lines),
            _ => self
                .file(pair, name, path, kind, false)
                .map(|status| encode(lines, Kind::Ignored, path, &[status])),
        };
        copied.or_else(|error| if is_out_of_reach(&error) { Ok(()) } else { Err(error) })
    }

    /// Copies a file or a symlink, and with `keeps` also stores it. Anything else is passed over.
    fn file(
        &self,
        pair: Pair,
        name: &OsStr,
        path: &Path,
        kind: FileType,
        keeps: bool,
    ) -> io::Result<Option<Stored>> {
        if kind == FileType::Symlink {
            let link = Version { mode: LINK, content: fs::readlinkat(pair.from, name, [])?.into_bytes() };
            fs::symlinkat(&link.content[..], pair.to, name)?;
            return keeps.then(|| self.contents.add(&link).map_err(io::Error::other)).transpose();
        }
        let Some(mut source) = (kind == FileType::RegularFile).then(|| open(pair.from, name)).transpose()?
        else {
            return Ok(None);
        };
        let meta = source.metadata()?;
        let mut copy = self.create(pair, name, path, &meta)?;
        let (offset, mut length) = (if keeps { self.contents.reserve(meta.len()) } else { 0 }, 0);
        let mut chunk = vec![0; meta.len().min(CHUNK_BYTES) as usize];
        while length < meta.len() {
            let count = source.read(&mut chunk[..(meta.len() - length).min(CHUNK_BYTES) as usize])?;
            if count == 0 {
                break;
            }
            copy.iter_mut().try_for_each(|copy| copy.write_all(&chunk[..count]))?;
            keeps.then(|| self.contents.file.write_all_at(&chunk[..count], offset + length)).transpose()?;
            length += count as u64;
        }
        // With the old time, git's copied index and incremental builds still know the file.
        copy.iter().try_for_each(|copy| copy.set_modified(meta.modified()?))?;
        let modified = nanoseconds(meta.mtime(), meta.mtime_nsec());
        Ok(Some(Stored { mode: meta.mode(), offset, length, modified }))
    }

    /// The new file, or `None` if it became another name of a copy that exists.
    fn create(
        &self,
        pair: Pair,
        name: &OsStr,
        path: &Path,
        meta: &Metadata,
    ) -> io::Result<Option<std::fs::File>> {
        let mut known = (meta.nlink() > 1).then(|| lock(&self.hard_links));
        let id = (meta.dev(), meta.ino());
        if let Some(first) = known.as_ref().and_then(|known| known.get(&id)) {
            fs::linkat(fs::CWD, self.tree.root.join(first), pair.to, name, AtFlags::empty())?;
            return Ok(None);
        }
        let file = create(pair.to, name, meta.mode())?;
        known.as_mut().map(|known| known.insert(id, path.into()));
        Ok(Some(file))
    }
}

pub(crate) fn nanoseconds(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest)
}

/// Whether an entry, with the entries and bytes that are `used` already, is small enough to copy.
fn fits(parent: &OwnedFd, name: &OsStr, kind: FileType, used: &mut (u64, u64)) -> bool {
    let size = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).map_or(0, |stat| stat.st_size as u64);
    *used = (used.0 + 1, used.1.saturating_add(size));
    let folder = (kind == FileType::Directory).then(|| open_folder(parent, name).ok()).flatten();
    used.0 <= MAX_IGNORED_ENTRIES
        && used.1 <= MAX_IGNORED_BYTES
        && folder
            .is_none_or(|it| list(&it).into_iter().flatten().all(|(name, kind)| fits(&it, &name, kind, used)))
}
