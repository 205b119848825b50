//! The run's own entries in the host's `/tmp`, on the tier that cannot mount a private one.
//!
//! The supervisor could redirect `open`, but not `stat`, `chdir` or `exec`, so the entries are really there. Each has a
//! record in ambit's state, which all the sandboxes of the run share: a symlink of the same name, whose target
//! identifies the file.
//!
//! A program of the user's could take such an entry for its own, by its name. So the entries are in their places only
//! while a command is alive, and are otherwise set aside in a hidden folder of `/tmp`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ambit_log::OrLog;
use ambit_sandbox_common::sys::private_folder;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use crate::Spec;
use crate::scanner::remove_tree;
use crate::sys::FileId;

pub(crate) const TMP: &str = "/tmp";

/// Tools look for these names in every directory above the one that they run in.
const SEARCHED_FOR: [&str; 4] = ["HEAD", "node_modules", "package.json", "conftest.py"];
/// The starts of hidden names, and of those under which tools keep code or credentials. In the sandbox, those tools use
/// `$TMPDIR`.
const TRUSTED_STARTS: [&str; 10] = [
    ".",
    "node-compile-cache",
    "v8-compile-cache",
    "jest_",
    "tsx-",
    "metro-cache",
    "torchinductor_",
    "pytest-of-",
    "tmux-",
    "krb5cc_",
];
/// A run locks its records just after it has made them, so empty ones are only taken for dead at this age.
const EMPTY_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct SharedTmp {
    records: PathBuf,
}

/// The time of birth tells a file from a later one that reuses its inode.
fn identity(meta: &Metadata) -> PathBuf {
    format!("{} {} {:?}", meta.dev(), meta.ino(), meta.created().ok()).into()
}

fn is_reserved(name: &OsStr) -> bool {
    SEARCHED_FOR.iter().any(|known| name == *known)
        || TRUSTED_STARTS.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
}

impl SharedTmp {
    pub fn of(spec: &Spec) -> Self {
        let run = spec.quarantine.file_name().unwrap_or_default();
        Self { records: spec.review.store.with_file_name("tmp").join(run) }
    }

    /// Whether `path` lies directly in `/tmp`.
    pub fn holds(path: &Path) -> bool {
        path.parent() == Some(Path::new(TMP))
    }

    /// The entry of `/tmp` with this name, if the run made it.
    fn own_entry(&self, name: &OsStr) -> Option<Metadata> {
        let recorded = self.records.join(name).read_link().ok()?;
        Path::new(TMP).join(name).symlink_metadata().ok().filter(|meta| identity(meta) == recorded)
    }

    /// Whether `path`, at which `file` was found, is the run's own or free to become so.
    pub fn admits(&self, path: &Path, file: Option<FileId>) -> bool {
        let Some(name) = path.strip_prefix(TMP).ok().and_then(|rest| rest.iter().next()) else {
            return false;
        };
        match (Self::holds(path), file) {
            _ if is_reserved(name) => false,
            (true, None) => true,
            (true, Some(file)) => self.own_entry(name).is_some_and(|meta| (meta.dev(), meta.ino()) == file),
            (false, _) => self.own_entry(name).is_some(),
        }
    }

    /// Records that a command has just put a file at `path`, or has removed what was there.
    pub fn record(&self, path: &Path, is_there: bool) {
        let record = self.records.join(path.file_name().unwrap_or_default());
        let _ = fs::remove_file(&record);
        if let Some(meta) = path.symlink_metadata().ok().filter(|_| is_there) {
            self.make_records()
                .and_then(|()| symlink(identity(&meta), record))
                .or_log("record a file in /tmp");
        }
    }

    fn make_records(&self) -> io::Result<()> {
        private_folder(&self.records)
    }

    /// The folder for the entries that are set aside. It has a record like theirs, and a name that commands cannot use.
    fn aside(&self) -> PathBuf {
        Path::new(TMP).join(format!(".{}", self.records.file_name().unwrap_or_default().display()))
    }

    fn own_aside(&self) -> Option<PathBuf> {
        Some(self.aside()).filter(|aside| aside.file_name().and_then(|name| self.own_entry(name)).is_some())
    }

