//! The requests to a back end, and its answers.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

use ambit_policy::Grant;
use serde::{Deserialize, Serialize};

use crate::error::Error;
pub use crate::os_text::any_path;
use crate::os_text::{pairs, words};

/// Where a command finds the first of the extra descriptors that it was given.
pub const EXTRA_FD: RawFd = 198;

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
    /// The file in which the sandboxes of a run tell each other what their commands have written.
    pub write_log: PathBuf,
    /// The file that keeps this for later runs, so that a test can use the key that it generated yesterday.
    pub write_history: PathBuf,
    /// That file names the files of this folder by their relative paths.
    pub workspace: PathBuf,
    /// Where planted files are moved. Made on first use.
    pub quarantine: PathBuf,
    /// What it takes to judge changes to protected files. Only Linux does that.
    pub review: Review,
    /// Loopback ports whose connections are handed to the caller.
    pub listen_ports: Vec<u16>,
    /// The connections that do not go through the proxy. Only Linux has them.
    pub services: Services,
    /// A folder to remove, with all in it, when the sandbox ends.
    pub scratch: Option<PathBuf>,
    /// Folders to remove when the sandbox ends, if they are empty.
    pub placeholders: Vec<PathBuf>,
    /// Whether commands may reopen the caller's standard streams, as `/dev/stdout` does.
    pub share_stdio: bool,
    /// Whether to send [`Notice::Used`]. Only Linux does.
    pub records: bool,
    /// The writable folders whose changes are not recorded.
    pub unrecorded: Vec<PathBuf>,
}

/// What a sandbox needs to decide which changes to protected files wait for the user.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Review {
    /// The folder of the workspace's [`Store`](crate::held::Store).
    pub store: PathBuf,

    /// The `PATH` on which git is found.
    pub search_path: Option<String>,
    /// The history as the run found it. The run's first sandbox reads it, and sends a [`Notice::History`].
    pub history: Option<Vec<Tips>>,
}

/// Where the refs of one repository pointed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tips {
    /// The top of its work tree.
    #[serde(with = "any_path")]
    pub root: PathBuf,
    /// The git directory that all its worktrees share.
    #[serde(with = "any_path")]
    pub common: PathBuf,
    /// The ids of commits and tags, with that of `HEAD` first.
    pub ids: Vec<String>,
    /// Those of the ids that only remote branches have.
    #[serde(default)]
    pub remote: std::collections::BTreeSet<String>,
}

/// The connections for programs that cannot use a proxy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Services {
    /// Addresses whose connections are handed to the caller.
    pub forwards: Vec<SocketAddrV4>,
    /// The path of a Unix socket whose connections are handed to the caller. No file exists there, so no other
    /// sandbox can use it.
    pub agent: Option<PathBuf>,
    /// Existing files, by their real paths, and the text that commands read there instead.
    pub stand_ins: Vec<(PathBuf, String)>,
}

/// Where a connection leaves a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endpoint {
    /// One of [`Spec::listen_ports`].
    Port(u16),
    /// One of [`Services::forwards`].
    Forward(SocketAddrV4),
    /// [`Services::agent`].
    Agent,
    /// A command is about to get the private file at this path. It waits for one byte, which is 1 if the network
    /// has been closed, and 0 if the command is one of ambit's own.
    Private(String),
}

/// One thing to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments, or the helper's arguments.
    #[serde(with = "words")]
    pub words: Vec<OsString>,
    /// Whether to call the [`Helper`](crate::Helper) in place of a program.
    pub helper: bool,
    /// The working folder.
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    /// The whole environment.
    #[serde(with = "pairs")]
    pub env: Vec<(OsString, OsString)>,
}

/// The descriptors of a command.
#[derive(Debug, Default)]
pub struct Stdio {
    /// Input, output and errors. One that is left out is the terminal, or `/dev/null` without one.
    pub streams: [Option<OwnedFd>; 3],
    /// The rows and columns of a new controlling terminal.
    pub terminal: Option<(u16, u16)>,
    /// Inherited as [`EXTRA_FD`] and the numbers after it.
    pub extra: Vec<OwnedFd>,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
}

impl Exit {
    /// What a shell gives as `$?`.
    #[doc(hidden)]
    pub fn status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// A limit that the monitor watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    /// `limits.memory`.
    Memory,
    /// `limits.processes`.
    Processes,
}

/// Something that the monitor saw or did.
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
    /// The supervisor refused a change to git's settings that `git.settings` could allow.
    RefusedSetting {
        /// The config file.
        #[serde(with = "any_path")]
        path: PathBuf,
        /// The setting.
        name: String,
    },
    /// The supervisor refused a change to git's settings that no policy can allow.
    RefusedSettings {
        /// The config file.
        #[serde(with = "any_path")]
        path: PathBuf,
        /// The reason, as a sentence.
        why: String,
    },
    /// This denied file or directory exists inside a granted one, and is now hidden or masked. The notice is
    /// repeated when the file changes.
    Hidden {
        /// Where it is.
        #[serde(with = "any_path")]
        path: PathBuf,
        /// Whether commands get a masked copy in its place, or on macOS find it absent.
        masked: bool,
    },
    /// The supervisor kept git from storing the masked copy of this file.
    RefusedMaskedCopy(#[serde(with = "any_path")] PathBuf),
    /// A denied or protected file has another name, by a symlink or a hard link, and that name is refused too.
    Alias {
        /// The other name.
        #[serde(with = "any_path")]
        path: PathBuf,
        /// The name that a pattern covers.
        #[serde(with = "any_path")]
        of: PathBuf,
    },
    /// A command made a protected path, and it was moved away.
    Quarantined {
        /// Where it was.
        #[serde(with = "any_path")]
        from: PathBuf,
        /// Where it is.
        #[serde(with = "any_path")]
        to: PathBuf,
    },
    /// A command's change to this protected file waits for the user.
    Held(#[serde(with = "any_path")] PathBuf),
    /// See [`Review::history`].
    History(Vec<Tips>),
    /// A command has moved a branch to the commit with this id. Without one, the supervisor may miss such moves.
    MovedBranch(Option<String>),
    /// What commands have done to files since the last such notice.
    Used(Box<crate::usage::FileUsage>),
    /// The commands passed a limit, and were ended.
    Exceeded(Limit),
    /// Anything else that a person should know.
    Warning(String),
}

/// Why a command did not start.
#[derive(Debug)]
pub enum SpawnError {
    /// Its working folder cannot be entered.
    Folder(io::Error),
    /// Its program cannot be found or run.
    Program(io::Error),
    /// The sandbox has failed.
    Sandbox(Error),
}

impl From<Error> for SpawnError {
    fn from(error: Error) -> Self {
        Self::Sandbox(error)
    }
}
