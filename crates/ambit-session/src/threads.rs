//! Finding stored threads, and deleting those that must not be kept.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ambit_config::Config;
use ambit_journal::{Scratch, Store};

use crate::authority::settings;
use crate::error::{Error, Result};

/// The id of the thread whose journal this is.
pub fn id_of(journal: &Path) -> String {
    journal.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// The user's threads.
pub fn store() -> Result<Store> {
    Ok(Store::new(&settings::state()?))
}

/// The journal of the thread whose id starts with `id`.
pub fn named(id: &str) -> Result<PathBuf> {
    store()?.find(id).map_err(Error::invalid)
}

/// The journal that was written last, in one workspace or in any.
pub fn latest(workspace: Option<&Path>) -> Result<PathBuf> {
    let found = store()?.list()?.find(|thread| thread.is_listed_in(workspace));
    let place = workspace.map(|workspace| format!(" in {}", workspace.display())).unwrap_or_default();
    let advice = "`ambit log` lists all threads, and `ambit exec` starts one";
    Ok(found.ok_or_else(|| Error::Invalid(format!("there is no thread{place} yet; {advice}")))?.path)
}

/// Deletes the threads that are older than the managed settings allow. Returns a warning if one remains.
pub fn prune(config: &Config, state: &Path) -> Option<String> {
    let age = Duration::from_secs(config.keep_threads_days?.saturating_mul(24 * 60 * 60));
    let fault = Store::new(state).prune(SystemTime::now().checked_sub(age)?).err()?;
    Some(format!("a thread is past `keep_threads_days`: {fault}"))
}

/// Deletes the journals that killed ephemeral sessions left behind. Returns a warning if one remains.
pub fn remove_leftovers(state: &Path) -> Option<String> {
    let fault = Scratch::remove_leftovers(state).err()?;
    Some(format!("an ephemeral thread is still on the disk: {fault}"))
}
