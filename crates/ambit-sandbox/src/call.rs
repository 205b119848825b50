//! A request to run something under a policy.

use std::ffi::OsString;
use std::path::PathBuf;

use ambit_policy::SHELL_TOOL;

use crate::net::ConnectApprover;
use crate::program::{Program, Stdio};
use crate::widening::Widening;

/// A request to run something.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call {
    /// The tool's name, by which rules match.
    pub tool: String,
    /// What to run.
    pub program: Program,
    /// The working folder.
    pub cwd: PathBuf,
    /// Its streams.
    pub stdio: Stdio,
    /// Variables to set. They override what the policy passes on, and yield to what it sets.
    pub env: Vec<(OsString, OsString)>,
    /// Whether a person has agreed to it, so that `ask` rules count as `allow`.
    pub approved: bool,
    /// The accesses that a person has approved beyond its grant. Ceilings still apply.
    pub widenings: Vec<Widening>,
    /// If set, a connection that nothing grants waits for this to decide, and is not refused at once.
    pub connect_approver: Option<ConnectApprover>,
}

impl Call {
    /// A call of the shell tool.
    pub fn new(program: Program, cwd: impl Into<PathBuf>, stdio: Stdio) -> Self {
        Self {
            tool: SHELL_TOOL.into(),
            program,
            cwd: cwd.into(),
            stdio,
            env: Vec::new(),
            approved: false,
            widenings: Vec::new(),
            connect_approver: None,
        }
    }
}
