//! What worktrees need to know of checkpoints, without opening a store.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::history::{History, THREADS};
use crate::{Checkpoints, Direction, Error, store};

impl Checkpoints {
    /// The folder with the checkpoints of `workspace`.
    pub fn folder_of(state: &Path, workspace: &Path) -> PathBuf {
        store::folder(state, workspace)
    }

    /// Gives `workspace` the checkpoints that it had before it was renamed.
    pub fn follow_rename(state: &Path, workspace: &Path) {
        store::follow_rename(state, workspace);
    }

    /// The threads that have steps in `workspace`.
    pub fn threads(state: &Path, workspace: &Path) -> Vec<String> {
        let files = store::folder(state, workspace).join(THREADS).read_dir().into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".steps")?.into())).collect()
    }

    /// When the step began that an undo or a redo of a thread would revert in `workspace`.
    pub fn next_began(
        state: &Path,
        thread: &str,
        workspace: &Path,
        direction: Direction,
    ) -> Option<SystemTime> {
        let step = History::new(&store::folder(state, workspace), thread).next(direction).ok()??;
        Some(UNIX_EPOCH + Duration::from_nanos(step.began.try_into().ok()?))
    }

    /// The labels of a thread's steps in `workspace` that have been undone, and not redone.
    pub fn undone(state: &Path, thread: &str, workspace: &Path) -> Result<Vec<String>, Error> {
        let mut labels: Vec<String> = Vec::new();
        for step in History::new(&store::folder(state, workspace), thread).steps()? {
            match step.direction.filter(|_| step.changed) {
                Some(Direction::Undo) => labels.push(step.label),
                Some(Direction::Redo) => labels.retain(|label| *label != step.label),
                None => {}
            }
        }
        Ok(labels)
    }
}
