//! Finding the protected files that lie inside writable folders.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ambit_policy::{Cursor, Grant, Level};
use ambit_sandbox_common::secret_files::entries;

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
        let all = entries(&folder, &cursor).into_iter();
        for (name, is_folder) in
            all.filter(|(name, is_folder)| *is_folder || cursor.notices(name.as_encoded_bytes()))
        {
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
