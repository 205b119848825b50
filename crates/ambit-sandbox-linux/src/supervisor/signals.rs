//! Keeps signals, and other calls that name a process, inside the sandbox.

use nix::errno::Errno;
use nix::unistd::Pid;

use super::notify::{Call, Reply};
use super::{Outcome, Supervisor};
use crate::sys;
use crate::tree::Proc;

impl Supervisor {
    pub(super) fn is_inside(&self, pid: Pid) -> bool {
        Proc::HERE.depth_below(self.monitor, pid).is_some()
    }

    /// Lets a call through if `target` is the caller (0), or a process or group (negative) of a command.
    pub(super) fn check_target(&self, target: i32) -> Outcome {
        let pid = Pid::from_raw(target.wrapping_abs());
        let allowed = match target {
            0 => true,
            // Init's direct children are the reapers, which commands must not signal.
            1.. => Proc::HERE.depth_below(self.init, pid).is_some_and(|depth| depth > 1),
            _ => {
                pid != self.init
                    && Proc::HERE.descendants(self.init).iter().any(|(_, stat)| stat.group == pid)
            }
        };
        match allowed {
            true => Ok(Reply::Continue),
            false if target > 0 && Proc::HERE.stat(pid).is_some() => Err(Errno::EPERM),
            false => Err(Errno::ESRCH),
        }
    }

    pub(super) fn kill(&self, call: &Call) -> Outcome {
        if call.int(0) != -1 {
            return self.check_target(call.int(0));
        }
        // A target of -1 means every process that the caller may signal, which here is those of the sandbox.
        let sender = call.process()?;
        for (pid, stat) in Proc::HERE.descendants(self.init) {
            if pid != sender && (stat.parent != self.init || sender == self.init) {
                let _ = sys::kill(pid.as_raw(), call.int(1));
            }
        }
        Ok(Reply::Done)
    }
}
