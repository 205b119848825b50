//! The folders that an agent works with.

use std::path::PathBuf;

/// Absolute paths.
#[derive(Debug, Clone)]
pub struct Folders {
    /// Where commands start.
    pub cwd: PathBuf,
    /// `$WORKSPACE`.
    pub workspace: PathBuf,
    /// `$AMBIT_HOME`.
    pub state: PathBuf,
}
