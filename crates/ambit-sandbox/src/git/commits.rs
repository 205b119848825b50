//! The commits to which commands have moved branches. Undo tells by them which commits someone else made during a call.

use std::collections::BTreeSet;
use std::sync::Mutex;

use ambit_sandbox_common::lock;

/// For all runs of this process, since a subagent may have a run of its own. `None` once a sandbox could not tell.
static WRITTEN: Mutex<Option<BTreeSet<String>>> =
    Mutex::new(if cfg!(target_os = "linux") { Some(BTreeSet::new()) } else { None });

/// Adds a commit's id, or with `None` says that some may be missing.
pub(crate) fn note(id: Option<&str>) {
    let written = &mut *lock(&WRITTEN);
    match written.as_mut().zip(id) {
        Some((ids, id)) => drop(ids.insert(id.into())),
        None => *written = None,
    }
}

pub(crate) fn all() -> Option<BTreeSet<String>> {
    lock(&WRITTEN).clone()
}
