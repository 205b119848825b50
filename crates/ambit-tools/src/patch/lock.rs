//! Makes agents that patch the same files take turns, so that none works from content that another is replacing.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A folder that stays locked for this long is held by some other program, or by an agent that is suspended. The patch
/// then goes ahead, and still checks each file just before it writes it.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Each lock takes a descriptor, and macOS gives a process only 256.
const MAX_FOLDERS: usize = 128;

/// Locks the folders of these real paths until the result is dropped. Unlike a file, a folder can be locked before
/// the file exists and while it is replaced.
pub(super) fn lock_folders(files: &[PathBuf], cancelled: &AtomicBool) -> Vec<File> {
    // Every agent locks in the same order, so none waits for another that waits for it.
    let folders: BTreeSet<&Path> =
        files.iter().filter_map(|file| file.ancestors().skip(1).find(|folder| folder.is_dir())).collect();
    let start = Instant::now();
    let lock = |folder| {
        let folder = File::options().read(true).custom_flags(nix::libc::O_DIRECTORY).open(folder).ok()?;
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
            && start.elapsed() < MAX_WAIT
            && !cancelled.load(Ordering::Relaxed)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        Some(folder)
    };
    folders.into_iter().take(MAX_FOLDERS).filter_map(lock).collect()
}
