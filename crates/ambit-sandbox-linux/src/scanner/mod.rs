//! Keeps the list of marks current as files come and go, and quarantines the protected paths that commands create.
//!
//! The kernel protects files, not patterns. The scanner finds the files that a grant's patterns match, and records
//! each as a mark.

mod aliases;
mod changes;
mod git;
mod quarantine;
mod walk;
mod watch;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use std::sync::Arc;

use ambit_policy::{Access, Cursor, Grant, Level};
use ambit_sandbox_common::secret_files::{SecretFiles, View};

use crate::Notice;
use crate::error::Result;
use crate::notices::Notices;
use crate::sys::{self, FileId};
pub(crate) use changes::Changes;
pub(crate) use git::{is_guarded_repository, is_harmless};
pub(crate) use quarantine::{remove_if_empty, remove_tree};
pub(crate) use walk::{Change, Mark};
use walk::{Found, Identity, Parent, Walk};
use watch::Watch;

pub(crate) struct Scanner {
    grant: Grant,
    root: Cursor,
    watch: Watch,
    pub secrets: Arc<SecretFiles>,
    /// Sorted by path, so parents come first.
    marks: BTreeMap<PathBuf, Mark>,
    /// Every file that has had a mark. One that turns up elsewhere was moved by the user.
    seen: HashSet<Identity>,
    /// Protected paths that commands made, and that are harmless so far. They stay writable.
    provisional: BTreeMap<PathBuf, Parent>,
    /// How many names each hidden file had when its other names were last looked for.
    names: HashMap<FileId, libc::nlink_t>,
    changed: bool,
    quarantine: PathBuf,
    /// How many paths have been moved there.
    pub quarantined: usize,
    notices: Notices,
}

/// What becomes of a protected path that has no mark yet.
pub(crate) enum Verdict {
    /// It gets a mark.
    Users,
    /// It stays writable, so that commands can remove it, and is judged again at the next rescan.
    Harmless,
    /// It is quarantined.
    Planted,
}

/// Which directories a walk enters.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Only those that are searched for secrets.
    Secrets,
    All,
    /// All, and it restores the permissions of those that a command has made unreadable.
    Locked,
}

