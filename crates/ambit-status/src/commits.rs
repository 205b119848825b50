//! What commits hold, and which descend from which.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ambit_git::TreeEntry;

use crate::folder::Folder;
use crate::objects::Objects;

/// The most commits that a search for an ancestor reads.
const MAX_COMMITS: usize = 2000;
const TIME_FOR_AN_OBJECT: Duration = Duration::from_secs(5);

/// The objects of some repositories, taken together. One that is over 1 MiB counts as missing.
pub struct Commits {
    folders: Vec<Folder>,
    /// The trees that have been read, by id. A commit's id stands for its top tree.
    trees: RefCell<HashMap<String, IdsByName>>,
}

type IdsByName = HashMap<Vec<u8>, String>;

impl Commits {
    /// Each folder is one that holds `objects`.
    pub fn new(common_dirs: impl IntoIterator<Item = PathBuf>) -> Self {
        let folders = common_dirs.into_iter().filter_map(|path| Folder::open(&path)).collect();
        Self { folders, trees: RefCell::default() }
    }

    /// The content of the object with this id.
    pub fn read(&self, id: &str) -> Option<Vec<u8>> {
        self.folders
            .iter()
            .find_map(|common| Objects::new(common, Instant::now() + TIME_FOR_AN_OBJECT).read(id))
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
        let mut trees = self.trees.borrow_mut();
        path.iter().try_fold(commit.to_owned(), |id, name| {
            let read = |id: &String| {
                let id = if id == commit { self.headers(id, "tree ").pop()? } else { id.clone() };
                let tree = self.read(&id)?;
                Some(TreeEntry::all(&id, &tree)?.iter().map(|it| (it.name.to_vec(), it.id())).collect())
            };
            let entries = trees.entry(id).or_insert_with_key(|id| read(id).unwrap_or_default());
            entries.get(name.as_encoded_bytes()).cloned()
        })
    }
}
