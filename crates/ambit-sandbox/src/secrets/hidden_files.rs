//! The files that the sandboxes of a run have hidden or masked, most of which no pattern names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ambit_policy::{Grant, Policy};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::secret_files::{SecretFiles, View, Writes};

use crate::host::Host;

/// Each file, with whether it is masked. None is ever taken out, so that the checkpoints of a run agree.
#[derive(Default)]
pub(crate) struct HiddenFiles(Mutex<BTreeMap<PathBuf, bool>>);

impl HiddenFiles {
    /// Returns whether this is new information.
    pub fn add(&self, path: &Path, masked: bool) -> bool {
        lock(&self.0).insert(path.into(), masked) != Some(masked)
    }

    /// Whether a file that has been hidden or masked is at `path`.
    pub fn contains(&self, path: &Path) -> bool {
        self.has_been_hidden(path) && path.symlink_metadata().is_ok()
    }

    pub fn has_been_hidden(&self, path: &Path) -> bool {
        lock(&self.0).contains_key(path)
    }

    pub fn all(&self) -> BTreeSet<PathBuf> {
        lock(&self.0).keys().cloned().collect()
    }

    pub fn is_masked(&self, path: &Path) -> bool {
        lock(&self.0).get(path) == Some(&true)
    }

    pub fn masked(&self) -> Vec<PathBuf> {
        let all = lock(&self.0);
        all.iter().filter(|(path, masked)| **masked && path.is_file()).map(|(path, _)| path.clone()).collect()
    }

    /// `grant`, with the answer for `path` that the kernel gives.
    pub fn as_enforced(&self, grant: &Grant, path: &Path) -> Grant {
        let mut grant = as_judged(grant);
        if self.contains(path) {
            grant.add_secret(path);
        }
        grant
    }

    /// `grant`, with a deny for each of these files.
    pub fn denied_in(&self, grant: &Arc<Grant>) -> Arc<Grant> {
        let mut narrowed = grant.clone();
        lock(&self.0).keys().for_each(|path| Arc::make_mut(&mut narrowed).add_secret(path));
        narrowed
    }
}

/// `grant`, without the denies by name that the search for secrets replaces.
pub(crate) fn as_judged(grant: &Grant) -> Grant {
    // Seatbelt goes by the names of dotenv files too, since it cannot learn of a new one while a command runs.
    if cfg!(target_os = "linux") { grant.clone().by_content() } else { grant.clone() }
}

/// `grant`, with a deny for each file in which a run under `policy` would find a secret, but for those that are `exempt`.
/// For use where no run has started.
#[doc(hidden)] // Only undo and worktrees need this.
pub fn with_secret_files(
    grant: Grant,
    policy: &Policy,
    host: &Host,
    exempt: impl Fn(&Path) -> bool,
) -> Grant {
    let writes = Writes::earlier(&host.write_history(policy), host.workspace());
    let mut grant = as_judged(&grant);
    let found = SecretFiles::new(grant.clone().by_content(), writes).find_all();
    found.iter().filter(|(path, _)| !exempt(path)).for_each(|(path, _)| grant.add_secret(path));
    grant
}

/// `grant`, with the answer for `path` that a run would come to by looking at what is there now.
pub fn as_found(grant: &Grant, path: &Path) -> Grant {
    let mut by_content = grant.clone().by_content();
    let files = SecretFiles::new(by_content.clone(), Writes::default());
    // The target of a masked symlink is masked too, and only a walk finds the link.
    let is_target =
        || files.find_all().iter().any(|(link, _)| link.canonicalize().is_ok_and(|target| target == path));
    let is_secret = path.is_file() && (files.view(path) != View::Real || is_target());
    if is_secret {
        by_content.add_secret(path);
    }
    if is_secret || path.exists() && cfg!(target_os = "linux") { by_content } else { grant.clone() }
}
