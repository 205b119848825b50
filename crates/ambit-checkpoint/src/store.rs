//! The folder that holds one workspace's checkpoints, and the lock on it.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_sandbox_common::sys::folder_id;
use serde::{Deserialize, Serialize};

use crate::history::Root;
use crate::pack::Pack;
use crate::stat::{Identity, Time};
use crate::{Error, failed, private_file, private_folder};

/// The format that this release writes.
pub(crate) const VERSION: u64 = 2;
pub(crate) const HEAD: &str = "head.json";
pub(crate) const PACK: &str = "pack";
/// A pruned copy of the pack. It is complete if the pack itself has been moved away.
pub(crate) const NEXT_PACK: &str = "pack.next";

/// How long to wait for another process to release the store.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The state that one snapshot passes to the next. It is only a cache, so losing it costs only time.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Head {
    version: u64,
    /// The folder's name is a hash, so this tells a reader which workspace it is for.
    workspace: String,
    /// The id of each folder that has been stored under that path, by which the store is found after a rename.
    workspace_ids: BTreeSet<(u64, u64)>,
    /// The latest snapshot, whose statuses say which files need not be read again.
    pub latest: Option<Root>,
    /// Hidden files and folders that have other names.
    pub aliased: Vec<Identity>,
    /// When the workspace was last found to have too many entries.
    pub overflowed: Time,
    /// When the pack was last pruned, and its size then.
    pub pruned: Option<(Time, u64)>,
}

/// A store that this process alone may use, until it is dropped.
pub(crate) struct Store {
    pub folder: PathBuf,
    pub head: Head,
    pub pack: Pack,
    lock: Lock,
}

pub(crate) struct Lock(File);

impl Drop for Lock {
    /// Unlocks explicitly. Closing is not enough, because a child between `fork` and `exec` shares the descriptor.
    fn drop(&mut self) {
        self.0.unlock().or_log("unlock the checkpoint store");
    }
}

impl Lock {
    /// Waits for the store, and makes its folder if that is missing.
    fn take(folder: &Path, cancelled: &AtomicBool) -> Result<Self, Error> {
        let started = Instant::now();
        loop {
            match private_folder(folder).and_then(|()| Self::try_take(folder)) {
                Ok(Some(lock)) => return Ok(lock),
                Ok(None) if cancelled.load(Ordering::Relaxed) => return Err(Error::Cancelled),
                Ok(None) if started.elapsed() > TIMEOUT => return Err(Error::Busy(folder.to_owned())),
                Ok(None) => std::thread::sleep((started.elapsed() / 8).min(Duration::from_millis(10))),
                Err(cause) => return Err(failed("lock", folder)(cause)),
            }
        }
    }

    /// `None` if another process has the store, or has just removed it.
    pub fn try_take(folder: &Path) -> io::Result<Option<Self>> {
        let file = match private_file().read(true).write(true).open(folder.join(HEAD)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match file.try_lock() {
            Ok(()) => Ok((file.metadata()?.nlink() > 0).then(|| Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

/// The store of `workspace`, which is a real path.
pub(crate) fn folder(state: &Path, workspace: &Path) -> PathBuf {
    state.join("checkpoints").join(&blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex()[..32])
}

/// Gives `workspace` the store that it had under an earlier name, unless it has one already.
pub(crate) fn follow_rename(state: &Path, workspace: &Path) -> Option<()> {
    let wanted = Some(folder(state, workspace)).filter(|wanted| !wanted.exists())?;
    let id = folder_id(workspace)?;
    let its_own = |store: PathBuf| {
        let file = File::open(store.join(HEAD)).ok()?;
        let head: Head = serde_json::from_reader(io::BufReader::new(&file)).ok()?;
        // A bind mount gives one folder two paths at once, and each keeps its store.
        let path = Path::new(&head.workspace);
        let is_left = head.workspace_ids.contains(&id) && (path == workspace || folder_id(path) != Some(id));
        is_left.then_some((file.metadata().ok()?.modified().ok()?, head.workspace_ids.len() > 1, store))
    };
    let stores = wanted.parent()?.read_dir().ok()?.flatten();
    let (_, is_shared, old) = stores.filter_map(|entry| its_own(entry.path())).max()?;
    let _lock =
        Lock::take(&old, &AtomicBool::new(false)).or_log("lock the checkpoints of a renamed workspace")?;
    // Another process may have done this while this one waited.
    (!wanted.exists()).then_some(())?;
    // A clone that has taken the old path has steps in this store too, so it is copied. A kill must leave no half of it.
    let draft = wanted.with_extension("draft");
    let moved = match is_shared {
        true => copy(&old, &draft).and_then(|()| fs::rename(draft, wanted)),
        false => fs::rename(old, wanted),
    };
    moved.or_log("move the checkpoints of a renamed workspace")
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    private_folder(to)?;
    for entry in from.read_dir()? {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if from.is_dir() { copy(&from, &to) } else { fs::copy(from, to).map(drop) }?;
    }
    Ok(())
}

impl Store {
    pub fn open(folder: &Path, workspace: &Path, cancelled: &AtomicBool) -> Result<Self, Error> {
        let lock = Lock::take(folder, cancelled)?;
        let mut bytes = Vec::new();
        (&lock.0).read_to_end(&mut bytes).map_err(failed("read", folder))?;
        let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(version) = value["version"].as_u64().filter(|version| *version > VERSION) {
            return Err(Error::Newer { path: folder.to_owned(), version });
        }
        let mut head = Head { version: VERSION, ..Head::deserialize(value).unwrap_or_default() };
        head.workspace = workspace.to_string_lossy().into();
        head.workspace_ids.extend(folder_id(workspace));
        // Finish a prune that a crash interrupted. The rename fails, as it should, if the pack is still in place.
        if folder.join(NEXT_PACK).exists() {
            fs::rename(folder.join(NEXT_PACK), folder.join(PACK)).or_log("finish an interrupted prune");
        }
        Ok(Self { folder: folder.to_owned(), head, pack: Pack::open(&folder.join(PACK))?, lock })
    }

    /// Flushes the pack and writes the head. The head is written in place, because a rename would wait for the
    /// disk.
    pub fn save(&mut self) -> Result<(), Error> {
        self.pack.flush()?;
        let write = || {
            let bytes = serde_json::to_vec(&self.head)?;
            self.lock.0.write_all_at(&bytes, 0).and_then(|()| self.lock.0.set_len(bytes.len() as u64))
        };
        write().map_err(failed("write", &self.folder))
    }
}
