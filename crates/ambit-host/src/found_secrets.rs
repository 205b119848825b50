//! What earlier runs have learnt about the secret files in a workspace's writable folders.
//!
//! Whether a file is searched depends on `.gitignore`, on git's index and on the files beside it. A command can change
//! all of those, so each later run is told where to look. The record of a file is a symlink whose target is
//! its path, from the workspace if it lies there.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use ambit_policy::Policy;

use crate::activity::name_for_folder;
use crate::host::Host;

impl Host {
    fn found_secrets_folder(&self) -> PathBuf {
        self.state.join("secrets").join(name_for_folder(self.checkout()))
    }

    /// The path and the target of the record of `file`.
    pub fn record_of_secret<'a>(&self, file: &'a Path) -> (PathBuf, &'a Path) {
        let name = file.strip_prefix(self.checkout()).unwrap_or(file);
        (self.found_secrets_folder().join(ambit_git::path_id(name)), name)
    }

    /// The list of the files that commands have written under this very policy, in the user's workspace or its
    /// worktrees. Those are not masked. A wider policy has a list of its own, because what its commands wrote could
    /// hold secrets that this one hides.
    pub fn write_history(&self, policy: &Policy) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        policy.layers().flat_map(|layer| layer.files()).for_each(|file| file.text.hash(&mut hasher));
        self.state.join("writes").join(format!(
            "{}-{:016x}",
            name_for_folder(self.checkout()),
            hasher.finish()
        ))
    }

    /// Each record, with the path of its file.
    fn records_of_secrets(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let records = self.found_secrets_folder().read_dir().into_iter().flatten().flatten();
        records
            .filter_map(|record| Some((record.path(), self.checkout().join(record.path().read_link().ok()?))))
    }

    /// The records of the files beneath `folder`.
    pub fn records_of_secrets_in(&self, folder: &Path) -> Vec<PathBuf> {
        self.records_of_secrets()
            .filter(|(_, file)| file.starts_with(folder))
            .map(|(record, _)| record)
            .collect()
    }

    /// Gives `$SECRETS` those of the recorded files that still exist.
    pub(crate) fn recall_secrets(&mut self) {
        let mut files: Vec<PathBuf> = self.records_of_secrets().map(|(_, file)| file).collect();
        // A command may have taken away the permission to look, so only a file that is gone for certain is left out.
        files.retain(|file| file.to_str().is_some() && file.try_exists().unwrap_or(true) && !file.is_dir());
        files.sort();
        self.variables.paths.insert("SECRETS".into(), files);
    }
}
