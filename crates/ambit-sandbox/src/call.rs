//! One call: what to run, and the process that it becomes.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_policy::{Access, Grant, Limits, SHELL_TOOL};

use crate::rules::Dispatcher;
use crate::run::Lease;
use crate::setting::Setting;
use crate::ticket::Bearer;
use crate::{Denial, DeniedAccess, Error, Exit, Report, Ticket, Widening, backend};

/// What a call runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Program {
    /// A script for `bash -c`, or `sh -c` where there is no bash.
    Script(String),
    /// A program, looked for on the sandbox's `PATH`, and its arguments.
    Words(Vec<OsString>),
    /// The function given to [`init`](crate::init), with these arguments, in a process of its own.
    /// On Linux it must set `PR_SET_DUMPABLE` before it connects anywhere, or the supervisor cannot see where.
    Helper(Vec<OsString>),
}

/// The standard streams of a call.
#[derive(Debug)]
#[non_exhaustive]
pub enum Stdio {
    /// Input, output and errors.
    Files([OwnedFd; 3]),
    /// A new terminal for all three. See [`Child::take_terminal`].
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
    /// What a person has let it do besides. Ceilings still bind it.
    #[doc(hidden)]
    pub widenings: Vec<Widening>,
    /// Has its refused connections held and decided again.
    #[doc(hidden)]
    pub ticket: Option<Ticket>,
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
            ticket: None,
        }
    }
}

/// A running call. Its descriptor turns readable when it has ended. Dropping it before that kills it.
pub struct Child {
    pub(crate) process: backend::Process,
    pub(crate) setting: Arc<Setting>,
    pub(crate) started: Instant,
    pub(crate) grant: Arc<Grant>,
    pub(crate) rules: Vec<String>,
    /// Serves the commands of its script that have rules.
    pub(crate) dispatcher: Option<Dispatcher>,
    /// The call's own sandbox, if it has one.
    pub(crate) lease: Option<Lease>,
    pub(crate) _bearer: Option<Arc<Bearer>>,
}

impl Child {
    /// Waits for the command to end. What it started may run on, unless it had a sandbox of its own.
    ///
    /// Once `limits.timeout` has passed, the command is killed with all that it started, and that is reported.
    pub fn wait(&self) -> Exit {
        if let Some(limit) = &self.limits().timeout
            && self.wait_timeout(limit.value.saturating_sub(self.started.elapsed())).is_none()
        {
            self.kill();
            let text = format!("the command was killed for passing `limits.timeout` ({})", limit.source);
            self.setting.report(Report::Warning(text));
        }
        loop {
            if let Some(exit) = self.wait_for(None) {
                return exit;
            }
        }
    }

    /// Waits for at most `timeout`, and kills nothing.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Exit> {
        self.wait_for(Some(timeout))
    }

    /// How the command ended, if it has.
    pub fn try_wait(&self) -> Option<Exit> {
        self.wait_timeout(Duration::ZERO)
    }

    fn wait_for(&self, timeout: Option<Duration>) -> Option<Exit> {
        let exit = self.process.wait(timeout)?;
        self.dispatcher.iter().for_each(Dispatcher::end);
        self.lease.iter().for_each(Lease::end);
        Some(exit)
    }

    /// For a long-lived server in a sandbox of its own: call this before handing it work, so that denied
    /// files which have appeared since it started are covered too.
    pub fn before_request(&self) -> Result<(), Error> {
        self.lease.iter().try_for_each(Lease::before_request)
    }

    /// Call this once that work is done, so that its refusals and quarantines are reported now.
    pub fn after_request(&self) {
        self.lease.iter().for_each(Lease::after_request);
    }

    /// Sends a signal, by its number, to the command's process group.
    pub fn signal(&self, signal: i32) {
        self.process.signal(signal);
    }

    /// Kills the command and every process that it started.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// The master side of the call's terminal.
    pub fn take_terminal(&mut self) -> Option<OwnedFd> {
        self.process.take_terminal()
    }

    /// What the call may do.
    pub fn grant(&self) -> &Arc<Grant> {
        &self.grant
    }

    /// Its limits. The sandbox enforces all but `timeout` and `output`, which are for whoever waits and reads.
    pub fn limits(&self) -> &Limits {
        &self.grant.limits
    }

    /// Whether [`Run::explain`](crate::Run::explain), which knows only the base grant, is mistaken in this
    /// report: a rule granted that very access to the call, or to a command of it that failed.
    #[doc(hidden)]
    pub fn had_access(&self, report: &Report) -> bool {
        let Report::Denied(Denial { access, target, .. }) = report else { return false };
        let (path, host) = (Path::new(target), ambit_proxy::Target::parse(target, None));
        let access = match (access, &host) {
            (DeniedAccess::Read, _) => Access::Read(path),
            (DeniedAccess::Write, _) => Access::Write(path),
            (DeniedAccess::Connect, Some(host)) => Access::Connect(host.host(), host.port()),
            (DeniedAccess::Connect, None) => Access::Socket(path),
            (DeniedAccess::Run, _) => return false,
        };
        let allows = |grant: &Grant| grant.check(access).is_allowed();
        (self.lease.is_some() && allows(&self.grant))
            || self.dispatcher.iter().any(|own| own.failed_with(allows))
    }

    /// The names of the rules that have matched.
    pub fn rules(&self) -> Vec<String> {
        let of_commands = self.dispatcher.iter().flat_map(Dispatcher::rules);
        self.rules.iter().cloned().chain(of_commands.filter(|name| !self.rules.contains(name))).collect()
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.process.as_fd()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.try_wait().is_none() {
            self.kill();
            self.wait_timeout(Duration::from_secs(1));
        }
    }
}
