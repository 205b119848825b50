//! Reads policy files from the disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ambit_policy::{Loader, MAX_FILE_SIZE};

use crate::Host;

/// For [`Policy::load`](ambit_policy::Policy::load). A relative path starts at [`Host::cwd`].
impl Loader for Host {
    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        let path = match path.strip_prefix("~") {
            Ok(rest) => self.home().join(rest),
            Err(_) => self.cwd().join(path),
        };
        let real = path.canonicalize()?;
        read_regular(&real).map(|bytes| (real, bytes))
    }
}

/// The start of a file that is not a pipe or a device, which could block or never end.
pub fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
