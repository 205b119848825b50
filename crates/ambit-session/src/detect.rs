//! The machine as a run sees it, in the user's workspace or in a worktree.

use std::path::Path;

use ambit_sandbox::Host;
use ambit_worktree::{Store, Worktree};

use crate::error::{Error, Result};

/// `host`, for a run in a worktree of its workspace.
pub fn host_in(worktree: &Worktree, host: &Host) -> Result<Host> {
    let (mut host, record) = (host.clone(), &worktree.record);
    host.move_to(&record.root, &record.origins, &record.shared).map_err(Error::invalid)?;
    Ok(host)
}

/// The worktree whose files are the workspace of `host`, as when the user has gone there to try the work.
pub fn around(host: &Host) -> Result<Option<Worktree>> {
    let folder =
        host.workspace().parent().filter(|it| it.parent().is_some_and(|it| it.ends_with("worktrees")));
    let Some(id) = folder.and_then(|it| it.file_name()?.to_str()) else { return Ok(None) };
    Ok(Store::new(host.state()).open(id)?.filter(|worktree| worktree.record.root == host.workspace()))
}

/// Looks at the machine from `folder`. In a worktree, runs get its walls, and the settings of the user's workspace.
pub fn detect(folder: &Path) -> Result<(Host, Option<Worktree>)> {
    let host = Host::detect(folder).map_err(Error::invalid)?;
    Ok(match around(&host)? {
        Some(worktree) => (host_in(&worktree, &host)?, Some(worktree)),
        None => (host, None),
    })
}
