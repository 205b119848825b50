//! The folders in which secrets are not looked for, or only by name.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use ambit_policy::Cursor;

const PACKAGE_FOLDERS: &[&str] = &["node_modules", "site-packages", "dist-packages", "bower_components"];
/// The files that make `vendor` a package manager's folder, and not one of the project's own.
const VENDORING_MANIFESTS: &[&str] = &["go.mod", "composer.json", "Gemfile", "Cargo.toml"];
const ENVIRONMENT_PARTS: &[&str] = &[
    ".gitignore",
    ".lock",
    "CACHEDIR.TAG",
    "bin",
    "conda-meta",
    "etc",
    "include",
    "lib",
    "lib64",
    "man",
    "pyvenv.cfg",
    "share",
    "ssl",
];
const GENERATED: &[&str] = &[
    ".cache",
    ".git",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".nuxt",
    ".pytest_cache",
    ".tox",
    ".turbo",
    ".venv",
    "__pycache__",
    "build",
    "coverage",
    "dist",
    "node_modules",
    "out",
    "target",
    "venv",
];

fn is_among(path: &Path, names: &[&str]) -> bool {
    path.file_name().and_then(OsStr::to_str).is_some_and(|name| names.contains(&name))
}

/// Whether `path` is an installed package, or a part of a virtual environment. What those hold is published.
pub(super) fn is_dependency(path: &Path) -> bool {
    let Some(folder) = path.parent() else { return false };
    let has = |folder: &Path, names: &[&str]| names.iter().any(|name| folder.join(name).exists());
    let is_package = is_among(folder, PACKAGE_FOLDERS)
        || is_among(folder, &["vendor"]) && has(folder.parent().unwrap_or(folder), VENDORING_MANIFESTS);
    // Build tools copy the project's own settings into these caches, so they are not part of a package.
    (is_package && !is_among(path, &[".cache", ".vite"]) && path.is_dir())
        || (is_among(path, ENVIRONMENT_PARTS) && has(folder, &["pyvenv.cfg", "conda-meta"]))
}

/// Whether a new file beside a folder above `path` could make it count as a dependency.
pub(super) fn may_become_dependency(path: &Path) -> bool {
    path.ancestors().any(|above| is_among(above, ENVIRONMENT_PARTS) || is_among(above, &["vendor"]))
}

/// Whether tools fill the folder at `path` with files of their own.
pub(super) fn is_generated(path: &Path) -> bool {
    is_among(path, GENERATED)
}

/// The entries of `folder` that a pattern could match, and whether each is a real folder.
pub fn entries(folder: &Path, cursor: &Cursor) -> Vec<(OsString, bool)> {
    match cursor.names_that_matter() {
        Some(names) => {
            let entry = |name: &str| Some((name.into(), folder.join(name).symlink_metadata().ok()?.is_dir()));
            names.into_iter().filter_map(entry).collect()
        }
        None if ["/proc", "/sys"].iter().any(|top| folder.starts_with(top)) => Vec::new(),
        None => {
            let listed = fs::read_dir(folder).into_iter().flatten().flatten();
            listed
                .map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
                .collect()
        }
    }
}
