//! Keeps a write through a hard link from changing the file's names in other folders, such as a package store.
//!
//! A file that has such a name is replaced by a copy before a command writes it or changes its permissions. One whose
//! names all lie in the same granted folder is changed as usual.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ambit_sandbox_common::lock;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FileStat, Mode, fchmod, fstat, futimens, lstat};
use nix::sys::time::TimeSpec;
use nix::unistd::{AccessFlags, Gid, UnlinkatFlags, faccessat, fchown, geteuid, unlinkat};

use super::Supervisor;
use super::resolve::Resolved;
use crate::sys;

/// How long a listing is trusted to have missed no name that the user has made since.
const LISTING_LASTS: Duration = Duration::from_secs(5);

/// The files that have several names in one granted folder. Listing that is slow, and a command may write many files.
pub(super) struct Listing {
    top: PathBuf,
    made: Instant,
    by_inode: HashMap<u64, Vec<PathBuf>>,
}

impl Listing {
    fn of(top: &Path) -> Self {
        let (mut by_inode, mut folders) = (HashMap::<u64, Vec<PathBuf>>::new(), vec![top.to_path_buf()]);
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                    Ok(kind) if kind.is_file() => by_inode.entry(entry.ino()).or_default().push(entry.path()),
                    _ => {}
                }
            }
        }
        by_inode.retain(|_, names| names.len() > 1);
        Self { top: top.into(), made: Instant::now(), by_inode }
    }

    /// Whether it has every name of a file, or `None` if one of them has moved since.
    fn has_all_names(&self, file: &FileStat) -> Option<bool> {
        let names = self.by_inode.get(&file.st_ino).map_or(&[][..], |names| names);
        let is_same = |name: &PathBuf| lstat(name).is_ok_and(|found| sys::id_of(&found) == sys::id_of(file));
        names.iter().all(is_same).then_some(names.len() as libc::nlink_t >= file.st_nlink)
    }
}

impl Supervisor {
    /// The file that a write to `place` must go to.
    pub(super) fn unshare_to_write(&self, place: Resolved) -> nix::Result<Resolved> {
        self.unshare(place, |link, _| {
            faccessat(AT_FDCWD, link, AccessFlags::W_OK, AtFlags::AT_EACCESS).is_ok()
        })
    }

    /// The file that a change of permissions at `place` must go to.
    pub(super) fn unshare_to_change(&self, place: Resolved) -> nix::Result<Resolved> {
        self.unshare(place, |_, file| file.st_uid == geteuid().as_raw())
    }

    /// Replaces the file at `place` by a copy if it has a name elsewhere. `is_permitted` tells whether the call would
    /// succeed on that file, since a copy must not let one through that would have been refused.
    fn unshare(&self, place: Resolved, is_permitted: fn(&Path, &FileStat) -> bool) -> nix::Result<Resolved> {
        let Some(file) = place.stat().filter(|file| file.st_nlink > 1 && place.is(libc::S_IFREG)) else {
            return Ok(place);
        };
        let Some(top) = self.authorizer.writable_folder_of(&place.path).filter(|_| !place.nameless) else {
            return Ok(place);
        };
        if !is_permitted(&place.link()?, file)
            || !self.authorizer.may_write(&place)
            || self.has_all_names(&top, file)
        {
            return Ok(place);
        }
        self.note_write(place.path.clone());
        let copy = replace_by_copy(&place, file).map_err(|error| sys::errno(&error))?;
        // The name is not looked up again, because a command could have moved another shared file there.
        Ok(Resolved { found: Some(fstat(&copy).map(|stat| (copy, stat))?), ..place })
    }

    /// Notes that a command has given a file another name.
    pub(super) fn forget_names(&self) {
        *lock(&self.listing) = None;
    }

    fn has_all_names(&self, top: &Path, file: &FileStat) -> bool {
        let listing = &mut *lock(&self.listing);
        let recent = listing.as_ref().filter(|it| it.top == top && it.made.elapsed() < LISTING_LASTS);
        let known = recent.and_then(|recent| recent.has_all_names(file));
        known.or_else(|| listing.insert(Listing::of(top)).has_all_names(file)) == Some(true)
    }
}

fn replace_by_copy(place: &Resolved, file: &FileStat) -> io::Result<OwnedFd> {
    let (folder, name) = place.entry()?;
    let draft = format!(".ambit-copy-{:016x}", RandomState::new().hash_one(file.st_ino));
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut copy = File::from(openat(&folder, &*draft, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
    let mut finish = || -> io::Result<()> {
        io::copy(&mut File::open(place.link()?)?, &mut copy)?;
        // The copy keeps the user's own group if they are no member of the file's.
        let _ = fchown(&copy, None, Some(Gid::from_raw(file.st_gid)));
        fchmod(&copy, Mode::from_bits_truncate(file.st_mode & 0o777))?;
        futimens(&copy, &TimeSpec::UTIME_OMIT, &TimeSpec::new(file.st_mtime, file.st_mtime_nsec))?;
        Ok(renameat(&folder, &*draft, &folder, name.as_os_str())?)
    };
    finish().inspect_err(|_| _ = unlinkat(&folder, &*draft, UnlinkatFlags::NoRemoveDir))?;
    Ok(copy.into())
}
