//! File status, and opening files without following symlinks.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, Mode, OFlags};

/// Nanoseconds since 1970.
pub(crate) type Time = i64;
pub(crate) const SECOND: Time = 1_000_000_000;

/// A device and an inode.
pub(crate) type Identity = (u64, u64);

const TYPE: u32 = 0o170_000;

/// The part of a file's status that a snapshot keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stat {
    /// With the file's type.
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub inode: u64,
    pub size: u64,
    pub modified: Time,
    /// When the inode last changed, which no program can set.
    pub changed: Time,
    /// The creation time, or 0 if the file system does not record it.
    pub created: Time,
    /// Whether it has other hard links.
    pub shared: bool,
}

impl Stat {
    /// The status of an entry itself, even if it is a link.
    pub fn at(folder: impl AsFd, name: &OsStr) -> io::Result<(Self, Identity)> {
        status(folder, Some(name), AtFlags::SYMLINK_NOFOLLOW)
    }

    /// The status of an entry, following a symlink.
    pub fn through(folder: impl AsFd, name: &OsStr) -> io::Result<(Self, Identity)> {
        status(folder, Some(name), AtFlags::empty())
    }

    pub fn of(file: impl AsFd) -> io::Result<(Self, Identity)> {
        status(file, None, AtFlags::empty())
    }

    pub fn is_file(&self) -> bool {
        self.mode & TYPE == 0o100_000
    }

    pub fn is_folder(&self) -> bool {
        self.mode & TYPE == 0o040_000
    }

    pub fn is_link(&self) -> bool {
        self.mode & TYPE == 0o120_000
    }

    /// How far the file's times may lag behind the clock. Some file systems count in whole seconds.
    pub fn tick(&self) -> Time {
        if self.changed % SECOND == 0 { 2 * SECOND } else { SECOND / 50 }
    }
}

#[cfg(target_os = "linux")]
fn status(at: impl AsFd, name: Option<&OsStr>, flags: AtFlags) -> io::Result<(Stat, Identity)> {
    use fs::{StatxFlags, StatxTimestamp};
    let flags = if name.is_some() { flags } else { AtFlags::EMPTY_PATH };
    let raw = fs::statx(at, name.unwrap_or_default(), flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
    let time = |at: StatxTimestamp| nanoseconds(at.tv_sec, at.tv_nsec.into());
    let stat = Stat {
        mode: raw.stx_mode.into(),
        user: raw.stx_uid,
        group: raw.stx_gid,
        inode: raw.stx_ino,
        size: raw.stx_size,
        modified: time(raw.stx_mtime),
        changed: time(raw.stx_ctime),
        created: if raw.stx_mask & StatxFlags::BTIME.bits() == 0 { 0 } else { time(raw.stx_btime) },
        shared: raw.stx_nlink > 1,
    };
    Ok((stat, (u64::from(raw.stx_dev_major) << 32 | u64::from(raw.stx_dev_minor), raw.stx_ino)))
}

#[cfg(not(target_os = "linux"))]
fn status(at: impl AsFd, name: Option<&OsStr>, flags: AtFlags) -> io::Result<(Stat, Identity)> {
    let raw = match name {
        Some(name) => fs::statat(at, name, flags)?,
        None => fs::fstat(at)?,
    };
    let stat = Stat {
        mode: raw.st_mode.into(),
        user: raw.st_uid,
        group: raw.st_gid,
        inode: raw.st_ino,
        size: raw.st_size as u64,
        modified: nanoseconds(raw.st_mtime, raw.st_mtime_nsec),
        changed: nanoseconds(raw.st_ctime, raw.st_ctime_nsec),
        created: nanoseconds(raw.st_birthtime, raw.st_birthtime_nsec),
        shared: raw.st_nlink > 1,
    };
    Ok((stat, (raw.st_dev as u64, raw.st_ino)))
}

fn nanoseconds(seconds: i64, rest: i64) -> Time {
    seconds.saturating_mul(SECOND).saturating_add(rest)
}

pub(crate) fn now() -> Time {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(Time::MAX)
}

/// Whether anything at or beneath `top`, which no snapshot covers, was last changed within `times`.
pub(crate) fn changed_in(top: &Path, times: RangeInclusive<Time>) -> bool {
    let status = |path: &Path| Stat::at(fs::CWD, path.as_os_str()).ok().map(|(stat, _)| stat);
    if status(top).is_none() {
        // A deletion shows only in the folder above.
        return top.parent().and_then(status).is_some_and(|stat| times.contains(&stat.changed));
    }
    let mut paths = vec![top.to_owned()];
    while let Some(path) = paths.pop() {
        match status(&path) {
            Some(stat) if times.contains(&stat.changed) => return true,
            Some(stat) if stat.is_folder() => {
                paths.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
            _ => {}
        }
    }
    false
}

/// The permission bits of a mode.
pub(crate) fn permissions(mode: u32) -> Mode {
    Mode::from_bits_truncate((mode & 0o7777) as _)
}

pub(crate) fn open_folder(at: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    Ok(fs::openat(at, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

/// Opens the folder above a writable one. No command controls it, but the user may not be able to list it.
pub(crate) fn open_above(path: &Path) -> io::Result<OwnedFd> {
    if path.canonicalize()? != path {
        return Err(io::Error::other("a folder above it has become a link"));
    }
    #[cfg(target_os = "linux")]
    let access = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let access = OFlags::RDONLY;
    Ok(fs::open(path, access | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Opens a regular file for reading, without blocking if a FIFO has been swapped in.
pub(crate) fn open_file(at: impl AsFd, name: &OsStr) -> io::Result<(File, Stat, Identity)> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(fs::openat(at, name, flags, Mode::empty())?);
    let (stat, identity) = Stat::of(&file)?;
    if !stat.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((file, stat, identity))
}
