//! Folders that last only as long as the process that made them, such as those of ephemeral threads.
//!
//! Each is locked while it is in use. The kernel releases the lock when the process dies, so an unlocked folder is
//! a leftover.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use tempfile::TempDir;

use crate::writer::private_folder;
use crate::{Error, failed};

const PREFIX: &str = "ephemeral-";

/// A folder in ambit's state folder, where no sandbox can read it. Dropping it deletes it.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new(state: &Path) -> Result<Self, Error> {
        private_folder(state)?;
        let make = || loop {
            let folder = TempDir::with_prefix_in(PREFIX, state)?;
            // Until it is locked, another process may delete it as a leftover. If so, try again.
            match File::open(&folder).and_then(|lock| lock.lock_shared().map(|()| lock)) {
                Ok(lock) if folder.path().exists() => return Ok(Self { folder, _lock: lock }),
                Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
        };
        make().map_err(failed("write in", state))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Deletes the scratch folders in `state` that no process holds, and returns how many are still held. If one
    /// cannot be deleted, it continues, and returns the first error.
    pub fn remove_leftovers(state: &Path) -> Result<usize, Error> {
        let (mut held, mut fault) = (0, None);
        for entry in fs::read_dir(state).into_iter().flatten().flatten() {
            let is_ours = is_scratch_name(entry.file_name().as_encoded_bytes());
            if is_ours && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                match remove_unless_held(&entry.path()) {
                    Ok(is_removed) => held += usize::from(!is_removed),
                    Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                    Err(cause) => fault = fault.or(Some(failed("delete", &entry.path())(cause))),
                }
            }
        }
        fault.map_or(Ok(held), Err)
    }
}

/// Whether `name` has the prefix, followed by the kind of random suffix that `tempfile` generates.
fn is_scratch_name(name: &[u8]) -> bool {
    let suffix = name.strip_prefix(PREFIX.as_bytes()).unwrap_or_default();
    suffix.len() == 6 && suffix.iter().all(u8::is_ascii_alphanumeric)
}

fn remove_unless_held(folder: &Path) -> io::Result<bool> {
    let lock = File::open(folder)?;
    // Also check each journal's own lock, so that a writer never loses its file.
    let mut journals = fs::read_dir(folder.join("threads")).into_iter().flatten().flatten();
    let is_written =
        |journal: fs::DirEntry| File::open(journal.path()).is_ok_and(|file| file.try_lock().is_err());
    if lock.try_lock().is_err() || journals.any(is_written) {
        return Ok(false);
    }
    fs::remove_dir_all(folder).map(|()| true)
}
