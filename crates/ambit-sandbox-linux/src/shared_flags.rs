//! Flags that the monitor and its caller share, so that a rescan which would find nothing needs no message.
//!
//! Invariant: whatever a rescan would act on or report is either still an unread file event, or has raised
//! `pending`. The monitor raises that flag before it reads events, and lowers it only while the caller waits for an
//! answer.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::{read, write};

use crate::sys::is_readable;

/// One bit that two processes share.
#[derive(Debug)]
pub(crate) struct Flag(OwnedFd);

impl Flag {
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn new() -> nix::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into()))
    }

    pub fn set(&self, raised: bool) {
        // Either call fails only if the flag already has the wanted state.
        let _ = if raised { write(&self.0, &1u64.to_ne_bytes()) } else { read(&self.0, &mut [0; 8]) };
    }

    pub fn is_raised(&self) -> bool {
        is_readable(self.0.as_fd())
    }
}

#[derive(Debug)]
pub(crate) struct SharedFlags {
    /// Readable while file events are unread. A copy of the inotify descriptor would keep its watches alive; this
    /// does not.
    events: Epoll,
    /// Whether the monitor holds something for the next rescan.
    pub pending: Flag,
    /// Whether a command may be alive.
    pub busy: Flag,
}

impl SharedFlags {
    pub fn new() -> nix::Result<Self> {
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { events, pending: Flag::new()?, busy: Flag::new()? })
    }

    /// Makes the flags show the file events that wait on `source`.
    pub fn show(&self, source: BorrowedFd<'_>) -> nix::Result<()> {
        self.events.add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0))
    }

    pub fn fds(&self) -> [BorrowedFd<'_>; 3] {
        [self.events.0.as_fd(), self.pending.0.as_fd(), self.busy.0.as_fd()]
    }

    /// The caller's side of [`SharedFlags::fds`].
    pub fn adopt([events, pending, busy]: [OwnedFd; 3]) -> Self {
        Self { events: Epoll(events), pending: Flag(pending), busy: Flag(busy) }
    }

    /// Whether a rescan would find nothing.
    pub fn is_clear(&self) -> bool {
        // The order matters: an event that the monitor reads between the two checks has raised `pending` by the
        // second.
        !is_readable(self.events.0.as_fd()) && !self.pending.is_raised()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_copy_is_clear_only_without_events_and_pending_work() {
        let (flags, (mut source, mut cause)) = (SharedFlags::new().unwrap(), std::io::pipe().unwrap());
        flags.show(source.as_fd()).unwrap();
        let copy = SharedFlags::adopt(flags.fds().map(|fd| fd.try_clone_to_owned().unwrap()));
        assert!(copy.is_clear());
        cause.write_all(b"!").unwrap();
        assert!(!copy.is_clear());
        (0..2).for_each(|_| flags.pending.set(true));
        source.read_exact(&mut [0]).unwrap();
        assert!(!copy.is_clear());
        flags.pending.set(false);
        copy.busy.set(true);
        assert!(copy.is_clear() && flags.busy.is_raised());
    }
}
