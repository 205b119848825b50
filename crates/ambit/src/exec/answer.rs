//! The file that `--output-last-message` names.

use std::fs;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, Grant};
use anyhow::{Context, Result, ensure};

/// ambit writes this file outside the sandbox, so nothing that the model did may change where it is.
pub struct AnswerFile {
    folder: PathBuf,
    path: PathBuf,
}

impl AnswerFile {
    /// Fixes the place before the turn, when a mistake in it costs nothing.
    pub fn new(path: &Path) -> Result<Self> {
        let place = || {
            let path = std::path::absolute(path)?;
            ensure!(!path.is_dir(), "it is a folder");
            let (folder, name) = path.parent().zip(path.file_name()).context("it names no file")?;
            let folder = folder.canonicalize()?;
            Ok(Self { path: folder.join(name), folder })
        };
        place().with_context(|| format!("cannot write the answer to {}", path.display()))
    }

    /// Writes the answer. Call it only once every sandboxed process has ended.
    pub fn write(&self, answer: &str, grant: &Grant) -> Result<()> {
        let write = || {
            ensure!(self.folder.canonicalize()? == self.folder, "its folder was replaced by a link");
            let is_device = self.path.starts_with("/dev") || self.path.starts_with("/proc");
            let could_be_planted = !is_device && grant.check(Access::Write(&self.path)).is_allowed();
            if could_be_planted && self.path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
                fs::remove_file(&self.path)?;
            }
            Ok(fs::write(&self.path, answer)?)
        };
        write().with_context(|| format!("cannot write the answer to {}", self.path.display()))
    }
}
