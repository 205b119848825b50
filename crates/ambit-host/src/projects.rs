//! Finds the files at the top of a workspace's projects, such as `Cargo.lock`.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use ambit_sandbox_common::lock;

use crate::host::Host;

/// The most folders that are looked in, so that a huge workspace does not delay the first command.
const MAX_FOLDERS: usize = 100;
/// The same for a search at any depth, which runs only when a cache is filled.
const MAX_DEEP_FOLDERS: usize = 5000;
const MAX_ENTRIES: usize = 1000;

/// The starting folder, those above it in the workspace, and the workspace's first two levels.
#[derive(Default)]
pub struct Projects {
    folders: OnceLock<Vec<PathBuf>>,
    is_deep: bool,
    /// The answers so far, if the search is not deep. Every start asks, and many tools share a name.
    found: Mutex<HashMap<String, Vec<PathBuf>>>,
}

impl Projects {
    /// With the folders of every level, the upper ones first.
    pub fn deep() -> Self {
        Self { is_deep: true, ..Self::default() }
    }

    /// The files at `name` in those folders.
    pub fn files(&self, host: &Host, name: &str) -> Vec<PathBuf> {
        let folders = self.folders.get_or_init(|| {
            let above = host.cwd().ancestors().take_while(|up| up.starts_with(host.workspace()));
            let beneath = if self.is_deep { all_levels } else { two_levels };
            above.map(PathBuf::from).chain(beneath(host.workspace())).collect()
        });
        let find = || folders.iter().map(|folder| folder.join(name)).filter(|file| file.is_file()).collect();
        if self.is_deep { find() } else { lock(&self.found).entry(name.into()).or_insert_with(find).clone() }
    }

    /// Has [`Projects::files`] look again.
    pub fn forget(&self) {
        lock(&self.found).clear();
    }
}

fn all_levels(top: &Path) -> Vec<PathBuf> {
    let (mut all, mut next) = (subfolders(top).collect::<Vec<_>>(), 0);
    while let Some(folder) = all.get(next).filter(|_| all.len() < MAX_DEEP_FOLDERS) {
        all.extend(subfolders(folder));
        next += 1;
    }
    all.truncate(MAX_DEEP_FOLDERS);
    all
}

fn two_levels(top: &Path) -> Vec<PathBuf> {
    let first: Vec<PathBuf> = subfolders(top).take(MAX_FOLDERS).collect();
    let second = first.iter().flat_map(|folder| subfolders(folder));
    first.iter().cloned().chain(second).take(MAX_FOLDERS).collect()
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    // On most file systems, a folder with two links has no subfolder.
    let listed = folder.metadata().is_ok_and(|meta| meta.nlink() != 2).then(|| fs::read_dir(folder));
    let is_project = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !name.as_encoded_bytes().starts_with(b".")
            && !["node_modules", "target", "vendor"].iter().any(|filled| name == *filled)
    };
    listed
        .into_iter()
        .flatten()
        .flatten()
        .flatten()
        .take(MAX_ENTRIES)
        .filter(is_project)
        .map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_projects_is_bounded_and_takes_upper_levels_first() {
        let top = tempfile::tempdir().unwrap();
        for number in 0..2600 {
            fs::create_dir_all(top.path().join(format!("{}/{number}/inner", number % 40))).unwrap();
        }
        let per_level = |folders: Vec<PathBuf>| {
            let level = |folder: &PathBuf| folder.strip_prefix(top.path()).unwrap().components().count();
            [1, 2, 3].map(|wanted| folders.iter().filter(|folder| level(folder) == wanted).count())
        };
        assert_eq!(per_level(all_levels(top.path())), [40, 2600, 2360]);
        assert_eq!(per_level(two_levels(top.path())), [40, 60, 0]);
    }
}
