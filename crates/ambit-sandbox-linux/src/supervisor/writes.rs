//! Watches the calls that name files on the namespaces tier, and records on both tiers which files commands write, so
//! that a key which a test generates is not mistaken for one of the user's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use ambit_secrets::Kind;
use nix::errno::Errno;
use nix::fcntl::{OFlag, RenameFlags, readlink};
use nix::sys::stat::Mode;

use super::notify::{Call, Reply};
use super::resolve::Name;
use super::{Outcome, Supervisor};
use crate::{Notice, sys};

/// The `watch_` handlers divert a call or let the kernel continue it, since the mounts enforce the policy. A command
/// that changes the path meanwhile gets its own file masked, stores a masked copy that it could have stored under
/// another name, or makes a protected path without a claim, which the rescan allows for.
impl Supervisor {
    pub(super) fn watch_open(&self, call: &Call, name: Name, flags: i32, mode: i32) -> Outcome {
        let flags = OFlag::from_bits_retain(flags);
        let follow = !flags.intersects(OFlag::O_EXCL | OFlag::O_NOFOLLOW);
        let Some(path) = self.seen(self.locate(call, name, follow)) else { return Ok(Reply::Continue) };
        self.divert_open(call, &path, flags, mode).unwrap_or_else(|| {
            self.link.claims.note_unsure();
            if path.file_name().is_some_and(|name| !Kind::is_ruled_out(name.as_bytes()))
                && !path.starts_with("/dev")
            {
                self.note_write(path);
            }
            Ok(Reply::Continue)
        })
    }

    /// The flags of this call lie behind a pointer, so the filter cannot pick out those that make a file.
    pub(super) fn watch_openat2(&self, call: &Call) -> Outcome {
        let how = call.bytes(2, size_of::<libc::open_how>()).and_then(|how| {
            let word = |index: usize| how.as_chunks().0.get(index).copied().map_or(0, u64::from_ne_bytes);
            let (flags, mode) = (word(0) as i32, word(1) as i32);
            // With this flag the path means something else than the supervisor would take it to.
            let is_rooted = word(2) & libc::RESOLVE_IN_ROOT != 0 && flags & libc::O_CREAT != 0;
            if is_rooted { Err(Errno::EXDEV) } else { Ok((flags, mode)) }
        });
        self.link.claims.note_unsure();
        match self.seen(how).filter(|(flags, _)| flags & (libc::O_CREAT | libc::O_TRUNC) != 0) {
            Some((flags, mode)) => self.watch_open(call, Name::At(0, 1), flags, mode),
            None => Ok(Reply::Continue),
        }
    }

    /// For a hard link, a symlink or a special file.
    pub(super) fn watch_link(&self, call: &Call, to: Name) -> Outcome {
        let Some(to) = self.seen(self.locate(call, to, false)) else { return Ok(Reply::Continue) };
        self.link.claims.note_unsure();
        self.divert_new_name(&to).unwrap_or_else(|| self.note_link(to).map(|()| Reply::Continue))
    }

    pub(super) fn watch_rename(&self, call: &Call, from: Name, to: Name, flags: i32) -> Outcome {
        let place = |name| self.seen(self.resolve(call, name, libc::AT_SYMLINK_NOFOLLOW));
        let Some((from, to)) = place(from).zip(place(to)) else { return Ok(Reply::Continue) };
        self.divert_rename(call, &from, &to, RenameFlags::from_bits_retain(flags as u32)).unwrap_or_else(
            || {
                self.link.claims.note_unsure();
                self.note_rename(&from.path, to.path).map(|()| Reply::Continue)
            },
        )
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

    /// Notes a call that the kernel may carry out although the supervisor cannot tell what it names.
    fn seen<T>(&self, place: nix::Result<T>) -> Option<T> {
        match place {
            Ok(_) => {}
            Err(Errno::ENOENT | Errno::ENOTDIR) => self.link.claims.note_unsure(),
            Err(_) => {
                self.link.claims.note_blind();
                self.notices.ask_for_rescan();
            }
        }
        place.ok()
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
    fn spelled(&self, call: &Call, name: Name) -> nix::Result<PathBuf> {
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

    /// The real path that an argument names. Every file that a build writes comes through here, and one system call
    /// shows that most have no symlink on the way.
    fn locate(&self, call: &Call, name: Name, follow: bool) -> nix::Result<PathBuf> {
        let path = self.spelled(call, name)?;
        if is_plain(&path)
            && matches!(sys::open_exact(&path, OFlag::O_PATH, Mode::empty()), Ok(_) | Err(Errno::ENOENT))
        {
            return Ok(path);
        }
        self.resolve(call, name, if follow { 0 } else { libc::AT_SYMLINK_NOFOLLOW }).map(|place| place.path)
    }
}

fn is_plain(path: &Path) -> bool {
    !path.starts_with("/proc") && !path.components().any(|name| name == Component::ParentDir)
}
