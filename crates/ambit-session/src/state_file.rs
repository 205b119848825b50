//! Small JSON files of ambit's own in `$AMBIT_HOME`, each with a version.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use ambit_protocol::FileError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

/// The file's content, or the default if there is no such file.
pub fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let bytes = match fs::read(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(T::default());
        }
        bytes => bytes.map_err(|cause| FileError { action: "read", path: path.into(), cause })?,
    };
    let refuse = |why: &str| Error::Invalid(format!("cannot read {}: {why}", path.display()));
    // serde's own message could quote a key.
    let damaged = |_| refuse("it is damaged; delete it to start afresh");
    let file: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).map_err(damaged)?;
    if file.version > VERSION {
        return Err(refuse("it is from a newer ambit; upgrade to read it"));
    }
    serde_json::from_value(file.content).map_err(damaged)
}

/// Changes the file atomically, and leaves it readable by its owner only.
pub fn update<T: Serialize + DeserializeOwned + Default, R>(
    path: &Path,
    change: impl FnOnce(&mut T) -> R,
) -> Result<R> {
    let failed = |cause| FileError { action: "write", path: path.into(), cause };
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
    // The folder is locked, since the file is replaced.
    let _lock = File::open(folder).and_then(|folder| folder.lock().map(|()| folder)).map_err(failed)?;
    let mut content = read(path)?;
    let outcome = change(&mut content);
    let write = || {
        if path.exists() {
            fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        }
        let text = serde_json::to_string_pretty(&Versioned { version: VERSION, content })? + "\n";
        ambit_config::replace(path, text.as_bytes())
    };
    write().map_err(failed)?;
    Ok(outcome)
}
