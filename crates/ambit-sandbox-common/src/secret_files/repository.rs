//! What git tracks and ignores, read from its files.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ambit_git::Index;
use ambit_log::OrLog;
use ignore::gitignore::GitignoreBuilder;

use super::MAX_FILE_BYTES;
use super::writes::Stamp;
use crate::git_dirs::{self, MAX_INDEX_BYTES};
use crate::lock;
use crate::sys::read_exactly;

/// The indexes that have been read, by their paths.
#[derive(Debug, Default)]
pub(super) struct Repositories(Mutex<HashMap<PathBuf, (Stamp, Arc<Index>)>>);

/// A work tree and its index.
pub struct Repository {
    root: PathBuf,
    git_dir: PathBuf,
    index: Arc<Index>,
}

impl Repositories {
    /// The nearest repository at or above `folder`.
    pub fn around(&self, folder: &Path) -> Option<Repository> {
        let (root, git_dir) = folder.ancestors().find_map(|root| Some((root, git_dirs::own(root)?)))?;
        Some(Repository {
            root: root.into(),
            index: self.index(git_dir.join("index")).unwrap_or_default(),
            git_dir,
        })
    }

    fn index(&self, path: PathBuf) -> Option<Arc<Index>> {
        let (stamp, mut known) = (Stamp::of(&path.symlink_metadata().ok()?), lock(&self.0));
        if known.get(&path).is_none_or(|(read, _)| *read != stamp) {
            let index = Index::parse(&read_exactly(&path, MAX_INDEX_BYTES).ok()?);
            known.insert(path.clone(), (stamp, Arc::new(index)));
        }
        known.get(&path).map(|(_, index)| index.clone())
    }
}

impl Repository {
    /// Where the index is.
    pub fn index_file(&self) -> PathBuf {
        self.git_dir.join("index")
    }

    /// The name and the blob id of each file that has been staged since the repository was read as `earlier`.
    pub fn staged_since(&self, earlier: Option<&Self>) -> Vec<(Vec<u8>, String)> {
        self.index.staged_since(earlier.map_or(&Index::default(), |earlier| &earlier.index))
    }

    /// Whether it tracks a file at `path` or beneath it.
    pub fn tracks_beneath(&self, path: &Path) -> bool {
        self.index.tracks_beneath(self.name(path))
    }

    /// What the index calls `path`.
    pub fn name<'a>(&self, path: &'a Path) -> &'a [u8] {
        path.strip_prefix(&self.root).unwrap_or(path).as_os_str().as_encoded_bytes()
    }

    /// Whether it tracks a file at `path`.
    pub fn tracks(&self, path: &Path) -> bool {
        self.index.tracks(self.name(path))
    }

    /// Takes the tracked files out of `names`, which are entries of `folder`.
    pub fn drop_tracked(&self, folder: &Path, names: &mut Vec<OsString>) {
        let prefix = self.name(folder);
        let slash: &[u8] = if prefix.is_empty() { b"" } else { b"/" };
        names.retain(|name| !self.index.tracks(&[prefix, slash, name.as_encoded_bytes()].concat()));
    }

    /// Whether it tracks just this content at `path`.
    pub fn holds(&self, path: &Path, content: &[u8]) -> bool {
        self.index.holds(self.name(path), content)
    }

    /// Whether one of the repository's own lists ignores the file at `path`.
    pub fn ignores(&self, path: &Path) -> bool {
        let folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root));
        let lists = folders.map(|folder| (folder, folder.join(".gitignore")));
        let mut answers =
            lists.chain([(&*self.root, self.git_dir.join("info/exclude"))]).filter_map(|(folder, list)| {
                let mut builder = GitignoreBuilder::new(folder);
                let text = read_exactly(&list, MAX_FILE_BYTES).ok()?;
                for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
                    // git skips a line that it cannot understand, too.
                    builder.add_line(None, line).or_log("parse an ignore pattern");
                }
                let answer = builder.build().ok()?.matched_path_or_any_parents(path, false).map(drop);
                (!answer.is_none()).then(|| answer.is_ignore())
            });
        answers.next().unwrap_or(false)
    }
}
