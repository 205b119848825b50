//! Finding the protected files that lie inside writable folders.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use ambit_policy::{Cursor, Grant, Level};

/// Each topmost protected path that exists, with what the grant allows there.
pub(crate) fn find(grant: &Grant) -> BTreeMap<PathBuf, Level> {
    let mut roots: Vec<PathBuf> = grant.fs.write.entries().map(|entry| entry.value.split().0).collect();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    let (top, mut found) = (grant.cursor(), BTreeMap::new());
    let mut pending: Vec<(PathBuf, Cursor)> =
        roots.into_iter().map(|root| (root.clone(), top.descend(&root))).collect();
    while let Some((folder, cursor)) = pending.pop() {
        let is_writable = cursor.level() == Level::Write;
        for (name, is_folder) in entries(&folder, &cursor) {
            let (path, child) = (folder.join(&name), cursor.child(name.as_encoded_bytes()));
            if is_writable && child.level() < Level::Write {
                found.insert(path.clone(), child.level());
            }
            if is_folder {
                pending.push((path, child));
            }
        }
    }
    found
}

/// The entries that a pattern could care about, and whether each is a real folder.
fn entries(folder: &Path, cursor: &Cursor) -> Vec<(OsString, bool)> {
    if let Some(names) = cursor.names_that_matter() {
        let entry = |name: &str| Some((name.into(), folder.join(name).symlink_metadata().ok()?.is_dir()));
        return names.into_iter().filter_map(entry).collect();
    }
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    let listed = listed.map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())));
    listed.filter(|(name, is_folder)| *is_folder || cursor.notices(name.as_encoded_bytes())).collect()
}
