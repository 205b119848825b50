//! What worktrees need to know of checkpoints, without opening a store.

use std::path::{Path, PathBuf};

use crate::history::History;
use crate::{Checkpoints, Direction, Error, store};

impl Checkpoints {
    /// The folder with the checkpoints of `workspace`.
    pub fn folder_of(state: &Path, workspace: &Path) -> PathBuf {
        store::folder(state, workspace)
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
