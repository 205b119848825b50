//! Carries out commands' changes to reviewed files: on a draft first, and on the real file only if the user had
//! that content there before.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use ambit_log::OrLog;
use ambit_sandbox_common::held::{Entry, Reason, Version, entry_of, remove_file};
use ambit_sandbox_common::secret_files::View;
use ambit_sandbox_common::sys::open_exactly;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::{Answer, Kind, ProtectedFiles};
use crate::{Notice, sys};

/// The most changes that one call can have held.
pub(super) const MAX_HELD: usize = 200;

#[derive(Default)]
pub(super) struct Drafts {
    /// The drafts that have not been judged, each with whether git writes it.
    open: BTreeMap<PathBuf, (File, bool)>,
    /// What git has removed. It replaces a file by removing it first, so the real one stays until git has finished.
    removed: BTreeSet<PathBuf>,
    /// The files by which git finds a work tree's repository, and that it has removed. They go only with their folder.
    links: BTreeSet<PathBuf>,
    /// The changes that have been held, and the user's uncommitted versions that have been replaced, since the last
    /// report.
    held: BTreeSet<PathBuf>,
    replaced: Vec<Entry>,
    /// The protected folders that commands have made.
    folders: Vec<PathBuf>,
}

impl Drafts {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.removed.is_empty() && self.held.is_empty() && self.replaced.is_empty()
    }
}

fn errno(error: io::Error) -> Errno {
    sys::errno(&error)
}

/// git trusts its index about a file only if that is older than the index. It would read a newer one, find that a held
/// version is not there, and stop a rebase half-way for "local changes".
fn backdate(path: &Path) -> io::Result<()> {
    let (Ok(file), past) = (open_exactly(path, OFlag::O_RDONLY), SystemTime::now() - Duration::from_secs(2))
    else {
        return Ok(());
    };
    if file.metadata()?.modified()? > past { file.set_modified(past) } else { Ok(()) }
}

