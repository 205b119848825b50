//! The run's own folder, which holds `$TMP`.

use std::fs::DirBuilder;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ambit_host::real;

use crate::error::Error;
use crate::host::Host;

/// Makes the run's own folder. `/var/tmp` comes first: it is on a disk, and no sandbox replaces it.
pub(crate) fn new_scratch(host: &Host) -> Result<PathBuf, Error> {
    let name = format!("ambit-{:012x}", RandomState::new().hash_one(std::process::id()) >> 16);
    let places = [Some("/var/tmp".into()), host.path_var("TMPDIR"), Some("/tmp".into())];
    let mut attempts = places.into_iter().flatten().map(|place: PathBuf| real(&place).join(&name));
    attempts
        .find(|scratch| !scratch.starts_with(host.workspace()) && make_scratch(scratch).is_ok())
        .ok_or_else(|| Error::Host("cannot make a folder for $TMP in /var/tmp, $TMPDIR or /tmp: set TMPDIR to a writable folder outside the workspace".into()))
}

pub(crate) fn make_scratch(scratch: &Path) -> io::Result<()> {
    [scratch.into(), scratch.join("tmp"), scratch.join("shm")]
        .iter()
        .try_for_each(|folder: &PathBuf| DirBuilder::new().mode(0o700).create(folder))
}
