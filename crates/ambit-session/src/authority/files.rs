//! Reading policy files: from the disk, or as they were when trusted.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ambit_config::Snapshot;
use ambit_policy::model::{PathExpr, Pattern};
use ambit_policy::{BUILT_IN, Error, PathPattern, Policy};
use ambit_sandbox::read_policy;

use crate::paths::expand_home;

/// The repository's own policy, from the top of the workspace.
pub const REPOSITORY_POLICY: &str = ".ambit/policy.toml";

/// Loads a built-in policy, or a file from the disk.
pub fn load(name: &str) -> Result<Policy, Error> {
    Policy::load(name, &read)
}

/// Loads the policy `name` as it would be if its file, whose real path is `file`, held `text`.
pub fn load_edited(name: &str, file: &Path, text: &str) -> Result<Policy, Error> {
    Policy::load(name, &|path: &Path| if path == name { Ok((file.into(), text.into())) } else { read(path) })
}

/// Whether `name` is that of a built-in policy, and so no path.
pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(known, _)| *known == name)
}

/// The real path and the content of a policy file.
pub fn read(path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
    read_policy(&expand_home(path), std::env::home_dir().as_deref(), super::settings::state().ok().as_deref())
}

/// Whether anything is at `path`. A broken symlink counts, and so does a path that cannot be checked.
pub fn is_present(path: &Path) -> bool {
    let is_absent =
        |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    !fs::symlink_metadata(path).is_err_and(is_absent)
}

/// Loads the policy of `workspace`, and also returns the exact bytes that it was parsed from.
pub fn load_repository(workspace: &Path) -> Result<(Policy, Vec<Snapshot>), Error> {
    let seen = RefCell::new(Vec::new());
    let record = |path: &Path| {
        let (real_path, content) = read(&workspace.join(expand_home(path)))?;
        let snapshot =
            Snapshot { path: path.to_owned(), real_path: real_path.clone(), content: content.clone() };
        seen.borrow_mut().push(snapshot);
        Ok((real_path, content))
    };
    Ok((Policy::load(REPOSITORY_POLICY, &record)?, seen.take()))
}

/// Loads a workspace's policy from what [`load_repository`] once read.
pub fn load_snapshots(snapshots: &[Snapshot]) -> Result<Policy, Error> {
    let recall = |path: &Path| {
        let snapshot =
            snapshots.iter().find(|snapshot| snapshot.path == path).ok_or(io::ErrorKind::NotFound)?;
        Ok((snapshot.real_path.clone(), snapshot.content.clone()))
    };
    Policy::load(REPOSITORY_POLICY, &recall)
}

/// The folders on the user's `PATH`, for the lint against writing to them. Those in the workspace or in `/tmp` are
/// left out, since the user has put them there only for the work at hand.
pub fn path_folders(workspace: &Path) -> Vec<Pattern> {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let pattern = |folder: &Path| {
        let below_home = home.as_ref().and_then(|home| folder.strip_prefix(home).ok());
        let segments = PathPattern::new(below_home.unwrap_or(folder), []).segments().to_vec();
        let is_temporary = below_home.is_none() && folder.starts_with("/tmp");
        (!is_temporary).then(|| Pattern::Path(PathExpr { root: below_home.map(|_| "HOME"), segments }))
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::split_paths(&path).filter(|folder| folder.is_absolute() && !folder.starts_with(workspace));
    folders.filter_map(|folder| pattern(&folder)).collect()
}
