//! What a sandbox runs, and how the features of a run start their own programs in one.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use ambit_policy::Grant;

use crate::backend::{self, Process};
use crate::error::Result;

pub(crate) type Environment = std::collections::BTreeMap<OsString, OsString>;
pub(crate) type EnvList = Vec<(OsString, OsString)>;

/// What a call runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Program {
    /// A script for `bash -c`, or `sh -c` where there is no bash.
    Script(String),
    /// A program, looked for on the sandbox's `PATH`, and its arguments.
    Words(Vec<OsString>),
    /// The function given to [`init`](crate::init), with these arguments, in a process of its own. On Linux it must set
    /// `PR_SET_DUMPABLE` before it connects, or the supervisor cannot read the address.
    Helper(Vec<OsString>),
}

/// The standard streams of a call.
#[derive(Debug)]
#[non_exhaustive]
pub enum Stdio {
    /// Input, output and errors.
    Files([OwnedFd; 3]),
    /// A new terminal for all three. See [`Child::take_terminal`](crate::Child::take_terminal).
    Terminal {
        /// Its height.
        rows: u16,
        /// Its width.
        columns: u16,
    },
    /// A new terminal for input and output, with errors going elsewhere.
    TerminalAndErrors {
        /// Its height.
        rows: u16,
        /// Its width.
        columns: u16,
        /// Where errors go.
        errors: OwnedFd,
    },
}

impl Stdio {
    /// This process's own streams.
    pub fn inherit() -> io::Result<Self> {
        let copy = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned();
        Ok(Self::Files([copy(&io::stdin())?, copy(&io::stdout())?, copy(&io::stderr())?]))
    }

    /// No input, and output that goes nowhere.
    pub fn null() -> io::Result<Self> {
        let null = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
        Ok(Self::Files([null()?, null()?, null()?]))
    }

    pub(crate) fn with_extra(self, extra: Vec<OwnedFd>) -> backend::Stdio {
        let (streams, terminal) = match self {
            Self::Files(files) => (files.map(Some), None),
            Self::Terminal { rows, columns } => ([None, None, None], Some((rows, columns))),
            Self::TerminalAndErrors { rows, columns, errors } => {
                ([None, None, Some(errors)], Some((rows, columns)))
            }
        };
        backend::Stdio { streams, terminal, extra }
    }
}

/// Starts ambit's own programs, such as git, in a sandbox.
pub(crate) trait Launcher: Sync {
    /// What those programs may do.
    fn grant(&self) -> &Grant;

    fn launch(&self, program: Program, cwd: &Path, env: EnvList, stdio: backend::Stdio) -> Result<Process>;
}

/// Work of ambit's own that runs inside a sandbox.
#[derive(Clone, Copy, Debug)]
pub(crate) enum HelperTask {
    Seed,

    Scan,
}

impl HelperTask {
    /// Tells a task from the arguments of the program's own helper, since no real argument holds a zero byte.
    pub const MARKER: &str = "\0task";

    pub fn with(self, arguments: impl IntoIterator<Item = OsString>) -> Program {
        let start = [Self::MARKER.into(), format!("{self:?}").into()];
        Program::Helper(start.into_iter().chain(arguments).collect())
    }
}
