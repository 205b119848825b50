//! The monitor: ends a sandbox's commands and removes its folders once the caller's channel closes.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::{fs, io};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::Channel;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// This process group belongs to a command.
    Adopt(i32),
    /// This process group is empty. Its number may be reused, so it must not be killed later.
    Forget(i32),

    /// Remove these at the end: the first with all in it, the others if they are empty.
    Clean(Option<PathBuf>, Vec<PathBuf>),
}

/// Its standard input is the channel to the caller.
pub(crate) fn main() -> io::Result<()> {
    let caller = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut groups, mut folders) = (HashSet::new(), (None, Vec::new()));
    while let Ok(request) = caller.receive() {
        match request.value {
            Request::Adopt(group) => drop(groups.insert(group)),
            Request::Forget(group) => drop(groups.remove(&group)),

            Request::Clean(scratch, placeholders) => folders = (scratch, placeholders),
        }
    }
    for group in groups {
        let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
    if let Some((name, user)) =
        folders.0.as_ref().and_then(|run| run.file_name()).zip(std::env::temp_dir().parent())
    {
        // The run's own parts of the user's folders. With no variables set, macOS gives `T` as the temporary folder.
        for kind in ["T", "C", "0"].iter().filter(|_| user.starts_with("/var/folders")) {
            let _ = fs::remove_dir_all(user.join(kind).join(name));
        }
    }

    folders.1.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    folders.0.map_or(Ok(()), fs::remove_dir_all)
}
