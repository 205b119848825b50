//! Walks the files with the evaluator, and records a mark at each path whose access differs from its parent's.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ambit_policy::{Cursor, Level};
use ambit_sandbox_common::secret_files::{Search, SecretFiles, View};
use ambit_secrets::Kind;
use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, lstat};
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
    /// It is a denied file, in whose place commands read the mark's text.
    Mask,
    /// It is a denied folder with something allowed beneath it. Its entries have marks of their own.
    Traverse,
}

impl Change {
    pub fn is_grant(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }

    /// Whether the real content is out of reach.
    pub fn hides(self) -> bool {
        matches!(self, Self::Hide | Self::Mask)
    }
}

/// Distinguishes a file from its replacement, which may reuse the inode number.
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
    /// The masked copy, for [`Change::Mask`].
    pub text: String,
    /// Whether the mark is due to the file's content, and not to a pattern that names it.
    pub is_secret: bool,
    /// How many of its nearest ancestors lie inside a writable folder, if it does itself.
    movable: Option<usize>,
}

impl Mark {
    pub fn is_in_writable_folder(&self) -> bool {
        self.movable.is_some()
    }

    /// The directories that must not be renamed, because the path would then no longer match its pattern.
    pub fn movable_parents(&self) -> impl Iterator<Item = &Path> {
        self.path.ancestors().skip(1).take(self.movable.unwrap_or(0))
    }
}

/// The state of the walk in the directory that holds an entry.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parent {
    level: Level,
    /// How far it lies beneath the topmost writable folder, if it does.
    writable_for: Option<usize>,
    traverse_only: bool,
    pub search: Search,
}

impl Parent {
    pub const NOTHING: Self =
        Self { level: Level::None, writable_for: None, traverse_only: false, search: Search::Outside };

    /// The state in which a walk from `root` would reach the entries of `folder`.
    pub fn at(root: &Cursor, folder: &Path) -> Self {
        let folders = folder.ancestors().collect::<Vec<_>>().into_iter().rev();
        folders.fold(Self::NOTHING, |above, folder| {
            let cursor = root.descend(folder);
            above.within(folder, &cursor, cursor.level(), false)
        })
    }

    fn within(self, folder: &Path, cursor: &Cursor, level: Level, traverse_only: bool) -> Self {
        let writable_for = self.writable_for.map(|depth| depth + 1).or((level == Level::Write).then_some(0));
        Self { level, writable_for, traverse_only, search: self.search.within(folder, cursor) }
    }

    /// Whether a new entry could be read, unless it gets a mark.
    pub fn is_exposed(self) -> bool {
        self.level > Level::None
    }

    pub fn is_writable(self) -> bool {
        self.level == Level::Write
    }

    /// Whether an entry that is no folder could need a mark.
    pub fn cares_about(self, cursor: &Cursor, name: &OsStr) -> bool {
        self.traverse_only || cursor.notices(name.as_bytes())
    }
}

pub(super) struct Found {
    pub mark: Mark,
    pub above: Parent,
    pub is_link: bool,
    /// Whether it is a protected file with hard links.
    pub shared: bool,
    /// Whether it may not be written in a folder that may, secret or not.
    pub is_protected: bool,
}

struct Entry {
    name: OsString,
    /// Whether the listing says that it is a folder.
    is_folder: bool,
}

pub(super) struct Walk<'a> {
    watch: &'a mut Watch,
    secrets: &'a SecretFiles,
    /// Whether to leave out the folders in which no secret is looked for.
    secrets_only: bool,
    /// The evaluator at `/`, if folders that commands have locked may be opened up.
    unlock: Option<&'a Cursor>,
    aliases: HashMap<FileId, Change>,
    found: Vec<Found>,
    failure: Option<Error>,
}

impl<'a> Walk<'a> {
    pub fn new(watch: &'a mut Watch, secrets: &'a SecretFiles, unlock: Option<&'a Cursor>) -> Self {
        Self {
            watch,
            secrets,
            secrets_only: false,
            unlock,
            aliases: HashMap::new(),
            found: Vec::new(),
            failure: None,
        }
    }

