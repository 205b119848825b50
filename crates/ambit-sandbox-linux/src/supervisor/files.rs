//! Opening, making, removing and renaming files for a caller.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use ambit_sandbox_common::lock;
use ambit_sandbox_common::secret_files::View;
use libc::{AT_EMPTY_PATH, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, openat, renameat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};

use super::notify::{Call, Reply};
use super::reads::is_for_reading;
use super::resolve::{Name, Resolved, process_of};
use super::{Outcome, Supervisor};
use crate::protected::Kind;
use crate::sys;
use crate::tree::Proc;

/// The device numbers of `/dev/tty` and `/dev/ptmx`.
const OWN_TERMINAL: u64 = libc::makedev(5, 0);
const NEW_TERMINAL: u64 = libc::makedev(5, 2);

impl Supervisor {
    pub(super) fn open(&self, call: &Call, name: Name, flags: i32, mode: i32) -> Outcome {
        let flags = OFlag::from_bits_retain(flags);
        match self.open_once(call, name, flags, mode) {
            // Another process created the file after the lookup. That file has not been checked, so the open starts
            // again.
            Err(Errno::EEXIST) if !flags.contains(OFlag::O_EXCL) => self.open_once(call, name, flags, mode),
            outcome => outcome,
        }
    }

    fn open_once(&self, call: &Call, name: Name, flags: OFlag, mode: i32) -> Outcome {
        let exclusive = flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let follow = !exclusive && !flags.contains(OFlag::O_NOFOLLOW);
        let mut place = self.resolve(call, name, if follow { 0 } else { AT_SYMLINK_NOFOLLOW })?;
        if place.slash && place.is(libc::S_IFLNK) && !exclusive {
            place = self.resolve(call, name, 0)?;
        }
        let access = flags & OFlag::O_ACCMODE;
        let writable = access != OFlag::O_RDONLY || flags.contains(OFlag::O_TRUNC);
        let close_on_exec = flags.contains(OFlag::O_CLOEXEC);
        let reply = move |fd| Reply::File { fd, close_on_exec };
        // Without O_NOCTTY, opening a terminal for a command could make it the monitor's controlling terminal.
        let flags = flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY;

        // A draft starts with the real content, so this comes before the call is diverted.
        if access != OFlag::O_WRONLY && !exclusive {
            self.guard_private(&place)?;
            self.guard_private_link(call, name, &place)?;
        }
        let asked = if close_on_exec { flags } else { flags - OFlag::O_CLOEXEC };
        if let Some(diverted) =
            (!place.nameless).then(|| self.divert_open(call, &place.path, asked, mode)).flatten()
        {
            return diverted;
        }
        if !writable
            && !flags.contains(OFlag::O_DIRECTORY)
            && !exclusive
            && let Some(text) = self.masked_copy(call, name, &place)
        {
            if self.records {
                self.notices.record(|usage| usage.masked.insert(&place.path));
            }
            return self.hand_over_copy(call, &place, file_holding(&text)?, close_on_exec);
        }
        if writable && !exclusive {
            place = self.unshare_to_write(place)?;
        }
        let Some(&stat) = place.stat() else {
            if !flags.contains(OFlag::O_CREAT) {
                return Err(Errno::ENOENT);
            }
            let (folder, name) = place.entry()?;
            self.allow_write(&place)?;
            self.note_write(place.path.clone());
            let file =
                openat(folder, name.as_os_str(), flags | OFlag::O_EXCL, self.new_mode(call, &place, mode)?)?;
            self.authorizer.note_entry(&place.path, true);
            return Ok(reply(file));
        };
        match stat.st_mode & libc::S_IFMT {
            _ if exclusive => return Err(Errno::EEXIST),
            libc::S_IFLNK => {
                return Err(if flags.contains(OFlag::O_DIRECTORY) { Errno::ENOTDIR } else { Errno::ELOOP });
            }
            libc::S_IFDIR if flags.contains(OFlag::O_CREAT) => return Err(Errno::EISDIR),
            libc::S_IFDIR => {}
            _ if place.slash || place.dots => return Err(Errno::ENOTDIR),
            _ => {}
        }
        let stream = self.streams.find(&stat, access, writable);
        if self.tier == crate::Tier::Namespaces && stream.is_none() && !self.passes_landlock(&place, writable)
        {
            return Err(Errno::EACCES);
        }
        if let Some((_, text)) =
            self.services.stand_ins.iter().find(|(path, _)| *path == place.path && !writable)
        {
            return file_holding(text).map(reply);
        }
        let is_device = |number| place.is(libc::S_IFCHR) && stat.st_rdev == number;
        let (own_terminal, new_terminal) = (is_device(OWN_TERMINAL), is_device(NEW_TERMINAL));
        if stream.is_none() {
            if writable { self.allow_write(&place) } else { self.allow_read(&place) }?;
        }
        if writable && place.is(libc::S_IFREG) {
            self.note_write(place.path.clone());
        }
        if is_for_reading(flags) {
            self.note_read(&place);
        }
        if let Some(process) = process_of(&place.path).filter(|_| place.path.ends_with("mem")) {
            self.check_program(call, process)?;
        }
        if own_terminal {
            place = self.terminal_of(call)?;
        } else if let Some(stream) = stream.filter(|_| place.is(libc::S_IFREG)) {
            // The sandbox's mounts may show the same file read-only.
            place.found = Some((stream.try_clone().map_err(|error| sys::errno(&error))?, stat));
        }
        let mode =
            if flags.contains(OFlag::O_TMPFILE) { self.masked(call, mode as u32)? } else { Mode::empty() };
        let may_block = place.is(libc::S_IFIFO) && !place.is_anonymous();
        let flags = flags - OFlag::O_NOFOLLOW - OFlag::O_CREAT;
        let reopen = move |flags| openat(AT_FDCWD, &place.link()?, flags, mode);
        if may_block {
            let call = *call;
            return Ok(Reply::Later(Box::new(move |this| this.open_fifo(&call, flags, reopen).map(reply))));
        }
        let file = reopen(flags)?;
        if new_terminal {
            let number = sys::terminal_number(&file)?;
            lock(&self.terminals).insert(number, sys::handle(format!("/dev/pts/{number}").as_ref())?);
        }
        Ok(reply(file))
    }

