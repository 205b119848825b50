//! What the processes of a sandbox say to each other.

use ambit_policy::Grant;
pub(crate) use ambit_sandbox_common::types::any_path;
use serde::{Deserialize, Serialize};

use crate::{Command, Exit};

/// How a sandbox is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tier {
    /// Landlock and seccomp inside user, mount, pid, IPC and network namespaces.
    Namespaces,
    /// Landlock and seccomp, with a supervisor for what Landlock cannot express.
    Landlock,
}

/// From the caller to the monitor. Each is answered with the notices so far, or an error.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Bring the protections up to date with the files.
    Rescan {
        /// Whether any command has been alive since the last rescan, and so may have created the new files.
        suspect: bool,
        /// Whether any command is alive now, or about to start.
        busy: bool,
        /// The grant of a call that has just ended. What it may write was created with permission.
        excused: Option<Box<Grant>>,
    },

    /// Create a TCP socket in the sandbox's network namespace. The answer carries the socket, and no notices.
    Socket { v6: bool },
    /// End every process and clean up.
    Finish,
}

/// From the monitor to the caller, at any time.
#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// A command has connected to this endpoint. The socket comes with it.
    Connection(crate::Endpoint),
    /// A line for the caller's log, since the monitor has no standard error.
    Log(String),
}

/// From the caller to a reaper: the command to start. Signal numbers to deliver may follow. The descriptors come in
/// the order of [`Stdio`](crate::Stdio).
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SpawnRequest {
    pub command: Command,
    pub streams: [bool; 3],
    pub terminal: Option<(u16, u16)>,
}

/// Why a reaper could not start its command: an error number.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum NotStarted {
    Folder(i32),
    Program(i32),
}

/// From a reaper to the caller: how the command ended. If no process is left, it carries a channel for the next
/// command.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub exit: Exit,
    /// Whether the command left processes running.
    pub leftovers: bool,
}
