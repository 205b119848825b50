//! What is remembered of a server between runs: small JSON files under `$AMBIT_HOME/mcp`.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::names;

const VERSION: u64 = 1;

#[derive(Clone)]
pub(crate) struct File(PathBuf);

impl File {
    pub fn tools(state: &Path, server: &str) -> Self {
        Self::new(state, server, "tools")
    }

    pub fn login(state: &Path, server: &str) -> Self {
        Self::new(state, server, "login")
    }

    fn new(state: &Path, server: &str, kind: &str) -> Self {
        Self(state.join(format!("mcp/{}.{kind}.json", names::file_stem(server))))
    }

    fn fault(&self, verb: &str, cause: impl std::fmt::Display) -> String {
        format!("cannot {verb} {}: {cause}", self.0.display())
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, String> {
        let bytes = match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| self.fault("read", error))?,
        };
        // serde's own message could quote a token.
        let damaged = |_| self.fault("read", "it is damaged; delete it to start afresh");
        let document: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if document["version"].as_u64().is_some_and(|version| version > VERSION) {
            return Err(self.fault("read", "it is from a newer ambit"));
        }
        serde_json::from_value(document).map(Some).map_err(damaged)
    }

    /// Replaces the file atomically. Only its owner can read it.
    pub fn write(&self, content: &impl Serialize) -> Result<(), String> {
        let write = || -> io::Result<()> {
            let mut document = serde_json::to_value(content)?;
            document["version"] = VERSION.into();
            let folder = self.0.parent().unwrap_or(&self.0);
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(format!("{document:#}\n").as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(&self.0)?;
            Ok(())
        };
        write().map_err(|error| self.fault("write", error))
    }

    /// Waits until no other process holds this file's lock, and holds it until the result is dropped.
    pub fn lock(&self) -> io::Result<fs::File> {
        let file = fs::File::create(self.0.with_extension("lock"))?;
        file.lock()?;
        Ok(file)
    }

    pub fn remove(&self) -> Result<(), String> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.fault("remove", error)),
            _ => Ok(()),
        }
    }
}

/// Removes a server's login and the record of its tools.
pub fn forget(state: &Path, server: &str) -> Result<(), String> {
    File::tools(state, server).remove().and(File::login(state, server).remove())
}