    /// What the caller reads in the place of a secret file, or of a link that has such a name and leads out of reach.
    fn masked_copy(&self, call: &Call, name: Name, place: &Resolved) -> Option<String> {
        let view = match self.authorizer.view(place) {
            View::Real if place.linked && !(place.found.is_some() && self.authorizer.may_read(place)) => {
                self.authorizer.view(&self.resolve(call, name, AT_SYMLINK_NOFOLLOW).ok()?)
            }
            _ if place.is(libc::S_IFLNK) => return None,
            view => view,
        };
        if let View::Masked(text) = view { Some(text) } else { None }
    }

    /// What `/dev/tty` means to the caller.
    fn terminal_of(&self, call: &Call) -> nix::Result<Resolved> {
        let device = Proc::HERE
            .stat(call.thread)
            .map(|stat| stat.terminal)
            .filter(|&device| device != 0)
            .ok_or(Errno::ENXIO)?;
        let path = format!("/dev/pts/{}", libc::minor(device));
        let place = self.resolve_text(call, libc::AT_FDCWD, path.as_bytes(), false)?;
        self.allow_write(&place).map(|()| place)
    }

    /// A place where nothing is yet and where the caller may make something, with its folder and its name there.
    fn new_entry(&self, call: &Call, name: Name) -> nix::Result<(Resolved, (OwnedFd, OsString))> {
        let place = self.resolve(call, name, AT_SYMLINK_NOFOLLOW)?;
        let entry = self.free_entry(&place)?;
        self.divert_new_name(&place.path).transpose().map(|_| (place, entry))
    }

    fn made(&self, place: &Resolved) -> Reply {
        self.authorizer.note_entry(&place.path, true);
        Reply::Done
    }

    fn free_entry(&self, place: &Resolved) -> nix::Result<(OwnedFd, OsString)> {
        // `mkdir -p` tries every directory on its way, and needs EEXIST for those that exist even where it may not
        // write.
        if place.found.is_some() {
            return Err(Errno::EEXIST);
        }
        let entry = place.entry()?;
        self.allow_write(place).map(|()| entry)
    }

    pub(super) fn make_folder(&self, call: &Call, name: Name, mode: i32) -> Outcome {
        let place = self.resolve(call, name, AT_SYMLINK_NOFOLLOW)?;
        if let Some(diverted) = self.divert_new_folder(call, &place.path, mode) {
            return diverted;
        }
        let (folder, name) = self.free_entry(&place)?;
        mkdirat(folder, name.as_os_str(), self.new_mode(call, &place, mode)?).map(|()| self.made(&place))
    }

    pub(super) fn make_node(&self, call: &Call, name: Name, mode: i32) -> Outcome {
        let kind = SFlag::from_bits_retain(mode as u32 & libc::S_IFMT);
        if kind == SFlag::S_IFCHR || kind == SFlag::S_IFBLK {
            return Err(Errno::EPERM);
        }
        let (place, (folder, name)) = self.new_entry(call, name)?;
        mknodat(folder, name.as_os_str(), kind, self.new_mode(call, &place, mode)?, 0)
            .map(|()| self.made(&place))
    }

    pub(super) fn make_link(&self, call: &Call, name: Name) -> Outcome {
        let target = call.string(0)?;
        let (place, (folder, name)) = self.new_entry(call, name)?;
        symlinkat(OsStr::from_bytes(&target), folder, name.as_os_str()).map(|()| self.made(&place))
    }

