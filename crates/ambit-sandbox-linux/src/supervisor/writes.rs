//! Handles the calls that write files on the namespaces tier, and records on both tiers which files commands write, so
//! that a key which a test generates is not mistaken for one of the user's.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::notify::{Call, Reply};
use super::resolve::{Name, Resolved};
use super::{Outcome, Supervisor};
use crate::{Notice, sys};

/// A command can change a path after the supervisor has read it. So the supervisor itself gives each file its name and
/// opens it for writing, bound by the same mounts as the caller.
impl Supervisor {
    pub(super) fn open_for_writing(&self, call: &Call, name: Name, flags: i32, mode: i32) -> Outcome {
        // With `O_PATH` the kernel ignores the other flags.
        if flags & libc::O_PATH == 0 { self.open(call, name, flags, mode) } else { Ok(Reply::Continue) }
    }

    /// Whether Landlock would let the caller open this existing file. It does not bind the supervisor.
    pub(super) fn passes_landlock(&self, place: &Resolved, writable: bool) -> bool {
        // A link in `/proc` can lead to a file on the host's mounts, where nothing is masked or read-only.
        if place.is_on_other_mounts() {
            return false;
        }
        // A writable mount is granted whole, and a read-only one refuses the supervisor too.
        let is_on_writable_mount = |(file, _): &(OwnedFd, _)| {
            fstatvfs(file).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_RDONLY))
        };
        writable && place.is(libc::S_IFREG) && !place.nameless
            || place.is_anonymous()
            || self.reads.is_under_rule(&place.path, writable)
            || !(place.nameless || place.stat().is_some_and(sys::is_device))
                && place.found.as_ref().is_some_and(is_on_writable_mount)
    }

    /// For a call that makes no file. If the supervisor misses one, the mounts refuse it.
    pub(super) fn watch(
        &self,
        call: &Call,
        name: Name,
        divert: impl FnOnce(&Path) -> Option<Outcome>,
    ) -> Outcome {
        let path = self.spelled(call, name).ok();
        let is_of_interest = |path: &PathBuf| {
            !is_plain(path) || self.link.kinds().of(path).is_some() || self.authorizer.is_pinned(path)
        };
        let place = path
            .filter(is_of_interest)
            .and_then(|_| self.resolve(call, name, libc::AT_SYMLINK_NOFOLLOW).ok());
        place.and_then(|place| divert(&place.path)).unwrap_or(Ok(Reply::Continue))
    }

    pub(super) fn note_write(&self, path: PathBuf) {
        // A write to a masked file will fail. It is not recorded, or the user's next save of that file would count
        // as the command's and be left unmasked.
        if !self.authorizer.is_hidden(&path) && self.secrets.writes.claim(path) {
            self.notices.ask_for_rescan();
        }
    }

    /// git stores a file by giving a temporary one the name of its hash. A commit of a masked copy would replace
    /// the real file at the user's next checkout, so that name is refused.
    pub(super) fn note_link(&self, to: PathBuf) -> nix::Result<()> {
        if let Some(masked) = self.secrets.copied_by(&to) {
            self.notices.push_refusal(Notice::RefusedMaskedCopy(masked));
            return Err(Errno::EACCES);
        }
        self.note_write(to);
        Ok(())
    }

    pub(super) fn note_rename(&self, from: &Path, to: PathBuf) -> nix::Result<()> {
        if from.is_absolute() {
            self.secrets.writes.moves(from, Some(&to));
        }
        self.note_link(to)
    }

    /// The absolute path that an argument spells.
    pub(super) fn spelled(&self, call: &Call, name: Name) -> nix::Result<PathBuf> {
        let (folder, argument) = match name {
            Name::At(folder, path) => (call.int(folder), path),
            Name::Cwd(path) | Name::Fd(path) => (libc::AT_FDCWD, path),
        };
        let text = call.string(argument)?;
        let given = Path::new(OsStr::from_bytes(&text));
        let start = if given.is_absolute() {
            PathBuf::new()
        } else {
            readlink(call.link_to(folder).as_str())?.into()
        };
        Ok(start.join(given).components().collect())
    }
}

fn is_plain(path: &Path) -> bool {
    !path.starts_with("/proc") && !path.components().any(|name| name == Component::ParentDir)
}
