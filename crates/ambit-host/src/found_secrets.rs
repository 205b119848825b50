//! The secret files that earlier runs have found in a workspace's writable folders.
//!
//! Whether a file is searched depends on `.gitignore`, on git's index and on the files beside it. A command can change
//! all of those, so each later run is told where to look. The record of a file is a symlink to it.

use std::path::{Path, PathBuf};

use crate::activity::name_for;
use crate::host::Host;

impl Host {
    fn found_secrets_folder(&self) -> PathBuf {
        self.state.join("secrets").join(name_for(self.checkout()))
    }

    /// Where the record of `file` belongs.
    pub fn record_of_secret(&self, file: &Path) -> PathBuf {
        self.found_secrets_folder().join(name_for(file))
    }

    /// Gives `$SECRETS` those of the recorded files that still exist.
    pub(crate) fn recall_secrets(&mut self) {
        let records = self.found_secrets_folder().read_dir().into_iter().flatten().flatten();
        let mut files: Vec<PathBuf> = records.filter_map(|record| record.path().read_link().ok()).collect();
        // A command may have taken away the permission to look, so only a file that is gone for certain is left out.
        files.retain(|file| file.to_str().is_some() && file.try_exists().unwrap_or(true) && !file.is_dir());
        files.sort();
        self.variables.paths.insert("SECRETS".into(), files);
    }
}
