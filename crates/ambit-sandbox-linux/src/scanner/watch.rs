//! Learns from inotify which entries are new, so that a rescan costs what changed and not what exists.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use ambit_log::OrLog;
use ambit_policy::{Cursor, Level};
use ambit_sandbox_common::secret_files::Search;
use ambit_sandbox_common::usage::FileUsage;
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use super::Changes;
use super::walk::Parent;

/// Past this many new entries, walking everything is no slower than keeping the list.
const MAX_NEW: usize = 50_000;

pub(super) struct Watch {
    /// `None` once the user's watches have run out. Every rescan then walks everything.
    inotify: Option<Inotify>,
    folders: HashMap<WatchDescriptor, (PathBuf, Parent)>,
    new: BTreeMap<PathBuf, Parent>,
    /// Those of the new entries that have not been searched for secrets since they last changed.
    unsearched: BTreeMap<PathBuf, Parent>,
    overflowed: bool,
    /// `None` if use is not recorded.
    changes: Option<Changes>,
    /// The watch on the folder of masked copies, and the names of those that have been read.
    copies: Option<(WatchDescriptor, HashSet<String>)>,
}

impl Watch {
    pub fn new(changes: Option<Changes>) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).or_log("watch files");
        Self {
            inotify,
            folders: HashMap::new(),
            new: BTreeMap::new(),
            unsearched: BTreeMap::new(),
            overflowed: false,
            changes,
            copies: None,
        }
    }

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    pub fn add(&mut self, folder: &Path, above: Parent) {
        let mut flags = Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE | Flags::IN_ONLYDIR;
        // A file is made empty, and holds its secret only once it has been written.
        flags.set(Flags::IN_CLOSE_WRITE, above.search != Search::Dependency);
        if self.records(folder, above) {
            flags |= Flags::IN_CLOSE_WRITE | Flags::IN_ATTRIB;
        }
        self.add_watch(folder, above, flags);
    }

    /// Whether the changes in a folder are recorded, for which it must be watched.
    pub fn records(&self, folder: &Path, here: Parent) -> bool {
        here.is_writable() && self.changes.as_ref().is_some_and(|changes| changes.covers(folder))
    }

    /// The monitor opens a copy only to write it, so a close without a write follows a command's read.
    pub fn add_copies(&mut self, folder: BorrowedFd<'_>) {
        let (Some(inotify), Some(_)) = (&self.inotify, &self.changes) else { return };
        let flags = Flags::IN_CLOSE_NOWRITE | Flags::from_bits_retain(libc::IN_EXCL_UNLINK);
        let watch = inotify.add_watch(format!("/proc/self/fd/{}", folder.as_raw_fd()).as_str(), flags);
        self.copies = watch.or_log("watch the masked copies").map(|watch| (watch, HashSet::new()));
    }

    /// See [`Changes::take`]. Also returns the names of the copies that have been read.
    pub fn take_usage(
        &mut self,
        ran: bool,
        replaced: impl Fn(&Path) -> bool,
    ) -> Option<(FileUsage, HashSet<String>)> {
        let usage = self.changes.as_mut()?.take(ran, self.inotify.is_some(), replaced);
        Some((usage, self.copies.as_mut().map(|(_, names)| std::mem::take(names)).unwrap_or_default()))
    }

    /// Watches one file, in a folder that is not watched. `above` is for that folder.
    pub fn add_file(&mut self, file: &Path, above: Parent) {
        self.add_watch(file, above, Flags::IN_CLOSE_WRITE);
    }

    fn add_watch(&mut self, folder: &Path, above: Parent, flags: Flags) {
        let Some(inotify) = &self.inotify else { return };
        match inotify.add_watch(folder, flags | Flags::IN_DONT_FOLLOW) {
            Ok(watch) => drop(self.folders.insert(watch, (folder.into(), above))),
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ENAMETOOLONG) => {}
            // A command may have locked the folder, and may unlock it later.
            Err(Errno::EACCES) if !is_ours(folder) => {}
            Err(_) => self.inotify = None,
        }
    }

    /// Takes in the waiting events. Returns the paths that have gone and may have had marks.
    pub fn read(&mut self, root: &Cursor) -> Vec<PathBuf> {
        let (mut gone, mut cursors) = (Vec::new(), HashMap::new());
        // The loop is bounded, or a command that creates files without pause would keep the monitor from its other
        // work.
        for _ in 0..4096 {
            let Some(Ok(events)) = self.inotify.as_ref().map(Inotify::read_events) else { return gone };
            for event in events {
                self.overflowed |= event.mask.contains(Flags::IN_Q_OVERFLOW) || self.new.len() > MAX_NEW;
                if event.mask.contains(Flags::IN_IGNORED) {
                    self.folders.remove(&event.wd);
                }
                if let Some(changes) =
                    self.changes.as_mut().filter(|_| event.mask.contains(Flags::IN_Q_OVERFLOW))
                {
                    changes.overflowed = true;
                }
                if let Some((_, names)) = self.copies.as_mut().filter(|(watch, _)| *watch == event.wd) {
                    names.extend(event.name.as_ref().map(|name| name.to_string_lossy().into()));
                }
                let Some((folder, above)) = self.folders.get(&event.wd) else { continue };
                if let Some(changes) = self.changes.as_mut().filter(|changes| changes.covers(folder)) {
                    match &event.name {
                        Some(name) if above.is_writable() => changes.note(folder.join(name), event.mask),
                        None if event.mask == Flags::IN_CLOSE_WRITE
                            && root.descend(folder).level() == Level::Write =>
                        {
                            changes.note(folder.clone(), event.mask);
                        }
                        _ => {}
                    }
                }
                let is_written_dependency =
                    event.mask == Flags::IN_CLOSE_WRITE && above.search == Search::Dependency;
                if is_written_dependency || event.mask.contains(Flags::IN_ATTRIB) {
                    continue;
                }
                let path = match event.name {
                    None if event.mask == Flags::IN_CLOSE_WRITE => folder.clone(),
                    None => continue,
                    Some(name) => {
                        let cursor = cursors.entry(event.wd).or_insert_with(|| root.descend(folder));
                        let is_candidate = || above.search.kind_of(folder, &name).is_some();
                        if !event.mask.contains(Flags::IN_ISDIR)
                            && !above.cares_about(cursor, &name)
                            && !is_candidate()
                        {
                            continue;
                        }
                        folder.join(name)
                    }
                };
                if event.mask.intersects(Flags::IN_DELETE | Flags::IN_MOVED_FROM) {
                    gone.push(path);
                } else if self.new.len() <= MAX_NEW {
                    self.unsearched.insert(path.clone(), *above);
                    self.new.insert(path, *above);
                }
            }
        }
        self.overflowed = true;
        gone
    }

    /// The entries that have appeared or changed since the last call. The next rescan still gets them.
    pub fn take_unsearched(&mut self) -> BTreeMap<PathBuf, Parent> {
        std::mem::take(&mut self.unsearched)
    }

    pub fn take_new(&mut self) -> BTreeMap<PathBuf, Parent> {
        std::mem::take(&mut self.new)
    }

    /// Spares the next rescan an entry that has been dealt with.
    pub fn forget(&mut self, path: &Path) {
        self.new.remove(path);
    }

    /// Whether nothing is new, and whatever turns up will cause an event.
    pub fn is_settled(&self) -> bool {
        self.new.is_empty()
            && !self.overflowed
            && self.inotify.is_some()
            && self.changes.as_ref().is_none_or(Changes::is_empty)
    }

    /// Whether events may have been missed since this was last asked.
    pub fn take_lost_track(&mut self) -> bool {
        std::mem::take(&mut self.overflowed) || self.inotify.is_none()
    }
}

fn is_ours(path: &Path) -> bool {
    nix::sys::stat::lstat(path).is_ok_and(|stat| stat.st_uid == nix::unistd::geteuid().as_raw())
}
