//! Reads policies and other settings from the disk, within limits.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ambit_policy::{CREDENTIALS, Loader, MAX_FILE_SIZE};

use crate::host::Host;

/// A relative path starts at [`Host::cwd`].
impl Loader for Host {
    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        let (folder, rest) = path.strip_prefix("~").map_or((self.cwd(), path), |rest| (self.home(), rest));
        let path = folder.join(rest);
        read_policy(&path, Some(self.home()), Some(self.state()))
    }
}

/// The real path and the start of a policy file. `state` is `$AMBIT_HOME`.
pub fn read_policy(path: &Path, home: Option<&Path>, state: Option<&Path>) -> io::Result<(PathBuf, Vec<u8>)> {
    let real = path.canonicalize()?;
    // A parse error quotes its line, and `extends` in an untrusted policy may name any file.
    let is_in = |home: &Path, secret: &str| real.starts_with(home.join(secret.trim_start_matches("~/")));
    if home.is_some_and(|home| CREDENTIALS.iter().any(|secret| is_in(home, secret)))
        || real.starts_with("/proc")
        || real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
        || state.is_some_and(|state| {
            ["config.toml", ambit_policy::STORED_KEYS].iter().any(|name| real == state.join(name))
        })
    {
        return Err(io::Error::other("it may hold secrets, and is never read as a policy"));
    }
    // A pipe or a device could block or never end.
    if !fs::metadata(&real)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(&real)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok((real, bytes))
}

/// The start of a regular file. Anything else is not opened, since that could block.
pub fn read_start(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    path.is_file().then(|| File::open(path).ok())??.take(max_bytes).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_reads_no_secret_as_a_policy() {
        let home = tempfile::tempdir().unwrap();
        let host = Host::with_env(home.path(), [("HOME".into(), home.path().into())]).unwrap();
        for (name, is_read) in [("policy.toml", true), (".netrc", false), (".env", false)] {
            fs::write(home.path().join(name), "version = 1").unwrap();
            assert_eq!(host.read(Path::new(name)).is_ok(), is_read, "{name}");
        }
    }
}
