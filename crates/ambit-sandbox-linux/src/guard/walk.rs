//! Walks the files with the evaluator, and marks each place where its answer changes.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ambit_policy::{Cursor, Level};
use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FileStat, Mode, lstat};
use serde::{Deserialize, Serialize};

use super::quarantine::unlock;
use super::watch::Watch;
use crate::error::{Error, Result, Step};
use crate::messages::any_path;
use crate::sys::{self, FileId};

/// How a path differs from the folder that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    /// It may be read.
    Read,
    /// It may be written.
    Write,
    /// It may only be read.
    Protect,
    /// It is denied, with all beneath it.
    Hide,
    /// It is a denied folder with something allowed beneath it. Its entries have marks of their own.
    Veil,
}

impl Change {
    pub fn is_grant(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }
}

/// Tells a file from its replacement, which may be given the same inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub file: FileId,
    changed: (i64, i64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub change: Change,
    pub identity: Identity,
    /// How many of its nearest ancestors lie inside a writable folder.
    movable: usize,
}

impl Mark {
    /// The folders whose renaming would take this out from under its pattern.
    pub fn movable_parents(&self) -> impl Iterator<Item = &Path> {
        self.path.ancestors().skip(1).take(self.movable)
    }
}

/// What the marks so far make of the folder that holds an entry.
#[derive(Clone, Copy, Debug)]
pub(super) struct Above {
    level: Level,
    /// How far it lies beneath the topmost writable folder, if it does.
    writable_for: Option<usize>,
    veiled: bool,
}

impl Above {
    pub const NOTHING: Self = Self { level: Level::None, writable_for: None, veiled: false };

    /// Whether a new entry could be read, unless it gets a mark.
    pub fn is_exposed(self) -> bool {
        self.level > Level::None
    }

    /// Whether an entry that is no folder could need a mark.
    pub fn cares_about(self, cursor: &Cursor, name: &OsStr) -> bool {
        self.veiled || cursor.notices(name.as_bytes())
    }
}

pub(super) struct Found {
    pub mark: Mark,
    pub above: Above,
    pub is_link: bool,
    /// Whether it is a protected file with hard links.
    pub shared: bool,
}

struct Entry {
    name: OsString,
    /// Whether the listing says that it is a folder.
    is_folder: bool,
}

pub(super) struct Walk<'a> {
    watch: &'a mut Watch,
    /// The evaluator at `/`, if folders that commands have locked may be opened up.
    unlock: Option<&'a Cursor>,
    aliases: HashMap<FileId, Change>,
    found: Vec<Found>,
    failure: Option<Error>,
}

impl<'a> Walk<'a> {
    pub fn new(watch: &'a mut Watch, unlock: Option<&'a Cursor>) -> Self {
        Self { watch, unlock, aliases: HashMap::new(), found: Vec::new(), failure: None }
    }

    /// Also marks every other name that these files have in the folders that are listed.
    pub fn with_aliases(self, aliases: HashMap<FileId, Change>) -> Self {
        Self { aliases, ..self }
    }

    /// The marks, parents first.
    pub fn finish(mut self) -> Result<Vec<Found>> {
        self.found.sort_by(|a, b| a.mark.path.cmp(&b.mark.path));
        self.failure.map_or(Ok(self.found), Err)
    }

    /// Marks `path`, for which `cursor` stands, and what lies beneath it.
    pub fn visit(&mut self, path: &Path, cursor: &Cursor, above: Above) {
        let Some(stat) = self.attempt(path, || lstat(path)) else { return };
        let (is_folder, is_link) = (sys::is_type(&stat, libc::S_IFDIR), sys::is_type(&stat, libc::S_IFLNK));
        let mut level = match self.aliases.get(&sys::id_of(&stat)) {
            Some(Change::Hide) => Level::None,
            Some(_) => cursor.level().min(Level::Read),
            None => cursor.level(),
        };
        // A link leads readers elsewhere, and so does a `.git` that is a file.
        if (is_link || (!is_folder && path.ends_with(".git"))) && cursor.leads_to_denied() {
            level = level.min(Level::Read);
        }
        let change = match level {
            _ if level == above.level => None,
            // A link grants nothing: what it points at has an answer of its own.
            _ if level > above.level && is_link => None,
            Level::Write => Some(Change::Write),
            Level::Read if above.level == Level::None => Some(Change::Read),
            Level::Read => Some(Change::Protect),
            Level::None if is_folder && self.has_opening(path, cursor) => Some(Change::Veil),
            Level::None => Some(Change::Hide),
        };
        if let Some(change) = change {
            self.mark(path, change, &stat, above);
        }
        if is_folder && change != Some(Change::Hide) {
            let veiled = change == Some(Change::Veil);
            self.enter(path, cursor, if veiled { Level::Read } else { level }, veiled, above);
        }
    }

