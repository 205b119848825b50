//! What the user has trusted of each workspace's `.ambit` folder.
//!
//! A record stores the content, not a hash, because the next review diffs against it and a run uses it when the
//! file has changed.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{ConfigError, Script};

const VERSION: u64 = 1;

/// The content of a workspace's files when the user last ran `ambit trust`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trusted {
    /// `.ambit/policy.toml` and each file that it extends.
    pub policy: Vec<Snapshot>,
    /// `.ambit/config.toml`.
    pub config: Option<Snapshot>,
    /// The scripts in the workspace that its hooks run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scripts: Vec<Script>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The path that was asked for.
    pub path: PathBuf,
    /// The same path with symlinks resolved.
    pub real_path: PathBuf,
    /// Stored in base64.
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub content: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct TrustFile {
    version: u64,
    /// The file's name is a hash, so this tells a reader which workspace it is for.
    workspace: PathBuf,
    #[serde(flatten)]
    trusted: Trusted,
}

/// The record of one workspace, under `$AMBIT_HOME/trust`. Each has its own file, so runs need no lock.
#[derive(Debug)]
pub struct TrustRecord {
    workspace: PathBuf,
    file: PathBuf,
}

impl TrustRecord {
    /// The record of `workspace`, which is a real path.
    pub fn new(state: &Path, workspace: &Path) -> Self {
        let hash = blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex();
        Self { workspace: workspace.to_owned(), file: state.join(format!("trust/{}.json", &hash[..32])) }
    }

    /// What is trusted, which is nothing if there is no record.
    pub fn read(&self) -> Result<Trusted, ConfigError> {
        let bytes = match fs::read(&self.file) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Trusted::default());
            }
            other => other.map_err(|error| self.fault(format!("cannot read it: {error}")))?,
        };
        let damaged = |error| self.fault(format!("{error}; run `ambit trust --revoke`, then `ambit trust`"));
        let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(newer) = value["version"].as_u64().filter(|version| *version > VERSION) {
            let message = format!("it has version {newer}, and this ambit reads {VERSION}; upgrade ambit");
            return Err(self.fault(message));
        }
        Ok(TrustFile::deserialize(value).map_err(damaged)?.trusted)
    }

    /// Replaces the record atomically.
    pub fn write(&self, trusted: Trusted) -> Result<(), ConfigError> {
        let record = TrustFile { version: VERSION, workspace: self.workspace.clone(), trusted };
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.file.parent().unwrap_or(&self.file))?;
            crate::edit::replace(&self.file, &serde_json::to_vec_pretty(&record)?)
        };
        write().map_err(|error| self.fault(format!("cannot write it: {error}")))
    }

    /// Removes the record, and says whether there was one.
    pub fn remove(&self) -> Result<bool, ConfigError> {
        match fs::remove_file(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            other => other.map(|()| true).map_err(|error| self.fault(format!("cannot remove it: {error}"))),
        }
    }

    fn fault(&self, message: String) -> ConfigError {
        crate::origin::file_error(&self.file, message)
    }
}

fn encode<S: Serializer>(content: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(content))
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
