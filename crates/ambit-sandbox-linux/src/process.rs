//! The caller's end of one command.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_sandbox_common::lock;
use ambit_sandbox_common::signals::GRACE_PERIOD;
use nix::sys::stat::fstat;
use nix::unistd::Pid;

use crate::channel::Channel;
use crate::error::Step;
use crate::messages::{Ended, NotStarted, SpawnRequest};
use crate::tree::{self, Proc};
use crate::{Command, Error, Exit, SpawnError, Stdio, sockets, sys};

/// The channel to a reaper, which stays open as long as any process of its command lives.
#[derive(Debug)]
pub(crate) struct ReaperLink {
    channel: Channel,
    pub reaper: Pid,
    /// Set when the reaper reports that no process is left. It may then start another command.
    over: AtomicBool,
}

impl ReaperLink {
    pub fn is_alive(&self) -> bool {
        !self.over.load(Ordering::SeqCst) && !sys::hung_up(self.channel.as_fd())
    }

    pub fn processes(&self) -> Vec<Pid> {
        // A finished reaper, or its pid, may be reused for another command.
        let all = if self.is_alive() { Proc::HOST.descendants(self.reaper) } else { Vec::new() };
        all.into_iter().map(|(pid, _)| pid).collect()
    }
}

/// Asks every process of these commands to end, and waits until they have or the grace period is over.
pub(crate) fn terminate(commands: &[Arc<ReaperLink>], signal: i32) {
    let (deadline, mut unreachable) = (Instant::now() + GRACE_PERIOD, Vec::new());
    // Parents come first, so that a shell does not start its next command when its child ends.
    for pid in commands.iter().flat_map(|command| command.processes()) {
        let ignored = Proc::HOST.field(pid, "status", "SigIgn:");
        let ignored = ignored.and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
        // A script's background jobs ignore SIGINT, and an interactive shell ignores SIGTERM.
        let is_heeded = |signal: &i32| !(1..=64).contains(signal) || ignored >> (signal - 1) & 1 == 0;
        match [signal, libc::SIGTERM, libc::SIGHUP].into_iter().find(is_heeded) {
            // A stopped process handles no signal until it is continued.
            Some(signal) => {
                _ = sys::kill(pid.as_raw(), signal).and_then(|()| sys::kill(pid.as_raw(), libc::SIGCONT))
            }
            None => unreachable.push(pid),
        }
    }
    let is_cleaning_up = |command: &Arc<ReaperLink>| {
        let left = command.processes();
        // While a reaper adopts orphans they can be missing from its list, so only it can say that none is left.
        command.is_alive() && (left.is_empty() || left.iter().any(|pid| !unreachable.contains(pid)))
    };
    while commands.iter().any(is_cleaning_up) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The processes of one command, wherever they have gone.
#[derive(Debug)]
pub struct Family {
    reaper_link: Arc<ReaperLink>,
    reaper: Pid,
}

impl Family {
    /// The kernel's lists of sockets and of children can miss an entry if they change during a read, so a lookup is
    /// tried this many times.
    const ATTEMPTS: usize = 3;

    /// Whether one of these processes holds the other end of `connection`. When in doubt, the answer is no.
    pub fn made(&self, connection: &TcpStream) -> bool {
        let Ok(ours) = fstat(connection) else { return false };
        let look = || {
            sockets::peer_of(&format!("/proc/{}", self.reaper), ours.st_ino).is_some_and(|theirs| {
                Proc::HOST.descendants(self.reaper).iter().any(|(pid, _)| Proc::HOST.has_socket(*pid, theirs))
            })
        };
        // A finished reaper, or its pid, may be reused for another command. So it must be alive both before and
        // after the lookup.
        self.reaper_link.is_alive() && (0..Self::ATTEMPTS).any(|_| look()) && self.reaper_link.is_alive()
    }
}

/// A reaper that waits for a command, which saves that command a fork. Dropping it ends it.
#[derive(Debug, Default)]
pub(crate) struct Idle(Mutex<Option<Waiting>>);

/// The channel to a reaper, and its pid if it has run a command before.
type Waiting = (Channel, Option<Pid>);

impl Idle {
    /// Asks init to fork a reaper while the caller prepares the first command.
    pub fn first(init: &Channel) -> Self {
        Self(Mutex::new(Self::default().or_new(init).ok().map(|channel| (channel, None))))
    }

    pub fn replace(&self, reaper: Option<Waiting>) -> Option<Waiting> {
        std::mem::replace(&mut lock(&self.0), reaper)
    }

    /// The channel to the idle reaper, or to a new one if there is none.
    fn or_new(&self, init: &Channel) -> io::Result<Channel> {
        if let Some((channel, reaper)) =
            self.replace(None).filter(|(channel, _)| !sys::hung_up(channel.as_fd()))
        {
            // An earlier command may have stopped the reaper with SIGSTOP.
            let _ = reaper.map(|reaper| sys::kill(reaper.as_raw(), libc::SIGCONT));
            return Ok(channel);
        }
        let (channel, theirs) = Channel::pair()?;
        init.send(&(), &[theirs.as_fd()]).map(|()| channel)
    }
}

/// A command in a sandbox. Its descriptor turns readable when the command has ended.
#[derive(Debug)]
pub struct Process {
    reaper_link: Arc<ReaperLink>,
    reaper: Pid,
    terminal: Option<OwnedFd>,
    exit: Mutex<Option<Exit>>,
    idle: Arc<Idle>,
    /// Set by a kill, which may still be in progress when the command ends. Such a reaper is not reused, or the
    /// kill could hit the next command.
    killed: AtomicBool,
}

impl Process {
    pub(crate) fn spawn(
        init: &Channel,
        idle: Arc<Idle>,
        command: Command,
        stdio: Stdio,
    ) -> Result<Self, SpawnError> {
        let request = SpawnRequest {
            command,
            streams: stdio.streams.each_ref().map(Option::is_some),
            terminal: stdio.terminal,
        };
        let fds: Vec<BorrowedFd<'_>> =
            stdio.streams.iter().flatten().chain(&stdio.extra).map(AsFd::as_fd).collect();
        let channel = idle.or_new(init).step("reach the sandbox")?;
        let exchange = || {
            channel.learn_senders()?;
            channel.send(&request, &fds)?;
            channel.receive::<Result<(), NotStarted>>()
        };
        let mut answer = exchange().step("start a command in the sandbox")?;
        answer.value.map_err(|failure| match failure {
            NotStarted::Folder(number) => SpawnError::Folder(io::Error::from_raw_os_error(number)),
            NotStarted::Program(number) => SpawnError::Program(io::Error::from_raw_os_error(number)),
        })?;
        let reaper =
            answer.sender.ok_or_else(|| Error::failed("the sandbox did not say who runs the command"))?;
        let reaper_link = Arc::new(ReaperLink { channel, reaper, over: AtomicBool::new(false) });
        Ok(Self {
            reaper_link,
            reaper,
            terminal: answer.fds.pop(),
            exit: Mutex::new(None),
            idle,
            killed: false.into(),
        })
    }

    pub(crate) fn reaper_link(&self) -> Arc<ReaperLink> {
        self.reaper_link.clone()
    }

    /// The command and all that it starts.
    pub fn family(&self) -> Family {
        Family { reaper_link: self.reaper_link(), reaper: self.reaper }
    }

    /// The master side of the terminal that the command was given.
    pub fn take_terminal(&mut self) -> Option<OwnedFd> {
        self.terminal.take()
    }

    /// Waits for the command to end, for ever if `timeout` is `None`.
    pub fn wait(&self, timeout: Option<Duration>) -> Option<Exit> {
        let exit = || lock(&self.exit);
        if exit().is_none() && sys::wait_readable(&[self.as_fd()], timeout).is_ok_and(|ready| !ready[0]) {
            return None;
        }
        Some(*exit().get_or_insert_with(|| match self.reaper_link.channel.receive::<Ended>() {
            Ok(mut ended) => {
                self.reaper_link.over.store(!ended.value.leftovers, Ordering::SeqCst);
                if let Some(next) = ended.fds.pop().filter(|_| !self.killed.load(Ordering::SeqCst)) {
                    self.idle.replace(Some((next.into(), Some(self.reaper))));
                }
                ended.value.exit
            }
            // The reaper was killed, and its command with it. Init then kills every other process, so the next
            // command must wait until init has collected the reaper.
            Err(_) => {
                sys::wait_briefly(|| sys::kill(self.reaper.as_raw(), 0).is_err());
                Exit::Signal(libc::SIGKILL)
            }
        }))
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: i32) {
        self.reaper_link.channel.send(&signal, &[]).or_log("signal a command");
    }

    /// Sends `signal` to all the command's processes, and kills those that outlast the grace period.
    pub fn terminate(&self, signal: i32) {
        self.killed.store(true, Ordering::SeqCst);
        terminate(std::slice::from_ref(&self.reaper_link), signal);
        self.kill();
    }

    /// Kills the command and every process that it started, wherever they have gone.
    pub fn kill(&self) {
        self.killed.store(true, Ordering::SeqCst);
        // A finished reaper, or its pid, may be reused for another command, which must not be killed.
        if self.reaper_link.is_alive() {
            tree::kill_descendants(self.reaper, |_| false);
            // A command may have stopped its reaper with SIGSTOP, and then the exit would never be reported.
            let _ = sys::kill(self.reaper.as_raw(), libc::SIGCONT);
        }
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reaper_link.channel.as_fd()
    }
}