    fn mark(&mut self, path: &Path, change: Change, stat: &FileStat, above: Above) {
        let changed = if change.is_grant() { (0, 0) } else { (stat.st_ctime, stat.st_ctime_nsec) };
        let identity = Identity { file: sys::id_of(stat), changed };
        self.found.push(Found {
            mark: Mark { path: path.into(), change, identity, movable: above.writable_for.unwrap_or(0) },
            above,
            is_link: sys::is_type(stat, libc::S_IFLNK),
            shared: !change.is_grant() && sys::is_type(stat, libc::S_IFREG) && stat.st_nlink > 1,
        });
    }

    fn enter(&mut self, path: &Path, cursor: &Cursor, level: Level, veiled: bool, above: Above) {
        let writable_for = above.writable_for.map(|depth| depth + 1).or((level == Level::Write).then_some(0));
        let here = Above { level, writable_for, veiled };
        let names = cursor.names_that_matter().filter(|_| !veiled);
        if names.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        // The watch comes before the listing, so that no entry slips between them.
        if here.is_exposed() && !is_virtual(path) {
            self.watch.add(path, here);
        }
        let entries = match names {
            Some(names) => {
                names.into_iter().map(|name| Entry { name: name.into(), is_folder: false }).collect()
            }
            None => self.list(path, |name| here.cares_about(cursor, name)),
        };
        for Entry { name, is_folder } in entries {
            let (path, child) = (path.join(&name), cursor.child(name.as_bytes()));
            if is_folder && child.level() == level {
                // Most folders: nothing to mark, and so no need to examine them.
                self.enter(&path, &child, level, false, here);
            } else {
                self.visit(&path, &child, here);
            }
        }
    }

    /// Whether anything that exists beneath a denied folder is allowed.
    fn has_opening(&mut self, path: &Path, cursor: &Cursor) -> bool {
        if cursor.names_that_matter().is_some_and(|names| names.is_empty()) {
            return false;
        }
        self.list(path, |name| cursor.notices(name.as_bytes())).into_iter().any(|Entry { name, .. }| {
            let child = cursor.child(name.as_bytes());
            child.level() > Level::None || self.has_opening(&path.join(name), &child)
        })
    }

    /// The folders in `path`, and the other entries that are `wanted`.
    fn list(&mut self, path: &Path, wanted: impl Fn(&OsStr) -> bool) -> Vec<Entry> {
        if is_virtual(path) {
            return Vec::new();
        }
        let inodes: std::collections::HashSet<u64> = self.aliases.keys().map(|(_, inode)| *inode).collect();
        let read = || {
            let mut entries = Vec::new();
            let folder = sys::open_exact(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY, Mode::empty())?;
            for entry in Dir::from_fd(folder)? {
                let entry = entry?;
                let (name, kind) = (OsStr::from_bytes(entry.file_name().to_bytes()), entry.file_type());
                let is_folder = kind == Some(Type::Directory);
                if name != "."
                    && name != ".."
                    && (is_folder || kind.is_none() || wanted(name) || inodes.contains(&entry.ino()))
                {
                    entries.push(Entry { name: name.into(), is_folder });
                }
            }
            Ok(entries)
        };
        self.attempt(path, read).unwrap_or_default()
    }

    /// `None` if the path is gone or out of the user's reach. Any other failure fails the walk.
    fn attempt<T>(&mut self, path: &Path, action: impl Fn() -> nix::Result<T>) -> Option<T> {
        let result = match (action(), self.unlock) {
            (Err(Errno::EACCES), Some(root)) => {
                unlock(path, root);
                action()
            }
            (result, _) => result,
        };
        match result {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES | Errno::ESTALE) => None,
            // Commands can nest folders deeper than a path can name. Nothing that the user runs finds
            // what is there, and failing would leave the rest of the sweep undone.
            Err(Errno::ENAMETOOLONG) if self.unlock.is_some() => None,
            other => other
                .step(format_args!("look for protected files in {}", path.display()))
                .map_err(|e| self.failure = Some(e))
                .ok(),
        }
    }
}

/// The kernel's own trees are endless and hold no user's files. Only exact paths in them are marked.
fn is_virtual(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/sys")
}
