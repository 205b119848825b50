//! Appending to a journal.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use ambit_log::OrLog;
use ambit_protocol::{Header, Record};
use ambit_sandbox_common::sys::{self, folder_id};

use crate::{Damage, Error, Line, Reader, failed, line, spill_path};

/// A journal that this process alone may write, until it is dropped.
pub struct Journal {
    id: String,
    path: PathBuf,
    file: File,
    last_hash: String,
    /// The file ends in part of a line, which the next one must not be joined to.
    torn: bool,
    lost_end: bool,
}

impl Journal {
    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        let file = private_file(path, OpenOptions::new().append(true).create_new(true))?;
        Self::lock(path, file)
    }

    /// Opens the journal at `path` for appending. Passes each intact record to `apply`, and returns the damage
    /// found.
    pub fn resume(path: &Path, mut apply: impl FnMut(&Record)) -> Result<(Self, Vec<Damage>), Error> {
        let file = OpenOptions::new().append(true).open(path).map_err(failed("open", path))?;
        let mut journal = Self::lock(path, file)?;
        let (mut reader, mut damage) = (Reader::open(path)?, Vec::new());
        for line in &mut reader {
            let line = line?;
            journal.lost_end = matches!(line, Line::Damaged(_));
            match line {
                Line::Record(stored) => {
                    damage.extend(stored.missing_file(path));
                    apply(&stored.record);
                }
                Line::Damaged(found) => damage.push(found),
            }
        }
        (journal.last_hash, journal.torn) = (reader.last_hash, !reader.ends_in_newline);
        journal.lost_end &= !journal.torn;
        Ok((journal, damage))
    }

    fn lock(path: &Path, file: File) -> Result<Self, Error> {
        let id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Busy(id.clone()),
            TryLockError::Error(cause) => failed("lock", path)(cause),
        })?;
        Ok(Self { id, path: path.to_owned(), file, last_hash: String::new(), torn: false, lost_end: false })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The header for this thread, as one that begins in `workspace`.
    pub fn header(&self, workspace: &Path) -> Header {
        Header { workspace_id: folder_id(workspace), ..Header::new(&self.id, workspace) }
    }

    /// Whether the last line was damaged when the thread was resumed. A torn line does not count: its write never
    /// finished, so nothing acted on it.
    pub fn lost_its_end(&self) -> bool {
        self.lost_end
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a record. `full` is the uncut text of a [`Record::Output`].
    pub fn append(&mut self, record: &Record, full: Option<String>) -> Result<(), Error> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.append_at(record, full, u64::try_from(now.as_millis()).unwrap_or(u64::MAX))
    }

    pub(crate) fn append_at(&mut self, record: &Record, full: Option<String>, at: u64) -> Result<(), Error> {
        let full_hash = match (record, full) {
            (Record::Output { entry, .. }, Some(text)) => Some(self.spill(entry.id, text)?),
            _ => None,
        };
        let json =
            serde_json::to_string(record).map_err(io::Error::from).map_err(failed("write", &self.path))?;
        let (mut line, hash) = line::encode(&self.last_hash, at, full_hash.as_deref(), &json);
        // Mark the file as torn until the write succeeds, so that the next append starts a new line after a
        // failure.
        if std::mem::replace(&mut self.torn, true) {
            line.insert(0, '\n');
        }
        self.file.write_all(line.as_bytes()).map_err(failed("write", &self.path))?;
        (self.last_hash, self.torn) = (hash, false);
        Ok(())
    }

    /// Waits until all that was appended is on the disk, and so safe from a power cut too.
    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(failed("write", &self.path))
    }

    fn spill(&self, item: u64, text: String) -> Result<String, Error> {
        let path = spill_path(&self.path, item);
        // A crash may have left a file for this number without its record.
        let mut file = private_file(&path, OpenOptions::new().write(true).create(true).truncate(true))?;
        if let Err(cause) = file.write_all(text.as_bytes()) {
            // The disk may be full, so free the space for resuming the thread.
            fs::remove_file(&path).or_log("remove a partly written output");
            return Err(failed("write", &path)(cause));
        }
        Ok(line::hash(text.as_bytes()))
    }
}

/// Opens a file that only the user can read, making its folders likewise.
fn private_file(path: &Path, options: &mut OpenOptions) -> Result<File, Error> {
    path.parent().map(private_folder).transpose()?;
    options.mode(0o600).open(path).map_err(failed("create", path))
}

pub(crate) fn private_folder(path: &Path) -> Result<(), Error> {
    sys::private_folder(path).map_err(failed("create", path))
}
