//! Lets commands make repositories in subfolders, and judges what they have made.
//!
//! A command can already move a repository into place from `$TMP`, so this opens nothing new: either way, what
//! would run code is quarantined when the call ends.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ambit_policy::model::File;
use ambit_policy::{List, PathPattern, Segment, Sourced};
use ambit_sandbox_common::sys::read_exactly;

/// `list` without the built-in entries for the files in `**/.git`.
pub(crate) fn without_git_files(list: &List<PathPattern>) -> List<PathPattern> {
    let is_git_file = |entry: &Sourced<PathPattern>| {
        let is_nested =
            matches!(entry.value.split().1, [Segment::Any, git, _, ..] if git.as_literal() == Some(".git"));
        is_nested && File::is_built_in(&entry.source.file)
    };
    let mut list = list.clone();
    list.clauses.iter_mut().for_each(|clause| clause.include.retain(|entry| !is_git_file(entry)));
    list
}

/// Whether `path` is the config or the hooks of a repository, and as it stands runs nothing.
pub(crate) fn is_harmless(path: &Path) -> bool {
    let Ok(meta) = path.symlink_metadata() else { return false };
    if path.ends_with(".git/hooks") && meta.is_dir() {
        let is_sample = |entry: std::io::Result<fs::DirEntry>| {
            entry.is_ok_and(|entry| entry.path().extension().is_some_and(|end| end == "sample"))
        };
        return fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_sample));
    }
    // Through a second name, a command could change the file later.
    path.ends_with(".git/config")
        && meta.is_file()
        && meta.nlink() == 1
        && read_exactly(path, 64 << 10).is_ok_and(|text| ambit_git::config::is_harmless(&text, |_| false))
}