impl Scanner {
    pub fn start(
        mut grant: Grant,
        secrets: SecretFiles,
        quarantine: PathBuf,
        notices: Notices,
        changes: Option<Changes>,
    ) -> Result<Self> {
        let (mut watch, secrets) = (Watch::new(changes), Arc::new(secrets));
        let found = aliases::walk_all(&mut grant, &mut watch, &secrets, &notices)?;
        let (marks, seen, provisional, names) = Default::default();
        let mut scanner = Self {
            root: grant.cursor(),
            grant,
            watch,
            secrets,
            marks,
            seen,
            provisional,
            names,
            changed: false,
            quarantine,
            quarantined: 0,
            notices,
        };
        found.into_iter().for_each(|found| scanner.remember(found.mark));
        scanner.has_new_names();
        Ok(scanner)
    }

    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.marks.values()
    }

    /// The grant, with the denies that symlinks call for.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn root(&self) -> &Cursor {
        &self.root
    }

    /// The marked paths that commands may not change.
    pub fn protected(&self) -> impl Iterator<Item = &Path> {
        self.marks().filter(|mark| !mark.change.is_grant()).map(|mark| mark.path.as_path())
    }

    pub fn provisional(&self) -> impl Iterator<Item = &Path> {
        self.provisional.keys().map(PathBuf::as_path)
    }

    /// Whether the nearest mark at or above `path` protects it.
    pub fn is_marked(&self, path: &Path) -> bool {
        path.ancestors()
            .find_map(|path| self.marks.get(path))
            .is_some_and(|mark| mark.change != Change::Write)
    }

    /// Has the next rescan judge the paths that `pick` picks, and returns whether there are any. Their marks must not
    /// have been enforced.
    pub fn reconsider(&mut self, pick: impl Fn(&Mark) -> bool) -> bool {
        let is_picked = |mark: &Mark| !mark.change.is_grant() && mark.is_in_writable_folder() && pick(mark);
        for (path, mark) in self.marks.extract_if(.., |_, mark| is_picked(mark)) {
            self.seen.remove(&mark.identity);
            let above = Parent::at(&self.root, path.parent().unwrap_or(&path));
            self.provisional.insert(path, above);
        }
        !self.provisional.is_empty()
    }

    /// Marks a protected path that the monitor has just made, or the protected folder that holds it.
    pub fn adopt(&mut self, path: &Path) -> Result<Vec<Mark>> {
        self.read_events();
        let protected = path.ancestors().take_while(|path| self.root.descend(path).level() != Level::Write);
        let top = protected.last().unwrap_or(path);
        if top != path && self.marks.contains_key(top) {
            return Ok(Vec::new());
        }
        self.provisional.remove(top);
        let above = Parent::at(&self.root, top.parent().unwrap_or(top));
        let found = self.walk([(top.into(), above)].into(), Reach::All)?;
        let fresh: Vec<Mark> = found.into_iter().map(|found| found.mark).collect();
        fresh.iter().for_each(|mark| self.remember(mark.clone()));
        Ok(fresh)
    }

    /// Whether the marks have changed since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Readable when files have come or gone.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watch.events()
    }

    /// Whether a rescan would have nothing to look at but new [`Scanner::events`].
    pub fn is_settled(&self) -> bool {
        self.provisional.is_empty() && self.watch.is_settled()
    }

    /// Records the opens of the masked copies in this folder.
    pub fn watch_copies(&mut self, folder: BorrowedFd<'_>) {
        self.watch.add_copies(folder);
    }

    /// Hands over what the events say that commands have used, if any `ran` since the last call. Call it after
    /// a rescan, which reads the events.
    pub fn report_usage(&mut self, ran: bool, replaced: &HashSet<PathBuf>) {
        let Some((mut usage, opened)) = self.watch.take_usage(ran, |path| replaced.contains(path)) else {
            return;
        };
        let masked = self.marks().filter(|mark| !opened.is_empty() && mark.change == Change::Mask);
        masked
            .filter(|mark| opened.contains(&copy_name(&mark.path)))
            .for_each(|mark| usage.masked.insert(&mark.path));
        if usage != Default::default() {
            self.notices.record(|all| all.merge(usage));
        }
    }

    /// The marks that cannot wait for the next rescan. Replacing a protected file removes its mount, so it needs a
    /// new one at once. While a command `is_running`, so does a new secret. The marked paths that have been
    /// replaced or written are added to `rewritten`.
    pub fn urgent(&mut self, is_running: bool, rewritten: &mut Vec<PathBuf>) -> Vec<Mark> {
        self.read_events();
        let mut new = self.watch.take_unsearched();
        let replaced: BTreeMap<_, _> = new.extract_if(.., |path, _| self.marks.contains_key(path)).collect();
        replaced.keys().for_each(|path| self.watch.forget(path));
        rewritten.extend(replaced.keys().cloned());
        new.retain(|_, _| is_running);
        let found = self.walk(replaced, Reach::All).unwrap_or_default();
        let mut fresh: Vec<Mark> = found.into_iter().map(|found| found.mark).collect();
        fresh.iter().for_each(|mark| self.remember(mark.clone()));
        for Found { mark, is_protected, .. } in self.walk(new, Reach::Secrets).unwrap_or_default() {
            if mark.is_secret && !self.is_unchanged(&mark) {
                // A protected path is not remembered yet, because the rescan quarantines only paths that have no
                // mark.
                if !is_protected {
                    self.remember(mark.clone());
                }
                fresh.push(mark);
            }
        }
        if is_running {
            fresh.extend(self.cover_new_names().unwrap_or_default());
        }
        fresh
    }

    /// Examines every new entry, and returns the marks to enforce, parents first.
    ///
    /// With `suspect`, a command has run since the last rescan. `judge` gets each protected path that has no mark, and
    /// whether it was harmless the last time.
    pub fn rescan(
        &mut self,
        suspect: bool,
        mut judge: impl FnMut(&Mark, bool) -> Verdict,
    ) -> Result<Vec<Mark>> {
        self.read_events();
        let provisional = std::mem::take(&mut self.provisional);
        let mut places = self.watch.take_new();
        self.watch.take_unsearched();
        places.extend(provisional.clone());
        if self.watch.take_lost_track() {
            self.forget_missing(Path::new("/"));
            places.insert("/".into(), Parent::NOTHING);
        }

        let mut fresh: Vec<Mark> = Vec::new();
        // These are the latest paths that got a new mount or were quarantined. Parents come first, so their
        // contents follow directly.
        let (mut covered, mut moved): (Option<PathBuf>, Option<PathBuf>) = (None, None);
        for Found { mark, above, is_protected, .. } in
            self.walk(places, if suspect { Reach::Locked } else { Reach::All })?
        {
            let beneath = |top: &Option<PathBuf>| top.as_ref().is_some_and(|top| mark.path.starts_with(top));
            let is_unchanged = self.is_unchanged(&mark) && !beneath(&covered);
            // Landlock's rules are fixed, so nothing can be granted later outside them.
            if beneath(&moved) || is_unchanged || !(above.is_exposed() || mark.is_secret) {
                continue;
            }
            if is_protected && !self.marks.contains_key(&mark.path) && !self.seen.contains(&mark.identity) {
                let verdict = judge(&mark, provisional.contains_key(&mark.path));
                if let Verdict::Harmless = verdict {
                    self.provisional.insert(mark.path, above);
                    continue;
                }
                if let Verdict::Planted = verdict {
                    self.quarantined += 1;
                    let harmless_part = git::salvage(&mark.path);
                    let to = quarantine::move_away(&mark.path, &self.quarantine, &self.root)?;
                    if harmless_part.is_some_and(|text| quarantine::put_back(&mark.path, &text).is_ok()) {
                        self.provisional.insert(mark.path.clone(), above);
                    }
                    self.notices.push(Notice::Quarantined { from: mark.path.clone(), to });
                    moved = Some(mark.path);
                    continue;
                }
            }
            if !beneath(&covered) {
                covered = Some(mark.path.clone());
            }
            self.remember(mark.clone());
            fresh.push(mark);
        }
        fresh.extend(self.cover_new_names()?);
        Ok(fresh)
    }

    /// The marks for the other names that the user has given to denied files since this was last asked.
    fn cover_new_names(&mut self) -> Result<Vec<Mark>> {
        if !self.has_new_names() {
            return Ok(Vec::new());
        }
        let found = aliases::walk_all(&mut self.grant, &mut self.watch, &self.secrets, &self.notices)?;
        self.root = self.grant.cursor();
        let mut fresh = Vec::new();
        for Found { mark, above, is_protected, .. } in found {
            if mark.change.hides() && above.is_exposed() && !self.is_unchanged(&mark) {
                // A protected path is not remembered yet, because the rescan quarantines only paths that have no
                // mark.
                if !is_protected {
                    self.remember(mark.clone());
                }
                fresh.push(mark);
            }
        }
        self.has_new_names();
        Ok(fresh)
    }

    /// Whether a denied file is a link, or has got a hard link, since this was last asked.
    fn has_new_names(&mut self) -> bool {
        let secrets = self
            .marks
            .values()
            .filter(|mark| mark.change.hides())
            .filter_map(|mark| nix::sys::stat::lstat(&mark.path).ok());
        let names = secrets.filter(|stat| !sys::is_type(stat, libc::S_IFDIR)).map(|stat| {
            (sys::id_of(&stat), stat.st_nlink + libc::nlink_t::from(sys::is_type(&stat, libc::S_IFLNK)))
        });
        let before = std::mem::replace(&mut self.names, names.collect());
        self.names.iter().any(|(file, count)| *count > before.get(file).copied().unwrap_or(1))
    }

    fn is_unchanged(&self, mark: &Mark) -> bool {
        self.marks
            .get(&mark.path)
            .is_some_and(|known| (known.identity, known.change) == (mark.identity, mark.change))
    }

    fn walk(&mut self, places: BTreeMap<PathBuf, Parent>, reach: Reach) -> Result<Vec<Found>> {
        // If the user has replaced a secret with a harmless file, its mark goes, or the file would stay masked.
        for path in places.keys() {
            let is_replaced = |mark: &Mark| {
                nix::sys::stat::lstat(path).is_ok_and(|stat| sys::id_of(&stat) != mark.identity.file)
            };
            if self.marks.get(path).is_some_and(|mark| mark.is_secret && is_replaced(mark))
                && self.secrets.view(path) == View::Real
                && self.grant.check(Access::Write(path)).is_allowed()
            {
                self.marks.remove(path);
                self.changed = true;
            }
        }
        let walk = Walk::new(&mut self.watch, &self.secrets, (reach == Reach::Locked).then_some(&self.root));
        let mut walk = if reach == Reach::Secrets { walk.for_secrets() } else { walk };
        let mut walked: Option<PathBuf> = None;
        for (path, above) in places {
            if !walked.as_ref().is_some_and(|top| path.starts_with(top)) {
                walk.visit(&path, &self.root.descend(&path), above);
                walked = Some(path);
            }
        }
        walk.finish()
    }

    fn read_events(&mut self) {
        for gone in self.watch.read(&self.root) {
            self.forget_missing(&gone);
        }
    }

    /// Drops the marks of removed paths, so that a file which a command creates in the same place counts as new.
    fn forget_missing(&mut self, top: &Path) {
        let beneath = self
            .marks
            .range(top.to_path_buf()..)
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(top));
        let missing: Vec<PathBuf> = beneath.filter(|path| is_missing(path)).cloned().collect();
        for path in missing {
            self.marks.remove(&path);
            self.changed = true;
        }
    }

    fn remember(&mut self, mark: Mark) {
        if mark.change.hides() && !self.is_unchanged(&mark) {
            self.notices
                .push(Notice::Hidden { path: mark.path.clone(), masked: mark.change == Change::Mask });
        }
        tracing::debug!("mark {:?}: {:?}", mark.path, mark.change);
        self.seen.insert(mark.identity);
        self.marks.insert(mark.path.clone(), mark);
        self.changed = true;
    }
}

/// The name under which the masked copy of `path` is stored.
pub(crate) fn copy_name(path: &Path) -> String {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    hasher.finish().to_string()
}

/// Whether the path is really gone. A permission error does not count, since a command could cause one to shed a
/// mark.
fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
