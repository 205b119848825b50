//! Handles the calls that name files on the namespaces tier, and records on both tiers which files commands write, so
//! that a key which a test generates is not mistaken for one of the user's.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlink};
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::notify::{Call, Reply};
use super::resolve::{Name, Resolved};
use super::{Outcome, Supervisor};
use crate::Notice;
use crate::inside::Opens;

/// A command can change a path after the supervisor has read it. So the supervisor itself gives each file its name,
/// bound by the same mounts as the caller. Where it must leave that to the kernel it says so, and the rescan then takes
/// no new protected path for the user's.
impl Supervisor {
    /// Returns the `outcome` of carrying a call out, unless it failed because the supervisor cannot tell what one of
    /// the `names` means to the caller.
    pub(super) fn or_unseen(&self, call: &Call, names: &[Name], flags: i32, outcome: Outcome) -> Outcome {
        let is_unseen = |name: &Name| {
            self.resolve(call, *name, flags)
                .is_err_and(|errno| !matches!(errno, Errno::ENOENT | Errno::ENOTDIR))
        };
        if outcome.is_err() && names.iter().any(is_unseen) { self.leave_to_kernel(call) } else { outcome }
    }

    pub(super) fn leave_to_kernel(&self, call: &Call) -> Outcome {
        if self.reads.opens == Opens::CarriedOut {
            return Err(Errno::EACCES);
        }
        self.link.claims.note_unseen(call.thread);
        Ok(Reply::Continue)
    }

    pub(super) fn create(&self, call: &Call, name: Name, flags: i32, mode: i32) -> Outcome {
        if flags & libc::O_PATH != 0 {
            return Ok(Reply::Continue);
        } else if flags & libc::O_CREAT == 0 {
            return self.watch_open(call, name, flags, mode);
        }
        let follow =
            if flags & (libc::O_EXCL | libc::O_NOFOLLOW) == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
        self.or_unseen(call, &[name], follow, self.open(call, name, flags, mode))
    }

    /// Whether opening this existing file ends for the supervisor as it would for the caller. Landlock binds only the
    /// caller, but it allows everything on a writable mount, and a read-only mount refuses both to write.
    pub(super) fn opens_as_caller_would(&self, place: &Resolved, writable: bool) -> bool {
        const NULL: u64 = libc::makedev(1, 3);
        // A link in `/proc` can lead the caller to one of its streams, which lie on the host's mounts.
        if writable && place.is(libc::S_IFREG) && !place.linked {
            return true;
        }
        if place.is(libc::S_IFCHR) {
            return place.stat().is_some_and(|stat| stat.st_rdev == NULL) && self.authorizer.may_write(place);
        }
        let is_on_writable_mount = |(file, _): &(OwnedFd, _)| {
            fstatvfs(file).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_RDONLY))
        };
        place.is_anonymous()
            || !place.nameless
                && !place.is(libc::S_IFBLK)
                && place.found.as_ref().is_some_and(is_on_writable_mount)
    }

    /// Diverts an `open` that would change a protected file, and lets the kernel carry out any other.
    fn watch_open(&self, call: &Call, name: Name, flags: i32, mode: i32) -> Outcome {
        let follow =
            if flags & (libc::O_EXCL | libc::O_NOFOLLOW) == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
        let Ok(place) = self.resolve(call, name, follow) else { return Ok(Reply::Continue) };
        self.divert_open(call, &place.path, OFlag::from_bits_retain(flags), mode).unwrap_or_else(|| {
            self.unshare(&place)?;
            self.note_write(place.path);
            Ok(Reply::Continue)
        })
    }

    pub(super) fn watch_truncate(&self, call: &Call) -> Outcome {
        self.resolve(call, Name::Cwd(0), 0)
            .map_or(Ok(false), |place| self.unshare(&place))
            .map(|_| Reply::Continue)
    }

    /// The flags of this call lie behind a pointer, so any use of it may make a file.
    pub(super) fn watch_openat2(&self, call: &Call) -> Outcome {
        self.link.claims.note_unseen(call.thread);
        let how = call.bytes(2, size_of::<libc::open_how>()).unwrap_or_default();
        let word = |index: usize| how.as_chunks().0.get(index).copied().map_or(0, u64::from_ne_bytes);
        let (flags, mode) = (word(0) as i32, word(1) as i32);
        // With that flag the path means something else than the supervisor would take it to.
        if flags & (libc::O_CREAT | libc::O_TRUNC) == 0 || word(2) & libc::RESOLVE_IN_ROOT != 0 {
            return Ok(Reply::Continue);
        }
        self.watch_open(call, Name::At(0, 1), flags, mode)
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
