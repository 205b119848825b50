//! Finds the paths that differ between the commits that a branch was moved from and to.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ambit_git::{TREE, TreeEntry};

use crate::folder::Folder;
use crate::objects::Objects;

const MAX_PATH_BYTES: usize = 4096;

/// Each file that one of the `moves` changes, and each folder that one makes or removes, from the top of the work tree.
/// An id of zeros stands for no commit. `None` if they cannot be found within `time`.
pub fn changed_paths(
    common_dir: &Path,
    moves: &[(String, String)],
    time: Duration,
) -> Option<BTreeSet<PathBuf>> {
    let common = Folder::open(common_dir)?;
    let objects = Objects::new(&common, Instant::now() + time);
    let tree_of = |id: &str| match id.bytes().all(|digit| digit == b'0') {
        true => Some(None),
        false => {
            let commit = objects.read(id)?;
            Some(Some(String::from_utf8_lossy(&commit).lines().next()?.strip_prefix("tree ")?.to_owned()))
        }
    };
    let entries = |tree: Option<String>| -> Option<BTreeMap<Vec<u8>, (u32, String)>> {
        let Some(id) = tree else { return Some(BTreeMap::new()) };
        let content = objects.read(&id)?;
        Some(TreeEntry::all(&id, &content)?.iter().map(|it| (it.name.into(), (it.mode, it.id()))).collect())
    };
    let start = |(from, to): &(String, String)| Some((PathBuf::new(), tree_of(from)?, tree_of(to)?));
    let (mut waiting, mut paths) = (moves.iter().map(start).collect::<Option<Vec<_>>>()?, BTreeSet::new());
    while let Some((folder, old, new)) = waiting.pop() {
        (folder.as_os_str().len() < MAX_PATH_BYTES).then_some(())?;
        let (old, new) = (entries(old)?, entries(new)?);
        let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        for name in names.into_iter().filter(|name| old.get(*name) != new.get(*name)) {
            let path = folder.join(OsStr::from_bytes(name));
            let [from, to] =
                [&old, &new].map(|side| side.get(name).filter(|it| it.0 == TREE).map(|it| it.1.clone()));
            if from.is_none() || to.is_none() {
                paths.insert(path.clone());
            }
            if from.is_some() || to.is_some() {
                waiting.push((path, from, to));
            }
        }
    }
    Some(paths)
}
