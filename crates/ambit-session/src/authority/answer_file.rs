//! The file that `--output-last-message` names.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ambit_policy::Policy;
use ambit_protocol::FileError;
use ambit_sandbox::{Guard, Host};

use crate::error::Result;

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

    /// Writes the answer. Call it only once every sandboxed process has ended.
    pub fn write(&self, answer: &str, policy: &Policy, host: &Host) -> Result<()> {
        let write = || {
            if self.folder.canonicalize()? != self.folder {
                return Err(io::Error::other("its folder was replaced by a link"));
            }
            let is_device = self.path.starts_with("/dev") || self.path.starts_with("/proc");
            let is_special = !is_device && self.path.symlink_metadata().is_ok_and(|found| !found.is_file());
            if is_special && Guard::new(policy, host).may_be_written(&self.path) {
                fs::remove_file(&self.path)?;
            }
            fs::write(&self.path, answer)
        };
        write().map_err(|cause| FileError { action: ACTION, path: self.path.clone(), cause }.into())
    }
}
