//! What the processes of a sandbox say to each other.

use ambit_policy::Grant;
pub(crate) use ambit_sandbox_common::terms::any_path;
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
        /// Whether any command has been alive since the last rescan, and so may have made what is new.
        suspect: bool,
        /// Whether any is alive now, or about to start.
        busy: bool,
        /// What this grant may write was made with permission.
        excused: Option<Box<Grant>>,
    },
    /// Run this last, even if the caller dies.
    CleanupCommand(Command),
    /// Make a TCP socket in the sandbox's own network. The answer brings it, and no notices.
    Socket { v6: bool },
    /// End every process and clean up.
    Finish,
}

/// From the caller to a reaper, followed by signal numbers. The descriptors come in the order of [`Stdio`](crate::Stdio).
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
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

/// A reaper's last word on a command. Unless there are leftovers, it comes with a channel for the next order.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub exit: Exit,
    /// Whether the command left processes running.
    pub leftovers: bool,
}