    fn set_aside(&self) -> io::Result<()> {
        let mut names = names_in(&self.records);
        names.retain(|name| !is_reserved(name) && self.own_entry(name).is_some());
        let aside = self.aside();
        if !names.is_empty() && self.own_aside().is_none() {
            DirBuilder::new().mode(0o700).create(&aside)?;
            self.record(&aside, true);
        }
        for name in names {
            let (from, to) = (Path::new(TMP).join(&name), aside.join(&name));
            // An entry that could not be put back has been replaced since.
            let moved = rename_new(&from, &to).or_else(|_| remove(&to).and_then(|()| rename_new(&from, &to)));
            moved.or_log("set a file in /tmp aside");
        }
        Ok(())
    }

    fn clear_if_killed(&self) {
        let Some(records) = File::open(&self.records).ok().filter(|records| records.try_lock().is_ok())
        else {
            return;
        };
        let age = || records.metadata().ok()?.modified().ok()?.elapsed().ok();
        if !names_in(&self.records).is_empty() || age().is_some_and(|age| age > EMPTY_FOR) {
            self.clear();
        }
    }

    /// Removes the run's entries. No command may be left.
    pub fn clear(&self) {
        for name in names_in(&self.records).iter().filter(|name| self.own_entry(name).is_some()) {
            remove(&Path::new(TMP).join(name)).or_log("remove a file in /tmp");
        }
        remove_tree(&self.records).or_log("remove the records of /tmp");
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { remove_tree(path) } else { fs::remove_file(path) }
}

/// A caller's part in the run's entries.
#[derive(Debug)]
pub(crate) struct TmpUse {
    tmp: SharedTmp,
    /// Each sandbox of the run holds a shared lock on this while a command of its own may be alive.
    in_use: File,
    /// The records, which the run's first sandbox keeps locked to show that the run is alive.
    records: Option<File>,
}

impl TmpUse {
    /// The run's first sandbox also removes the entries of runs that were killed.
    pub fn new(spec: &Spec) -> io::Result<Self> {
        let (tmp, mut records) = (SharedTmp::of(spec), None);
        if spec.scratch.is_some() {
            let all = tmp.records.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
            all.map(|entry| SharedTmp { records: entry.path() }).for_each(|other| other.clear_if_killed());
            records =
                tmp.make_records().and_then(|()| File::open(&tmp.records)).or_log("make the records of /tmp");
            records.as_ref().map(File::lock_shared).transpose()?;
        }
        let in_use = File::options().append(true).create(true).mode(0o600).open(&spec.write_log)?;
        Ok(Self { tmp, in_use, records })
    }

    /// Puts the entries in their places, before a command starts.
    pub fn begin(&self) {
        self.in_use.lock_shared().or_log("lock the run's files in /tmp");
        let Some(aside) = self.tmp.own_aside() else { return };
        for name in names_in(&aside) {
            // If another program has taken the name meanwhile, it keeps it.
            rename_new(&aside.join(&name), &Path::new(TMP).join(&name)).or_log("put a file back in /tmp");
        }
    }

    /// Sets the entries aside, unless another sandbox of the run has a command alive.
    pub fn end(&self) {
        if self.in_use.try_lock().is_ok() {
            self.tmp.set_aside().or_log("set the run's files in /tmp aside");
        }
        self.in_use.unlock().or_log("unlock the run's files in /tmp");
    }

    /// The monitor removes the entries at the end of the run, unless it has been killed.
    pub fn finish(&self) {
        if self.records.is_some() { self.tmp.clear() } else { self.end() }
    }
}

fn names_in(folder: &Path) -> Vec<OsString> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}

/// Moves an entry to a free name. A folder can move only while it is writable.
fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let meta = from.symlink_metadata()?;
    let is_locked = meta.is_dir() && meta.mode() & 0o200 == 0;
    is_locked.then(|| fs::set_permissions(from, Permissions::from_mode(0o700))).transpose()?;
    let moved = renameat2(AT_FDCWD, from, AT_FDCWD, to, RenameFlags::RENAME_NOREPLACE);
    is_locked
        .then(|| fs::set_permissions(if moved.is_ok() { to } else { from }, meta.permissions()))
        .transpose()?;
    Ok(moved?)
}
