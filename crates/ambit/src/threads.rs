//! Finding the thread that a command means.

use std::path::{Path, PathBuf};

use ambit_journal::Store;
use anyhow::anyhow;

use crate::failure::{Failure, OrExit, USAGE};
use crate::settings;

// Names a thread to look at.
#[derive(clap::Args)]
pub struct Choice {
    /// The thread's id, or the start of it [default: the latest in this workspace]
    pub id: Option<String>,
    /// The latest thread in this workspace
    #[arg(long, conflicts_with = "id")]
    pub last: bool,
}

impl Choice {
    /// The thread's journal.
    pub fn journal(&self) -> Result<PathBuf, Failure> {
        match &self.id {
            Some(id) => named(id),
            None => latest(Some(&crate::policy::workspace().or_exit(USAGE)?)),
        }
    }
}

/// The id of the thread whose journal this is.
pub fn id_of(journal: &Path) -> String {
    journal.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// The user's threads.
pub fn store() -> Result<Store, Failure> {
    Ok(Store::new(&settings::state().or_exit(USAGE)?))
}

/// The journal of the thread whose id starts with `id`.
pub fn named(id: &str) -> Result<PathBuf, Failure> {
    store()?.find(id).or_exit(USAGE)
}

/// The journal that was written last, of the threads of one workspace or of all.
pub fn latest(workspace: Option<&Path>) -> Result<PathBuf, Failure> {
    let found = store()?
        .list()?
        .filter(|thread| !thread.delegated)
        .find(|thread| workspace.is_none_or(|workspace| thread.belongs_to(workspace)));
    let place = workspace.map(|workspace| format!(" in {}", workspace.display())).unwrap_or_default();
    let missing = || {
        anyhow!("there is no thread{place} yet; `ambit log` lists all threads, and `ambit exec` starts one")
    };
    found.map(|thread| thread.path).ok_or_else(missing).or_exit(USAGE)
}
