//! Tells what `git init`, `git clone` and `git worktree add` write from settings that run code.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use ambit_policy::{Access, Grant};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use crate::sys;

/// By section, the settings that name no program and no further settings.
const HARMLESS: &[(&str, &[&str])] = &[
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "ignorecase",
            "symlinks",
            "autocrlf",
            "eol",
            "sparsecheckout",
            "sparsecheckoutcone",
            "quotepath",
            "abbrev",
        ],
    ),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "fetch", "tagopt"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("init", &["defaultbranch"]),
    ("commit", &["gpgsign"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
    ("fetch", &["prune"]),
    ("gc", &["auto"]),
    ("index", &["sparse"]),
];

/// Whether a protected path that a command made is one of git's own, and as it stands runs nothing.
pub(super) fn is_harmless(path: &Path, grant: &Grant) -> bool {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
    // A pointer to another folder is as safe as that folder's settings, which must be guarded in turn.
    let is_guarded = |target: PathBuf| is_guarded_repository(&target, grant);
    let points_at_guarded = |prefix: &str| {
        let text = read(path)?;
        plain_target(folder, text.strip_prefix(prefix)?.trim_end_matches('\n')).map(is_guarded)
    };
    match name.to_str() {
        Some("config" | "config.worktree") => read(path).is_some_and(|text| is_harmless_config(&text)),
        Some("hooks") => holds_only_samples(path),
        Some(".git") => points_at_guarded("gitdir: ") == Some(true),
        Some("commondir") if folder.parent().is_some_and(|up| up.ends_with("worktrees")) => {
            points_at_guarded("") == Some(true)
        }
        _ => false,
    }
}

/// Whether the grant protects all by which git's own `folder` could name code.
pub(crate) fn is_guarded_repository(folder: &Path, grant: &Grant) -> bool {
    ["config", "hooks", "commondir"]
        .iter()
        .all(|name| !grant.check(Access::Write(&folder.join(name))).is_allowed())
}

/// A small file that has no other name through which it could be changed.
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
    path.ends_with("config").then(|| read(path))?.map(|text| sift(&text).0).filter(|kept| !kept.is_empty())
}

fn is_harmless_config(text: &str) -> bool {
    sift(text).1
}

/// The harmless lines, and whether that is all of them.
///
/// Only the plain form that git itself writes counts, so that git cannot read a line another way.
fn sift(text: &str) -> (String, bool) {
    let (mut kept, mut whole, mut keys) = (String::new(), true, &[][..]);
    for line in text.split('\n').filter(|line| !line.trim_matches([' ', '\t']).is_empty()) {
        let (plain, trimmed) = (!line.contains(['\\', '\r', '\0']), line.trim_matches([' ', '\t']));
        let harmless = if let Some(header) = trimmed.strip_prefix('[') {
            let section = match header.strip_suffix("\"]").and_then(|header| header.split_once(" \"")) {
                Some((section, name)) if !name.contains('"') => Some(section),
                _ => header.strip_suffix(']'),
            };
            let known = HARMLESS.iter().find(|(known, _)| plain && Some(*known) == section);
            keys = known.map_or(&[][..], |(_, keys)| keys);
            known.is_some()
        } else {
            // `ext::` and its like name a program as the transport.
            trimmed.split_once(" = ").is_some_and(|(key, value)| {
                plain
                    && keys.iter().any(|known| known.eq_ignore_ascii_case(key))
                    && !value.replace('"', "").contains("::")
            })
        };
        whole &= harmless;
        if harmless {
            kept.extend([line, "\n"]);
        }
    }
    (kept, whole)
}

#[cfg(test)]
mod tests {
    use super::is_harmless_config;

    #[test]
    fn what_a_clone_writes_is_harmless() {
        assert!(is_harmless_config(
            "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://example.com/a.git\n[branch \"main\"]\n\tremote = origin\n"
        ));
    }

    #[test]
    fn a_setting_that_runs_code_is_not_however_it_is_spelled() {
        for text in [
            "[core]\n\tfsmonitor = ./x\n",
            "[core] fsmonitor = ./x\n",
            "[core] fsmonitor = ./x #]\n",
            "[remote \"a\"] [core] fsmonitor = ./x # \"]\n",
            "[user]\n\tname = a\r[core]\rfsmonitor = ./x\n",
            "[include]\n\tpath = other\n",
            "[remote \"a\"]\n\turl = ext:\"\":sh x\n",
            "name = no section\n",
        ] {
            assert!(!is_harmless_config(text), "{text:?}");
        }
    }
}
