//! Compares two snapshots, and looks up paths in one.

use std::collections::{HashMap, hash_map};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::history::Root;
use crate::pack::Pack;
use crate::tree::{self, Entry, Gap, Hash, alike};

/// One path in two snapshots.
pub(crate) struct Difference {
    /// Relative to the workspace, or absolute if it lies outside.
    pub path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// Every difference, each folder before what it holds.
pub(crate) fn differences(pack: &mut Pack, old: Root, new: Root) -> Result<Vec<Difference>, Error> {
    let mut found = Vec::new();
    compare(pack, Path::new(""), Some(old.0), Some(new.0), &mut found).map(|()| found)
}

fn compare(
    pack: &mut Pack,
    folder: &Path,
    old: Option<Hash>,
    new: Option<Hash>,
    found: &mut Vec<Difference>,
) -> Result<(), Error> {
    if old == new {
        return Ok(());
    }
    let (olds, news) = (pack.entries(old)?, pack.entries(new)?);
    let mut names: Vec<_> = olds.iter().chain(&news).map(|entry| &entry.name).collect();
    names.sort();
    names.dedup();
    for name in names {
        let (old, new) = (tree::find(&olds, name), tree::find(&news, name));
        if Path::new(name).is_absolute() && (old.is_none() || new.is_none()) {
            // Only one of the snapshots was asked to cover this folder.
            continue;
        }
        let (old, new) = (old.and_then(Entry::existing), new.and_then(Entry::existing));
        if !alike(old, new) {
            found.push(Difference { path: folder.join(name), old: old.cloned(), new: new.cloned() });
        }
        // If a folder was not scanned in either snapshot, its entries cannot be reported as added or removed.
        let is_unknown = old.is_some_and(|old| old.content.is_err())
            || new.is_some_and(|new| new.content.is_err() && new.stat.is_folder());
        let (old, new) = (old.and_then(Entry::tree), new.and_then(Entry::tree));
        if !is_unknown && old != new {
            compare(pack, &folder.join(name), old, new, found)?;
        }
    }
    Ok(())
}

/// Looks up paths in one snapshot, reading each folder once.
pub(crate) struct Lookup {
    root: Root,
    folders: HashMap<Hash, Vec<Entry>>,
}

impl Lookup {
    pub fn new(root: Root) -> Self {
        Self { root, folders: HashMap::new() }
    }

    /// The entry at `path`, or the reason why a folder above it was not scanned.
    pub fn get(&mut self, pack: &mut Pack, path: &Path) -> Result<Result<Option<Entry>, Gap>, Error> {
        let (mut tree, mut found) = (Some(self.root.0), None::<Entry>);
        let mut rest = path;
        if path.is_absolute() {
            let tops = self.entries(pack, self.root.0)?;
            let top = path.ancestors().find_map(|above| tree::find(tops, above.as_os_str()));
            let Some(top) = top else { return Ok(Err(Gap::Reserved)) };
            rest = path.strip_prefix(&top.name).unwrap_or(path);
            (tree, found) = (top.tree(), top.existing().cloned());
        }
        for name in rest {
            if let Some(gap) =
                found.filter(|above| above.stat.is_folder()).and_then(|above| above.content.err())
            {
                return Ok(Err(gap));
            }
            let Some(hash) = tree else { return Ok(Ok(None)) };
            found = tree::find(self.entries(pack, hash)?, name).cloned();
            tree = found.as_ref().and_then(Entry::tree);
        }
        Ok(Ok(found))
    }

    /// The entry at `path`, if the snapshot lists one.
    pub fn find(&mut self, pack: &mut Pack, path: &Path) -> Result<Option<Entry>, Error> {
        Ok(self.get(pack, path)?.unwrap_or_default())
    }

    /// The entry at `path`, and all those beneath it.
    pub fn tree(&mut self, pack: &mut Pack, path: &Path) -> Result<Vec<(PathBuf, Entry)>, Error> {
        let mut all = Vec::from_iter(self.find(pack, path)?.map(|entry| (path.to_owned(), entry)));
        let mut next = 0;
        while let Some((folder, entry)) = all.get(next) {
            let inner =
                pack.entries(entry.tree())?.into_iter().map(|entry| (folder.join(&entry.name), entry));
            all.extend(inner.collect::<Vec<_>>());
            next += 1;
        }
        Ok(all)
    }

    pub fn entries(&mut self, pack: &mut Pack, tree: Hash) -> Result<&[Entry], Error> {
        Ok(match self.folders.entry(tree) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(place) => place.insert(pack.entries(Some(tree))?),
        })
    }
}
