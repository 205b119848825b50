//! Finding stored threads, and deleting those that must not be kept.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ambit_config::Config;
use ambit_journal::{Listing, Scratch, Store};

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

/// The threads that began in one of `workspaces`, newest first, and then those of earlier folders at the same paths.
pub(crate) fn listed_in(workspaces: Vec<&Path>) -> Result<impl Iterator<Item = Listing>> {
    let pick = move |is_earlier: bool| {
        let workspaces = workspaces.clone();
        let is_wanted = move |thread: &Listing| {
            workspaces
                .iter()
                .any(|at| thread.is_listed_in(Some(at)) && thread.began_in_replaced(at) == is_earlier)
        };
        Result::<_>::Ok(store()?.list()?.filter(is_wanted))
    };
    Ok(pick(false)?.chain(std::iter::once_with(move || pick(true)).flatten().flatten()))
}

/// The journal that was written last, in one workspace or in any.
pub fn latest(workspace: Option<&Path>) -> Result<PathBuf> {
    let found = match workspace {
        Some(workspace) => listed_in(vec![workspace])?.next(),
        None => store()?.list()?.find(|thread| thread.is_listed_in(None)),
    };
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
