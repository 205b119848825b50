//! The caller's end of a sandbox.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{io, thread};

use ambit_log::OrLog;
use ambit_policy::Grant;
use ambit_sandbox_common::lock;
use nix::sys::socket::{SockaddrStorage, connect};

use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::messages::{Event, Request};
use crate::process::{Idle, ReaperLink, terminate};
use crate::shared_flags::SharedFlags;
use crate::shared_tmp::TmpUse;
use crate::{Command, Endpoint, Notice, Process, SpawnError, Spec, Stdio, Tier, respawn, sys};

/// A running sandbox. Dropping it ends every process in it.
#[derive(Debug)]
pub struct Sandbox {
    state: Arc<Mutex<State>>,
}

/// Connects to servers inside a sandbox that has its own network namespace.
#[derive(Clone, Debug)]
pub struct Loopback(Weak<Mutex<State>>);

impl Loopback {
    /// Whether the sandbox is still there.
    pub fn exists(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Connects to `address` as a command in the sandbox would.
    pub fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = {
            let state = self.0.upgrade().ok_or(io::ErrorKind::NotConnected)?;
            let state = lock(&state);
            state.monitor.send(&Request::Socket { v6: address.is_ipv6() }, &[])?;
            state.monitor.receive::<()>()?.fds.pop().ok_or(io::ErrorKind::AddrNotAvailable)?
        };
        connect(socket.as_raw_fd(), &SockaddrStorage::from(address))?;
        Ok(socket.into())
    }
}

#[derive(Debug)]
struct State {
    monitor: Channel,
    init: Channel,
    flags: SharedFlags,
    idle: Arc<Idle>,
    /// The commands that may have had a process alive since the last rescan.
    commands: Vec<Arc<ReaperLink>>,
    /// Only the landlock tier has files in the host's `/tmp`.
    tmp: Option<TmpUse>,
    notices: Vec<Notice>,
    finished: bool,
}

impl Sandbox {
    /// Starts a sandbox. Each connection to one of its listeners is passed to `accept_handler`.
    pub fn start(
        tier: Tier,
        spec: &Spec,
        accept_handler: impl Fn(OwnedFd, Endpoint) + Send + 'static,
    ) -> Result<Self> {
        let (monitor, mut child) = respawn::monitor_for(tier)?;
        let (connections, their_connections) = Channel::pair().step("make a socket")?;
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let fds = [their_connections.as_fd(), stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        // If the monitor failed early, this send fails too. The monitor's own error is read below, and says more.
        let _ = monitor.send(
            &(spec, tracing::enabled!(tracing::Level::DEBUG)),
            &fds[..if spec.share_stdio { 4 } else { 1 }],
        );
        drop(their_connections);
        let relay = move || {
            while let Ok(mut message) = connections.receive::<Event>() {
                match (message.value, message.fds.pop()) {
                    (Event::Connection(endpoint), Some(connection)) => accept_handler(connection, endpoint),
                    (Event::Connection(_), None) => {}
                    (Event::Log(line), _) => tracing::debug!("monitor {}: {line}", child.id()),
                }
            }
            child.wait().or_log("wait for the monitor");
        };
        thread::Builder::new().spawn(relay).step("start a thread")?;

        let tmp = (tier == Tier::Landlock).then(|| TmpUse::new(spec)).transpose().step("prepare /tmp")?;
        let answer = monitor.receive::<Result<Vec<Notice>>>().step("hear from the sandbox's monitor")?;
        let notices = answer.value?;
        let Ok([flags @ .., init]) = <[OwnedFd; 4]>::try_from(answer.fds) else {
            return Err(Error::failed("the sandbox's monitor sent no channel"));
        };
        let (flags, init) = (SharedFlags::adopt(flags), init.into());
        let idle = Arc::new(Idle::first(&init));
        let state = State { monitor, init, flags, idle, commands: Vec::new(), tmp, notices, finished: false };
        Ok(Self { state: Arc::new(Mutex::new(state)) })
    }

    /// The connector to this sandbox's servers. Only the namespaces tier needs one.
    pub fn loopback(&self) -> Loopback {
        Loopback(Arc::downgrade(&self.state))
    }

    /// Brings the protections up to date before a command, and returns the notices so far.
    pub fn prepare(&self) -> Result<Vec<Notice>> {
        self.state().rescan(true, None)
    }

    /// Starts a command, under the protections of the last [`Sandbox::prepare`].
    pub fn spawn(&self, command: Command, stdio: Stdio) -> std::result::Result<Process, SpawnError> {
        let mut state = self.state();
        state.tmp.iter().for_each(TmpUse::begin);
        let process = Process::spawn(&state.init, state.idle.clone(), command, stdio)?;
        state.commands.push(process.reaper_link());
        Ok(process)
    }

    /// Quarantines the protected paths that commands have created, unless the `excused` grant may write them.
    /// Returns the notices so far.
    pub fn rescan(&self, excused: Option<&Grant>) -> Result<Vec<Notice>> {
        self.state().rescan(false, excused)
    }

    /// Whether a command may have been alive at the last rescan, or has started since.
    pub fn is_busy(&self) -> bool {
        !self.state().commands.is_empty()
    }

    /// Whether commands can still be started.
    pub fn is_alive(&self) -> bool {
        let state = self.state();
        !state.finished && !sys::hung_up(state.init.as_fd()) && !sys::hung_up(state.monitor.as_fd())
    }

    /// Ends every process, rescans once more and cleans up.
    pub fn finish(&self) -> Result<Vec<Notice>> {
        let mut state = self.state();
        if std::mem::replace(&mut state.finished, true) {
            Ok(Vec::new())
        } else {
            // Close the idle reaper's channel first, so that it exits while the monitor kills the other processes.
            state.idle.replace(None);
            terminate(&state.commands, libc::SIGTERM);
            let finished = state.ask(&Request::Finish);
            state.tmp.iter().for_each(TmpUse::finish);
            finished
        }
    }

    pub(crate) fn commands(&self) -> Vec<Arc<ReaperLink>> {
        self.state().commands.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.finish().or_log("end the sandbox");
    }
}

impl State {
    fn rescan(&mut self, starting: bool, excused: Option<&Grant>) -> Result<Vec<Notice>> {
        let suspect = !self.commands.is_empty();
        self.commands.retain(|command| command.is_alive());
        let busy = starting || !self.commands.is_empty();
        self.tmp.iter().filter(|_| suspect && !busy).for_each(TmpUse::end);
        if self.flags.is_clear() && !sys::hung_up(self.monitor.as_fd()) {
            self.flags.busy.set(busy);
            return Ok(std::mem::take(&mut self.notices));
        }
        self.ask(&Request::Rescan { suspect, busy, excused: excused.cloned().map(Box::new) })
    }

    fn ask(&mut self, request: &Request) -> Result<Vec<Notice>> {
        let answer =
            self.monitor.send(request, &[]).and_then(|()| self.monitor.receive::<Result<Vec<Notice>>>());
        self.notices.extend(answer.step("reach the sandbox's monitor")?.value?);
        Ok(std::mem::take(&mut self.notices))
    }
}
