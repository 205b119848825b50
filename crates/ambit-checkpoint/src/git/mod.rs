//! What undo does differently in a repository's own folder.
//!
//! A snapshot holds git's files like any others. But git rewrites some without changing their meaning, and stores
//! one ref in either of two files, so reverting byte by byte would report false conflicts and lose later commits.

mod adjust;
mod others;
mod refs;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ambit_git::Index;

pub(crate) use self::adjust::Repository;
pub(crate) use self::others::OthersCommits;
use crate::Error;
use crate::compare::{Difference, Lookup};
use crate::history::Root;
use crate::pack::Pack;
use crate::tree::{Entry, alike};

/// What one of git's files is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Object,
    Ref,
    Index,
    Lock,
    /// A log, a note or a cache. If it has changed again since the turn, the later version is the right one.
    Incidental,
    Other,
}

impl Role {
    /// `path` starts at the repository's folder.
    pub fn of(path: &Path) -> Self {
        let names: Vec<&str> = path.iter().map(|name| name.to_str().unwrap_or_default()).collect();
        let own = match names.as_slice() {
            ["worktrees", _, own @ ..] => own,
            all => all,
        };
        match own {
            [.., name] if name.ends_with(".lock") || *name == "gc.pid" => Self::Lock,
            ["objects", "info", "alternates"] | ["logs", "refs", "stash"] => Self::Other,
            ["objects", "pack", name, ..] if name.starts_with("multi-pack-index") => Self::Incidental,
            ["objects", "info", ..] | ["logs", ..] | ["info", "refs"] => Self::Incidental,
            ["ORIG_HEAD" | "FETCH_HEAD" | "COMMIT_EDITMSG" | "AUTO_MERGE" | "gc.log"] => Self::Incidental,
            ["objects", ..] | ["lfs", "objects", ..] => Self::Object,
            ["index"] => Self::Index,
            ["HEAD" | "packed-refs"] | ["refs", _, ..] if own.len() == names.len() => Self::Ref,
            _ => Self::Other,
        }
    }
}

/// The repositories in the two snapshots of a step.
pub(crate) struct Repositories {
    pub before: Lookup,
    pub after: Lookup,
    /// For each folder that was asked about, the repository that it is or lies in.
    known: HashMap<PathBuf, Option<PathBuf>>,
}

impl Repositories {
    pub fn new(before: Root, after: Root) -> Self {
        Self { before: Lookup::new(before), after: Lookup::new(after), known: HashMap::new() }
    }

    /// The innermost repository's folder above `path`, and what the path is for.
    pub fn locate(&mut self, pack: &mut Pack, path: &Path) -> Result<Option<(PathBuf, Role)>, Error> {
        let Some(folder) = path.parent() else { return Ok(None) };
        let top = match self.known.get(folder) {
            Some(top) => top.clone(),
            None => {
                let is_top = is_repository(pack, &mut self.before, folder)?
                    || is_repository(pack, &mut self.after, folder)?;
                let top = match is_top {
                    true => Some(folder.to_owned()),
                    false => self.locate(pack, folder)?.map(|(top, _)| top),
                };
                self.known.insert(folder.to_owned(), top.clone());
                top
            }
        };
        Ok(top.map(|top| {
            let role = Role::of(path.strip_prefix(&top).unwrap_or(path));
            (top, role)
        }))
    }

    /// If a difference is in a branch's log, and shows a move to none of the `commits`, the path of that branch.
    /// The ids that it moved to are added to `others`.
    pub fn branch_of_others(
        &mut self,
        pack: &mut Pack,
        log: &Difference,
        commits: &BTreeSet<String>,
        others: &mut OthersCommits,
    ) -> Result<Option<PathBuf>, Error> {
        let Some((top, Role::Incidental)) = self.locate(pack, &log.path)? else { return Ok(None) };
        let Ok(name) = log.path.strip_prefix(top.join("logs/refs/heads")) else { return Ok(None) };
        let (old, new) = (bytes(pack, log.old.as_ref())?, bytes(pack, log.new.as_ref())?);
        let known: HashSet<&[u8]> = refs::logged(&old).collect();
        let is_commands = |id: &[u8]| str::from_utf8(id).is_ok_and(|id| commits.contains(id));
        let mut ids: Vec<&[u8]> =
            refs::logged(&new).filter(|id| !known.contains(id) && !is_commands(id)).collect();
        if !ids.is_empty() {
            // A branch that is renamed or copied brings its log with it.
            for (_, entry) in self.before.tree(pack, &top.join("logs/refs/heads"))? {
                let other = bytes(pack, Some(&entry))?;
                ids.retain(|id| refs::logged(&other).all(|known| known != *id));
            }
        }
        others.ids.extend(ids.iter().map(|id| String::from_utf8_lossy(id).into_owned()));
        Ok((!ids.is_empty()).then(|| top.join("refs/heads").join(name)))
    }

    /// Whether undo should revert a difference.
    pub fn matters(&mut self, pack: &mut Pack, difference: &Difference) -> Result<bool, Error> {
        let Difference { path, old, new } = difference;
        Ok(match self.locate(pack, path)? {
            // A later commit may need a new object, and git's own gc removes those that none does.
            Some((top, Role::Object)) => old.is_some() || !is_repository(pack, &mut self.before, &top)?,
            // The process that held a lock before the turn is gone, so the lock would stay for ever.
            Some((_, Role::Lock)) => old.is_none(),
            Some((_, Role::Index)) => !is_same_index(pack, old.as_ref(), new.as_ref())?,
            _ => true,
        })
    }
}

/// git's own test of a folder.
fn is_repository(pack: &mut Pack, snapshot: &mut Lookup, folder: &Path) -> Result<bool, Error> {
    for (name, is_folder) in [("HEAD", false), ("objects", true), ("refs", true)] {
        if snapshot.find(pack, &folder.join(name))?.is_none_or(|entry| entry.stat.is_folder() != is_folder) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether two indexes stage the same. `git status` rewrites the index only to note the files' times.
fn is_same_index(pack: &mut Pack, a: Option<&Entry>, b: Option<&Entry>) -> Result<bool, Error> {
    let is_same_mode = a.map(|entry| entry.stat.mode) == b.map(|entry| entry.stat.mode);
    Ok(alike(a, b)
        || is_same_mode && Index::parse(&bytes(pack, a)?).stages_the_same(&Index::parse(&bytes(pack, b)?)))
}

/// A file's content, or nothing if it is missing or was not copied.
fn bytes(pack: &mut Pack, entry: Option<&Entry>) -> Result<Vec<u8>, Error> {
    match entry.filter(|entry| entry.stat.is_file()).map(|entry| entry.content) {
        Some(Ok(hash)) => pack.read(&hash),
        _ => Ok(Vec::new()),
    }
}

fn read(pack: &mut Pack, snapshot: &mut Lookup, path: &Path) -> Result<Vec<u8>, Error> {
    let entry = snapshot.find(pack, path)?;
    bytes(pack, entry.as_ref())
}

/// The path that a `.git` file or a `HEAD` names after `prefix`.
pub(crate) fn pointer(content: &[u8], prefix: &str) -> Option<PathBuf> {
    Some(OsStr::from_bytes(content.strip_prefix(prefix.as_bytes())?.trim_ascii()).into())
}
