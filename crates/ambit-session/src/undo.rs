//! Undoing a turn's changes to files, from a running session or from outside one.

use std::path::Path;
use std::sync::Arc;

use ambit_checkpoint::{Checkpoints, Scope};
pub use ambit_checkpoint::{Conflicts, Direction, Plan};
use ambit_journal::Journal;
use ambit_policy::{Grant, Policy};
use ambit_protocol::Record;
use ambit_sandbox::{Host, folder_id, with_real_paths, with_secret_files};

use crate::error::{Error, Result};
use crate::latest::workspaces;
pub use crate::latest::{latest_thread, thread_to_revert};
use crate::session::Session;
use crate::stack::scope;

impl Session {
    /// What an undo or a redo would change. The error says why there is nothing to do.
    pub fn plan_undo(&self, direction: Direction) -> Result<Plan> {
        Ok(self.checkpoints()?.plan(direction)?)
    }

    /// Applies a plan, and tells the model at its next turn. Returns a summary for the user.
    pub fn undo(&mut self, plan: &Plan, conflicts: Conflicts) -> Result<String> {
        let mut reverted = self.checkpoints()?.apply(plan, conflicts)?;
        reverted.summary += still_held(self.host());
        self.agent.iter_mut().try_for_each(|agent| agent.note_undo(reverted.notice.clone()))?;
        if reverted.complete { Ok(reverted.summary) } else { Err(Error::PartlyUndone(reverted.summary)) }
    }

    /// A unified diff of what the thread has changed.
    pub fn diff(&self) -> Result<String> {
        if self.agent.is_none() { Ok(String::new()) } else { Ok(self.checkpoints()?.diff()?) }
    }
}

/// The sentence to add to an undo's summary if changes wait for the user, since undo leaves those.
pub fn still_held(host: &Host) -> &'static str {
    match host.held().waiting().is_empty() {
        true => "",
        false => " Changes to protected files are still held; `ambit held --discard` drops them.",
    }
}

/// Locks the journal of a thread that no session has open, so that no turn can start during an undo. Also returns
/// its checkpoints, which hide what `policy` or the thread's last grant does, and the workspace that it began in
/// if that is somewhere else.
pub fn lock_thread(
    path: &Path,
    policy: Policy,
    host: &Host,
) -> Result<(Journal, Checkpoints, Option<String>)> {
    let (mut earlier, mut began_in, mut began_id) = (None, String::new(), None);
    let (journal, _) = Journal::resume(path, |record| match record {
        Record::Thread(header) => (began_in, began_id) = (header.workspace.clone(), header.workspace_id),
        Record::Opened { grant, .. } => earlier = grant.read::<Grant>(),
        _ => {}
    })?;
    let is_here =
        |it: &&Path| *it == Path::new(&began_in) || began_id.is_some_and(|id| folder_id(it) == Some(id));
    let here = workspaces(host).into_iter().find(is_here);
    let workspace = here.unwrap_or(host.workspace());
    // The grant of a thread in a worktree speaks of other files than these.
    let is_of_worktree =
        |grant: &Grant| grant.fs.deny_write.entries().any(|deny| deny.source.is_of_worktree());
    earlier.take_if(|grant| is_of_worktree(grant) && !workspace.starts_with(host.worktrees()));
    // The policy must know the folders that earlier runs were given, to tell which of their files hold secrets.
    let mut folders = Checkpoints::folders(host.state(), journal.id(), workspace)?;
    folders.extend(Some(workspace.to_owned()).filter(|workspace| workspace != host.workspace()));
    let policy = folders.iter().fold(policy, |policy, folder| policy.with_writable(folder, "--add-dir"));
    let policy = policy.bind(host.variables()).map_err(Error::invalid)?;
    let grants = earlier.iter().chain([&**policy.base()]);
    let scope = Scope { workspace: workspace.to_owned(), ..scope(&policy, host) };
    // A `.env` that the thread made was no secret then, and undo must be able to take it back.
    let past = Checkpoints::new(host.state(), journal.id(), scope.clone());
    let judged = |grant| {
        with_secret_files(with_real_paths(grant, &policy, host), policy.policy(), host, |file| {
            past.has_stored(file)
        })
    };
    let scope = Scope { grants: grants.map(judged).map(Arc::new).collect(), ..scope };
    let checkpoints = Checkpoints::new(host.state(), journal.id(), scope);
    let store = ambit_worktree::Store::new(host.state());
    let record = store.id_of(journal.id())?.map(|id| store.record(&id)).transpose()?.flatten();
    let elsewhere = match record {
        Some(record) => (record.root != workspace).then(|| record.root.display().to_string()),
        None => Some(began_in).filter(|path| here.is_none() && !path.is_empty()),
    };
    Ok((journal, checkpoints, elsewhere))
}
