//! The folder that holds one workspace's checkpoints, and the lock on it.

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
    /// The id of the folder that was last stored, by which the store is found after that is renamed.
    workspace_id: Option<(u64, u64)>,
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

/// Moves the store that `workspace` had under an earlier name to its present one, unless that has a store already.
pub(crate) fn follow_rename(state: &Path, workspace: &Path) -> Option<()> {
    let wanted = Some(folder(state, workspace)).filter(|wanted| !wanted.exists())?;
    let id = folder_id(workspace)?;
    let is_its_own = |store: &PathBuf| {
        let head =
            fs::read(store.join(HEAD)).ok().and_then(|bytes| serde_json::from_slice::<Head>(&bytes).ok());
        // A bind mount gives one folder two paths at once, and each keeps its store.
        head.is_some_and(|head| {
            head.workspace_id == Some(id) && folder_id(head.workspace.as_ref()) != Some(id)
        })
    };
    let old = wanted.parent()?.read_dir().ok()?.flatten().map(|entry| entry.path()).find(is_its_own)?;
    let _lock = Lock::try_take(&old).ok()??;
    fs::rename(old, wanted).or_log("move the checkpoints of a renamed workspace")
}

impl Store {
    pub fn open(folder: &Path, workspace: &Path, cancelled: &AtomicBool) -> Result<Self, Error> {
        let started = Instant::now();
        let lock = loop {
            match private_folder(folder).and_then(|()| Lock::try_take(folder)) {
                Ok(Some(lock)) => break lock,
                Ok(None) if cancelled.load(Ordering::Relaxed) => return Err(Error::Cancelled),
                Ok(None) if started.elapsed() > TIMEOUT => return Err(Error::Busy(folder.to_owned())),
                Ok(None) => std::thread::sleep((started.elapsed() / 8).min(Duration::from_millis(10))),
                Err(cause) => return Err(failed("lock", folder)(cause)),
            }
        };
        let mut bytes = Vec::new();
        (&lock.0).read_to_end(&mut bytes).map_err(failed("read", folder))?;
        let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(version) = value["version"].as_u64().filter(|version| *version > VERSION) {
            return Err(Error::Newer { path: folder.to_owned(), version });
        }
        let (workspace, workspace_id) = (workspace.to_string_lossy().into(), folder_id(workspace));
        let head = Head {
            version: VERSION,
            workspace,
            workspace_id,
            ..Head::deserialize(value).unwrap_or_default()
        };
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
