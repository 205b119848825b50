//! One command and its process group.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{process, thread};

use ambit_log::OrLog;
use ambit_sandbox_common::signals::{GRACE_PERIOD, reset_all};
use ambit_sandbox_common::sys::wait_readable;
use ambit_sandbox_common::types::EXTRA_FD;
use nix::errno::Errno;
use nix::pty::openpty;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, setsid};

use crate::monitor::Request;
use crate::sandbox::Monitor;
use crate::{Command, Exit, Stdio, resize_terminal};

/// macOS's `OPEN_MAX`, past which it gives out no descriptor by default.
const MAX_FD: RawFd = 10240;

/// A command in a sandbox. Its descriptor turns readable when the command has ended.
#[derive(Debug)]
pub struct Process {
    group: Arc<Group>,
    ended: PipeReader,
    terminal: Option<OwnedFd>,
}

#[derive(Debug)]
pub(crate) struct Group {
    id: Pid,
    exit: OnceLock<Exit>,
    empty: AtomicBool,
}

impl Group {
    pub fn is_alive(&self) -> bool {
        !self.empty.load(Ordering::Relaxed)
    }
}

pub(crate) fn prepare(command: &Command) -> process::Command {
    let mut prepared = process::Command::new(command.words.first().cloned().unwrap_or_default());
    prepared.args(command.words.iter().skip(1)).current_dir(&command.cwd);
    prepared.env_clear().envs(command.env.iter().cloned());
    prepared
}

impl Process {
    pub(crate) fn spawn(
        command: &Command,
        stdio: Stdio,
        file_size: Option<u64>,
        monitor: &Arc<Monitor>,
    ) -> io::Result<Self> {
        let open = |size| {
            let pair = openpty(None, None)?;
            resize_terminal(&pair.master, size).map(|()| (pair.master, pair.slave))
        };
        let (master, terminal) = stdio.terminal.map(open).transpose()?.unzip();
        let [stdin, stdout, stderr] = stdio.streams.map(|stream| match (stream, &terminal) {
            (Some(stream), _) => Ok(stream),
            (None, Some(terminal)) => terminal.try_clone(),
            (None, None) => File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from),
        });
        let detach = move || {
            setsid()?;
            if let Some(terminal) = &terminal {
                // SAFETY: this request takes no pointer.
                Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY as _, 0) })?;
            }
            // macOS cannot create a descriptor with close-on-exec in one step, so one that another thread has just
            // opened could leak into the command.
            for fd in 3..MAX_FD {
                // SAFETY: the call takes no pointer, and closes nothing before `exec`.
                unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
            }
            for (fd, number) in stdio.extra.iter().zip(EXTRA_FD..) {
                // SAFETY: the calls take no pointer, and this copy of the process only goes on to `exec`.
                Errno::result(unsafe {
                    libc::dup2(fd.as_raw_fd(), number) | libc::fcntl(number, libc::F_SETFD, 0)
                })?;
            }
            setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
            file_size.map_or(Ok(()), |bytes| setrlimit(Resource::RLIMIT_FSIZE, bytes, bytes))?;
            reset_all();
            Ok(SigSet::empty().thread_set_mask()?)
        };
        let mut prepared = prepare(command);
        prepared.stdin(stdin?).stdout(stdout?).stderr(stderr?);
        let (ended, running) = io::pipe()?;
        // SAFETY: the closure makes only system calls, and allocates nothing.
        let mut child = unsafe { prepared.pre_exec(detach) }.spawn()?;

        let id = Pid::from_raw(child.id() as i32);
        let group = Arc::new(Group { id, exit: OnceLock::new(), empty: AtomicBool::new(false) });
        let (process, monitor) = (Self { group: group.clone(), ended, terminal: master }, monitor.clone());
        let adopted = monitor.send(&Request::Adopt(id.as_raw()));
        let mind = move || {
            let status = child.wait().ok();
            let signal = status.and_then(|status| status.signal()).unwrap_or(libc::SIGKILL);
            group.exit.get_or_init(|| {
                status.and_then(|status| status.code()).map_or(Exit::Signal(signal), Exit::Code)
            });
            let mut running = Some(running);
            // The group's number stays taken for as long as any process is left in it.
            while killpg(id, None).is_ok() {
                drop(running.take());
                thread::sleep(Duration::from_millis(50));
            }
            group.empty.store(true, Ordering::Relaxed);
            monitor.send(&Request::Forget(id.as_raw())).or_log("reach the monitor");
        };
        thread::Builder::new().spawn(mind).and(adopted).inspect_err(|_| process.kill())?;
        Ok(process)
    }

    pub(crate) fn group(&self) -> Arc<Group> {
        self.group.clone()
    }

    /// The master side of the terminal that the command was given.
    pub fn take_terminal(&mut self) -> Option<OwnedFd> {
        self.terminal.take()
    }

    /// Waits for the command to end, for ever if `timeout` is `None`.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<Exit> {
        let ended = wait_readable(&[self.as_fd()], timeout).is_ok_and(|ready| ready[0]);
        self.group.exit.get().copied().filter(|_| ended)
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: i32) {
        if let Ok(signal) = Signal::try_from(signal)
            && self.group.is_alive()
        {
            let _ = killpg(self.group.id, signal);
        }
    }

    /// Sends `signal` to the command's process group, and kills the group if it outlasts the grace period.
    pub fn terminate(&self, signal: i32) {
        let deadline = Instant::now() + GRACE_PERIOD;
        self.signal(signal);
        // A stopped process handles no signal until it is continued.
        self.signal(libc::SIGCONT);
        while self.group.is_alive() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        self.kill();
    }

    /// Kills the command's process group. A process that has left the group lives on, confined as before.
    pub fn kill(&self) {
        self.signal(libc::SIGKILL);
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}
