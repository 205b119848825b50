//! This program, in a form that a command can run whatever its policy grants.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::EXTRA_FD;

/// A sealed copy in memory: it lies under no path, and nobody can change it.
#[derive(Debug)]
pub struct OwnProgram(File);

impl OwnProgram {
    /// Makes the copy. It needs nothing of the run's folder.
    pub fn new(_scratch: &Path) -> io::Result<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        // From Linux 6.3, a sysctl can demand MFD_EXEC for an executable memfd. Older kernels reject the flag.
        let executable = flags | MFdFlags::from_bits_retain(libc::MFD_EXEC);
        let mut copy =
            File::from(memfd_create(c"ambit", executable).or_else(|_| memfd_create(c"ambit", flags))?);
        io::copy(&mut File::open("/proc/self/exe")?, &mut copy)?;
        let seals =
            SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
        fcntl(&copy, FcntlArg::F_ADD_SEALS(seals))?;
        Ok(Self(copy))
    }

    /// The path to run, and the descriptor that a command must inherit for it, as its second extra one.
    pub fn for_call(&self) -> io::Result<(String, Option<OwnedFd>)> {
        Ok((format!("/proc/self/fd/{}", EXTRA_FD + 1), Some(self.0.try_clone()?.into())))
    }
}
