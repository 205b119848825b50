//! Decides whether a caller may read, change or remove a file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use ambit_policy::{Access, Answer, Grant, Level, List, as_secret};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::secret_files::{SecretFiles, View};
use ambit_secrets::Kind;
use nix::errno::Errno;
use nix::sys::stat::{fstat, lstat};

use super::Supervisor;
use super::resolve::{Resolved, process_of};
use crate::protected::Kinds;
use crate::scanner::{Change, Mark};
use crate::shared_tmp::SharedTmp;
use crate::sys::{self, FileId};
use crate::{Notice, Tier};

pub(super) struct FileAuthorizer {
    pub grant: Grant,
    /// Answers first, because it is faster. It allows nothing that `grant` does not.
    kinds: Arc<Kinds>,
    /// The grant without `deny_write`.
    unprotected: Grant,
    /// The grant without `deny_write` and `deny`.
    undenied: Grant,
    shm: PathBuf,
    tmp: Option<SharedTmp>,
    marks: RwLock<Marks>,
    secrets: Option<Arc<SecretFiles>>,
}

#[derive(Default)]
struct Marks {
    by_path: HashMap<PathBuf, Change>,
    /// The marks by inode, which catch a file's other names: hard links, and other spellings on a disk that ignores
    /// case.
    by_file: HashMap<FileId, Change>,
    /// The file that each masked copy stands for, and its text.
    masked: HashMap<PathBuf, (FileId, String)>,
    /// What may not be removed or renamed: each marked path, and the folders above it.
    held: HashSet<PathBuf>,
    held_files: HashSet<FileId>,
    /// The folders that have ever been among those. The mount that pins one outlasts the marks beneath it.
    pinned: HashSet<PathBuf>,
    /// Denied paths that commands have made since the last rescan. They hold no secret of the user's.
    made: Mutex<HashSet<PathBuf>>,
}

impl Marks {
    /// The nearest mark at or above `path`.
    fn over(&self, path: &Path) -> Option<Change> {
        path.ancestors().find_map(|path| self.by_path.get(path).copied())
    }

    fn was_made(&self, path: &Path) -> bool {
        let made = lock(&self.made);
        path.ancestors().any(|path| made.contains(path))
    }

    fn on(&self, place: &Resolved) -> Option<Change> {
        self.by_file.get(&sys::id_of(place.stat()?)).copied()
    }
}

impl FileAuthorizer {
    pub fn new(
        grant: &Grant,
        kinds: Arc<Kinds>,
        shm: &Path,
        tmp: Option<SharedTmp>,
        secrets: Option<Arc<SecretFiles>>,
    ) -> Self {
        let mut unprotected = grant.clone();
        unprotected.fs.deny_write = List::default();
        unprotected.ceilings.iter_mut().for_each(|ceiling| ceiling.fs.deny_write = List::default());
        let mut undenied = unprotected.clone();
        undenied.fs.deny = List::default();
        undenied.ceilings.iter_mut().for_each(|ceiling| ceiling.fs.deny = List::default());
        Self {
            grant: grant.clone(),
            kinds,
            unprotected,
            undenied,
            shm: shm.into(),
            tmp,
            marks: RwLock::default(),
            secrets,
        }
    }

