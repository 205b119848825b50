//! What ambit remembers of a workspace's protected files: above all, the changes that wait for the user.
//!
//! The store lies in ambit's state, out of every command's reach. Each entry is a file of its own, so runs share it
//! without a lock.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use ambit_policy::{Grant, PathPattern, Segment};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::sys::{open_exactly, private_folder};

const DEFAULT_POLICY: &str = "<built-in>/workspace.toml";
/// The size of the largest protected file that can change.
pub const MAX_BYTES: u64 = 8 << 20;

/// `grant` without the built-in protection of files that run code later. A change that only this protection stands
/// against can be held for the user. ambit's own settings, and what any other policy protects, stay refused.
pub fn without_reviewed_denies(grant: &Grant) -> Grant {
    let mut lenient = grant.clone();
    let is_own =
        |pattern: &PathPattern| pattern.segments().last().and_then(Segment::as_literal) == Some(".ambit");
    // A symlink's target is denied by the line that denies the link, so the lines are compared and not the patterns.
    let own = grant.fs.deny_write.entries().filter(|entry| is_own(&entry.value));
    let own: Vec<_> = own.map(|entry| &entry.source).collect();
    for clause in &mut lenient.fs.deny_write.clauses {
        clause.include.retain(|entry| *entry.source.file != *DEFAULT_POLICY || own.contains(&&entry.source));
    }
    lenient.ceilings = grant.ceilings.iter().map(without_reviewed_denies).collect();
    lenient
}

/// A file's content and permissions.
#[derive(Clone, Debug, Eq)]
pub struct Version {
    /// The bytes.
    pub content: Vec<u8>,
    /// The permission bits.
    pub mode: u32,
}

/// As in git, only the executable bit of the mode counts.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.content == other.content && self.is_executable() == other.is_executable()
    }
}

impl Version {
    /// What is at `path` now. Anything but a regular file or nothing is an error, and so is a symlink on the way.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        match open_exactly(path, OFlag::O_RDONLY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Self::of(&file?).map(Some),
        }
    }

    /// The rest of an open file.
    pub fn of(file: &File) -> io::Result<Self> {
        let mut content = Vec::new();
        if file.take(MAX_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_BYTES {
            return Err(Errno::EFBIG.into());
        }
        Ok(Self { content, mode: file.metadata()?.mode() & 0o777 })
    }

    /// Whether its owner may run it.
    pub fn is_executable(&self) -> bool {
        self.mode & 0o100 != 0
    }

    /// Makes it the content of `file`, which keeps its mode unless the executable bit differs.
    pub fn write_to(&self, mut file: &File) -> io::Result<()> {
        file.set_len(0)?;
        file.write_all(&self.content)?;
        let mode = file.metadata()?.mode() & 0o777;
        let wanted = if self.is_executable() { mode | (mode & 0o444) >> 2 } else { mode & 0o666 };
        if mode & 0o100 == wanted & 0o100 {
            Ok(())
        } else {
            file.set_permissions(Permissions::from_mode(wanted))
        }
    }

    /// Opens the file at `path` for [`Version::write_to`], and makes it and its folders if they are missing.
    ///
    /// An existing file is changed in place, because a replaced one would lose its mount in every sandbox.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let (folder, name) = entry_of(path, true)?;
        let flags =
            OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let mode = Mode::from_bits_truncate((self.mode & 0o755 | 0o600) as _);
        let file = File::from(openat(&folder, name, flags, mode)?);
        if file.metadata().is_ok_and(|meta| meta.is_file() && meta.nlink() == 1) {
            return Ok(file);
        }
        // The file's other names must keep their content.
        unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir)?;
        Ok(openat(&folder, name, flags | OFlag::O_EXCL, mode)?.into())
    }
}

/// The folder that holds `path`, reached through no symlink, and the name there.
pub fn entry_of(path: &Path, makes_folders: bool) -> nix::Result<(OwnedFd, &Path)> {
    #[cfg(target_os = "linux")]
    let access = OFlag::O_PATH;
    #[cfg(not(target_os = "linux"))]
    let access = OFlag::O_RDONLY;
    let flags = access | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let mut folder = open("/", flags, Mode::empty())?;
    for step in parent.iter().skip(1) {
        folder = match openat(&folder, step, flags, Mode::empty()) {
            Err(Errno::ENOENT) if makes_folders => {
                mkdirat(&folder, step, Mode::from_bits_truncate(0o755))?;
                openat(&folder, step, flags, Mode::empty())
            }
            opened => opened,
        }?;
    }
    Ok((folder, name.as_ref()))
}

/// Removes the file at `path`, which is reached through no symlink.
pub fn remove_file(path: &Path) -> io::Result<()> {
    match entry_of(path, false).and_then(|(folder, name)| unlinkat(folder, name, UnlinkatFlags::NoRemoveDir))
    {
        Err(Errno::ENOENT) => Ok(()),
        removed => Ok(removed?),
    }
}

/// Why a path has an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A command wanted to give the file this version, or without one to remove it.
    Change,
    /// The file had this version, which no commit holds, until a command put an older one in its place.
    Replaced,
    /// A command made the path, and it runs nothing that the user has not got already.
    Made,
    /// git could not write the file, which may therefore differ from the index.
    Stale,
    /// The real file has had the version with this id, so it is the user's even if a command committed it first.
    Had,
}

