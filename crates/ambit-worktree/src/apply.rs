//! Makes a plan's changes in the origin, all or none.
//!
//! The log of an apply has three versions of each path: the origin's before and after, and the worktree's. It lies in
//! `applying` while files change. One rename then completes the apply, and makes the worktree's versions its base.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::base::{Contents, Kind, Line, encode, read_list, write_whole};
use crate::files::{Tree, Version};
use crate::store::private_folder;
use crate::{Change, Plan, Result, Store, Worktree, failed};

impl Worktree {
    pub(crate) fn log_of(&self, number: u64) -> PathBuf {
        self.folder.join(format!("applied-{number}"))
    }

    /// The numbers of its applies, oldest first.
    pub(crate) fn applies(&self) -> Vec<u64> {
        (1..).take_while(|number| self.log_of(*number).exists()).collect()
    }

    /// The number for an apply. It is never given again, even if that apply does not happen.
    pub fn next_apply(&self) -> Result<u64> {
        let number = self.applies().len() as u64 + 1;
        File::create_new(self.log_of(number)).map(|_| number).map_err(failed("write", &self.folder))
    }

    /// Carries out a plan that has no conflicts. After an error, the origin is as it was.
    pub fn apply(&self, plan: &Plan, number: u64) -> Result<()> {
        let (contents, mut text) = (Contents::open(&self.folder)?, Vec::new());
        let store = |version: Option<&Version>| version.map(|version| contents.add(version)).transpose();
        let changed: BTreeMap<&Path, &Change> = plan.changes.iter().map(|it| (&*it.path, it)).collect();
        for own in &plan.own {
            let (before, after) = changed.get(&*own.path).map_or((&None, &None), |it| (&it.old, &it.new));
            let theirs = store(own.new.as_ref())?;
            let after = if *after == own.new { theirs } else { store(after.as_ref())? };
            let kind = match () {
                () if plan.ignored.contains(&own.path) => Kind::Ignored,
                () if !plan.marked.is_empty() && changed.contains_key(&*own.path) => Kind::Marked,
                () => Kind::Source,
            };
            encode(&mut text, kind, &own.path, &[store(before.as_ref())?, after, theirs]);
        }
        let (origin, log) =
            (Tree::open(self.origin())?, self.store.applying().join(format!("{}-{number}", self.id)));
        contents.sync()?;
        private_folder(&self.store.applying())?;
        write_whole(&log, &text, true)?;

        let done = in_order(&plan.changes).try_for_each(|change| match replace(&origin, change, &self.id)? {
            true => Ok(()),
            false => Err(failed("write", &origin.root.join(&change.path))(io::Error::other(
                "it has just changed; try again",
            ))),
        });
        done.and_then(|()| fs::rename(&log, self.log_of(number)).map_err(failed("write", &log)))
            .or_else(|error| take_back(&origin, &contents, &log, &self.id).and(Err(error)))
    }
}

impl Store {
    fn applying(&self) -> PathBuf {
        self.folder.join("applying")
    }

    /// Takes back each apply whose process has died, and returns the workspaces that were put right. If there is none,
    /// this costs one look at a folder.
    pub fn recover(&self) -> Result<Vec<PathBuf>> {
        let mut origins = Vec::new();
        for log in self.applying().read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let name = log.file_name().unwrap_or_default().to_string_lossy();
            let Some((id, _)) = name.split_once('-').filter(|_| log.extension().is_none()) else { continue };
            let Some(origin) = self.record(id)?.and_then(|mut record| record.origins.pop()) else { continue };
            // A live apply holds this lock until its log is gone.
            let _lock = self.lock_origin(&origin, File::lock)?;
            if log.exists() && origin.exists() {
                take_back(&Tree::open(&origin)?, &Contents::open(&self.folder.join(id))?, &log, id)?;
                origins.push(origin);
            }
        }
        Ok(origins)
    }
}

/// Deletions come first, since a file may be about to replace a folder, or a folder a file.
fn in_order(changes: &[Change]) -> impl Iterator<Item = &Change> {
    let with = |is_deletion| changes.iter().filter(move |change| change.new.is_none() == is_deletion);
    with(true).chain(with(false))
}

fn draft(id: &str) -> OsString {
    format!(".ambit-apply-{id}").into()
}

/// Makes a change, unless the file is no longer what the change starts from.
fn replace(tree: &Tree, Change { path, old, new }: &Change, id: &str) -> Result<bool> {
    if tree.read(path)?.version() != *old {
        return Ok(false);
    }
    new.as_ref().map_or_else(|| tree.remove(path), |new| tree.put(path, new, &draft(id))).map(|()| true)
}

/// Restores each file that the apply has changed and nobody has edited since, and then deletes the log.
fn take_back(origin: &Tree, contents: &Contents, log: &Path, id: &str) -> Result<()> {
    let mut changes = Vec::new();
    for Line { path, versions, .. } in read_list(log)? {
        let [before, after, _] = versions[..] else { continue };
        let (old, new) = (contents.read(after, &path)?, contents.read(before, &path)?);
        let draft = path.with_file_name(draft(id));
        if origin.read(&draft)?.version().is_some() {
            origin.remove(&draft)?;
        }
        changes.extend((old != new).then_some(Change { path, old, new }));
    }
    in_order(&changes).try_for_each(|change| replace(origin, change, id).map(drop))?;
    fs::remove_file(log).map_err(failed("remove", log))
}
