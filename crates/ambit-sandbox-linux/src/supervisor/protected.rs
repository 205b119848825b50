//! Diverts the calls that would change a protected file, on both tiers. See [`crate::protected`].
//!
//! Each `divert_` method returns `None` if the call is to be handled as any other.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering;

use ambit_log::OrLog;
use ambit_sandbox_common::held::Version;
use ambit_sandbox_common::lock;
use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::notify::{Call, Reply};
use super::resolve::Resolved;
use super::{Outcome, Supervisor};
use crate::inside::DRAFT_FD;
use crate::protected::{Answer, Kind, ProtectedFiles};
use crate::tree::Proc;
use crate::{Notice, sys};

/// Has the monitor's main thread carry out a call.
fn later(flags: OFlag, work: impl FnOnce(&mut ProtectedFiles) -> Answer + Send + 'static) -> Option<Outcome> {
    let reply = move |fd| Reply::File { fd, close_on_exec: flags.contains(OFlag::O_CLOEXEC) };
    Some(Ok(Reply::Later(Box::new(move |this| this.link.ask(work).map(|fd| fd.map_or(Reply::Done, reply))))))
}

/// Any program can take this name. It decides only whether a removal or a stale file is git's, and never which
/// content a file may have.
fn is_git(call: &Call) -> bool {
    Proc::HERE.read(call.thread, "comm").is_some_and(|name| name.trim_end() == "git")
}

impl Supervisor {
    /// Whether a command's changes to the file at `path`, or to a new one there, go to a draft.
    fn has_drafts(&self, path: &Path, kind: Kind) -> bool {
        let is_file = || path.symlink_metadata().map(|meta| meta.is_file());
        !self.authorizer.is_hidden(path)
            && match kind {
                Kind::Reviewed => is_file().unwrap_or(true),
                // Hook managers write their hooks again at each install.
                Kind::Git => {
                    path.parent().is_some_and(|up| up.ends_with("hooks") && self.authorizer.is_marked(up))
                        && is_file().unwrap_or(false)
                }
                Kind::Refused => false,
            }
    }

    /// Refuses a new path that no command may make, and claims any other that is protected.
    fn admit(&self, path: &Path, kind: Kind) -> Option<Outcome> {
        match kind {
            _ if self.authorizer.is_marked(path) => None,
            Kind::Refused => {
                self.notices.push_refusal(Notice::RefusedWrite(path.into()));
                Some(Err(Errno::EACCES))
            }
            _ => {
                self.claim(path);
                None
            }
        }
    }

    fn claim(&self, path: &Path) {
        self.link.claims.claim(path);
        self.notices.ask_for_rescan();
    }

    /// git carries on after a file that it cannot write, and the next commit would then undo a branch's change to it.
    fn note_refused_checkout(&self, call: &Call, path: &Path, kind: Kind) {
        if kind != Kind::Git && is_git(call) {
            let path = path.to_path_buf();
            self.link.is_unsettled.store(true, Ordering::SeqCst);
            self.link.send(move |files| {
                files.note_stale(path);
                Ok(None)
            });
        }
    }

    fn has_copy(&self, index: &Path) -> bool {
        index.ends_with("index") && lock(&self.link.indexes).contains(index)
    }

    pub(super) fn divert_open(&self, call: &Call, path: &Path, flags: OFlag, mode: i32) -> Option<Outcome> {
        let writes = flags & OFlag::O_ACCMODE != OFlag::O_RDONLY;
        if !writes && !flags.contains(OFlag::O_CREAT) {
            let index = self.has_copy(path).then(|| path.to_path_buf())?;
            return later(flags, move |files| files.open_index(&index));
        }
        let kind = self.link.kinds().of(path).filter(|_| !flags.contains(OFlag::O_DIRECTORY))?;
        if !self.has_drafts(path, kind) || !writes && path.exists() {
            self.note_refused_checkout(call, path, kind);
            return self.admit(path, kind);
        }
        let (path, mode, by_git) = (path.to_path_buf(), self.masked(call, mode as u32), is_git(call));
        if !by_git || Path::new(&call.link_to(DRAFT_FD)).symlink_metadata().is_ok() {
            return later(flags, move |files| files.open_draft(path, flags, mode?, by_git));
        }
        lock(&self.drafts).insert(call.thread, path.clone());
        Some(Ok(Reply::Later(Box::new(move |this| {
            let fd =
                this.link.ask(move |files| files.open_draft(path, flags, mode?, true))?.ok_or(Errno::EIO)?;
            Ok(Reply::Draft { fd, close_on_exec: flags.contains(OFlag::O_CLOEXEC) })
        }))))
    }

    /// git has written a draft, and asks for its status or closes it. It will record that status in the index and take
    /// any other for a local change, so the real file is written now, and takes the draft's place.
    pub(super) fn finish_draft(&self, call: &Call) -> Outcome {
        if let Some(outcome) = self.show_masked_status(call) {
            return outcome;
        }
        let (Some(path), call) = (lock(&self.drafts).remove(&call.thread), *call) else {
            return Ok(Reply::Continue);
        };
        Ok(Reply::Later(Box::new(move |this| {
            let written = path.clone();
            this.link
                .ask(move |files| files.finish_draft(&written))
                .and_then(|_| sys::open_exact(&path, OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty()))
                .and_then(|real| this.listener.replace(&call, DRAFT_FD, &real, true))
                .or_log("show git the real file");
            Ok(Reply::Continue)
        })))
    }

