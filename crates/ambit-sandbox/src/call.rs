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
    /// Whether a script is kept off its shell's command line, where `pgrep -f` would find every word of it. The shell
    /// then outlives the script's last command, so a signal that ends that command shows as an exit code.
    pub hides_script: bool,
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
            hides_script: false,
        }
    }

    /// Moves the script to a variable that its own commands do not inherit, if it is to be hidden.
    pub(crate) fn hide_script(&mut self) {
        if let (true, Program::Script(script)) = (self.hides_script, &mut self.program) {
            let script = std::mem::replace(script, r#"eval "unset _AMBIT; $_AMBIT""#.into());
            self.env.push(("_AMBIT".into(), script.into()));
        }
    }
}
