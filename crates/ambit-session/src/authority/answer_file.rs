//! The file that `--output-last-message` names.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ambit_policy::Policy;
use ambit_protocol::FileError;
use ambit_sandbox::{Guard, Host};

use crate::error::Result;
use crate::paths::short;

const ACTION: &str = "write the answer to";

/// A file that ambit writes from outside the sandbox. A symlink that a command or a commit has planted must not
/// redirect the write.
pub struct AnswerFile {
    folder: PathBuf,
    path: PathBuf,
}

impl AnswerFile {
    /// Resolves the path. Call this before the turn, so that a mistake is reported before any tokens are spent.
    pub fn new(path: &Path) -> Result<Self> {
        let place = || {
            let path = std::path::absolute(path)?;
            if path.is_dir() {
                return Err(io::Error::other("it is a folder"));
            }
            let (folder, name) =
                path.parent().zip(path.file_name()).ok_or(io::Error::other("it names no file"))?;
            let folder = folder.canonicalize()?;
            Ok(Self { path: folder.join(name), folder })
        };
        place().map_err(|cause| FileError { action: ACTION, path: path.into(), cause }.into())
    }

    /// Writes the answer, and returns a warning if that replaced a link. Call it only once every sandboxed process has
    /// ended.
    pub fn write(&self, answer: &str, policy: &Policy, host: &Host) -> Result<Option<String>> {
        let write = || {
            if self.folder.canonicalize()? != self.folder {
                return Err(io::Error::other("its folder was replaced by a link"));
            }
            let is_special = self.path.symlink_metadata().is_ok_and(|found| !found.is_file());
            // `/dev/stdout` may lead to a log, which must not be emptied.
            let is_stream = is_special && (self.path.starts_with("/dev") || self.path.starts_with("/proc"));
            let is_suspect = is_special && !is_stream && Guard::new(policy, host).may_be_written(&self.path);
            if is_suspect {
                fs::remove_file(&self.path)?;
            }
            let mut file = File::options()
                .create(true)
                .write(true)
                .append(is_stream)
                .truncate(!is_stream)
                .open(&self.path)?;
            file.write_all(answer.as_bytes())?;
            Ok(is_suspect.then(|| {
                let name = short(&self.path);
                format!("{name} was a link or a pipe that a command or a commit could have made, so the answer replaced it")
            }))
        };
        write().map_err(|cause| FileError { action: ACTION, path: self.path.clone(), cause }.into())
    }
}