    pub(super) fn hard_link(&self, call: &Call, from: Name, to: Name, flags: i32) -> Outcome {
        let follow = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
        let source = self.resolve(call, from, follow | (flags & AT_EMPTY_PATH))?;
        let link = source.link()?;
        let (place, (folder, name)) = self.new_entry(call, to)?;
        // A hard link in a writable directory would make the file writable. EXDEV makes tools copy it, as they do
        // across mounts.
        let is_writable = || {
            self.authorizer.may_write(&source) && self.link.kinds().of(&source.path) != Some(Kind::Reviewed)
        };
        if self.tier == crate::Tier::Landlock && !source.is_anonymous() && !is_writable() {
            return self.allow_read(&source).and(Err(Errno::EXDEV));
        }
        self.guard_new_name(&source, &place.path)?;
        self.note_link(place.path.clone())?;
        self.forget_names();
        linkat(AT_FDCWD, &link, folder, name.as_os_str(), AtFlags::AT_SYMLINK_FOLLOW)
            .map(|()| self.made(&place))
    }

    pub(super) fn remove(&self, call: &Call, name: Name, flags: i32) -> Outcome {
        let place = self.resolve(call, name, AT_SYMLINK_NOFOLLOW)?;
        if let Some(diverted) = (!place.dots).then(|| self.divert_removal(call, &place.path, flags)).flatten()
        {
            return diverted;
        }
        match place.found {
            None => return Err(Errno::ENOENT),
            Some(_) if place.dots || flags & !AT_REMOVEDIR != 0 => return Err(Errno::EINVAL),
            Some(_) => self.allow_removal(&place)?,
        }
        let (folder, name) = place.entry()?;
        self.secrets.writes.moves(&place.path, None);
        let kind = if flags == AT_REMOVEDIR { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        unlinkat(folder, name.as_os_str(), kind)?;
        self.authorizer.note_entry(&place.path, false);
        Ok(Reply::Done)
    }

    pub(super) fn rename(&self, call: &Call, from: Name, to: Name, flags: i32) -> Outcome {
        let flags = RenameFlags::from_bits(flags as u32)
            .filter(|flags| !flags.contains(RenameFlags::RENAME_WHITEOUT))
            .ok_or(Errno::EINVAL)?;
        let (from, to) =
            (self.resolve(call, from, AT_SYMLINK_NOFOLLOW)?, self.resolve(call, to, AT_SYMLINK_NOFOLLOW)?);
        self.guard_new_name(&from, &to.path)?;
        if flags.contains(RenameFlags::RENAME_EXCHANGE) {
            self.guard_new_name(&to, &from.path)?;
        }
        if self.records && to.found.is_some() {
            self.link.note_replaced(to.path.clone());
        }
        if let Some(diverted) =
            (!from.dots && !to.dots).then(|| self.divert_rename(call, &from, &to, flags)).flatten()
        {
            return diverted;
        }
        from.link()?;
        // `mv a directory` first tries to rename onto the directory, and needs EEXIST to go on.
        if flags.contains(RenameFlags::RENAME_NOREPLACE) && to.found.is_some() {
            return Err(Errno::EEXIST);
        }
        if from.dots || to.dots {
            return Err(Errno::EBUSY);
        }

        self.allow_removal(&from).and_then(|()| self.allow_removal(&to))?;
        self.note_rename(&from.path, to.path.clone())?;
        self.note_moved_branch(&from);
        let ((old_folder, old), (new_folder, new)) = (from.entry()?, to.entry()?);
        renameat2(old_folder, old.as_os_str(), new_folder, new.as_os_str(), flags)?;
        // A rename between two names of one file leaves both.
        let is_same = from.stat().map(sys::id_of) == to.stat().map(sys::id_of);
        self.authorizer.note_entry(&from.path, is_same || flags.contains(RenameFlags::RENAME_EXCHANGE));
        Ok(self.made(&to))
    }

    pub(super) fn truncate(&self, call: &Call) -> Outcome {
        let place = self.unshare_to_write(self.resolve(call, Name::Cwd(0), 0)?)?;
        let link = place.link()?;
        self.allow_attributes(&place)?;
        self.divert_new_name(&place.path).transpose()?;
        self.note_write(place.path);
        let length = call.arguments[1] as i64;
        // The kernel would measure this against the monitor's limit, not the caller's.
        if self
            .authorizer
            .grant
            .limits
            .file_size
            .as_ref()
            .is_some_and(|limit| length.unsigned_abs() > limit.value)
        {
            return Err(Errno::EFBIG);
        }
        nix::unistd::truncate(&link, length).map(|()| Reply::Done)
    }
}

/// A new memfd that holds `text`.
fn file_holding(text: &str) -> nix::Result<OwnedFd> {
    let file = std::fs::File::from(memfd_create(c"stand-in", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(text.as_bytes(), 0).map_err(|error| sys::errno(&error))?;
    Ok(file.into())
}
