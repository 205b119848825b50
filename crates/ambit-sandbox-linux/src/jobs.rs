//! The commands that still have processes, and the ports that they listen on.

use crate::process::{ReaperLink, terminate};
use crate::tree::{self, Proc};
use crate::{Sandbox, sockets};

/// What is left running of one command.
#[derive(Debug)]
pub struct Job {
    /// The pid of the command's reaper.
    pub id: i32,
    /// The arguments of each process, parents first.
    pub processes: Vec<Vec<String>>,
    /// The TCP ports that those processes listen on.
    pub ports: Vec<u16>,
}

impl Sandbox {
    /// The commands that still have processes, oldest first.
    pub fn jobs(&self) -> Vec<Job> {
        self.commands().iter().filter_map(|command| job(command)).collect()
    }

    /// Ends every process of a job. Returns whether this sandbox had it.
    pub fn stop(&self, id: i32) -> bool {
        let mut commands = self.commands();
        commands.retain(|command| command.reaper.as_raw() == id && command.is_alive());
        terminate(&commands, libc::SIGTERM);
        for command in commands.iter().filter(|command| command.is_alive()) {
            tree::kill_descendants(command.reaper, |_| false);
        }
        !commands.is_empty()
    }
}

fn job(command: &ReaperLink) -> Option<Job> {
    let pids = Some(command.processes()).filter(|pids| !pids.is_empty())?;
    let arguments = |pid: &_| {
        Some(Proc::HOST.read(*pid, "cmdline")?.split_terminator('\0').map(String::from).collect::<Vec<_>>())
    };
    let mut ports: Vec<u16> = sockets::listeners(&format!("/proc/{}", command.reaper))
        .filter(|(_, inode)| pids.iter().any(|pid| Proc::HOST.has_socket(*pid, *inode)))
        .map(|(port, _)| port)
        .collect();
    ports.sort_unstable();
    ports.dedup();
    Some(Job { id: command.reaper.as_raw(), processes: pids.iter().filter_map(arguments).collect(), ports })
}
