//! Why a run or a call did not start.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use ambit_policy::Source;

use crate::backend;
use crate::report::Denial;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run or a call did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy cannot be read or bound.
    #[error(transparent)]
    Policy(#[from] ambit_policy::Error),
    /// The folders or settings of this machine do not allow a run.
    #[error("{0}")]
    Host(String),
    /// A clause of the policy cannot be enforced here.
    #[error("cannot enforce `{clause}` ({line}): {remedy}")]
    #[non_exhaustive]
    Unenforceable {
        /// The key and the entry.
        clause: String,
        /// Where the policy has it.
        line: Source,
        /// Why not, and what to write instead.
        remedy: String,
    },
    /// A step of confinement failed.
    #[error("{0}")]
    Sandbox(String),
    /// A rule forbids the call.
    #[error("{0}")]
    Forbidden(Box<Denial>),
    /// A rule wants a person's approval, which the call does not have.
    #[error("{denial}")]
    #[non_exhaustive]
    Ask {
        /// The rule's `why`.
        reason: Option<String>,
        /// The refusal, if nobody approves.
        denial: Box<Denial>,
    },
    /// The call's working folder cannot be entered.
    #[error("cannot enter {}: {cause}", path.display())]
    #[non_exhaustive]
    Folder {
        /// The folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The call's program cannot be found or run.
    #[error("cannot run {}: {cause}", path.display())]
    #[non_exhaustive]
    Program {
        /// The program, as the call names it.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

impl From<backend::Error> for Error {
    fn from(error: backend::Error) -> Self {
        Self::Sandbox(error.message)
    }
}

impl From<ambit_host::Error> for Error {
    fn from(error: ambit_host::Error) -> Self {
        match error {
            ambit_host::Error::Folder(path, cause) => Self::Folder { path, cause },
            ambit_host::Error::Unusable(why) => Self::Host(why),
        }
    }
}

impl Error {
    /// The entry `entry` of the list `key` cannot be enforced.
    pub(crate) fn unenforceable(key: &str, entry: impl Display, line: &Source, remedy: &str) -> Self {
        let clause = format!("{key} = [\"{entry}\"]");
        Self::Unenforceable { clause, line: line.clone(), remedy: remedy.into() }
    }

    /// `what` completes "cannot …".
    pub(crate) fn cannot(what: impl Display, cause: &io::Error) -> Self {
        Self::Sandbox(format!("cannot {what}: {cause}"))
    }
}
