//! How far a repository has been searched. It holds ids and paths, and never a value.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use ambit_sandbox_common::sys::private_folder;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// These commits and all their ancestors have been searched.
    pub tips: BTreeSet<String>,
    /// The id and the path of each version that has secret values.
    pub blobs: BTreeSet<(String, String)>,
    /// The paths that have been submodules.
    pub submodules: BTreeSet<String>,
}

impl Progress {
    /// The file that stores it. `key` must include everything that affects what a search finds.
    pub fn file(state: &Path, key: &impl Hash) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), key).hash(&mut hasher);
        state.join("history-search").join(format!("{:016x}.json", hasher.finish()))
    }

    /// A file that is missing or damaged means that the search starts over.
    pub fn load(file: &Path) -> Self {
        fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        file.parent().map(private_folder).transpose()?;
        // The file is replaced atomically, because another run may be reading it.
        let draft = file.with_extension(std::process::id().to_string());
        fs::write(&draft, serde_json::to_vec(self)?).and_then(|()| fs::rename(&draft, file))
    }

    /// Marks commits as searched. Each line has a commit and its parents, and comes after their own lines.
    pub fn advance(&mut self, lines: &[&str]) {
        for mut ids in lines.iter().map(|line| line.split(' ')) {
            self.tips.extend(ids.next().map(str::to_owned));
            ids.for_each(|parent| _ = self.tips.remove(parent));
        }
    }
}
