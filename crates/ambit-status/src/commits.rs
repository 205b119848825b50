//! What commits hold, and which descend from which.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ambit_git::TreeEntry;

use crate::folder::Folder;
use crate::objects::Objects;

/// The most commits that a search for an ancestor reads.
const MAX_COMMITS: usize = 2000;
const TIME_FOR_AN_OBJECT: Duration = Duration::from_secs(5);

/// The objects of some repositories, taken together. One that is over 1 MiB counts as missing.
pub struct Commits(Vec<Folder>);

impl Commits {
    /// Each folder is one that holds `objects`.
    pub fn new(common_dirs: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(common_dirs.into_iter().filter_map(|path| Folder::open(&path)).collect())
    }

    /// The content of the object with this id.
    pub fn read(&self, id: &str) -> Option<Vec<u8>> {
        self.0.iter().find_map(|common| Objects::new(common, Instant::now() + TIME_FOR_AN_OBJECT).read(id))
    }

    fn headers(&self, commit: &str, name: &str) -> Vec<String> {
        let commit = self.read(commit).unwrap_or_default();
        let text = String::from_utf8_lossy(&commit);
        let headers = text.lines().take_while(|line| !line.is_empty());
        headers.filter_map(|line| line.strip_prefix(name)).map(String::from).collect()
    }

    /// Whether `commit` is known to be `ancestor`, or to descend from it.
    pub fn descends(&self, commit: &str, ancestor: &str) -> bool {
        let (mut waiting, mut seen) = (VecDeque::from([commit.to_owned()]), HashSet::new());
        while let Some(id) = waiting.pop_front().filter(|_| seen.len() < MAX_COMMITS) {
            if id == ancestor {
                return true;
            }
            if seen.insert(id.clone()) {
                waiting.extend(self.headers(&id, "parent "));
            }
        }
        false
    }

    /// The id of what `commit` has at `path`.
    pub fn id_at(&self, commit: &str, path: &Path) -> Option<String> {
        path.iter().try_fold(self.headers(commit, "tree ").pop()?, |id, name| {
            let tree = self.read(&id)?;
            TreeEntry::all(&id, &tree)?
                .iter()
                .find(|it| it.name == name.as_encoded_bytes())
                .map(TreeEntry::id)
        })
    }
}
