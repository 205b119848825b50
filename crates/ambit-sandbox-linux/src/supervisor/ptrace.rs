//! Lets a debugger trace the processes of its own command, and no others.
//!
//! Landlock already keeps it inside the sandbox. But init and the reapers are inside too, and so are the commands of
//! other calls, whose connections the user may have approved.

use ambit_sandbox_common::lock;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::notify::{Call, Reply};
use super::{Outcome, Supervisor};
use crate::Tier;
use crate::tree::Proc;

impl Supervisor {
    /// Lets a call through if the thread `target`, as the caller numbers it, belongs to the caller's command.
    pub(super) fn check_tracee(&self, call: &Call, target: i32) -> Outcome {
        let reaper = self.reaper_of(call.thread).ok_or(Errno::EPERM)?;
        let is_own = match self.tier {
            Tier::Landlock => self.reaper_of(Pid::from_raw(target)) == Some(reaper),
            Tier::Namespaces => {
                let processes = Proc::HERE.descendants(reaper).into_iter();
                let mut threads = processes.flat_map(|(pid, _)| Proc::HERE.threads(pid));
                threads.any(|thread| Proc::HERE.innermost_id(thread) == Some(target))
            }
        };
        is_own.then_some(()).ok_or(Errno::EPERM)?;
        self.check_program(call, Pid::from_raw(target)).map(|()| Reply::Continue)
    }

    /// Handles any request, on the tier where the tracee may have become a program that commands cannot read.
    pub(super) fn trace(&self, call: &Call) -> Outcome {
        let (starts, tracee) =
            ([libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE], Pid::from_raw(call.int(1)));
        if starts.iter().any(|request| call.int(0) == *request as i32) {
            return self.start_trace(call);
        }
        let is_unchecked = lock(&self.unchecked).contains(&tracee);
        is_unchecked.then(|| self.check_program(call, tracee)).transpose().map(|_| Reply::Continue)
    }

    pub(super) fn start_trace(&self, call: &Call) -> Outcome {
        if call.int(0) != libc::PTRACE_TRACEME as i32 {
            return self.check_tracee(call, call.int(1));
        }
        // That makes the caller's parent its tracer, and a reaper would take each stop for the command's end.
        let parent = Proc::HERE.stat(call.thread).ok_or(Errno::ESRCH)?.parent;
        self.reaper_of(parent).map(|_| Reply::Continue).ok_or(Errno::EPERM)
    }

    /// `None` unless `pid` belongs to a command.
    fn reaper_of(&self, pid: Pid) -> Option<Pid> {
        let parent_of = |pid: &Pid| Proc::HERE.stat(*pid).map(|stat| stat.parent);
        std::iter::successors(parent_of(&pid), parent_of).find(|above| parent_of(above) == Some(self.init))
    }
}
