//! Works out from inotify's events which files have been added, updated and deleted.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ambit_sandbox_common::usage::FileUsage;
use nix::sys::inotify::AddWatchFlags as Flags;

/// How many changed paths are kept between two rescans, and how many files of new folders are listed.
const MAX_PATHS: usize = 1_000_000;

const OVERFLOW: &str = "files changed faster than they could be recorded, so some changes are missing";
const UNWATCHED: &str = "the limit on inotify's watches has been reached, so changes are not recorded";

pub(crate) struct Changes {
    /// The run's scratch folders and caches, whose files are nobody's concern.
    ignored: Vec<PathBuf>,
    /// For each path with an event, whether it existed before the first, and whether that was a rename onto it.
    existed: HashMap<PathBuf, (bool, bool)>,
    /// The folders that have appeared. Their first entries are made before they can be watched.
    new_folders: Vec<PathBuf>,
    /// The folders that have been made, removed or given another mode.
    touched: HashSet<PathBuf>,
    since: (i64, i64),
    pub overflowed: bool,
}

impl Changes {
    pub fn new(ignored: Vec<PathBuf>) -> Self {
        let (existed, new_folders, touched) = Default::default();
        Self { ignored, existed, new_folders, touched, since: now(), overflowed: false }
    }

    /// Whether changes in a writable folder are recorded.
    pub fn covers(&self, folder: &Path) -> bool {
        !self.ignored.iter().any(|top| folder.starts_with(top))
    }

    pub fn is_empty(&self) -> bool {
        self.existed.is_empty() && self.touched.is_empty() && !self.overflowed
    }

    pub fn note(&mut self, path: PathBuf, event: Flags) {
        let appears = event.intersects(Flags::IN_CREATE | Flags::IN_MOVED_TO);
        if self.existed.len() + self.new_folders.len() + self.touched.len() >= MAX_PATHS {
            self.overflowed = true;
            return;
        }
        self.touched.extend(event.contains(Flags::IN_ISDIR).then(|| path.clone()));
        if !event.contains(Flags::IN_ISDIR) {
            self.existed.entry(path).or_insert((!appears, event.contains(Flags::IN_MOVED_TO)));
        } else if appears {
            self.new_folders.push(path);
        } else if event.contains(Flags::IN_MOVED_FROM) && !self.new_folders.contains(&path) {
            // The files of a folder that is moved get no events of their own.
            self.existed.insert(path, (true, false));
        }
    }

    /// The changes since the last call, if commands `ran` meanwhile. `replaced` says whether a rename has overwritten
    /// a file, which inotify reports like a new one.
    pub fn take(&mut self, ran: bool, is_watched: bool, replaced: impl Fn(&Path) -> bool) -> FileUsage {
        let (mut existed, mut folders) =
            (std::mem::take(&mut self.existed), std::mem::take(&mut self.new_folders));
        let (since, overflowed) =
            (std::mem::replace(&mut self.since, now()), std::mem::take(&mut self.overflowed));
        let (mut usage, mut touched) = (FileUsage::default(), std::mem::take(&mut self.touched));
        if !ran {
            return usage;
        }
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        // A command could have put a link in the place of a folder, or of one above it.
        folders
            .retain(|folder| self.covers(folder) && folder.canonicalize().is_ok_and(|real| real == *folder));
        let tops = folders.clone();
        while let Some(folder) = folders.pop().filter(|_| existed.len() < MAX_PATHS) {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    true => folders.push(entry.path()),
                    false => drop(existed.entry(entry.path()).or_insert((false, false))),
                }
            }
        }
        usage.gaps.extend((overflowed || existed.len() >= MAX_PATHS).then(|| OVERFLOW.into()));
        usage.gaps.extend((!is_watched).then(|| UNWATCHED.into()));
        let (mut changed_folders, mut temporary) = (HashSet::new(), Vec::new());
        for (path, (existed, is_renamed)) in &existed {
            let (existed, is_renamed) = (*existed, *is_renamed);
            // In a new folder, the event for a file's creation may have been missed and a later one seen.
            let is_in_new_folder = || {
                let at = tops.partition_point(|top| top <= path);
                at.checked_sub(1).is_some_and(|at| path.starts_with(&tops[at]))
            };
            let existed = (existed || is_renamed && replaced(path)) && !is_in_new_folder();
            match (existed, path.symlink_metadata()) {
                (false, Ok(_)) => usage.added.insert(path),
                // Closing a file that was open for writing is an event, even if nothing was written.
                (true, Ok(meta)) if (meta.ctime(), meta.ctime_nsec()) >= since => usage.updated.insert(path),
                (true, Err(_)) => usage.deleted.insert(path),
                (true, Ok(_)) => {
                    usage.touched.insert(path);
                    continue;
                }
                (false, Err(_)) => {
                    temporary.push(path);
                    continue;
                }
            }
            touched.remove(path);
            if path.parent().is_some_and(|folder| changed_folders.insert(folder)) {
                path.ancestors().for_each(|folder| _ = touched.remove(folder));
            }
        }
        let folders = touched.iter().chain(temporary).filter_map(|path| path.parent());
        folders
            .filter(|folder| !changed_folders.contains(folder))
            .for_each(|folder| usage.touched.insert(folder));
        usage
    }
}

/// Files are stamped by a coarse clock, which is up to one tick behind.
fn now() -> (i64, i64) {
    let time = SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_millis(10)).unwrap_or_default();
    (time.as_secs().cast_signed(), time.subsec_nanos().into())
}
