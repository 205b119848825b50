//! The queue of notices that the monitor keeps for its caller.

use std::sync::{Arc, Mutex};

use ambit_sandbox_common::lock;
use ambit_sandbox_common::usage::FileUsage;

use crate::Notice;
use crate::shared_flags::SharedFlags;

/// A command can cause any number of refusals, so only the first distinct ones are kept.
const MAX_REFUSALS: usize = 64;

/// Notices that wait for the caller to ask. The shared `pending` flag is raised while there are any.
#[derive(Clone)]
pub(crate) struct Notices {
    waiting: Arc<Mutex<Vec<Notice>>>,
    usage: Arc<Mutex<Option<FileUsage>>>,
    flags: Arc<SharedFlags>,
}

impl Notices {
    pub fn new(flags: Arc<SharedFlags>) -> Self {
        Self { waiting: Arc::default(), usage: Arc::default(), flags }
    }

    pub fn push(&self, notice: Notice) {
        tracing::debug!("{notice:?}");
        lock(&self.waiting).push(notice);
        self.flags.pending.set(true);
    }

    pub fn push_refusal(&self, notice: Notice) {
        tracing::debug!("{notice:?}");
        let mut waiting = lock(&self.waiting);
        if waiting.len() < MAX_REFUSALS && !waiting.contains(&notice) {
            waiting.push(notice);
            self.flags.pending.set(true);
        }
    }

    /// Adds to the next [`Notice::Used`].
    pub fn record(&self, add: impl FnOnce(&mut FileUsage)) {
        add(lock(&self.usage).get_or_insert_with(|| {
            self.flags.pending.set(true);
            FileUsage::default()
        }));
    }

    /// Keeps the caller from skipping its next rescan.
    pub fn ask_for_rescan(&self) {
        self.flags.pending.set(true);
    }

    /// `more` is whether the monitor has other work for the next rescan.
    pub fn take(&self, more: bool) -> Vec<Notice> {
        let (mut waiting, mut usage) = (lock(&self.waiting), lock(&self.usage));
        self.flags.pending.set(more);
        waiting.extend(usage.take().map(|mut usage| Notice::Used(Box::new(usage.take()))));
        std::mem::take(&mut waiting)
    }
}
