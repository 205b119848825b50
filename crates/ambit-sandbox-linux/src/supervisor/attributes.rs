//! Changing a file's mode, owner, times and extended attributes for a caller.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, chown};

use super::notify::{Call, Reply};
use super::resolve::Name;
use super::{Outcome, Supervisor};

/// How a call spells its two times.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(super) enum TimeUnit {
    Seconds,
    Micros,
    Nanos,
}

/// In each method, `at` is the index of the first argument after the file's name.
impl Supervisor {
    /// Runs `change` on a path that leads to the named file, if the caller may change its permissions.
    fn change(
        &self,
        call: &Call,
        name: Name,
        flags: i32,
        change: impl FnOnce(PathBuf) -> nix::Result<()>,
    ) -> Outcome {
        let place = self.resolve(call, name, flags)?;
        self.allow_attributes(&place)?;
        change(self.unshare_to_change(place)?.link()?).map(|()| Reply::Done)
    }

    pub(super) fn set_mode(&self, call: &Call, name: Name, flags: i32, at: usize) -> Outcome {
        let mode = Mode::from_bits_truncate(call.int(at) as u32);
        let place = self.resolve(call, name, flags)?;
        if let Some(diverted) =
            (!place.nameless).then(|| self.divert_mode(&place.path, call.int(at))).flatten()
        {
            return diverted;
        }
        self.allow_attributes(&place)?;
        // Package managers set the mode of each program that they link, which seldom changes it.
        let is_new = place.stat().is_some_and(|file| file.st_mode & 0o7777 != mode.bits());
        let place = if is_new { self.unshare_to_change(place)? } else { place };
        fchmodat(AT_FDCWD, &place.link()?, mode, FchmodatFlags::FollowSymlink).map(|()| Reply::Done)
    }

    pub(super) fn set_owner(&self, call: &Call, name: Name, flags: i32, at: usize) -> Outcome {
        let [user, group] =
            [at, at + 1].map(|index| Some(call.int(index) as u32).filter(|&id| id != u32::MAX));
        self.change(call, name, flags, |file| chown(&file, user.map(Uid::from_raw), group.map(Gid::from_raw)))
    }

    pub(super) fn set_times(
        &self,
        call: &Call,
        name: Name,
        flags: i32,
        at: usize,
        unit: TimeUnit,
    ) -> Outcome {
        let words = |count: usize| -> nix::Result<Vec<i64>> {
            Ok(call
                .bytes(at, 8 * count)?
                .as_chunks()
                .0
                .iter()
                .map(|word| i64::from_ne_bytes(*word))
                .collect())
        };
        let times: Vec<TimeSpec> = match unit {
            _ if call.arguments[at] == 0 => vec![TimeSpec::UTIME_NOW; 2],
            TimeUnit::Seconds => words(2)?.into_iter().map(|seconds| TimeSpec::new(seconds, 0)).collect(),
            TimeUnit::Micros => {
                words(4)?.chunks(2).map(|time| TimeSpec::new(time[0], time[1].saturating_mul(1000))).collect()
            }
            TimeUnit::Nanos => words(4)?.chunks(2).map(|time| TimeSpec::new(time[0], time[1])).collect(),
        };
        let place = self.resolve(call, name, flags)?;
        // Scripts `touch` a log that may be `/dev/null`. The device is the host's, so its times stay as they are.
        if call.arguments[at] == 0 && place.is(libc::S_IFCHR) && self.authorizer.may_write(&place) {
            return Ok(Reply::Done);
        }
        // A shared file is not copied for its times, because git sets those of a whole pack to keep it from pruning.
        self.allow_attributes(&place)?;
        utimensat(AT_FDCWD, &place.link()?, &times[0], &times[1], UtimensatFlags::FollowSymlink)
            .map(|()| Reply::Done)
    }

    pub(super) fn set_attribute(&self, call: &Call, name: Name, flags: i32) -> Outcome {
        const MAX_VALUE: u64 = 64 << 10;
        if call.arguments[3] > MAX_VALUE {
            return Err(Errno::E2BIG);
        }
        let (key, value) = (c_string(call.string(1)?)?, call.bytes(2, call.arguments[3] as usize)?);
        self.change(call, name, flags, |file| {
            let file = c_string(file.into_os_string().into_vec())?;
            // SAFETY: the kernel reads two C strings and the stated bytes of `value`, which outlive the call.
            Errno::result(unsafe {
                libc::setxattr(file.as_ptr(), key.as_ptr(), value.as_ptr().cast(), value.len(), call.int(4))
            })
            .map(drop)
        })
    }

    pub(super) fn remove_attribute(&self, call: &Call, name: Name, flags: i32) -> Outcome {
        let key = c_string(call.string(1)?)?;
        self.change(call, name, flags, |file| {
            let file = c_string(file.into_os_string().into_vec())?;
            // SAFETY: the kernel reads two C strings, which outlive the call.
            Errno::result(unsafe { libc::removexattr(file.as_ptr(), key.as_ptr()) }).map(drop)
        })
    }
}

fn c_string(bytes: Vec<u8>) -> nix::Result<CString> {
    CString::new(bytes).map_err(|_| Errno::EINVAL)
}
