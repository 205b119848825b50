//! The scripts in the workspace that a repository's hooks run. Trust covers them as it covers the hooks.

mod words;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::origin::file_error;

/// A longer file is recorded as a hash.
const MAX_TEXT_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// A hook such as `test -x guard && ./guard` stops guarding without this bit.
    pub executable: bool,
    /// Its text, or a placeholder line for content that must not be shown.
    pub text: String,
}

/// Inode numbers and change times. They differ after a file is modified, even if its content is restored.
#[derive(Debug, PartialEq, Eq)]
pub struct Stamps(Vec<Option<(u64, i64, i64)>>);

impl Script {
    /// The scripts that these commands run, sorted by path. `trusted` are those of the last review.
    pub fn all(commands: &[String], workspace: &Path, trusted: &[Self]) -> Result<Vec<Self>> {
        let mut all = BTreeMap::new();
        for path in commands.iter().flat_map(|command| paths(command, workspace, workspace, trusted)) {
            all.extend(Self::read(workspace, &path)?.map(|script| (path, script)));
        }
        Ok(all.into_values().collect())
    }

    /// The same for files that are not on the disk, such as those of a git revision. `read` gives the one at a path.
    pub fn all_in<E>(
        commands: &[String],
        workspace: &Path,
        read: impl Fn(&Path) -> Result<Option<Self>, E>,
    ) -> Result<Vec<Self>, E> {
        let (mut named, mut all) = (BTreeMap::new(), Vec::new());
        for (path, is_run) in commands.iter().flat_map(|command| candidates(command, workspace, workspace)) {
            *named.entry(path).or_insert(false) |= is_run;
        }
        for (path, is_run) in named {
            all.extend(read(&path)?.filter(|script| is_run || script.executable));
        }
        Ok(all)
    }

    /// The script at `path`, whose symlinks lead to the file `real` of the workspace, which holds `content`.
    pub fn stored(path: &Path, real: &Path, executable: bool, content: impl Read) -> io::Result<Self> {
        Ok(Self { path: path.into(), executable, text: text_or_hash(real, content)? })
    }

    /// Fails unless each script that `command` runs from `cwd` is as it was trusted. The stamps are taken before
    /// the scripts are read, so equal stamps from a later call prove that nothing changed in between.
    pub fn check(command: &str, workspace: &Path, cwd: &Path, trusted: &[Self]) -> Result<Stamps> {
        let mut stamps = Vec::new();
        for path in paths(command, workspace, cwd, trusted) {
            let file = workspace.join(&path);
            stamps.push(file.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec())));
            let problem = match (Self::read(workspace, &path)?, trusted.iter().find(|old| old.path == path)) {
                (now, old) if now.as_ref() == old => continue,
                (None, _) => "is gone since it was trusted",
                (_, Some(_)) => "has changed since it was trusted",
                _ if !paths(command, workspace, workspace, trusted).contains(&path) => {
                    let message = "this script is found only from a subfolder, so no review covers it; start its \
                                   path in the hook with $AMBIT_WORKSPACE";
                    return Err(file_error(&file, message));
                }
                _ => "has not been trusted",
            };
            let advice = "review it with `ambit trust`, then start ambit again";
            return Err(file_error(&file, format!("this script {problem}; {advice}")));
        }
        Ok(Stamps(stamps))
    }

    /// `None` if no regular file is there.
    pub fn read(workspace: &Path, path: &Path) -> Result<Option<Self>> {
        let file = workspace.join(path);
        let Some(metadata) = file.metadata().ok().filter(|metadata| metadata.is_file()) else {
            return Ok(None);
        };
        let text = text(workspace, &file)
            .map_err(|error| file_error(&file, format!("cannot read this script of a hook: {error}")))?;
        Ok(Some(Self { path: path.into(), executable: metadata.permissions().mode() & 0o111 != 0, text }))
    }
}

fn text(workspace: &Path, file: &Path) -> io::Result<String> {
    let real = file.canonicalize()?;
    // A repository's symlink may point at any of the user's files, which must be neither shown nor copied.
    if !real.starts_with(workspace) {
        return Ok(format!("(a link to {})\n", real.display()));
    }
    text_or_hash(&real, File::open(&real)?)
}

fn text_or_hash(real: &Path, mut opened: impl Read) -> io::Result<String> {
    let mut start = Vec::new();
    (&mut opened).take(MAX_TEXT_BYTES + 1).read_to_end(&mut start)?;
    let may_be_secret = real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
    match str::from_utf8(&start) {
        Ok(text) if start.len() as u64 <= MAX_TEXT_BYTES && !may_be_secret => Ok(text.into()),
        _ => {
            let hash = blake3::Hasher::new().update(&start).update_reader(opened)?.finalize();
            Ok(format!("(not shown; its BLAKE3 hash is {hash})\n"))
        }
    }
}

/// The workspace-relative paths at which `command` may find a script. Other files that it names are data, and
/// change too often for trust to cover them.
fn paths(command: &str, workspace: &Path, cwd: &Path, trusted: &[Script]) -> Vec<PathBuf> {
    let is_script = |(path, is_run): &(PathBuf, bool)| {
        *is_run
            || trusted.iter().any(|script| script.path == *path)
            || workspace
                .join(path)
                .metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let mut paths: Vec<_> =
        candidates(command, workspace, cwd).into_iter().filter(is_script).map(|(path, _)| path).collect();
    paths.sort();
    paths.dedup();
    paths
}

/// Each path in the workspace that a word of `command` may stand for, and whether it is a script whatever its mode.
fn candidates(command: &str, workspace: &Path, cwd: &Path) -> Vec<(PathBuf, bool)> {
    let (words, mut paths) = (words::of(command, workspace), Vec::new());
    let mut folders = vec![workspace.to_owned(), cwd.to_owned()];
    folders.dedup();
    // Each `cd` may start from any earlier folder, which doubles the list, so only the first four count.
    for word in words.iter().filter(|word| word.role == words::WordUse::Folder).take(4) {
        folders.extend(folders.clone().iter().map(|folder| folder.join(&word.text)));
    }
    for (word, folder) in words.iter().flat_map(|word| folders.iter().map(move |folder| (word, folder))) {
        let file = normalize(&folder.join(&word.text));
        let Ok(path) = file.strip_prefix(workspace) else { continue };
        let is_run = word.role == words::WordUse::Script
            || path.starts_with(".ambit") && !path.ends_with("config.toml") && !path.ends_with("policy.toml");
        paths.push((path.to_owned(), is_run));
    }
    paths
}

fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, component| {
        match component {
            Component::ParentDir => drop(path.pop()),
            _ => path.push(component),
        }
        path
    })
}
