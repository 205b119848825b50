//! Applies a caller's umask to the files that the supervisor makes for it.

use ambit_sandbox_common::lock;
use nix::errno::Errno;
use nix::sys::stat::Mode;

use super::notify::{Call, Reply};
use super::resolve::Resolved;
use super::{Outcome, Supervisor};
use crate::tree::Proc;

impl Supervisor {
    /// The mode with which to make a file at `place`. In a folder with a default ACL, that replaces the umask.
    pub(super) fn new_mode(&self, call: &Call, place: &Resolved, mode: i32) -> nix::Result<Mode> {
        if place.path.parent().is_some_and(crate::sys::has_default_acl) {
            return Ok(Mode::from_bits_truncate(mode as u32));
        }
        self.masked(call, mode as u32)
    }

    /// `mode` without the bits of the caller's umask.
    pub(super) fn masked(&self, call: &Call, mode: u32) -> nix::Result<Mode> {
        // Reading the mask costs more than making the file, so the latest caller's is kept until it sets another.
        let mut latest = lock(&self.latest_umask);
        let mask = match *latest {
            Some((thread, mask)) if thread == call.thread => mask,
            _ => {
                let status = Proc::HERE.read(call.thread, "status").ok_or(Errno::ESRCH)?;
                let field = |label| status.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
                let mask = field("Umask:").and_then(|mask| u32::from_str_radix(mask, 8).ok());
                let mask = mask.ok_or(Errno::ESRCH)?;
                // Another thread may have been let into `umask` and not have changed it yet.
                *latest = (field("Threads:") == Some("1")).then_some((call.thread, mask));
                mask
            }
        };
        Ok(Mode::from_bits_truncate(mode & !mask))
    }

    pub(super) fn forget_umask(&self) -> Outcome {
        *lock(&self.latest_umask) = None;
        Ok(Reply::Continue)
    }
}
