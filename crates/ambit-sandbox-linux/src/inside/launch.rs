//! How a reaper starts a program, or a helper of the binary's own.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::convert::Infallible;
use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use crate::{Command, Helper, sys};

/// `execvpe` keeps a path on the stack, and a copy of the argument list when it meets a bare script.
const STACK_BYTES: usize = 32 << 10;

/// Starts a program with `vfork` semantics: the child shares the reaper's memory until `exec`, which saves copying
/// it.
pub(super) fn program(
    command: &Command,
    streams: [OwnedFd; 3],
    terminal: Option<OwnedFd>,
) -> io::Result<Pid> {
    let words = command.words.iter().map(|word| CString::new(word.as_bytes()));
    let env = command
        .env
        .iter()
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let (words, env) = (words.collect::<Result<Vec<_>, _>>()?, env.collect::<Result<Vec<_>, _>>()?);
    let file = words.first().ok_or(Errno::ENOENT)?.as_ptr();
    let [words, env] = [&words, &env]
        .map(|list| list.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>());

    let become_program = || -> nix::Result<Infallible> {
        detach(&streams)?;
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if let Some(terminal) = &terminal {
            // SAFETY: this request takes no pointer.
            Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) })?;
        }
        SigSet::empty().thread_set_mask()?;
        // SAFETY: both lists end in a null pointer, and their strings outlive the call.
        unsafe { libc::execvpe(file, words.as_ptr(), env.as_ptr()) };
        Err(Errno::last())
    };
    let failure = Cell::new(None);
    let child = Box::new(|| {
        failure.set(become_program().err());
        127
    });
    let mut stack = vec![0; STACK_BYTES + size_of_val(&words[..])];
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: a reaper has one thread, so it may change its environment, in which `execvpe` looks for `PATH`.
    // That thread waits until the child has left its memory, and the child only makes system calls.
    let pid = unsafe {
        if let Some((name, path)) = command.env.iter().find(|(name, _)| name == "PATH") {
            std::env::set_var(name, path);
        }
        let pid = clone(child, &mut stack, flags, Some(libc::SIGCHLD));
        std::env::remove_var("PATH");
        pid
    }?;
    failure.get().map_or(Ok(pid), |errno| waitpid(pid, None).and(Err(errno))).map_err(Into::into)
}

pub(super) fn helper(command: &Command, streams: [OwnedFd; 3], helper: Helper) -> io::Result<Pid> {
    let run = || -> io::Result<i32> {
        detach(&streams)?;
        // SAFETY: the other descriptors belong to the reaper's frames, to which this process never returns.
        unsafe { sys::close_all_but(None) }?;
        for (name, value) in &command.env {
            // SAFETY: this process has one thread.
            unsafe { std::env::set_var(name, value) };
        }
        // SAFETY: no handler is installed. A helper is Rust code, which expects a closed pipe to give an error.
        unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
        SigSet::empty().thread_set_mask()?;
        let code = helper(&command.words);
        io::stdout().flush().map(|()| code)
    };
    // SAFETY: a reaper never starts a thread.
    Ok(unsafe { sys::fork(CloneFlags::empty(), || run().unwrap_or(126)) }?)
}

/// Gives this process a session and streams of its own.
fn detach([stdin, stdout, stderr]: &[OwnedFd; 3]) -> nix::Result<()> {
    setsid()?;
    dup2_stdin(stdin).and_then(|()| dup2_stdout(stdout)).and_then(|()| dup2_stderr(stderr))
}
