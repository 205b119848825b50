//! Compares the last commit with the index, and the index with the files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ambit_git::{TREE, Tracked, TrackedFile, TreeEntry, blob_ids};

use crate::folder::Folder;
use crate::objects::Objects;
use crate::{Repository, untracked};

/// About 5,000 files. With more, looking at each would hold up the first request.
const MAX_INDEX_BYTES: u64 = 512 << 10;
/// A larger file counts as changed if its time has.
const MAX_HASHED_BYTES: u64 = 1 << 20;
const SUBMODULE: u32 = 0o160_000;

/// The mode and the id of each file in a commit.
type Committed = BTreeMap<Vec<u8>, (u32, String)>;

pub(crate) fn find(
    repository: &Repository,
    own: &Folder,
    objects: &Objects<'_>,
    tree: Option<&str>,
) -> Option<Vec<([char; 2], PathBuf)>> {
    let (index, written) = match own.file("index").and_then(|file| file.metadata().ok()) {
        None => Default::default(),
        Some(found) if found.len() > MAX_INDEX_BYTES => return None,
        Some(found) => {
            let content = own.bytes("index", MAX_INDEX_BYTES)?;
            ([20, 32].into_iter().find_map(|bytes| Tracked::parse(&content, bytes))?, time(&found))
        }
    };
    let has_staged = tree.is_none() || index.tree.as_deref() != tree;
    let mut committed =
        tree.filter(|_| has_staged).map_or(Some(Committed::new()), |tree| files(objects, tree))?;
    let (top, mut changes) = (Folder::open(&repository.work_tree)?, BTreeMap::new());
    for (name, file) in &index.files {
        objects.in_time()?;
        let staged = match committed.remove(name) {
            _ if !has_staged || file.is_intended => ' ',
            None => 'A',
            Some((mode, id)) if mode == file.mode && id == file.id => ' ',
            Some(_) => 'M',
        };
        let letters = match file.is_unmerged {
            true => ['U', 'U'],
            false => [staged, unstaged(&repository.work_tree, &top, path(name), file, written)],
        };
        changes.extend((letters != [' ', ' ']).then(|| (name.clone(), letters)));
    }
    changes.extend(committed.into_keys().map(|name| (name, ['D', ' '])));
    let untracked = untracked::find(repository, &top, objects, &index)?;
    let all = changes.into_iter().chain(untracked.into_iter().map(|name| (name, ['?', '?'])));
    Some(all.map(|(name, letters)| (letters, path(&name).to_owned())).collect())
}

pub(crate) fn path(name: &[u8]) -> &Path {
    OsStr::from_bytes(name).as_ref()
}

fn time(found: &std::fs::Metadata) -> (u32, u32) {
    (found.mtime() as u32, found.mtime_nsec() as u32)
}

/// `written` is the time of the index. A file that is no older may have changed again within the same tick.
fn unstaged(work_tree: &Path, top: &Folder, name: &Path, file: &TrackedFile, written: (u32, u32)) -> char {
    if file.is_skipped || file.mode == SUBMODULE {
        return ' ';
    }
    let whole = work_tree.join(name);
    let Some(found) = whole.symlink_metadata().ok().filter(|found| !found.is_dir()) else { return 'D' };
    let (same_size, same_time) = (found.len() as u32 == file.size, time(&found) == file.modified);
    let content = || match found.is_symlink() {
        true => Some(whole.read_link().ok()?.into_os_string().into_encoded_bytes()),
        false => top.bytes(name, MAX_HASHED_BYTES),
    };
    let is_same = match (same_size, same_time) {
        _ if file.is_intended => return 'A',
        (true, true) if file.modified < written => true,
        // git stores a size of 0 where it wants the content compared.
        (false, _) if file.size != 0 => false,
        _ if found.len() > MAX_HASHED_BYTES => same_time,
        _ => content().is_some_and(|content| blob_ids(&content).contains(&file.id)),
    };
    if is_same { ' ' } else { 'M' }
}

fn files(objects: &Objects<'_>, top: &str) -> Option<Committed> {
    let (mut found, mut waiting, mut bytes) = (Committed::new(), vec![(Vec::new(), top.to_owned())], 0);
    while let Some((folder, id)) = waiting.pop() {
        for entry in TreeEntry::all(&id, &objects.read(&id)?)? {
            let (name, mode, id) = ([&folder, entry.name].concat(), entry.mode, entry.id());
            bytes += name.len() as u64;
            (bytes <= MAX_INDEX_BYTES).then_some(())?;
            match mode {
                TREE => waiting.push(([&name[..], b"/"].concat(), id)),
                _ => drop(found.insert(name, (mode, id))),
            }
        }
    }
    Some(found)
}