/// One entry of a [`Store`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Why it is there.
    pub reason: Reason,
    /// The protected path.
    pub path: PathBuf,
    /// See [`Reason`].
    pub version: Option<Version>,
}

impl Entry {
    /// An entry without a version.
    pub fn new(reason: Reason, path: &Path) -> Self {
        Self { reason, path: path.into(), version: None }
    }

    /// The entry that says that the real file at `path` has had `version`.
    pub fn had(path: &Path, version: &Version) -> Self {
        let content =
            format!("{} {}", ambit_git::blob_ids(&version.content)[0], version.is_executable()).into();
        Self { version: Some(Version { content, mode: 0 }), ..Self::new(Reason::Had, path) }
    }

    /// Gives the real file this entry's version. Only the user's yes may lead here.
    pub fn apply(&self) -> io::Result<()> {
        match &self.version {
            Some(version) => version.write_to(&version.open(&self.path)?),
            None => remove_file(&self.path),
        }
    }

    /// A path has one entry for each reason, except that every version that it has had is kept.
    fn file_name(&self) -> String {
        let version = self.version.as_ref().filter(|_| matches!(self.reason, Reason::Replaced | Reason::Had));
        let key = [self.path.as_os_str().as_bytes(), b"\0", version.map_or(&[], |version| &version.content)];
        format!("{:?}-{}", self.reason, ambit_git::blob_ids(&key.concat())[0])
    }
}

/// The entries of one workspace.
#[derive(Clone, Debug)]
pub struct Store {
    /// Made on first use.
    pub folder: PathBuf,
}

impl Store {
    /// The store of `workspace`, in ambit's `state`.
    pub fn of(state: &Path, workspace: &Path) -> Self {
        let id = ambit_git::path_id(workspace);
        Self { folder: state.join("held").join(&id[..16]) }
    }

    /// Adds an entry, in the place of an earlier one for its path and reason.
    pub fn put(&self, entry: &Entry) -> io::Result<()> {
        private_folder(&self.folder)?;
        let (mode, content) = match &entry.version {
            Some(version) => (version.mode.to_string(), &version.content[..]),
            None => (String::new(), &[][..]),
        };
        let draft = self.folder.join(format!("draft-{}", std::process::id()));
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&[mode.as_bytes(), entry.path.as_os_str().as_bytes(), content].join(&0))?;
        fs::rename(draft, self.folder.join(entry.file_name()))
    }

    /// The stored entry that [`Store::put`] would replace with this one.
    pub fn find(&self, like: &Entry) -> Option<Entry> {
        read_entry(&self.folder.join(like.file_name()))
    }

    /// Removes the entry that [`Store::find`] gives, and returns whether there was one.
    pub fn remove(&self, like: &Entry) -> bool {
        fs::remove_file(self.folder.join(like.file_name())).is_ok()
    }

    /// Removes an entry that the user has applied or declined.
    pub fn close(&self, entry: &Entry) {
        if let Some(applied) =
            Version::at(&entry.path).ok().flatten().filter(|now| entry.version.as_ref() == Some(now))
        {
            self.put(&Entry::had(&entry.path, &applied)).or_log("record an applied change");
        }
        self.remove(entry);
    }

    /// Whether the real file has changed since `entry` was stored, so that applying it would revert that too.
    pub fn is_outdated(&self, entry: &Entry) -> bool {
        let changed =
            |path: &Path| path.symlink_metadata().ok().map(|meta| (meta.ctime(), meta.ctime_nsec()));
        entry.reason == Reason::Change && changed(&entry.path) > changed(&self.folder.join(entry.file_name()))
    }

    /// Every file in the store.
    pub fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// The entries that wait for the user, by path. Those that would change nothing any more are dropped.
    pub fn waiting(&self) -> Vec<Entry> {
        let waits = |file: &&PathBuf| matches!(reason_of(file), Some(Reason::Change | Reason::Replaced));
        let mut entries: Vec<Entry> =
            self.files().iter().filter(waits).filter_map(|file| read_entry(file)).collect();
        entries.retain(|entry| {
            !(Version::at(&entry.path).is_ok_and(|now| now == entry.version) && self.remove(entry))
        });
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        entries
    }
}

/// The reason of the entry that a file of a store holds, if it holds one.
pub fn reason_of(file: &Path) -> Option<Reason> {
    let (start, _) = file.file_name()?.to_str()?.split_once('-')?;
    [Reason::Change, Reason::Replaced, Reason::Made, Reason::Stale, Reason::Had]
        .into_iter()
        .find(|reason| format!("{reason:?}") == start)
}

/// The entry that a file of a store holds.
pub fn read_entry(file: &Path) -> Option<Entry> {
    let (reason, bytes) = (reason_of(file)?, fs::read(file).ok()?);
    let mut parts = bytes.splitn(3, |byte| *byte == 0);
    let (mode, path, content) = (parts.next()?, parts.next()?, parts.next()?);
    let version =
        str::from_utf8(mode).ok()?.parse().ok().map(|mode| Version { content: content.into(), mode });
    Some(Entry { reason, path: std::ffi::OsStr::from_bytes(path).into(), version })
}
