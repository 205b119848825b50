//! A call that has started.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ambit_policy::{Grant, Limits};
use ambit_sandbox_common::lock;
use nix::libc::{SIGKILL, SIGTERM};

use super::dispatcher::Dispatcher;
use super::sandboxes::Lease;
use crate::backend::{self, Exit};
use crate::context::RunContext;
use crate::error::Error;
use crate::net::ApproverGuard;
use crate::report::{Denial, Report};

/// A running call. Its descriptor turns readable when it has ended. Dropping it before that terminates it.
pub struct Child {
    pub(super) process: backend::Process,
    pub(super) context: Arc<RunContext>,
    pub(super) started: Instant,
    pub(super) grant: Arc<Grant>,
    pub(super) rules: Vec<String>,
    /// Serves the commands of its script that have rules.
    pub(super) dispatcher: Option<Dispatcher>,
    /// The call's own sandbox, if it has one.
    pub(super) lease: Option<Lease>,
    pub(super) _approver: Option<Arc<ApproverGuard>>,
    /// Held while the command's processes have their time to clean up.
    pub(super) terminating: Mutex<()>,
}

impl Child {
    /// Waits for the command to end. What it started may run on, unless it had a sandbox of its own.
    ///
    /// Once `limits.timeout` has passed, the command is [terminated](Self::terminate), and that is reported. It
    /// then counts as killed, whatever its traps return.
    pub fn wait(&self) -> Exit {
        if let Some(limit) = &self.limits().timeout
            && self.wait_timeout(limit.value.saturating_sub(self.started.elapsed())).is_none()
        {
            self.terminate(SIGTERM);
            self.wait_for(None);
            let text = format!("the command was killed for passing `limits.timeout` ({})", limit.source);
            self.context.warn(text);
            return Exit::Signal(SIGKILL);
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
        // A shell often ends before the program that it started has cleaned up.
        drop(lock(&self.terminating));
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

    /// Sends `signal` to the command and every process that it started, waits for up to two seconds while they clean
    /// up, and kills those that are left. On Linux, a process that ignores `signal` gets SIGTERM or SIGHUP instead.
    pub fn terminate(&self, signal: i32) {
        let _terminating = lock(&self.terminating);
        self.process.terminate(signal);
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
    pub fn had_access(&self, report: &Report) -> bool {
        let Report::Denied(Denial { widening: Some(refused), .. }) = report else { return false };
        let allows = |grant: &Grant| grant.check(refused.access()).is_allowed();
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
            self.terminate(SIGTERM);
            self.wait_timeout(Duration::from_secs(1));
        }
    }
}
