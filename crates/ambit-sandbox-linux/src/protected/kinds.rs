//! How each protected path is protected.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use ambit_policy::{Access, Cursor, Grant, Level, List};
use ambit_sandbox_common::held::without_reviewed_denies;
use ambit_sandbox_common::lock;

use crate::scanner::Scanner;

/// The entries of a git directory that the default policy protects, or that hold some.
const GIT_ENTRIES: [&str; 6] = ["config", "config.worktree", "commondir", "hooks", "worktrees", "modules"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// No command may make or change it.
    Refused,
    /// Commands write drafts of it.
    Reviewed,
    /// It belongs to a git directory, or can lead to one. `git init` must be able to make it, so it is judged after
    /// the call.
    Git,
}

pub(crate) struct Kinds {
    /// With the denies for the targets of protected symlinks.
    pub grant: Grant,
    root: Cursor,
    /// The files that were protected as `config` at the start. Their folder may be a git directory of any name.
    configs: Vec<PathBuf>,
    /// The grant without its reviewed denies, and without any `deny_write`. Few runs need these.
    lenient: OnceLock<[Grant; 2]>,
    /// A build writes many files to one folder, so the latest folder's cursor and level are kept.
    latest: Mutex<(PathBuf, Cursor, Level)>,
}

impl Kinds {
    pub(super) fn new(scanner: &Scanner) -> Self {
        let (grant, root) = (scanner.grant().clone(), scanner.root().clone());
        let configs = scanner.marks().filter(|mark| !mark.change.is_grant() && mark.path.ends_with("config"));
        let configs = configs.filter(|mark| mark.path.with_file_name("HEAD").exists());
        let latest = Mutex::new(("/".into(), root.clone(), root.level()));
        let configs = configs.map(|mark| mark.path.clone()).collect();
        Self { grant, root, configs, lenient: OnceLock::new(), latest }
    }

    /// `None` for a path that is writable, or that no `deny_write` is to blame for.
    pub fn of(&self, path: &Path) -> Option<Kind> {
        let (folder, name) = path.parent().zip(path.file_name())?;
        let cursor = {
            let mut latest = lock(&self.latest);
            if latest.0.as_os_str() != folder.as_os_str() {
                let cursor = self.root.descend(folder);
                *latest = (folder.into(), cursor.clone(), cursor.level());
            }
            if latest.2 == Level::Write && !latest.1.notices(name.as_bytes()) {
                return None;
            }
            latest.1.child(name.as_bytes())
        };
        match cursor.level() {
            Level::Write => cursor.leads_to_denied().then_some(Kind::Git),
            Level::Read if path.starts_with("/dev") || !self.is_in_writable_folder(path) => None,
            Level::Read if !self.lenient()[0].check(Access::Write(path)).is_allowed() => Some(Kind::Refused),
            Level::Read => Some(if self.is_gits_own(path) { Kind::Git } else { Kind::Reviewed }),
            Level::None => None,
        }
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.root.descend(path).level() == Level::Write
    }

    pub(super) fn is_in_writable_folder(&self, path: &Path) -> bool {
        self.lenient()[1].check(Access::Write(path)).is_allowed()
    }

    fn lenient(&self) -> &[Grant; 2] {
        self.lenient.get_or_init(|| {
            let mut unprotected = self.grant.clone();
            unprotected.fs.deny_write = List::default();
            unprotected.ceilings.iter_mut().for_each(|ceiling| ceiling.fs.deny_write = List::default());
            [without_reviewed_denies(&self.grant), unprotected]
        })
    }

    pub(super) fn is_gits_own(&self, path: &Path) -> bool {
        let is_beside =
            |config: &PathBuf| GIT_ENTRIES.iter().any(|name| path.starts_with(config.with_file_name(name)));
        path.iter().any(|name| name == ".git" || name == "HEAD") || self.configs.iter().any(is_beside)
    }
}
