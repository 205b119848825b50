//! Why a folder cannot host a run.

use std::io;
use std::path::PathBuf;

/// Why a folder cannot host a run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The starting folder cannot be entered.
    #[error("cannot enter {}: {}", .0.display(), .1)]
    Folder(PathBuf, io::Error),
    /// The machine's folders or settings do not allow a run.
    #[error("{0}")]
    Unusable(String),
}
