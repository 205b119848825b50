//! The monitor: ends a sandbox's commands and removes its folders once the caller's channel closes.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::{Channel, Command};

const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// This process group belongs to a command.
    Adopt(i32),
    /// This process group is empty. Its number may be reused, so it must not be killed later.
    Forget(i32),
    /// Run this last. Its words start with `sandbox-exec`.
    CleanupCommand(Command),
    /// Remove these at the end: the first with all in it, the others if they are empty.
    Clean(Option<PathBuf>, Vec<PathBuf>),
}

/// Its standard input is the channel to the caller.
pub(crate) fn main() -> io::Result<()> {
    let caller = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut groups, mut cleanup_command, mut folders) = (HashSet::new(), None, (None, Vec::new()));
    while let Ok(request) = caller.receive() {
        match request.value {
            Request::Adopt(group) => drop(groups.insert(group)),
            Request::Forget(group) => drop(groups.remove(&group)),
            Request::CleanupCommand(command) => cleanup_command = Some(command),
            Request::Clean(scratch, placeholders) => folders = (scratch, placeholders),
        }
    }
    for group in groups {
        let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
    let said = cleanup_command.map_or(Ok(()), run);
    folders.1.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    if let Some((name, user)) =
        folders.0.as_ref().and_then(|run| run.file_name()).zip(std::env::temp_dir().parent())
    {
        // The run's own parts of the user's folders. With no variables set, macOS gives `T` as the temporary folder.
        for kind in ["T", "C", "0"].iter().filter(|_| user.starts_with("/var/folders")) {
            let _ = fs::remove_dir_all(user.join(kind).join(name));
        }
    }
    folders.0.map_or(Ok(()), fs::remove_dir_all).and(said)
}

fn run(command: Command) -> io::Result<()> {
    let mut child = crate::process::prepare(&command).stdin(std::process::Stdio::null()).spawn()?;
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < CLEANUP_TIMEOUT {
        thread::sleep(Duration::from_millis(5));
    }
    child.kill()
}
