//! The files that are mounted in the place of the host's: masked copies, and the sandbox's own settings.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use ambit_sandbox_common::lock;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::sys;

/// A writable descriptor for the directory of copies. Commands see those files only through read-only mounts.
pub(crate) struct Copies {
    pub folder: OwnedFd,
    turn: Mutex<()>,
}

impl Copies {
    pub fn new(folder: OwnedFd) -> Self {
        Self { folder, turn: Mutex::default() }
    }

    /// Hold this lock from reading a real file until its copy is written, or an older text could overwrite a newer
    /// one.
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        lock(&self.turn)
    }

    /// Writes the copy for `path`, and returns its name in the store. A path keeps its file, so the new text
    /// shows at once wherever the old one is mounted.
    pub fn write(&self, path: &Path, text: &str) -> io::Result<CString> {
        let name = CString::new(crate::scanner::copy_name(path))?;
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_CLOEXEC;
        let mut file =
            File::from(openat(&self.folder, name.as_c_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        let mut old = Vec::new();
        file.read_to_end(&mut old)?;
        if old != text.as_bytes() {
            sys::overwrite(&file, text.as_bytes(), old.len())?;
        }
        Ok(name)
    }
}
