//! System V shared memory where there is no IPC namespace: commands reach only the segments that they made.
#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};

use ambit_sandbox_common::lock;
use nix::errno::Errno;

use super::notify::{Call, Reply};
use super::{Outcome, Supervisor};

/// The kernel knows every segment as `IPC_PRIVATE`, so the sandbox's keys never meet the host's.
#[derive(Default)]
pub(super) struct Segments {
    by_key: HashMap<libc::key_t, i32>,
    ids: HashSet<i32>,
}

fn control(id: i32, command: i32) -> nix::Result<libc::shmid_ds> {
    // SAFETY: the structure is plain data, for which all zeroes are valid.
    let mut status = unsafe { std::mem::zeroed() };
    // SAFETY: the call reads or writes one such structure.
    Errno::result(unsafe { libc::shmctl(id, command, &mut status) }).map(|_| status)
}

impl Supervisor {
    /// The kernel reuses ids, so the segment must also name the monitor as its creator.
    fn own_segment(&self, segments: &Segments, id: i32) -> nix::Result<libc::shmid_ds> {
        let status = segments.ids.contains(&id).then(|| control(id, libc::IPC_STAT).ok()).flatten();
        status.filter(|status| status.shm_cpid == self.monitor.as_raw()).ok_or(Errno::EINVAL)
    }

    pub(super) fn get_segment(&self, call: &Call) -> Outcome {
        let (key, size, flags) = (call.int(0), call.arguments[1] as usize, call.int(2));
        let segments = &mut *lock(&self.segments);
        let known =
            segments.by_key.get(&key).and_then(|&id| Some((id, self.own_segment(segments, id).ok()?)));
        let id = match known {
            Some(_) if flags & libc::IPC_CREAT != 0 && flags & libc::IPC_EXCL != 0 => {
                return Err(Errno::EEXIST);
            }
            Some((_, status)) if size > status.shm_segsz => return Err(Errno::EINVAL),
            Some((id, _)) => id,
            None if key != libc::IPC_PRIVATE && flags & libc::IPC_CREAT == 0 => return Err(Errno::ENOENT),
            // SAFETY: no pointers are passed.
            None => Errno::result(unsafe { libc::shmget(libc::IPC_PRIVATE, size, flags & !0o077 | 0o400) })?,
        };
        segments.ids.insert(id);
        segments.by_key.extend((key != libc::IPC_PRIVATE).then_some((key, id)));
        Ok(Reply::Value(id))
    }

    pub(super) fn attach_segment(&self, call: &Call) -> Outcome {
        self.own_segment(&lock(&self.segments), call.int(0)).map(|_| Reply::Continue)
    }

    pub(super) fn control_segment(&self, call: &Call) -> Outcome {
        let segments = &mut *lock(&self.segments);
        self.own_segment(segments, call.int(0))?;
        match call.int(1) {
            libc::IPC_RMID => segments.by_key.retain(|_, id| *id != call.int(0)),
            libc::IPC_STAT => {}
            // The other commands take an index for the id, or could give the segment away.
            _ => return Err(Errno::EPERM),
        }
        Ok(Reply::Continue)
    }

    /// A segment outlives its processes, so the monitor calls this when the sandbox ends.
    pub fn remove_segments(&self) {
        let segments = lock(&self.segments);
        for &id in segments.ids.iter().filter(|&&id| self.own_segment(&segments, id).is_ok()) {
            let _ = control(id, libc::IPC_RMID);
        }
    }
}
