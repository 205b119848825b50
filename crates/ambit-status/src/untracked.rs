//! Finds the files that git neither tracks nor ignores.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;

use ambit_git::Tracked;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::Repository;
use crate::changes::path;
use crate::folder::Folder;
use crate::objects::Objects;

const MAX_LIST_BYTES: u64 = 64 << 10;
const MAX_DEPTH: usize = 64;

struct Walk<'a> {
    repository: &'a Repository,
    top: &'a Folder,
    objects: &'a Objects<'a>,
    index: &'a Tracked,
    /// The folders that the walk is in, outermost first. Compiling a list is slow, so each waits until it is needed.
    lists: Vec<(Vec<u8>, OnceCell<Gitignore>)>,
}

/// Sorted. A folder in which nothing is tracked stands for all that is in it, and ends in `/`.
pub(crate) fn find(
    repository: &Repository,
    top: &Folder,
    objects: &Objects<'_>,
    index: &Tracked,
) -> Option<Vec<Vec<u8>>> {
    let mut found = Walk { repository, top, objects, index, lists: Vec::new() }.folder(Vec::new(), false)?;
    found.sort();
    Some(found)
}

impl Walk<'_> {
    /// `prefix` is empty or ends in `/`. With `wants_one`, this stops at the first file.
    fn folder(&mut self, prefix: Vec<u8>, wants_one: bool) -> Option<Vec<Vec<u8>>> {
        (self.lists.len() < MAX_DEPTH).then_some(())?;
        let entries = self.repository.work_tree.join(path(&prefix)).read_dir();
        self.lists.push((prefix.clone(), OnceCell::new()));
        let mut found = Vec::new();
        for entry in entries.into_iter().flatten().map_while(Result::ok) {
            self.objects.in_time()?;
            let name = [&prefix[..], entry.file_name().as_bytes()].concat();
            let Ok(kind) = entry.file_type() else { continue };
            let inner = [&name[..], b"/"].concat();
            let has_tracked = || {
                self.index.files.range(inner.clone()..).next().is_some_and(|(it, _)| it.starts_with(&inner))
            };
            if entry.file_name() == ".git" {
                found.extend(wants_one.then_some(name));
            } else if self.index.files.contains_key(&name) {
            } else if kind.is_dir() && has_tracked() {
                found.extend(self.folder(inner, false)?);
            } else if self.is_ignored(&name, kind.is_dir()) {
            } else if kind.is_file() || kind.is_symlink() {
                found.push(name);
            } else if kind.is_dir() && !self.folder(inner.clone(), true)?.is_empty() {
                found.push(inner);
            }
            if wants_one && !found.is_empty() {
                break;
            }
        }
        self.lists.pop();
        Some(found)
    }

    fn is_ignored(&self, name: &[u8], is_folder: bool) -> bool {
        let mut answers = self.lists.iter().rev().map(|(prefix, list)| {
            list.get_or_init(|| self.list(prefix))
                .matched_path_or_any_parents(path(&name[prefix.len()..]), is_folder)
        });
        answers.find(|answer| !answer.is_none()).is_some_and(|answer| answer.is_ignore())
    }

    /// A folder's `.gitignore`. At the top, it follows the user's list and the repository's, which it overrides.
    fn list(&self, prefix: &[u8]) -> Gitignore {
        let users = || {
            let Repository { user_ignore, work_tree, .. } = self.repository;
            match user_ignore.strip_prefix(work_tree) {
                Ok(within) => self.top.text(within, MAX_LIST_BYTES),
                Err(_) => {
                    let real = user_ignore.canonicalize().ok()?;
                    Folder::open(real.parent()?)?.text(real.file_name()?, MAX_LIST_BYTES)
                }
            }
        };
        let shared =
            prefix.is_empty().then(|| [users(), self.objects.common.text("info/exclude", MAX_LIST_BYTES)]);
        let own = self.top.text(path(prefix).join(".gitignore"), MAX_LIST_BYTES);
        let mut builder = GitignoreBuilder::new(".");
        for text in shared.into_iter().flatten().chain([own]).flatten() {
            // git too skips a line that is no pattern.
            text.trim_start_matches('\u{feff}').lines().for_each(|line| _ = builder.add_line(None, line));
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }
}
