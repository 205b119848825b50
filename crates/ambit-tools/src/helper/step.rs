//! The steps of a patch, in the form that its log stores.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One change to one path.
#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    path: Bytes,
    pub action: Action,
}

/// A file that goes away is only renamed to `aside` until every other step has succeeded.
#[derive(Serialize, Deserialize)]
pub(super) enum Action {
    MakeFolder,
    Create {
        new: Bytes,
        attributes: Option<Attributes>,
    },
    Overwrite {
        old: Bytes,
        new: Bytes,
    },
    /// Gives the name to a new file, so that the old one's other hard links keep their content.
    Replace {
        aside: Bytes,
        new: Bytes,
        attributes: Attributes,
    },
    Remove {
        aside: Bytes,
    },
}

/// What a new file takes over from an old one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Attributes {
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

/// A file's content or path, which need not be UTF-8. It is stored as base64.
#[derive(PartialEq, Eq)]
pub(crate) struct Bytes(pub Vec<u8>);

impl Step {
    pub fn new(path: PathBuf, action: Action) -> Self {
        Self { path: path.into(), action }
    }

    pub fn path(&self) -> &Path {
        self.path.as_path()
    }
}

impl Attributes {
    pub fn of(file: &Metadata) -> Self {
        Self { mode: file.mode() & 0o7777, user: file.uid(), group: file.gid() }
    }
}

impl Bytes {
    pub fn as_path(&self) -> &Path {
        OsStr::from_bytes(&self.0).as_ref()
    }
}

impl From<PathBuf> for Bytes {
    fn from(path: PathBuf) -> Self {
        Self(path.into_os_string().into_vec())
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}
