//! Decides whether the files that `git init`, `git clone` and `git worktree add` wrote could make git run code.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use ambit_git::config;
use ambit_policy::{Access, Grant};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use crate::sys;

/// Whether a protected path that a command made is one of git's own, and as it stands runs nothing.
pub(crate) fn is_harmless(path: &Path, grant: &Grant) -> bool {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
    // A pointer to another folder is as safe as that folder's settings, which must be guarded in turn.
    let is_guarded = |target: PathBuf| is_guarded_repository(&target, grant);
    let points_at_guarded = |prefix: &str| {
        let text = read(path)?;
        plain_target(folder, text.strip_prefix(prefix)?.trim_end_matches('\n')).map(is_guarded)
    };
    match name.to_str() {
        Some("config" | "config.worktree") => {
            let is_own_tree = |target: &str| {
                plain_target(folder, target)
                    .is_some_and(|tree| grant.check(Access::Write(&tree)).is_allowed())
            };
            read(path).is_some_and(|text| config::is_harmless(text.as_bytes(), is_own_tree))
        }
        // This file makes its folder a bare repository, whose other files no pattern protects.
        Some("HEAD") => {
            let is_absent_or_harmless = |path: PathBuf| super::is_missing(&path) || is_harmless(&path, grant);
            read(path).is_some()
                && ["config", "config.worktree", "commondir", "hooks"]
                    .iter()
                    .all(|name| is_absent_or_harmless(folder.join(name)))
        }
        Some("hooks") => holds_only_samples(path),
        Some(".git") => points_at_guarded("gitdir: ") == Some(true),
        Some("commondir") if folder.parent().is_some_and(|up| up.ends_with("worktrees")) => {
            points_at_guarded("") == Some(true)
        }
        _ => false,
    }
}

/// Whether the grant protects every file through which the git directory `folder` could name code to run.
pub(crate) fn is_guarded_repository(folder: &Path, grant: &Grant) -> bool {
    ["config", "hooks", "commondir"]
        .iter()
        .all(|name| !grant.check(Access::Write(&folder.join(name))).is_allowed())
}

/// Reads a small file, unless it has a hard link through which a command could change it later.
fn read(path: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 64 << 10;
    let file = File::from(sys::open_exact(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty()).ok()?);
    file.metadata().ok().filter(|meta| meta.is_file() && meta.nlink() == 1 && meta.len() <= MAX_BYTES)?;
    let mut text = String::new();
    file.take(MAX_BYTES).read_to_string(&mut text).ok()?;
    Some(text)
}

/// Where `target` leads from `folder`, if no link, now or later, can lead it elsewhere.
fn plain_target(folder: &Path, target: &str) -> Option<PathBuf> {
    let (mut path, mut descending) = (folder.to_path_buf(), false);
    for component in Path::new(target).components() {
        match component {
            Component::ParentDir if descending => return None,
            Component::ParentDir => drop(path.pop()),
            _ => {
                descending = true;
                path.push(component);
            }
        }
    }
    path.canonicalize().ok().filter(|real| *real == path && !target.contains(['\r', '\0']))
}

fn holds_only_samples(folder: &Path) -> bool {
    let is_sample =
        |entry: fs::DirEntry| entry.path().extension().is_some_and(|extension| extension == "sample");
    folder.symlink_metadata().is_ok_and(|meta| meta.is_dir())
        && fs::read_dir(folder).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_sample)))
}

/// The harmless settings of the config at `path`, so that a clone keeps its remote when the rest must go.
pub(super) fn salvage(path: &Path) -> Option<String> {
    path.ends_with("config")
        .then(|| read(path))?
        .map(|text| config::harmless_part(text.as_bytes()))
        .filter(|kept| !kept.is_empty())
}