    pub fn update<'a>(&self, marks: impl Iterator<Item = &'a Mark>) {
        let mut new = Marks { pinned: self.marks().pinned.clone(), ..Marks::default() };
        for mark in marks {
            new.by_path.insert(mark.path.clone(), mark.change);
            // The inode counts only if the path still has it, because the number of a removed file may be reused.
            let current = || lstat(&mark.path).is_ok_and(|stat| sys::id_of(&stat) == mark.identity.file);
            if !mark.change.is_grant() && current() {
                new.by_file.insert(mark.identity.file, mark.change);
            }
            if mark.change == Change::Mask {
                new.masked.insert(mark.path.clone(), (mark.identity.file, mark.text.clone()));
            }
            new.held.insert(mark.path.clone());
            for folder in mark.movable_parents() {
                if new.held.insert(folder.into()) {
                    new.pinned.insert(folder.into());
                    new.held_files.extend(lstat(folder).ok().as_ref().map(sys::id_of));
                }
            }
        }
        *self.marks.write().unwrap_or_else(PoisonError::into_inner) = new;
    }

    fn marks(&self) -> RwLockReadGuard<'_, Marks> {
        self.marks.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// What commands see of a file. A file with a secret's name is examined now, so it is covered before it has a
    /// mark.
    pub fn view(&self, place: &Resolved) -> View {
        let (Some(secrets), Some(_)) = (&self.secrets, place.stat()) else { return View::Real };
        let path = place.path.as_path();
        // A file that the user has just replaced has its mark only by its path.
        let is_marked = {
            let marks = self.marks();
            marks.on(place) == Some(Change::Mask) || marks.masked.contains_key(path)
        };
        let is_named = || {
            path.file_name().is_some_and(|name| !Kind::is_ruled_out(name.as_encoded_bytes()))
                && Kind::of(path).is_some_and(|kind| kind != Kind::Other)
                && self.grant.check(Access::Read(path)).is_allowed()
        };
        if place.is(libc::S_IFDIR) || path.starts_with(&self.shm) || !(is_marked || is_named()) {
            return View::Real;
        }
        match secrets.view(path) {
            // A file that has been replaced can still be reached through a descriptor, and the path says nothing of it.
            _ if place.nameless
                && matches!(self.grant.check(Access::Read(&as_secret(path))), Answer::Denied(_)) =>
            {
                View::Hidden
            }
            View::Real if is_marked => {
                self.marks().masked.get(path).map_or(View::Hidden, |(_, text)| View::Masked(text.clone()))
            }
            view => view,
        }
    }

    /// The real file whose masked copy commands see at `path`.
    pub fn masked_file(&self, path: &Path) -> Option<FileId> {
        self.marks().masked.get(path).map(|(file, _)| *file)
    }

    /// Whether a protected or hidden file is at `path`, above it or beneath it.
    pub fn is_marked(&self, path: &Path) -> bool {
        let marks = self.marks();
        marks.held.contains(path) || marks.over(path).is_some_and(|change| change != Change::Write)
    }

    /// Whether `path` is a folder that has been held in place for the sake of a file beneath it.
    pub fn is_pinned(&self, path: &Path) -> bool {
        let marks = self.marks();
        marks.pinned.contains(path) && !marks.by_path.contains_key(path)
    }

    /// The nearest granted folder above `path` that commands may write.
    pub fn writable_folder_of(&self, path: &Path) -> Option<PathBuf> {
        let marks = self.marks();
        let (top, change) = path.ancestors().find_map(|above| Some((above, marks.by_path.get(above)?)))?;
        (*change == Change::Write && top != path).then(|| top.into())
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.marks().by_path.get(path).is_some_and(|change| change.hides())
    }

    /// Whether this is one of the run's own files in the host's `/tmp`, or can become one. A policy's denies count there.
    fn is_in_own_tmp(&self, place: &Resolved) -> bool {
        self.tmp.as_ref().is_some_and(|tmp| tmp.admits(&place.path, place.stat().map(sys::id_of)))
            && !matches!(self.grant.check(Access::Write(&place.path)), Answer::Denied(_))
    }

    /// Notes that a command has just put a file at `path`, or has removed what was there.
    pub fn note_entry(&self, path: &Path, is_there: bool) {
        // What the policy grants by name is the user's to keep.
        let is_ungranted = || !self.grant.check(Access::Write(path)).is_allowed();
        if let Some(tmp) = self.tmp.as_ref().filter(|_| SharedTmp::holds(path) && is_ungranted()) {
            tmp.record(path, is_there);
        }
    }

    pub fn may_read(&self, place: &Resolved) -> bool {
        let (path, is_real, marks) = (place.path.as_path(), self.view(place) == View::Real, self.marks());
        let is_granted = || {
            self.kinds.level(path) > Level::None
                || self.grant.check(Access::Read(path)).is_allowed()
                || marks.was_made(path)
        };
        path.starts_with(&self.shm)
            || (is_real
                && !marks.on(place).is_some_and(Change::hides)
                && (is_granted() || self.is_in_own_tmp(place)))
    }

    pub fn may_write(&self, place: &Resolved) -> bool {
        if self.view(place) != View::Real {
            return false;
        }
        let (path, marks) = (place.path.as_path(), self.marks());
        if path.starts_with(&self.shm) {
            return true;
        }
        if marks.on(place).is_some() || marks.over(path) != Some(Change::Write) {
            return marks.on(place).is_none() && self.is_in_own_tmp(place);
        }
        let may = |grant: &Grant, path: &Path| grant.check(Access::Write(path)).is_allowed();
        // `git init` must be able to make a config. So a protected path may be made in a folder that holds
        // none yet, and the rescan after the call judges it. Beside existing ones it is refused outright.
        let in_fresh_folder =
            || path.ancestors().find(|up| may(&self.grant, up)).is_some_and(|up| !marks.held.contains(up));
        if self.kinds.level(path) == Level::Write
            || may(&self.grant, path)
            || (may(&self.unprotected, path) && in_fresh_folder())
            || marks.was_made(path)
        {
            return true;
        }
        // For the same reason, a new file with a denied name may be created, so that a package which ships one can
        // be unpacked.
        let is_new = place.found.is_none() && path.parent().is_some_and(|up| may(&self.grant, up));
        let allowed = is_new && may(&self.undenied, path) && in_fresh_folder();
        if allowed {
            lock(&marks.made).insert(path.into());
        }
        allowed
    }

    /// Whether this very file may only be read, in a folder that may be written.
    pub fn is_protected(&self, place: &Resolved) -> bool {
        let is_readable = || self.grant.check(Access::Read(&place.path)).is_allowed();
        matches!(self.marks().by_path.get(&place.path), Some(Change::Protect | Change::Mask)) && is_readable()
    }

    fn is_held(&self, place: &Resolved) -> bool {
        let marks = self.marks();
        marks.held.contains(&place.path)
            || place.stat().is_some_and(|stat| marks.held_files.contains(&sys::id_of(stat)))
    }
}

