//! A minder: starts one command, adopts its orphans and reports how it ended.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::openpty;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::fstat;
use nix::unistd::{Pid, chdir, dup2_raw, dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use crate::channel::Channel;
use crate::messages::{Ended, NotStarted, Order};
use crate::{Command, EXTRA_FD, Exit, Helper, sys};

pub(super) fn main(caller: &Channel, helper: Helper) -> i32 {
    i32::from(mind(caller, helper).is_err())
}

fn mind(caller: &Channel, helper: Helper) -> io::Result<()> {
    // SAFETY: the other descriptors belong to init's frames, to which this process never returns.
    unsafe { sys::close_all_but(Some(caller.as_fd())) }?;
    prctl::set_child_subreaper(true)?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let children = super::watch_children()?;

    let order = caller.receive::<Order>()?;
    let started = start(&order.value, order.fds, helper);
    let terminal: Vec<_> = started.iter().flat_map(|(_, terminal)| terminal).map(AsFd::as_fd).collect();
    caller.send(&started.as_ref().map(drop), &terminal)?;
    let Ok(command) = started.map(|(command, _)| command) else { return Ok(()) };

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
        if let Some(exit) = exit {
            let _ = caller.send(&Ended { exit, leftovers }, &[]);
        }
        if !leftovers {
            return Ok(());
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
fn start(order: &Order, fds: Vec<OwnedFd>, helper: Helper) -> Result<(Pid, Option<OwnedFd>), NotStarted> {
    chdir(&order.command.cwd).map_err(|errno| NotStarted::Folder(errno as i32))?;
    let launch = || -> io::Result<_> {
        let (master, terminal) = order.terminal.map(open_terminal).transpose()?.unzip();
        let mut fds = fds.into_iter();
        let mut stream = |index: usize| match (order.streams[index].then(|| fds.next()).flatten(), &terminal)
        {
            (Some(given), _) if !is_null(&given) => Ok(given),
            (None, Some(terminal)) => terminal.try_clone(),
            // Our own streams are the sandbox's `/dev/null`. The caller's lies on the host's mounts.
            _ if index == 0 => io::stdin().as_fd().try_clone_to_owned(),
            _ => io::stdout().as_fd().try_clone_to_owned(),
        };
        let streams = [stream(0)?, stream(1)?, stream(2)?];
        // SAFETY: a minder has few descriptors, so nothing owns those numbers yet.
        let place = |(fd, number)| unsafe { dup2_raw(fd, number) };
        let _extra = fds.zip(EXTRA_FD..).map(place).collect::<Result<Vec<_>, _>>()?;
        let pid = if order.command.helper {
            // SAFETY: a minder never starts a thread.
            unsafe {
                sys::fork(CloneFlags::empty(), || run_helper(&order.command, streams, helper).unwrap_or(126))
            }?
        } else {
            run_program(&order.command, streams, terminal)?
        };
        Ok((pid, master))
    };
    launch().map_err(|error| NotStarted::Program(sys::errno(&error) as i32))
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

fn run_program(
    command: &Command,
    [stdin, stdout, stderr]: [OwnedFd; 3],
    terminal: Option<OwnedFd>,
) -> io::Result<Pid> {
    let (program, arguments) = command.words.split_first().ok_or(Errno::ENOENT)?;
    let mut child = std::process::Command::new(program);
    child
        .args(arguments)
        .env_clear()
        .envs(command.env.iter().cloned())
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    let detach = move || {
        setsid()?;
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if let Some(terminal) = &terminal {
            // SAFETY: this request takes no pointer.
            Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) })?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    let spawned = unsafe { child.pre_exec(detach) }.spawn()?;
    Ok(Pid::from_raw(spawned.id() as i32))
}

fn run_helper(command: &Command, [stdin, stdout, stderr]: [OwnedFd; 3], helper: Helper) -> io::Result<i32> {
    setsid()?;
    dup2_stdin(stdin).and_then(|()| dup2_stdout(stdout)).and_then(|()| dup2_stderr(stderr))?;
    // SAFETY: the other descriptors belong to the minder's frames, to which this process never returns.
    unsafe { sys::close_all_but(None) }?;
    for (name, value) in &command.env {
        // SAFETY: this process has one thread.
        unsafe { std::env::set_var(name, value) };
    }
    SigSet::empty().thread_set_mask()?;
    let code = helper(&command.words);
    io::stdout().flush()?;
    Ok(code)
}
