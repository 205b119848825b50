//! Reads a workspace's manifests and lock files as the user left them.
//!
//! Naming a private package in one makes it readable. So a version that was written while a command ran does not count,
//! and the copy that ambit kept of the user's latest version takes its place.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use ambit_git::path_id;
use ambit_sandbox_common::sys::{change_time, open_exactly};
use nix::fcntl::OFlag;

use super::project::{MAX_FILE_BYTES, text_of};
use crate::activity::{busy_periods, name_for_folder};
use crate::host::Host;
use crate::links::real;

/// Tells the user's versions from the others. It reads each log of activity once, so it must not be kept.
pub struct Manifests<'a> {
    host: &'a Host,
    periods: RefCell<HashMap<PathBuf, Vec<RangeInclusive<u128>>>>,
}

/// A manifest or a lock file.
pub struct Manifest {
    /// Where it is. For a worktree that is in the user's workspace, since a copy hides who wrote the original.
    path: PathBuf,
    /// Where ambit keeps the user's latest version. That file's time of modification is the version's [`Self::changed`].
    pub copy: PathBuf,
    /// When it last changed in any way. No program can set this time.
    pub changed: SystemTime,
}

impl Manifest {
    fn is_copied(&self) -> bool {
        self.copy.metadata().and_then(|meta| meta.modified()).is_ok_and(|time| time == self.changed)
    }
}

impl<'a> Manifests<'a> {
    /// Those of the workspace of `host`.
    pub fn new(host: &'a Host) -> Self {
        Self { host, periods: RefCell::default() }
    }

    /// The folder of the copies.
    pub fn folder(&self) -> PathBuf {
        self.host.state().join("manifests").join(name_for_folder(self.host.checkout()))
    }

    /// The manifest at `file` in the workspace. A command could make a link to another project's, so one that leads out
    /// of the workspace is left out.
    pub fn at(&self, file: &Path) -> Option<Manifest> {
        let name = file.strip_prefix(self.host.workspace()).ok()?;
        let named = self.host.checkout().join(name);
        let path = Some(real(&named)).filter(|path| path.starts_with(self.host.checkout()))?;
        let changed =
            change_time(&named.symlink_metadata().ok()?)?.max(change_time(&path.symlink_metadata().ok()?)?);
        Some(Manifest { copy: self.folder().join(path_id(name)), path, changed })
    }

    fn was_busy(&self, file: &Path, time: SystemTime) -> bool {
        let time = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        file.ancestors().any(|folder| {
            let mut known = self.periods.borrow_mut();
            let read = || busy_periods(&text_of(&self.host.activity_log(folder)));
            known.entry(folder.into()).or_insert_with(read).iter().any(|period| period.contains(&time))
        })
    }

    /// The present text, if it is the user's and is not copied yet.
    pub fn new_text(&self, manifest: &Manifest) -> Option<String> {
        let Manifest { path, changed, .. } = manifest;
        let is_new = !manifest.is_copied() && !self.was_busy(path, *changed);
        let (file, mut bytes) = (is_new.then(|| open_exactly(path, OFlag::O_RDONLY))?.ok()?, Vec::new());
        (&file).take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        // A command may have written or replaced the file since it was looked at.
        let is_same = change_time(&file.metadata().ok()?)
            .is_some_and(|now| now <= *changed && !self.was_busy(path, now));
        is_same.then(|| String::from_utf8_lossy(&bytes).into())
    }

    /// The text of the user's latest version of `file`.
    pub(super) fn text(&self, file: &Path) -> String {
        let read = |manifest| self.new_text(&manifest).unwrap_or_else(|| text_of(&manifest.copy));
        self.at(file).map(read).unwrap_or_default()
    }

    /// Whether the text of `file` differs from the user's latest version.
    pub fn has_changed(&self, file: &Path) -> bool {
        self.text(file) != text_of(file)
    }
}
