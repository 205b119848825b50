//! Keeps the list of marks current as files come and go, and moves away what commands plant.
//!
//! The kernel protects files, not patterns. The guard finds the files that a grant's patterns pick out.

mod aliases;
mod git;
mod quarantine;
mod walk;
mod watch;

use std::collections::{BTreeMap, HashSet};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, Cursor, Grant};

use crate::Notice;
use crate::error::Result;
use crate::notices::Notices;
pub(crate) use git::is_guarded_repository;
pub(crate) use quarantine::{remove_if_empty, remove_tree};
use walk::{Above, Found, Identity, Walk};
pub(crate) use walk::{Change, Mark};
use watch::Watch;

pub(crate) struct Guard {
    grant: Grant,
    root: Cursor,
    watch: Watch,
    /// Sorted by path, so parents come first.
    marks: BTreeMap<PathBuf, Mark>,
    /// Every file that has had a mark. One that turns up elsewhere was moved by the user.
    seen: HashSet<Identity>,
    /// Protected paths that commands made, and that are harmless so far. They stay writable.
    probation: BTreeMap<PathBuf, Above>,
    changed: bool,
    quarantine: PathBuf,
    notices: Notices,
}

impl Guard {
    pub fn start(mut grant: Grant, quarantine: PathBuf, notices: Notices) -> Result<Self> {
        let mut watch = Watch::new();
        let found = aliases::walk_all(&mut grant, &mut watch, &notices)?;
        let (marks, seen, probation) = Default::default();
        let mut guard = Self {
            root: grant.cursor(),
            grant,
            watch,
            marks,
            seen,
            probation,
            changed: false,
            quarantine,
            notices,
        };
        found.into_iter().for_each(|found| guard.remember(found.mark));
        Ok(guard)
    }

    pub fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.marks.values()
    }

    /// Whether the marks have changed since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Readable when files have come or gone.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watch.events()
    }

    /// Whether a sweep would have nothing to look at but new [`Guard::events`].
    pub fn is_settled(&self) -> bool {
        self.probation.is_empty() && self.watch.is_settled()
    }

    /// The marks of protected files that the user has replaced, which takes their mounts away.
    pub fn replaced(&mut self) -> Vec<Mark> {
        self.read_events();
        let places = self.watch.take_new(|path| self.marks.contains_key(path));
        let found = self.walk(places, false).unwrap_or_default();
        let fresh: Vec<Mark> = found.into_iter().map(|found| found.mark).collect();
        fresh.iter().for_each(|mark| self.remember(mark.clone()));
        fresh
    }

    /// Looks at all that is new, and returns the marks to enforce, parents first.
    ///
    /// A protected path that appears while a command is `suspect` counts as planted.
    pub fn sweep(&mut self, suspect: bool, excused: Option<&Grant>) -> Result<Vec<Mark>> {
        self.read_events();
        let probation = std::mem::take(&mut self.probation);
        let mut places = self.watch.take_new(|_| true);
        places.extend(probation.clone());
        if self.watch.take_lost_track() {
            self.forget_missing(Path::new("/"));
            places.insert("/".into(), Above::NOTHING);
        }

        let mut fresh: Vec<Mark> = Vec::new();
        // What lies beneath a path that was just mounted over, or moved away.
        let (mut covered, mut moved): (Option<PathBuf>, Option<PathBuf>) = (None, None);
        for Found { mark, above, .. } in self.walk(places, suspect)? {
            let beneath = |top: &Option<PathBuf>| top.as_ref().is_some_and(|top| mark.path.starts_with(top));
            let known = self.marks.get(&mark.path);
            let unchanged =
                known.is_some_and(|known| (known.identity, known.change) == (mark.identity, mark.change));
            // Landlock's rules are fixed, so nothing can be granted later outside them.
            if beneath(&moved) || (unchanged && !beneath(&covered)) || !above.is_exposed() {
                continue;
            }
            if mark.change == Change::Protect && known.is_none() && !self.seen.contains(&mark.identity) {
                let planted = suspect
                    && !excused.is_some_and(|grant| grant.check(Access::Write(&mark.path)).is_allowed());
                if (planted || probation.contains_key(&mark.path))
                    && git::is_harmless(&mark.path, &self.grant)
                {
                    self.probation.insert(mark.path, above);
                    continue;
                }
                if planted {
                    let harmless_part = git::salvage(&mark.path);
                    let to = quarantine::move_away(&mark.path, &self.quarantine, &self.root)?;
                    if harmless_part.is_some_and(|text| quarantine::put_back(&mark.path, &text).is_ok()) {
                        self.probation.insert(mark.path.clone(), above);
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
        Ok(fresh)
    }

    fn walk(&mut self, places: BTreeMap<PathBuf, Above>, unlock: bool) -> Result<Vec<Found>> {
        let mut walk = Walk::new(&mut self.watch, unlock.then_some(&self.root));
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

    /// Once the user has removed a protected file, one in its place is new.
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
        if mark.change == Change::Hide && !self.marks.contains_key(&mark.path) {
            self.notices.push(Notice::Hidden(mark.path.clone()));
        }
        self.seen.insert(mark.identity);
        self.marks.insert(mark.path.clone(), mark);
        self.changed = true;
    }
}

/// Not merely out of reach, which a command could arrange.
fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
