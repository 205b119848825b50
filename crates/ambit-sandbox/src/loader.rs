//! Reads policy files from the disk.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ambit_policy::{Loader, MAX_FILE_SIZE, Policy};

use crate::{Error, Host};

/// Loads a built-in policy by its name, or a file by its path.
pub fn load_policy(name: &str, host: &Host) -> Result<Policy, Error> {
    Ok(Policy::load(name, host)?)
}

impl Loader for Host {
    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        let path = match path.strip_prefix("~") {
            Ok(rest) => self.home().join(rest),
            Err(_) => self.cwd().join(path),
        };
        let real = path.canonicalize()?;
        // Opening a pipe would wait for ever.
        if !real.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(&real)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
        Ok((real, bytes))
    }
}
