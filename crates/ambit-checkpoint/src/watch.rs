//! Notes which paths change while no call runs.
//!
//! A file's times tell only of its last change, so they miss a save that a later call writes over, and a deletion.
//! Walking the tree before each call would cost too much, so inotify is asked. Where there is none, or no watch is
//! left, the times are all that undo has.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(crate) struct Watch {
    /// The absolute paths that changed while no call ran. Each stands for all beneath it too.
    pub idle: BTreeSet<PathBuf>,
    #[cfg(target_os = "linux")]
    inotify: Option<linux::Inotify>,
}

#[cfg(not(target_os = "linux"))]
impl Watch {
    pub fn start() -> Self {
        Self::default()
    }

    pub fn add(&mut self, _folder: &Path) {}

    pub fn drain(&mut self, _was_idle: bool) {}
}

#[cfg(target_os = "linux")]
impl Watch {
    pub fn start() -> Self {
        Self { idle: BTreeSet::new(), inotify: linux::Inotify::new() }
    }

    pub fn add(&mut self, folder: &Path) {
        if let Some(inotify) = &mut self.inotify {
            inotify.add(folder);
        }
    }

    /// Takes the changes since the last time, and notes them if no call ran meanwhile.
    pub fn drain(&mut self, was_idle: bool) {
        if let Some(inotify) = &mut self.inotify {
            inotify.drain(Some(&mut self.idle).filter(|_| was_idle));
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeSet, HashMap};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use ambit_log::OrLog;
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

    use crate::rebuilt::is_tools_name;

    /// A process that writes without pause must not hold up a call.
    const MAX_EVENTS: usize = 100_000;

    pub struct Inotify {
        queue: Option<OwnedFd>,
        folders: HashMap<i32, PathBuf>,
        most: usize,
    }

    impl Inotify {
        pub fn new() -> Option<Self> {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
            // The sandbox and the user's editor draw on the same limit, and need their watches more.
            let most = limit.trim().parse().unwrap_or(8192) / 8;
            Some(Self { queue: Some(queue), folders: HashMap::new(), most })
        }

        pub fn add(&mut self, folder: &Path) -> bool {
            let changes = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            let flags = changes | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW | WatchFlags::EXCL_UNLINK;
            let queue = self.queue.as_ref().filter(|_| self.folders.len() < self.most);
            let added = queue.and_then(|queue| inotify::add_watch(queue, folder, flags).ok());
            added.map(|id| self.folders.insert(id, folder.to_owned())).is_some()
        }

        pub fn drain(&mut self, mut changed: Option<&mut BTreeSet<PathBuf>>) {
            let Some(queue) = &self.queue else { return };
            let (mut buffer, mut new) = ([MaybeUninit::uninit(); 16 << 10], Vec::new());
            let mut reader = Reader::new(queue, &mut buffer);
            for _ in 0..MAX_EVENTS {
                let Ok(event) = reader.next() else { break };
                let (kind, name) = (event.events(), event.file_name());
                let path = match self.folders.get(&event.wd()).zip(name) {
                    Some((folder, name)) => folder.join(OsStr::from_bytes(name.to_bytes())),
                    // Events were lost, so anything may have changed.
                    None if kind.contains(ReadFlags::QUEUE_OVERFLOW) => "/".into(),
                    None => continue,
                };
                if kind.contains(ReadFlags::ISDIR) && kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO)
                {
                    new.push(path.clone());
                }
                if let Some(changed) = &mut changed {
                    changed.insert(path);
                }
            }
            while let Some(folder) = new.pop() {
                if !folder.file_name().is_some_and(is_tools_name) && self.add(&folder) {
                    let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
                    let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                    new.extend(inner.map(|entry| entry.path()));
                }
            }
        }
    }

    impl Drop for Inotify {
        /// Closing waits several milliseconds for the kernel, which the end of a turn need not.
        fn drop(&mut self) {
            let queue = self.queue.take();
            std::thread::Builder::new().spawn(move || drop(queue)).or_log("close inotify in the background");
        }
    }
}
