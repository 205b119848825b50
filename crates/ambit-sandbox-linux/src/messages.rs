//! What the processes of a sandbox say to each other.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

use ambit_policy::Grant;
use serde::{Deserialize, Serialize};

/// Where a command finds the extra descriptor that it was given.
pub const EXTRA_FD: RawFd = 198;

/// How a sandbox is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tier {
    /// Landlock and seccomp inside user, mount, pid, IPC and network namespaces.
    Namespaces,
    /// Landlock and seccomp, with a supervisor for what Landlock cannot express.
    Landlock,
}

/// All that defines a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// What commands may do. The literal start of each path pattern is free of links.
    pub grant: Grant,
    /// The Landlock ABI to use, at most the kernel's.
    pub abi: u8,
    /// The folder that stands in for `/tmp`.
    pub tmp: PathBuf,
    /// The folder that stands in for `/dev/shm`.
    pub shm: PathBuf,
    /// Where planted files are moved. Made on first use.
    pub quarantine: PathBuf,
    /// Loopback ports whose connections are handed to the caller.
    pub doors: Vec<u16>,
    /// A folder to remove, with all in it, when the sandbox ends.
    pub scratch: Option<PathBuf>,
    /// Folders to remove when the sandbox ends, if they are empty.
    pub placeholders: Vec<PathBuf>,
    /// Whether commands may reopen the caller's standard streams, as `/dev/stdout` does.
    pub share_stdio: bool,
}

/// One thing to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments, or the helper's arguments.
    pub words: Vec<OsString>,
    /// Whether to call the [`Helper`](crate::Helper) in place of a program.
    pub helper: bool,
    /// The working folder.
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
}

/// The descriptors of a command.
#[derive(Debug, Default)]
pub struct Stdio {
    /// Input, output and errors. One that is left out is the terminal, or `/dev/null` without one.
    pub streams: [Option<OwnedFd>; 3],
    /// The rows and columns of a new controlling terminal.
    pub terminal: Option<(u16, u16)>,
    /// Inherited as [`EXTRA_FD`].
    pub extra: Option<OwnedFd>,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
}

/// A limit that the keeper watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    /// `limits.memory`.
    Memory,
    /// `limits.processes`.
    Processes,
}

/// Something that the keeper saw or did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    /// The supervisor refused to read this.
    RefusedRead(#[serde(with = "any_path")] PathBuf),
    /// The supervisor refused to change this.
    RefusedWrite(#[serde(with = "any_path")] PathBuf),
    /// The supervisor refused to connect to this Unix socket.
    RefusedSocket(#[serde(with = "any_path")] PathBuf),
    /// The supervisor refused to connect to this address.
    RefusedConnect(std::net::SocketAddr),
    /// This denied file or folder exists inside a granted one, and is now out of reach.
    Hidden(#[serde(with = "any_path")] PathBuf),
    /// A command made a protected path, and it was moved away.
    Quarantined {
        /// Where it was.
        #[serde(with = "any_path")]
        from: PathBuf,
        /// Where it is.
        #[serde(with = "any_path")]
        to: PathBuf,
    },
    /// The commands passed a limit, and were ended.
    Exceeded(Limit),
    /// Anything else that a person should know.
    Warning(String),
}

/// From the caller to the keeper. Each is answered with the notices so far, or an error.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Bring the protections up to date with the files.
    Sweep {
        /// Whether any command has been alive since the last sweep, and so may have made what is new.
        suspect: bool,
        /// Whether any is alive now, or about to start.
        busy: bool,
        /// What this grant may write was made with permission.
        excused: Option<Box<Grant>>,
    },
    /// Run this last, even if the caller dies.
    Farewell(Command),
    /// End every process and clean up.
    Finish,
}

/// From the caller to a minder, followed by signal numbers. The descriptors come in the order of [`Stdio`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub command: Command,
    pub streams: [bool; 3],
    pub terminal: Option<(u16, u16)>,
}

/// Why a minder could not start its command: an error number.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum NotStarted {
    Folder(i32),
    Program(i32),
}

/// A minder's last word.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub exit: Exit,
    /// Whether the command left processes running.
    pub leftovers: bool,
}

/// Serde refuses paths that are not UTF-8, and a command can make those.
pub(crate) mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
