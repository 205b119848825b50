//! A reaper: starts a command, adopts its orphans and reports how it ended.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::openpty;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use nix::sys::stat::fstat;
use nix::unistd::{Pid, chdir, dup2_raw};

use super::launch;
use crate::channel::Channel;
use crate::messages::{Ended, NotStarted, SpawnRequest};
use crate::{EXTRA_FD, Exit, Helper, sys};

pub(super) fn main(caller: Channel, helper: Helper) -> i32 {
    i32::from(serve(caller, helper).is_err())
}

fn serve(mut caller: Channel, helper: Helper) -> io::Result<()> {
    // SAFETY: the other descriptors belong to init's frames, to which this process never returns.
    unsafe { sys::close_all_but(Some(caller.as_fd())) }?;
    prctl::set_child_subreaper(true)?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let children = super::watch_children()?;
    while let Some(next) = run_command(&caller, &children, helper)? {
        caller = next;
    }
    Ok(())
}

/// Runs one command to its end. If it leaves no process behind, returns the channel on which the next command will
/// arrive.
fn run_command(caller: &Channel, children: &SignalFd, helper: Helper) -> io::Result<Option<Channel>> {
    let request = caller.receive::<SpawnRequest>()?;
    let started = start(&request.value, request.fds, helper);
    let terminal: Vec<_> = started.iter().flat_map(|(_, terminal)| terminal).map(AsFd::as_fd).collect();
    caller.send(&started.as_ref().map(drop), &terminal)?;
    let Ok(command) = started.map(|(command, _)| command) else { return Ok(None) };
    // The reaper leaves the command's directory, so that it does not keep a mount or a deleted directory busy.
    chdir("/")?;

    let mut listening = true;
    loop {
        let fds = [children.as_fd(), caller.as_fd()];
        let ready = sys::wait_readable(&fds[..1 + usize::from(listening)], None)?;
        if ready.get(1) == Some(&true) {
            match caller.receive::<i32>() {
                Ok(signal) => drop(sys::kill(-command.as_raw(), signal.value)),
                Err(_) => listening = false,
            }
        }
        children.read_signal()?;
        let mut exit = None;
        let leftovers = loop {
            match sys::reap(false) {
                Ok(Some((pid, status))) if pid == command => exit = Some(exit_of(status)),
                Ok(Some(_)) => {}
                result => break result.is_ok(),
            }
        };
        let (next, theirs) = exit.filter(|_| !leftovers).and_then(|_| Channel::pair().ok()).unzip();
        if let Some(exit) = exit {
            let _ = caller.send(&Ended { exit, leftovers }, theirs.as_ref().map(AsFd::as_fd).as_slice());
        }
        if !leftovers {
            return Ok(next);
        }
    }
}

fn exit_of(status: i32) -> Exit {
    if libc::WIFEXITED(status) {
        Exit::Code(libc::WEXITSTATUS(status))
    } else {
        Exit::Signal(libc::WTERMSIG(status))
    }
}

/// Returns the command's pid, which is also its process group's, and the master of its terminal.
fn start(
    request: &SpawnRequest,
    fds: Vec<OwnedFd>,
    helper: Helper,
) -> Result<(Pid, Option<OwnedFd>), NotStarted> {
    chdir(&request.command.cwd).map_err(|errno| NotStarted::Folder(errno as i32))?;
    let attempt = || -> io::Result<_> {
        let (master, terminal) = request.terminal.map(open_terminal).transpose()?.unzip();
        let mut fds = fds.into_iter();
        let mut stream =
            |index: usize| match (request.streams[index].then(|| fds.next()).flatten(), &terminal) {
                (Some(given), _) if !is_null(&given) => Ok(given),
                (None, Some(terminal)) => terminal.try_clone(),
                // The sandbox's own `/dev/null` is used, because through the caller's, root could change the mode of
                // the host's device.
                _ if index == 0 => io::stdin().as_fd().try_clone_to_owned(),
                _ => io::stdout().as_fd().try_clone_to_owned(),
            };
        let streams = [stream(0)?, stream(1)?, stream(2)?];
        // SAFETY: a reaper has few descriptors, so nothing owns those numbers yet.
        let place = |(fd, number)| unsafe { dup2_raw(fd, number) };
        let _extra = fds.zip(EXTRA_FD..).map(place).collect::<Result<Vec<_>, _>>()?;
        let pid = match request.command.helper {
            true => launch::helper(&request.command, streams, helper),
            false => launch::program(&request.command, streams, terminal),
        };
        Ok((pid?, master))
    };
    attempt().map_err(|error| NotStarted::Program(sys::errno(&error) as i32))
}

fn is_null(fd: &OwnedFd) -> bool {
    fstat(fd).is_ok_and(|stat| sys::is_type(&stat, libc::S_IFCHR) && stat.st_rdev == libc::makedev(1, 3))
}

fn open_terminal(size: (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let pair = openpty(None, None)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    sys::resize_terminal(&pair.master, size)?;
    Ok((pair.master, pair.slave))
}
