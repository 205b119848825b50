//! Opens a named pipe for a caller, which waits for the other end.
//!
//! The kernel counts a waiting `open` as an end of the pipe. One that outlived its caller would give the next reader an
//! empty stream, or swallow what the next writer sends.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::Supervisor;
use super::notify::Call;

/// How often a waiting `open` checks that its caller is still there.
const CHECK_EVERY: Duration = Duration::from_millis(2);

extern "C" fn interrupt(_: libc::c_int) {}

impl Supervisor {
    /// `open` opens the pipe with the flags that it is given.
    pub(super) fn open_fifo(
        &self,
        call: &Call,
        flags: OFlag,
        open: impl Fn(OFlag) -> nix::Result<OwnedFd>,
    ) -> nix::Result<OwnedFd> {
        match flags & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK) {
            // Without waiting, this fails until there is a reader, and so never counts as a writer too early.
            OFlag::O_WRONLY => loop {
                self.confirm(call)?;
                match open(flags | OFlag::O_NONBLOCK) {
                    Err(Errno::ENXIO) => thread::sleep(CHECK_EVERY),
                    opened => return opened.and_then(|fd| fcntl(&fd, FcntlArg::F_SETFL(flags)).map(|_| fd)),
                }
            },
            OFlag::O_RDONLY => self.while_awaited(call, || open(flags)),
            _ => open(flags),
        }
    }

    /// Makes a blocking system call, and interrupts it if the caller goes away.
    fn while_awaited<T>(&self, call: &Call, block: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        let action = SigAction::new(SigHandler::Handler(interrupt), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing, and the monitor has no other use for this signal.
        unsafe { sigaction(Signal::SIGURG, &action) }?;
        // SAFETY: this call has no precondition.
        let (blocked, (done, is_done)) = (unsafe { libc::pthread_self() }, channel::<()>());
        thread::scope(|scope| {
            let watch = move || {
                while is_done.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                    if self.confirm(call).is_err() {
                        // SAFETY: that thread lives until this scope has ended.
                        unsafe { libc::pthread_kill(blocked, libc::SIGURG) };
                    }
                }
            };
            let _done = done;
            thread::Builder::new().spawn_scoped(scope, watch).map_err(|_| Errno::EAGAIN)?;
            SigSet::from(Signal::SIGURG).thread_unblock().and_then(|()| block())
        })
    }
}
