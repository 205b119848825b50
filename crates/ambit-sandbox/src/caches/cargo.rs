//! Decides whether cargo can build from the user's own home folder, read-only.
//!
//! cargo rebuilds a crate whose source has moved. With a home folder of its own, each build in the sandbox would
//! undo the user's, and the other way round.

use std::fs;
use std::path::{Path, PathBuf};

use ambit_host::{locked_crates, read_start};

const MAX_LOCK_BYTES: u64 = 16 << 20;

/// Whether `users` has unpacked, where it `is_readable`, every crate of the `lock` file that either home folder has
/// downloaded. A lock file also names the crates of other platforms, which neither has.
pub(super) fn has_sources(
    lock: &Path,
    users: &Path,
    own: &Path,
    is_readable: impl Fn(&Path) -> bool,
) -> bool {
    let Some(bytes) = read_start(lock, MAX_LOCK_BYTES) else { return false };
    let listed = |home: &Path, part: &str| -> Vec<PathBuf> {
        fs::read_dir(home.join(part)).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    };
    let has = |folders: &[PathBuf], name: &str| folders.iter().any(|folder| folder.join(name).exists());
    let reads =
        |folders: &[PathBuf], name: &str| folders.iter().any(|folder| is_readable(&folder.join(name)));
    let (unpacked, checkouts) = (listed(users, "registry/src"), listed(users, "git/checkouts"));
    let archives = [listed(users, "registry/cache"), listed(own, "registry/cache")].concat();
    locked_crates(&String::from_utf8_lossy(&bytes)).all(|(name, source)| match source.strip_prefix("git+") {
        None => reads(&unpacked, &name) || !has(&archives, &format!("{name}.crate")),
        Some(url) => url
            .rsplit('#')
            .next()
            .and_then(|commit| commit.get(..7))
            .is_some_and(|short| reads(&checkouts, short)),
    })
}