    pub fn for_secrets(self) -> Self {
        Self { secrets_only: true, ..self }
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
    pub fn visit(&mut self, path: &Path, cursor: &Cursor, above: Parent) {
        let Some(stat) = self.attempt(path, || lstat(path)) else { return };
        let (is_folder, is_link) = (sys::is_type(&stat, libc::S_IFDIR), sys::is_type(&stat, libc::S_IFLNK));
        let mut level = match self.aliases.get(&sys::id_of(&stat)) {
            Some(change) if change.hides() => {
                // Under a name that says nothing, only the likely credentials of the file would be masked.
                if Kind::of(path) == Some(Kind::Other) && cursor.level() > Level::None {
                    self.secrets.add_alias(path, false);
                }
                Level::None
            }
            Some(_) => cursor.level().min(Level::Read),
            None => cursor.level(),
        };
        // A command could repoint a symlink, or a `.git` file, at settings of its own. So one that stands above a
        // protected path is protected too.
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
            Level::None if is_folder && self.has_opening(path, cursor) => Some(Change::Traverse),
            Level::None => Some(Change::Hide),
        };
        let is_in_view = !is_folder && (above.is_exposed() || cursor.level() > Level::None);
        let view = if is_in_view { self.secrets.view_at(path, cursor) } else { View::Real };
        let (is_secret, is_protected) =
            (view != View::Real && cursor.level() > Level::None, change == Some(Change::Protect));
        // The parent directory is not watched, so the file needs its own watch, or a token that is added to it
        // would go unnoticed.
        if (!above.is_exposed() && cursor.level() > Level::None || change == Some(Change::Write))
            && sys::is_type(&stat, libc::S_IFREG)
        {
            self.watch.add_file(path, above);
        }
        let (change, text) = match view {
            View::Real => (change, String::new()),
            View::Hidden => (Some(Change::Hide), String::new()),
            View::Masked(text) => (Some(Change::Mask), text),
        };
        if let Some(change) = change {
            let changed = if change.is_grant() { (0, 0) } else { (stat.st_ctime, stat.st_ctime_nsec) };
            let (identity, movable) = (Identity { file: sys::id_of(&stat), changed }, above.writable_for);
            let mark = Mark { path: path.into(), change, identity, text, is_secret, movable };
            let shared = !change.is_grant() && sys::is_type(&stat, libc::S_IFREG) && stat.st_nlink > 1;
            self.found.push(Found { mark, above, is_link, shared, is_protected });
        }
        if is_folder && change != Some(Change::Hide) {
            let traverse_only = change == Some(Change::Traverse);
            self.enter(path, cursor, if traverse_only { Level::Read } else { level }, traverse_only, above);
        }
    }

    fn enter(&mut self, path: &Path, cursor: &Cursor, level: Level, traverse_only: bool, above: Parent) {
        let here = above.within(path, cursor, level, traverse_only);
        if self.secrets_only && !here.search.is_active() {
            return;
        }
        let names = cursor.names_that_matter().filter(|_| !traverse_only && !self.watch.records(path, here));
        if names.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        // The watch is added before the listing, or an entry that is created in between would be missed.
        if here.is_exposed() && !is_virtual(path) {
            self.watch.add(path, here);
        }
        let entries = match names {
            Some(names) => {
                names.into_iter().map(|name| Entry { name: name.into(), is_folder: false }).collect()
            }
            None => {
                let mut others = Vec::new();
                let mut entries = self.list(path, |name| {
                    let is_wanted = here.cares_about(cursor, name);
                    others
                        .extend((!is_wanted && here.search.may_examine(path, name)).then(|| name.to_owned()));
                    is_wanted
                });
                let candidates = self.secrets.candidates(here.search, path, others);
                entries.extend(candidates.into_iter().map(|name| Entry { name, is_folder: false }));
                entries
            }
        };
        for Entry { name, is_folder } in entries {
            let (path, child) = (path.join(&name), cursor.child(name.as_bytes()));
            if is_folder && child.level() == level {
                // Most directories need no mark, so they are entered without a `stat`.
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
    fn list(&mut self, path: &Path, mut wanted: impl FnMut(&OsStr) -> bool) -> Vec<Entry> {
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
                    && (is_folder || kind.is_none() || inodes.contains(&entry.ino()) || wanted(name))
                {
                    entries.push(Entry { name: name.into(), is_folder });
                }
            }
            Ok(entries)
        };
        self.attempt(path, read).unwrap_or_default()
    }

    /// `None` if the path is gone or out of the user's reach. Any other failure fails the walk.
    fn attempt<T>(&mut self, path: &Path, mut action: impl FnMut() -> nix::Result<T>) -> Option<T> {
        let result = match (action(), self.unlock) {
            (Err(Errno::EACCES), Some(root)) => {
                unlock(path, root);
                action()
            }
            (result, _) => result,
        };
        match result {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EACCES | Errno::ESTALE) => None,
            // Commands can nest directories deeper than a path can name. The user's tools cannot reach those
            // either, and an error here would abort the rest of the rescan.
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