/// The requests of the supervisor. Each is about a path that is reviewed, or an existing hook.
impl ProtectedFiles {
    pub fn open_draft(&mut self, path: PathBuf, flags: OFlag, mode: Mode, by_git: bool) -> Answer {
        self.settle(false);
        let (real, held) = (self.real(&path)?, self.held(&path));
        let is_removed = self.drafts.removed.contains(&path) || held == Some(None);
        let real = real.filter(|_| !is_removed);
        // A command cannot read what is held, so only an addition to it can build on it.
        let start = match held.flatten() {
            Some(held) if flags.contains(OFlag::O_APPEND) => Some(held),
            _ => real.clone(),
        };
        match (&real, &start) {
            (Some(_), _) if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) => return Err(Errno::EEXIST),
            (_, None) if !flags.contains(OFlag::O_CREAT) => return Err(Errno::ENOENT),
            _ => drop(entry_of(&path, false)?),
        }
        if by_git {
            backdate(&path).or_log("backdate a protected file");
        }
        if !self.drafts.open.contains_key(&path) {
            let start = start.unwrap_or(Version { content: Vec::new(), mode: mode.bits() & 0o777 });
            let mut draft = File::from(memfd_create(c"draft", MFdFlags::MFD_CLOEXEC)?);
            draft.write_all(&start.content).map_err(errno)?;
            draft.set_permissions(Permissions::from_mode(start.mode | 0o600)).map_err(errno)?;
            self.drafts.open.insert(path.clone(), (draft, by_git));
        }
        self.drafts.removed.retain(|removed| !path.starts_with(removed));
        self.note_unsettled();
        let link = format!("/proc/self/fd/{}", self.drafts.open[&path].0.as_raw_fd());
        let flags = flags & (OFlag::O_ACCMODE | OFlag::O_APPEND | OFlag::O_TRUNC) | OFlag::O_CLOEXEC;
        let theirs = File::from(open(link.as_str(), flags, Mode::empty())?);
        // The lock lasts until the last copy of this descriptor is closed, which is how that is noticed.
        theirs.try_lock_shared().map_err(|_| Errno::EBUSY)?;
        Ok(Some(theirs.into()))
    }

    /// Judges a draft that is still open. Fails unless there is a real file to stand for it, which it does for a held
    /// version too, or git would stop a rebase at its next change to that file.
    pub fn finish_draft(&mut self, path: &Path) -> Answer {
        let has_real = self.settle_draft(path) && self.real(path)?.is_some();
        self.settle(false);
        if has_real { Ok(None) } else { Err(Errno::EACCES) }
    }

    /// Only git's removals are carried out, since checking out a branch that lacks the file must work.
    pub fn remove(&mut self, path: PathBuf, by_git: bool) -> Answer {
        self.settle(false);
        let was_held = self.drafts.open.remove(&path).is_some() | self.drop_held(&path, by_git);
        match self.real(&path)? {
            None if !was_held => return Err(Errno::ENOENT),
            None => {}
            Some(_) if !self.scanner.is_marked(&path) => remove_file(&path).map_err(errno)?,
            Some(_) if by_git && self.link.kinds().of(&path) == Some(Kind::Reviewed) => {
                self.drafts.removed.insert(path);
                self.note_unsettled();
            }
            Some(_) => self.hold(&path, None).map_err(errno)?,
        }
        Ok(None)
    }

    /// git removes the `.git` file of a work tree, or a file of its git directory, as it removes all of that.
    pub fn remove_link(&mut self, path: PathBuf) -> Answer {
        self.drafts.links.insert(path);
        self.notices.ask_for_rescan();
        Ok(None)
    }

    /// Removes a folder that is reviewed, or was held in place for the sake of a file that is.
    pub fn remove_folder(&mut self, path: PathBuf) -> Answer {
        let entries = path.read_dir().map_err(errno)?.map(|entry| entry.map(|entry| entry.path()));
        let mut rest = entries.collect::<io::Result<Vec<_>>>().map_err(errno)?;
        rest.retain(|entry| !self.drafts.removed.contains(entry));
        if !rest.is_empty() && rest.iter().all(|entry| self.drafts.links.contains(entry)) {
            // The history of the other files is found through these, so they go last.
            self.settle(true);
            rest.iter().try_for_each(|link| remove_file(link)).map_err(errno)?;
        }
        let mut entries = path.read_dir().map_err(errno)?.peekable();
        if entries.peek().is_none() {
            let (folder, name) = entry_of(&path, false)?;
            return unlinkat(folder, name, UnlinkatFlags::RemoveDir).map(|()| None);
        }
        if !entries.all(|entry| entry.is_ok_and(|entry| self.drafts.removed.contains(&entry.path()))) {
            return Err(Errno::ENOTEMPTY);
        }
        self.drafts.removed.insert(path);
        Ok(None)
    }

    /// An empty folder runs nothing, so it is made at once.
    pub fn make_folder(&mut self, path: PathBuf, mode: Mode) -> Answer {
        entry_of(&path, false).and_then(|(folder, name)| mkdirat(folder, name, mode))?;
        self.drafts.folders.push(path.clone());
        self.protect(&path).map(|()| None).map_err(errno)
    }

    /// Renames a file that a command has written elsewhere to `path`.
    pub fn replace(&mut self, path: PathBuf, version: Version) -> Answer {
        self.settle(false);
        self.propose(&path, version, false).map(|()| None).map_err(errno)
    }

    /// Renames one reviewed path to another, as a program does that saves through a temporary file beside the real one.
    pub fn rename(&mut self, from: PathBuf, to: PathBuf, by_git: bool) -> Answer {
        self.settle(false);
        self.settle_draft(&from);
        let version = self.held(&from).unwrap_or(self.real(&from)?).ok_or(Errno::ENOENT)?;
        self.remove(from, by_git)?;
        self.propose(&to, version, by_git).map(|()| None).map_err(errno)
    }

    pub fn set_mode(&mut self, path: PathBuf, mode: u32) -> Answer {
        self.settle(false);
        if let Some((draft, _)) = self.drafts.open.get(&path) {
            return draft
                .set_permissions(Permissions::from_mode(mode & 0o777 | 0o600))
                .map(|()| None)
                .map_err(errno);
        }
        let version = self.held(&path).unwrap_or(self.real(&path)?).ok_or(Errno::ENOENT)?;
        self.propose(&path, Version { mode: mode & 0o777, ..version }, false).map(|()| None).map_err(errno)
    }

    /// Judges the drafts that have been closed. With `removals`, git has finished replacing files.
    pub fn settle(&mut self, removals: bool) {
        let is_closed = |draft: &File| draft.try_lock().is_ok();
        let closed = self.drafts.open.iter().filter(|(_, (draft, _))| is_closed(draft));
        for path in closed.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.settle_draft(&path);
        }
        while let Some(path) = removals.then(|| self.drafts.removed.pop_last()).flatten() {
            if path.is_dir() {
                crate::scanner::remove_if_empty(&path);
            } else if let Err(error) = self.change_real(&path, None) {
                self.warn_of(&path, &error);
            }
        }
        let is_unsettled = !self.drafts.open.is_empty() || !self.drafts.removed.is_empty();
        self.link.is_unsettled.store(is_unsettled, Ordering::SeqCst);
    }

    /// Whether a command may close a draft at any moment.
    pub fn has_open_drafts(&self) -> bool {
        !self.drafts.open.is_empty()
    }

    /// Settles what can be settled, and reports it.
    pub(super) fn end_call(&mut self) {
        self.settle(true);
        self.drafts.links.clear();
        for entry in std::mem::take(&mut self.drafts.replaced) {
            let Some((path, version)) = entry.version.as_ref().map(|version| (&entry.path, version)) else {
                continue;
            };
            if self.store.find(&entry).is_none() || self.history.is_stored(path, version) {
                continue;
            }
            if self.real(path) == Ok(None) {
                // git had no copy, as with `git clean`, so this removal is the user's to decide after all.
                let restored = self.change_real(path, Some(version)).and_then(|()| self.hold(path, None));
                restored.unwrap_or_else(|error| self.warn_of(path, &error));
            } else {
                self.notices.push(Notice::Warning(format!(
                    "a command replaced the uncommitted version of {}: `ambit held` can bring it back",
                    path.display()
                )));
            }
        }
        std::mem::take(&mut self.drafts.held)
            .into_iter()
            .for_each(|path| self.notices.push(Notice::Held(path)));
    }

    /// Removes the protected folders that were made for files which were then held.
    pub(super) fn remove_empty_folders(&mut self) {
        self.drafts.folders.iter().rev().for_each(|folder| crate::scanner::remove_if_empty(folder));
    }

    fn note_unsettled(&self) {
        self.link.is_unsettled.store(true, Ordering::SeqCst);
        self.notices.ask_for_rescan();
    }

    /// Returns whether there was a draft, and it has been written or held.
    fn settle_draft(&mut self, path: &Path) -> bool {
        let Some((mut draft, by_git)) = self.drafts.open.remove(path) else { return false };
        let version = draft.rewind().and_then(|()| Version::of(&draft));
        let outcome = version.and_then(|version| self.propose(path, version, by_git));
        outcome.inspect_err(|error| self.warn_of(path, error)).is_ok()
    }

    fn warn_of(&self, path: &Path, error: &io::Error) {
        let text = format!("a command's change to {} was neither made nor held: {error}", path.display());
        self.notices.push_refusal(Notice::Warning(text));
    }

    /// The real file, unless commands may not read it.
    fn real(&self, path: &Path) -> nix::Result<Option<Version>> {
        let version = Version::at(path).map_err(errno)?;
        if version.is_some() && self.scanner.secrets.view(path) != View::Real {
            self.notices.push_refusal(Notice::RefusedWrite(path.into()));
            return Err(Errno::EACCES);
        }
        Ok(version)
    }

    /// Records the real file's version as the user's, unless a command could have written that file directly.
    pub(super) fn note_had(&mut self, path: &Path) {
        let is_users = self.scanner.is_marked(path) && self.link.kinds().of(path) == Some(Kind::Reviewed);
        if let Some(version) = is_users.then(|| Version::at(path).ok()).flatten().flatten() {
            self.history.note_had(path, &version);
        }
    }

    /// The change that is held for `path`, which is a removal if it has no version.
    pub(super) fn held(&self, path: &Path) -> Option<Option<Version>> {
        self.store.find(&Entry::new(Reason::Change, path)).map(|entry| entry.version)
    }

    fn hold(&mut self, path: &Path, version: Option<Version>) -> io::Result<()> {
        if self.drafts.held.len() >= MAX_HELD {
            return Err(Errno::EDQUOT.into());
        }
        self.store.put(&Entry { version, ..Entry::new(Reason::Change, path) })?;
        self.drafts.held.insert(path.into());
        self.notices.ask_for_rescan();
        Ok(())
    }

    /// git cannot see a change that is held, so it replaces only one that began with a write of its own.
    fn drop_held(&mut self, path: &Path, by_git: bool) -> bool {
        if by_git && !self.indexes.stale.contains(path) {
            return false;
        }
        self.drafts.held.remove(path);
        self.store.remove(&Entry::new(Reason::Change, path))
    }

    fn propose(&mut self, path: &Path, version: Version, by_git: bool) -> io::Result<()> {
        self.drafts.removed.remove(path);
        if self.real(path)?.as_ref() != Some(&version) {
            let earlier = Entry { version: Some(version.clone()), ..Entry::new(Reason::Replaced, path) };
            let is_known = self.store.find(&earlier).as_ref() == Some(&earlier)
                || self.history.holds(path, &version, &self.link.kinds());
            if !is_known || self.change_real(path, Some(&version)).or_log("write a protected file").is_none()
            {
                if by_git {
                    self.note_stale(path.into());
                }
                return self.hold(path, Some(version));
            }
        }
        self.drop_held(path, by_git);
        Ok(())
    }

    /// Writes or removes the real file, after saving what only it holds.
    fn change_real(&mut self, path: &Path, new: Option<&Version>) -> io::Result<()> {
        let replaced = |version: &Version| Entry {
            version: Some(version.clone()),
            ..Entry::new(Reason::Replaced, path)
        };
        self.note_had(path);
        if let Some(old) = self.real(path)?.filter(|old| !self.history.holds(path, old, &self.link.kinds())) {
            self.store.put(&replaced(&old))?;
            self.drafts.replaced.push(replaced(&old));
        }
        self.notices.ask_for_rescan();

        let Some(new) = new else { return remove_file(path) };
        let old = path.symlink_metadata().ok().map(|meta| meta.ino());
        // The command has this content already, so it is not to be masked while the index lags behind.
        self.scanner.secrets.writes.claim(path.into());
        let file = new.open(path)?;
        if old != Some(file.metadata()?.ino()) {
            // The new file was writable until now. The lease shows that no command has opened it meanwhile.
            let alone = self.protect(path).and_then(|()| sys::wait_for_lease(&file));
            alone.inspect_err(|_| drop(remove_file(path)))?;
        }
        new.write_to(&file)?;
        self.store.remove(&replaced(new));
        Ok(())
    }

    /// Protects a path that has just been made. One in a new clone or worktree stays removable, and is checked at each
    /// rescan instead.
    fn protect(&mut self, path: &Path) -> io::Result<()> {
        if self.history.is_in_new_work_tree(path) {
            self.link.claims.claim(path);
            return Ok(());
        }
        self.update(|this| this.scanner.adopt(path)).map_err(io::Error::other)
    }
}
