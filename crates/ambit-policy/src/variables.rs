//! The values that a policy's variables have in one run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::HostPattern;

/// Values by name, without the `$`. A variable stands for each of its values, of which it may have none.
///
/// The path variables are `HOME` (also `~`), `WORKSPACE`, `GIT_DIR`, `GIT_COMMON_DIR`, `GIT_SETTINGS`,
/// `TMP`, `CACHE`, `AMBIT_HOME`, `SYSTEM`, `DEVICES`, `TOOLCHAINS` and `CREDENTIALS`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variables {
    /// Absolute paths.
    pub paths: BTreeMap<String, Vec<PathBuf>>,
    /// Hosts with their ports.
    pub hosts: BTreeMap<String, Vec<HostPattern>>,
}
