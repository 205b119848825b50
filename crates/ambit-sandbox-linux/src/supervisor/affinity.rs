//! Keeps a caller and the supervisor on one processor while a descriptor is handed over.
//!
//! The kernel does that for a notification and its answer, but wakes each side of a hand-over on an idle processor. In
//! a virtual machine that costs more than all the rest of an `open`.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// Gives a thread its own processors back when it is dropped.
pub(super) struct Pinned(Pid, CpuSet);

impl Pinned {
    /// Pins `caller` and this thread to the current processor. The caller must be waiting for its answer until the
    /// result is dropped, so that it never notices. A failure only costs time.
    pub fn with(caller: Pid) -> Option<[Self; 2]> {
        let (processor, mut only) = (sched_getcpu().ok()?, CpuSet::new());
        only.set(processor).ok()?;
        let pin = |thread| {
            let own = sched_getaffinity(thread).ok().filter(|own| own.is_set(processor) == Ok(true))?;
            sched_setaffinity(thread, &only).ok().map(|()| Self(thread, own))
        };
        Some([pin(caller)?, pin(Pid::from_raw(0))?])
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // This fails only if the thread has been killed.
        let _ = sched_setaffinity(self.0, &self.1);
    }
}
