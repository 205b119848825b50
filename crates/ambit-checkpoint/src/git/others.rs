//! Finds the files that someone else's commits changed during a turn.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ambit_sandbox_common::git_dirs;
use ambit_sandbox_common::sys::read_exactly;

const READ_TIME: Duration = Duration::from_secs(5);
const MAX_LOG_BYTES: u64 = 64 << 20;

/// The commits to which no command moved a branch.
#[derive(Default)]
pub(crate) struct OthersCommits {
    pub ids: BTreeSet<String>,
    /// What they changed in each work tree. `None` if that cannot be read, so that it may be any file.
    changed: HashMap<PathBuf, Option<BTreeSet<PathBuf>>>,
}

impl OthersCommits {
    /// Whether they changed the file at this absolute path.
    pub fn changed(&mut self, path: &Path) -> bool {
        let work_tree = |root| Some((root, git_dirs::own(root)?));
        let mut above = path.ancestors().skip(1).filter(|_| !self.ids.is_empty());
        let Some((root, own)) = above.find_map(work_tree) else { return false };
        let changed = self.changed.entry(root.into()).or_insert_with(|| {
            // The log of `HEAD` leaves out the commits that were made in other worktrees.
            let log = read_exactly(&own.join("logs/HEAD"), MAX_LOG_BYTES).unwrap_or_default();
            let ids_of = |line: &str| {
                let mut ids = line.split(' ').map(String::from);
                ids.next().zip(ids.next()).filter(|(_, to)| self.ids.contains(to))
            };
            let log = String::from_utf8_lossy(&log);
            let moves: Vec<_> =
                log.lines().filter(|line| !line.contains("\tcheckout: ")).filter_map(ids_of).collect();
            ambit_status::changed_paths(&git_dirs::common(&own), &moves, READ_TIME)
        });
        changed.as_ref().is_none_or(|paths| path.strip_prefix(root).is_ok_and(|name| paths.contains(name)))
    }
}