impl Supervisor {
    pub(super) fn allow_read(&self, place: &Resolved) -> nix::Result<()> {
        self.allow(place, self.authorizer.may_read(place), Notice::RefusedRead)
    }

    /// Writing to a file, or making one.
    pub(super) fn allow_write(&self, place: &Resolved) -> nix::Result<()> {
        self.allow(place, self.authorizer.may_write(place), Notice::RefusedWrite)
    }

    /// Changing a file's length, mode, owner, times or attributes.
    pub(super) fn allow_attributes(&self, place: &Resolved) -> nix::Result<()> {
        match place.stat() {
            None => Err(Errno::ENOENT),
            // The file is not on the sandbox's read-only mounts, so nothing else would stop this change.
            Some(_) if self.tier == Tier::Namespaces && place.is_on_other_mounts() => Err(Errno::EACCES),
            // A grant to write to `/dev/null` must not allow changing its mode, which would break other programs.
            Some(_) if self.tier == Tier::Landlock && is_of_dev(place) && !self.is_own_terminal(place) => {
                Err(Errno::EPERM)
            }
            Some(_) => self.allow_write(place),
        }
    }

    /// Removing a file, moving it or replacing it.
    pub(super) fn allow_removal(&self, place: &Resolved) -> nix::Result<()> {
        self.allow_write(place)?;
        if self.tier == Tier::Landlock
            && (self.authorizer.is_held(place) || place.path == self.authorizer.shm)
        {
            Err(Errno::EBUSY)
        } else {
            Ok(())
        }
    }

    fn allow(&self, place: &Resolved, granted: bool, refusal: fn(PathBuf) -> Notice) -> nix::Result<()> {
        // In the namespaces tier the supervisor's thread is bound by the same mounts as the caller.
        if self.tier == Tier::Namespaces || place.is_anonymous() {
            return Ok(());
        }
        // `$DEVICES` means the run's own terminals, and `$SYSTEM` its own processes.
        let foreign_terminal =
            place.path.starts_with("/dev/pts") && place.is(libc::S_IFCHR) && !self.is_own_terminal(place);
        let foreign_process = process_of(&place.path).is_some_and(|pid| !self.is_inside(pid));
        if granted && !foreign_terminal && !foreign_process {
            return Ok(());
        }
        self.notices.push_refusal(refusal(place.path.clone()));
        Err(Errno::EACCES)
    }

    fn is_own_terminal(&self, place: &Resolved) -> bool {
        let number = place.path.strip_prefix("/dev/pts").ok().and_then(|name| name.to_str()?.parse().ok());
        // Terminal numbers are reused, so the terminal must be the very one that a command created.
        let terminals = lock(&self.terminals);
        let seen = number.and_then(|number| terminals.get(&number));
        place.path == Path::new("/dev/pts/ptmx")
            || seen.is_some_and(|terminal| fstat(terminal).is_ok_and(|stat| stat.st_nlink > 0))
    }
}

fn is_of_dev(place: &Resolved) -> bool {
    place.stat().is_some_and(sys::is_device) || place.path == Path::new("/dev/pts")
}
