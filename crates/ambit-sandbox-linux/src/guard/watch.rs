//! Learns from inotify which entries are new, so that a sweep costs what changed and not what exists.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use ambit_policy::Cursor;
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use super::walk::Above;

/// Past this many new entries, walking everything is no slower than keeping the list.
const MAX_NEW: usize = 50_000;

pub(super) struct Watch {
    /// `None` once the user's watches have run out. Every sweep then walks everything.
    inotify: Option<Inotify>,
    folders: HashMap<WatchDescriptor, (PathBuf, Above)>,
    new: BTreeMap<PathBuf, Above>,
    overflowed: bool,
}

impl Watch {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        Self { inotify, folders: HashMap::new(), new: BTreeMap::new(), overflowed: false }
    }

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    pub fn add(&mut self, folder: &Path, above: Above) {
        let Some(inotify) = &self.inotify else { return };
        let flags =
            Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE | Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW;
        match inotify.add_watch(folder, flags) {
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
        // A command that makes files without pause must not keep the keeper here.
        for _ in 0..4096 {
            let Some(Ok(events)) = self.inotify.as_ref().map(Inotify::read_events) else { return gone };
            for event in events {
                self.overflowed |= event.mask.contains(Flags::IN_Q_OVERFLOW) || self.new.len() > MAX_NEW;
                if event.mask.contains(Flags::IN_IGNORED) {
                    self.folders.remove(&event.wd);
                }
                let (Some((folder, above)), Some(name)) = (self.folders.get(&event.wd), event.name) else {
                    continue;
                };
                let cursor = cursors.entry(event.wd).or_insert_with(|| root.descend(folder));
                if !event.mask.contains(Flags::IN_ISDIR) && !above.cares_about(cursor, &name) {
                    continue;
                }
                if event.mask.intersects(Flags::IN_DELETE | Flags::IN_MOVED_FROM) {
                    gone.push(folder.join(name));
                } else if self.new.len() <= MAX_NEW {
                    self.new.insert(folder.join(name), *above);
                }
            }
        }
        self.overflowed = true;
        gone
    }

    /// Removes and returns the new entries that `pick` picks.
    pub fn take_new(&mut self, pick: impl Fn(&Path) -> bool) -> BTreeMap<PathBuf, Above> {
        self.new.extract_if(.., |path, _| pick(path)).collect()
    }

    /// Whether nothing is new, and whatever turns up will cause an event.
    pub fn is_settled(&self) -> bool {
        self.new.is_empty() && !self.overflowed && self.inotify.is_some()
    }

    /// Whether events may have been missed since this was last asked.
    pub fn take_lost_track(&mut self) -> bool {
        std::mem::take(&mut self.overflowed) || self.inotify.is_none()
    }
}

fn is_ours(path: &Path) -> bool {
    nix::sys::stat::lstat(path).is_ok_and(|stat| stat.st_uid == nix::unistd::geteuid().as_raw())
}
