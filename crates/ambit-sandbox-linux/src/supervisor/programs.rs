//! Keeps commands from running a program that they may not read, on the landlock tier.
//!
//! Landlock lets them run all of a granted folder, and all of `/tmp`. The supervisor cannot carry out an `exec`, and a
//! command can change the path after the check, or name the file as an interpreter. So what the process has mapped is
//! checked too: before its next supervised call, such as its loader's first `open`, and before anyone reads its memory.

use std::fs;

use ambit_sandbox_common::lock;
use ambit_sandbox_common::secret_files::View;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::stat;
use nix::unistd::Pid;

use super::notify::{Call, Reply};
use super::resolve::{Name, Resolved};
use super::{Outcome, Supervisor};
use crate::tree::Proc;
use crate::{Notice, Tier, sys};

impl Supervisor {
    pub(super) fn execute(&self, call: &Call, name: Name, flags: i32) -> Outcome {
        // A masked script may run, since its interpreter reads the masked copy.
        let place = self.resolve(call, name, flags).ok();
        if let Some(place) = place.filter(|place| !matches!(self.authorizer.view(place), View::Masked(_))) {
            self.allow_program(&place)?;
        }
        lock(&self.unchecked).insert(call.process()?);
        Ok(Reply::Continue)
    }

    /// Checks the caller's program, if it has begun an `exec` since that was last done.
    pub(super) fn check_own_program(&self, call: &Call) -> nix::Result<()> {
        if lock(&self.unchecked).contains(&call.thread) {
            self.check_program(call, call.thread)?;
            // Another thread could be in the middle of that `exec`.
            if Proc::HERE.stat(call.thread).is_some_and(|stat| stat.threads == 1) {
                lock(&self.unchecked).remove(&call.thread);
            }
        }
        Ok(())
    }

    /// Kills `process` if it has mapped a program that commands may not read.
    pub(super) fn check_program(&self, call: &Call, process: Pid) -> nix::Result<()> {
        if self.tier != Tier::Landlock || !self.is_inside(process) {
            return Ok(());
        }
        let maps = fs::read(format!("{process}/maps")).unwrap_or_default();
        for line in maps.split(|byte| *byte == b'\n') {
            let is_code =
                line.split(|byte| *byte == b' ').nth(1).is_some_and(|rights| rights.contains(&b'x'));
            let start = line.iter().position(|byte| *byte == b'/').filter(|_| is_code);
            if let Some(place) =
                start.and_then(|at| self.resolve_text(call, libc::AT_FDCWD, &line[at..], false).ok())
            {
                self.allow_program(&place).inspect_err(|_| _ = kill(process, Signal::SIGKILL))?;
            }
        }
        Ok(())
    }

    fn allow_program(&self, place: &Resolved) -> nix::Result<()> {
        // Helpers are copies of this process, and so is each command until its `exec` succeeds.
        let is_ambit =
            || stat("self/exe").is_ok_and(|own| place.stat().map(sys::id_of) == Some(sys::id_of(&own)));
        if !place.is(libc::S_IFREG) || place.is_anonymous() || self.authorizer.may_read(place) || is_ambit() {
            return Ok(());
        }
        self.notices.push_refusal(Notice::RefusedRead(place.path.clone()));
        Err(Errno::EACCES)
    }
}
