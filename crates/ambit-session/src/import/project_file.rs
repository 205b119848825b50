//! A change to a file in the workspace's `.ambit` folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ambit_config::import::read_text;
use ambit_protocol::FileError;

use crate::authority::trust;
use crate::error::{Error, Result};

pub(super) struct ProjectFile {
    pub name: &'static str,
    workspace: PathBuf,
    /// `None` if the file does not exist yet.
    old: Option<String>,
    new: String,
}

impl ProjectFile {
    /// The file after `change`, or `None` if that adds nothing. A file that does not exist begins as `start`.
    pub fn changed(
        workspace: &Path,
        name: &'static str,
        start: &str,
        change: impl FnOnce(String) -> Result<String, String>,
    ) -> Result<Option<Self>, String> {
        let old = read(&workspace.join(name))?;
        let before = old.clone().unwrap_or(start.into());
        let new = change(before.clone())?;
        Ok((new != before).then(|| Self { name, workspace: workspace.into(), old, new }))
    }

    pub fn diff(&self) -> Vec<String> {
        let diff = trust::marked(self.old.as_deref().unwrap_or_default(), &self.new);
        diff.lines().filter(|line| line.starts_with(['+', '-'])).map(|line| line.trim_end().into()).collect()
    }

    /// Writes the file. Returns whether it is trusted, which it is only if nothing else was waiting for a review.
    pub fn write(&self) -> Result<bool> {
        let path = self.workspace.join(self.name);
        if read(&path).ok().as_ref() != Some(&self.old) {
            return Err(Error::Invalid(format!(
                "{} has changed meanwhile; run `ambit import` again",
                self.name
            )));
        }
        let was_trusted = trust::review(&self.workspace, false).is_ok_and(|(_, pending)| pending.is_none());
        let write = || {
            let bytes = fs::read(&path).unwrap_or_default();
            let mark = if bytes.starts_with("\u{feff}".as_bytes()) { "\u{feff}" } else { "" };
            let text = self.new.replace('\n', if bytes.contains(&b'\r') { "\r\n" } else { "\n" });
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            ambit_config::replace(&path, format!("{mark}{text}").as_bytes())?;
            // It is part of the repository, so a new one is no more private than the files beside it.
            if self.old.is_none() {
                fs::set_permissions(&path, fs::Permissions::from_mode(0o644))
            } else {
                Ok(())
            }
        };
        write().map_err(|cause| FileError { action: "write", path: path.clone(), cause })?;
        match trust::review(&self.workspace, false)?.1 {
            Some(pending) if was_trusted => pending.accept().map(|()| true),
            pending => Ok(pending.is_none()),
        }
    }
}

/// A repository could hold a link that leads the write to any of the user's files, so links are refused.
fn read(path: &Path) -> Result<Option<String>, String> {
    match path.ancestors().take(2).any(Path::is_symlink) {
        true => Err("it is behind a link".into()),
        false => read_text(path).map_err(|error| error.message),
    }
}
