//! Undoing a turn's changes to files, from a running session or from outside one.

use std::path::Path;
use std::sync::Arc;

use ambit_checkpoint::Checkpoints;
pub use ambit_checkpoint::{Conflicts, Direction, Plan};
use ambit_journal::Journal;
use ambit_policy::{BoundPolicy, Grant};
use ambit_protocol::Record;
use ambit_sandbox::{Host, with_real_paths, with_secret_files};

use crate::error::{Error, Result};
use crate::session::Session;
use crate::stack::checkpoints;

impl Session {
    /// What an undo or a redo would change. The error says why there is nothing to do.
    pub fn plan_undo(&self, direction: Direction) -> Result<Plan> {
        Ok(self.checkpoints()?.plan(direction)?)
    }

    /// Applies a plan, and tells the model at its next turn. Returns a summary for the user.
    pub fn undo(&mut self, plan: &Plan, conflicts: Conflicts) -> Result<String> {
        let reverted = self.checkpoints()?.apply(plan, conflicts)?;
        self.agent.iter_mut().try_for_each(|agent| agent.note_undo(reverted.notice.clone()))?;
        if reverted.complete { Ok(reverted.summary) } else { Err(Error::PartlyUndone(reverted.summary)) }
    }

    /// A unified diff of what the thread has changed.
    pub fn diff(&self) -> Result<String> {
        if self.agent.is_none() { Ok(String::new()) } else { Ok(self.checkpoints()?.diff()?) }
    }
}

/// Locks the journal of a thread that no session has open, so that no turn can start during an undo. Also returns
/// its checkpoints, which stay within both `policy` and the thread's last grant, and the workspace it began in.
pub fn lock_thread(path: &Path, policy: &BoundPolicy, host: &Host) -> Result<(Journal, Checkpoints, String)> {
    let (mut earlier, mut began_in) = (None, String::new());
    let (journal, _) = Journal::resume(path, |record| match record {
        Record::Thread(header) => began_in.clone_from(&header.workspace),
        Record::Opened { grant, .. } => earlier = grant.read::<Grant>(),
        _ => {}
    })?;
    let grants = earlier.iter().chain([&**policy.base()]);
    let grants =
        grants.map(|grant| Arc::new(with_secret_files(with_real_paths(grant, policy, host)))).collect();
    let checkpoints = checkpoints(journal.id(), host, grants, Vec::new());
    Ok((journal, checkpoints, began_in))
}
