//! Reads and replaces the files of a tree without following any symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::{MAX_CHANGED_BYTES, Result, failed};

pub(crate) const LINK: u32 = 0o120_000;

/// A file's content, or a symlink's target.
#[derive(Clone, Debug, Eq)]
pub struct Version {
    /// The type and the permission bits.
    pub mode: u32,
    /// The bytes.
    pub content: Vec<u8>,
}

/// As in git, only the type and the executable bit of the mode count.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        git_mode(self.mode) == git_mode(other.mode) && self.content == other.content
    }
}

impl Version {
    /// Whether it is a symlink.
    pub fn is_link(&self) -> bool {
        git_mode(self.mode) == LINK
    }

    pub(crate) fn text(&self) -> Option<&str> {
        str::from_utf8(&self.content).ok().filter(|text| !text.contains('\0'))
    }
}

pub(crate) fn git_mode(mode: u32) -> u32 {
    match mode {
        _ if mode & 0o170_000 == LINK => LINK,
        _ if mode & 0o100 == 0 => 0o100_644,
        _ => 0o100_755,
    }
}

/// What is at a path.
#[derive(PartialEq, Eq)]
pub(crate) enum Found {
    Nothing,
    File(Version),
    /// A folder, a pipe or the like.
    Other,
    /// Something above it is no folder.
    Blocked,
}

impl Found {
    pub fn version(self) -> Option<Version> {
        if let Self::File(version) = self { Some(version) } else { None }
    }
}

pub(crate) struct Tree {
    pub root: PathBuf,
    top: OwnedFd,
}

impl Tree {
    pub fn open(root: &Path) -> Result<Self> {
        let top = open_folder(fs::CWD, root.as_os_str()).map_err(failed("open", root))?;
        Ok(Self { root: root.into(), top })
    }

    /// Opens a folder of the tree. With `make`, missing folders are created.
    pub fn folder(&self, path: &Path, make: bool) -> io::Result<OwnedFd> {
        let mut folder = open_folder(&self.top, ".".as_ref())?;
        for name in path {
            if make && fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).is_err() {
                fs::mkdirat(&folder, name, permissions(0o777))?;
            }
            folder = open_folder(&folder, name)?;
        }
        Ok(folder)
    }

    pub fn read(&self, path: &Path) -> Result<Found> {
        let (above, name) = split(path);
        let found = match self.folder(above, false) {
            Ok(folder) => read_at(&folder, name),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Found::Nothing),
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOTDIR | Errno::LOOP)) => {
                Ok(Found::Blocked)
            }
            Err(error) => Err(error),
        };
        found.map_err(failed("read", &self.root.join(path)))
    }

    /// The content of a file that only steers what is copied, or nothing if it cannot be read.
    pub fn bytes(&self, path: impl AsRef<Path>) -> Vec<u8> {
        let version = self.read(path.as_ref()).ok().and_then(Found::version);
        version.filter(|version| !version.is_link()).map(|version| version.content).unwrap_or_default()
    }

    /// Writes `version` under the name `draft`, and renames that to `path`, so that no reader sees a part of it.
    pub fn put(&self, path: &Path, version: &Version, draft: &OsStr) -> Result<()> {
        let (above, name) = split(path);
        let put = || {
            let folder = self.folder(above, true)?;
            if version.is_link() {
                fs::symlinkat(&version.content[..], &folder, draft)?;
            } else {
                let mut file = create(&folder, draft, 0o600)?;
                file.write_all(&version.content)?;
                if let Ok(old) = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                    let (user, group) =
                        (Uid::from_raw_unchecked(old.st_uid), Gid::from_raw_unchecked(old.st_gid));
                    fs::fchown(&file, Some(user), Some(group)).or_log("keep a file's owner");
                }
                fs::fchmod(&file, permissions(version.mode))?;
            }
            let mut renamed = fs::renameat(&folder, draft, &folder, name);
            if renamed == Err(Errno::ISDIR) {
                fs::unlinkat(&folder, name, AtFlags::REMOVEDIR)?;
                renamed = fs::renameat(&folder, draft, &folder, name);
            }
            io::Result::Ok(renamed?)
        };
        put().map_err(failed("write", &self.root.join(path)))
    }

    /// Removes a file if it is there, and then the folders that this leaves empty.
    pub fn remove(&self, path: &Path) -> Result<()> {
        let unlink = |path, flags| {
            let (above, name) = split(path);
            io::Result::Ok(fs::unlinkat(self.folder(above, false)?, name, flags)?)
        };
        match unlink(path, AtFlags::empty()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(());
            }
            removed => removed.map_err(failed("remove", &self.root.join(path)))?,
        }
        for above in path.ancestors().skip(1) {
            if unlink(above, AtFlags::REMOVEDIR).is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

pub(crate) fn permissions(mode: u32) -> Mode {
    Mode::from_bits_truncate((mode & 0o777) as _)
}

pub(crate) fn open_folder(at: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat(at, name, flags, Mode::empty())?)
}

/// Opens a file without blocking, in case a pipe has been put in its place.
pub(crate) fn open(at: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(fs::openat(at, name, flags, Mode::empty())?.into())
}

pub(crate) fn create(at: &OwnedFd, name: &OsStr, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(at, name, flags, permissions(mode))?.into())
}

pub(crate) fn has(folder: &OwnedFd, path: impl AsRef<Path>) -> bool {
    fs::statat(folder, path.as_ref(), AtFlags::SYMLINK_NOFOLLOW).is_ok()
}

pub(crate) fn read_at(folder: &OwnedFd, name: &OsStr) -> io::Result<Found> {
    let kind = match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(Found::Nothing),
        stat => FileType::from_raw_mode(stat?.st_mode),
    };
    Ok(match kind {
        FileType::Symlink => {
            Found::File(Version { mode: LINK, content: fs::readlinkat(folder, name, [])?.into_bytes() })
        }
        FileType::RegularFile => {
            let (file, mut content) = (open(folder, name)?, Vec::new());
            let meta = file.metadata()?;
            if meta.len() > MAX_CHANGED_BYTES {
                return Err(io::Error::other("it holds over 1 GiB; remove it, or list it in .gitignore"));
            }
            file.take(MAX_CHANGED_BYTES).read_to_end(&mut content)?;
            Found::File(Version { mode: meta.mode(), content })
        }
        _ => Found::Other,
    })
}

/// The names and types of a folder's entries.
pub(crate) fn list(folder: &OwnedFd) -> io::Result<Vec<(OsString, FileType)>> {
    let mut entries = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::Unknown => {
                FileType::from_raw_mode(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
            }
            kind => kind,
        };
        entries.push((name.to_owned(), kind));
    }
    Ok(entries)
}

/// Removes a folder if it is there, with all that it holds. Some tools, such as Go, leave read-only folders.
pub fn remove_all(top: &Path) -> Result<()> {
    match std::fs::remove_dir_all(top) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        removed => return removed.map_err(failed("remove", top)),
    }
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).or_log("unlock a folder");
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
    std::fs::remove_dir_all(top).map_err(failed("remove", top))
}
