//! Lets `cp` copy a masked file, on the landlock tier.
//!
//! `stat` shows the real file there, and `cp` skips a file whose descriptor is for another inode. So it gets the masked
//! copy as the one descriptor whose `fstat` the filter catches, and is told the real file's inode.

use std::os::fd::OwnedFd;

use ambit_sandbox_common::lock;
use nix::sys::stat::{FileStat, fstat};

use super::notify::{Call, Reply};
use super::resolve::Resolved;
use super::{Outcome, Supervisor};
use crate::inside::DRAFT_FD;
use crate::tree::Proc;

/// The programs that compare the two. Any program can take such a name, and learns only what `stat` tells it.
const COMPARING: [&str; 2] = ["cp", "install"];

impl Supervisor {
    /// Hands the caller the masked `copy` of the file at `place`.
    pub(super) fn hand_over_copy(
        &self,
        call: &Call,
        place: &Resolved,
        fd: OwnedFd,
        close_on_exec: bool,
    ) -> Outcome {
        let compares =
            Proc::HERE.read(call.thread, "comm").is_some_and(|name| COMPARING.contains(&name.trim_end()));
        let is_free = || std::fs::symlink_metadata(call.link_to(DRAFT_FD)).is_err();
        let Some(mut status) = place.stat().copied().filter(|_| compares && is_free()) else {
            return Ok(Reply::File { fd, close_on_exec });
        };
        let FileStat { st_size, st_blocks, .. } = fstat(&fd)?;
        (status.st_size, status.st_blocks) = (st_size, st_blocks);
        lock(&self.masked_statuses).insert(call.thread, status);
        Ok(Reply::Draft { fd, close_on_exec })
    }

    /// Answers the first call on such a descriptor if it asks for the status. Returns `None` for any other descriptor.
    pub(super) fn show_masked_status(&self, call: &Call) -> Option<Outcome> {
        let status = lock(&self.masked_statuses).remove(&call.thread)?;
        let argument = match call.number {
            libc::SYS_fstat => 1,
            libc::SYS_newfstatat => 2,
            _ => return Some(Ok(Reply::Continue)),
        };
        Some(self.confirm(call).and_then(|()| call.write_status(argument, &status)).map(|()| Reply::Done))
    }
}
