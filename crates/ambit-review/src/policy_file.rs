//! A policy file that a command is about to change.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ambit_config::Config;
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::trust;
use anyhow::{Context, Result, ensure};

pub(crate) struct PolicyFile {
    pub name: String,
    /// Its real path.
    pub path: PathBuf,
    /// What it held when it was opened; `None` if there was no file.
    pub original: Option<String>,
}

impl PolicyFile {
    pub fn open(name: &str, folder: &Path) -> Result<Self> {
        let path = ambit_sandbox::real(&ambit_session::paths::from_shell(name, folder));
        let read = || {
            let (_, bytes) = files::read(&path).with_context(|| format!("cannot read {name}"))?;
            String::from_utf8(bytes).with_context(|| format!("save {name} as UTF-8"))
        };
        let original = files::is_present(&path).then(read).transpose()?;
        Ok(Self { name: name.into(), path, original })
    }

    /// Replaces the text. The user has agreed to the change, so the repository's file stays trusted if it was.
    pub fn save(&self, text: &str, config: &Config, workspace: &Path) -> Result<()> {
        let (name, path) = (&self.name, &self.path);
        ensure!(
            fs::read_to_string(path).ok() == self.original,
            "{name} changed meanwhile, and is left as it is"
        );
        // What it extends may have changed meanwhile too, and that has not been agreed to.
        let stays_trusted = name == REPOSITORY_POLICY && trust::covers_policy(config, workspace)?;
        let folder = path.parent().unwrap_or(path);
        let write = || {
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(text.as_bytes())?;
            let mode = fs::metadata(path).map(|old| old.permissions());
            draft.as_file().set_permissions(mode.unwrap_or(fs::Permissions::from_mode(0o644)))?;
            anyhow::Ok(draft.persist(path)?)
        };
        write().with_context(|| format!("cannot write {name}"))?;
        if stays_trusted {
            trust::renew_policy(workspace)?;
        }
        Ok(())
    }
}