    pub(super) fn divert_removal(&self, call: &Call, path: &Path, flags: i32) -> Option<Outcome> {
        let (kinds, owned) = (self.link.kinds(), path.to_path_buf());
        let kind = kinds.of(path);
        if flags == libc::AT_REMOVEDIR {
            let is_pinned = || self.authorizer.is_pinned(path) && kinds.is_writable(path);
            (kind == Some(Kind::Reviewed) || is_pinned()).then_some(())?;
            return later(OFlag::empty(), move |files| files.remove_folder(owned));
        }
        if kind == Some(Kind::Git) && self.links_a_work_tree(path) && is_git(call) {
            return later(OFlag::empty(), move |files| files.remove_link(owned));
        }
        if !self.has_drafts(path, kind?) {
            self.note_refused_checkout(call, path, kind?);
            return None;
        }
        let by_git = is_git(call);
        later(OFlag::empty(), move |files| files.remove(owned, by_git))
    }

    /// Whether `path` is one of the user's files that tie a nested worktree or a submodule to its repository. Without
    /// them git runs nothing, and whatever takes their place is judged as new.
    fn links_a_work_tree(&self, path: &Path) -> bool {
        let Some(folder) = path.parent().filter(|folder| self.authorizer.is_pinned(folder)) else {
            return false;
        };
        let is_of_worktree = || {
            ["commondir", "config.worktree"].iter().any(|name| path.ends_with(name))
                && folder.parent().is_some_and(|up| up.ends_with("worktrees"))
                && crate::scanner::is_guarded_repository(folder, &self.authorizer.grant)
        };
        (path.ends_with(".git") || is_of_worktree())
            && self.authorizer.is_marked(path)
            && !self.authorizer.is_hidden(path)
            && path.symlink_metadata().is_ok_and(|meta| meta.is_file())
    }

    pub(super) fn divert_new_folder(&self, call: &Call, path: &Path, mode: i32) -> Option<Outcome> {
        match self.link.kinds().of(path).filter(|_| path.symlink_metadata().is_err())? {
            Kind::Reviewed => {
                let (path, mode) = (path.to_path_buf(), self.masked(call, mode as u32));
                later(OFlag::empty(), move |files| files.make_folder(path, mode?))
            }
            // A folder such as `.vscode` only leads to protected files, and the user may yet put theirs in it.
            Kind::Git if !path.ends_with("hooks") => None,
            kind => self.admit(path, kind),
        }
    }

    /// For a symlink, a hard link or a special file.
    pub(super) fn divert_new_name(&self, path: &Path) -> Option<Outcome> {
        self.admit(path, self.link.kinds().of(path)?)
    }

    pub(super) fn divert_mode(&self, path: &Path, mode: i32) -> Option<Outcome> {
        self.link.kinds().of(path).filter(|kind| self.has_drafts(path, *kind))?;
        let path = path.to_path_buf();
        later(OFlag::empty(), move |files| files.set_mode(path, mode as u32))
    }

    pub(super) fn divert_rename(
        &self,
        call: &Call,
        from: &Resolved,
        to: &Resolved,
        flags: RenameFlags,
    ) -> Option<Outcome> {
        let (kinds, source, target) = (self.link.kinds(), from.path.clone(), to.path.clone());
        if flags.is_empty() && self.is_change_of_settings(from, to) {
            return Some(Ok(super::git::change_settings(from.duplicate().ok()?, to.duplicate().ok()?)));
        }
        if flags.is_empty() && self.has_copy(&target) && source == target.with_extension("lock") {
            return later(OFlag::empty(), move |files| files.commit_index(&target));
        }
        let has_drafts = |path: &Path| kinds.of(path).is_some_and(|kind| self.has_drafts(path, kind));
        let is_plain = flags.is_empty() || flags == RenameFlags::RENAME_NOREPLACE && to.found.is_none();
        if is_plain && has_drafts(&target) {
            if has_drafts(&source) {
                let by_git = is_git(call);
                return later(OFlag::empty(), move |files| files.rename(source, target, by_git));
            } else if from.is(libc::S_IFREG) {
                return match self.take_file(from) {
                    Ok(version) => later(OFlag::empty(), move |files| files.replace(target, version)),
                    Err(errno) => Some(Err(errno)),
                };
            }
        }
        let exchanged = flags.contains(RenameFlags::RENAME_EXCHANGE).then_some((to, from));
        [(from, to)].into_iter().chain(exchanged).find_map(|(from, to)| {
            // A folder can bring protected files with it. The kernel moves none onto a folder that has entries.
            let is_taken =
                exchanged.is_none() && to.path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
            if from.is(libc::S_IFDIR) && !is_taken && !self.authorizer.is_marked(&to.path) {
                self.claim(&to.path);
            }
            self.divert_new_name(&to.path).filter(|_| !is_taken)
        })
    }

    /// Reads a file and removes it. Being allowed to remove it shows that the caller may read it.
    fn take_file(&self, place: &Resolved) -> nix::Result<Version> {
        self.allow_removal(place)?;
        let version = File::open(place.link()?).and_then(|file| Version::of(&file));
        let (version, (folder, name)) = (version.map_err(|error| sys::errno(&error))?, place.entry()?);
        let entry =
            nix::sys::stat::fstatat(&folder, name.as_os_str(), nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW)?;
        if place.nameless || place.stat().map(sys::id_of) != Some(sys::id_of(&entry)) {
            return Err(Errno::ENOENT);
        }
        unlinkat(folder, name.as_os_str(), UnlinkatFlags::NoRemoveDir).map(|()| version)
    }
}
