//! The standard streams of `ambit run`, which commands may open again, as writing to `/dev/stdout` does.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::{FileStat, Mode, fstat};

use crate::sys::{self, FileId};

/// Each stream's file, how it is open, and an `O_PATH` descriptor, which keeps no pipe from closing.
pub(super) struct Streams(Vec<(FileId, OFlag, OwnedFd)>);

impl Streams {
    pub fn new(stdio: &[OwnedFd]) -> Self {
        let describe = |fd: &OwnedFd| {
            let flags = OFlag::from_bits_truncate(fcntl(fd, FcntlArg::F_GETFL).ok()?);
            let stat = fstat(fd).ok().filter(|stat| !sys::is_type(stat, libc::S_IFDIR))?;
            let link = format!("/proc/self/fd/{}", fd.as_raw_fd());
            let file = open(link.as_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
            Some((sys::id_of(&stat), flags & OFlag::O_ACCMODE, file))
        };
        Self(stdio.iter().filter_map(describe).collect())
    }

    /// The stream that is this `file`, if it is open for at least this `access`. A truncating open is `writable` too.
    pub fn find(&self, file: &FileStat, access: OFlag, writable: bool) -> Option<&OwnedFd> {
        let allows =
            |mode: OFlag| mode == OFlag::O_RDWR || mode == access && writable == (access == OFlag::O_WRONLY);
        self.0.iter().find(|(id, mode, _)| *id == sys::id_of(file) && allows(*mode)).map(|(.., file)| file)
    }
}
