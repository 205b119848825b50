//! Looks on the disk for signs of writes that left no change, such as a lock file that was made and removed.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::history::{History, Use};

/// How many entries beneath one grant are looked at, the nearest first.
const MAX_ENTRIES: usize = 100_000;

/// Whether a folder at or beneath `root` was last changed during a call, although no recorded change explains that.
/// Folders in `skipped` are left out.
pub(super) fn has_unexplained_change(history: &History, root: &Path, skipped: &[PathBuf]) -> bool {
    let mut explained = HashSet::new();
    let mut skipped = skipped.to_vec();
    for used in history.calls.iter().flat_map(|call| call.uses()) {
        if let Use::File { key: ambit_policy::model::Key::Write, path, is_summary } = used {
            explained.extend(path.ancestors().map(Path::to_owned));
            skipped.extend(is_summary.then_some(path));
        }
    }
    let began = history.openings.iter().map(|opening| opening.time).min().unwrap_or(0);
    let (mut pending, mut budget) = (VecDeque::from([root.to_owned()]), MAX_ENTRIES);
    while let Some(folder) = pending.pop_front() {
        if skipped.iter().any(|top| folder.starts_with(top)) {
            continue;
        }
        let changed = folder.metadata().and_then(|found| found.modified()).ok();
        let changed =
            changed.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default().as_millis();
        // The clock that stamps files runs up to one tick behind the journal's.
        let is_during =
            |from: u64, to: u64| (u128::from(from.saturating_sub(10))..=to.into()).contains(&changed);
        let mut calls = history.calls.iter();
        if !explained.contains(&folder)
            && changed > began.into()
            && calls.any(|it| is_during(it.started, it.ended))
        {
            return true;
        }
        for entry in folder.read_dir().into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            pending.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
        }
    }
    false
}
