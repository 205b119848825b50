//! What the keeper has to tell its caller.

use std::sync::{Arc, Mutex};

use ambit_sandbox_common::lock;

use crate::Notice;
use crate::board::Board;

/// A command can cause any number of refusals; the first distinct ones tell the story.
const MAX_REFUSALS: usize = 64;

/// Notices that wait for the caller to ask. The board says that they do.
#[derive(Clone)]
pub(crate) struct Notices {
    waiting: Arc<Mutex<Vec<Notice>>>,
    board: Arc<Board>,
}

impl Notices {
    pub fn new(board: Arc<Board>) -> Self {
        Self { waiting: Arc::default(), board }
    }

    pub fn push(&self, notice: Notice) {
        lock(&self.waiting).push(notice);
        self.board.pending.set(true);
    }

    pub fn push_refusal(&self, notice: Notice) {
        let mut waiting = lock(&self.waiting);
        if waiting.len() < MAX_REFUSALS && !waiting.contains(&notice) {
            waiting.push(notice);
            self.board.pending.set(true);
        }
    }

    /// Keeps the caller from skipping its next sweep.
    pub fn ask_for_sweep(&self) {
        self.board.pending.set(true);
    }

    /// `more` is whether the keeper has other work for the next sweep.
    pub fn take(&self, more: bool) -> Vec<Notice> {
        let mut waiting = lock(&self.waiting);
        self.board.pending.set(more);
        std::mem::take(&mut waiting)
    }
}
