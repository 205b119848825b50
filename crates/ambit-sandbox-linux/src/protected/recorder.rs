//! Records what is committed and staged while commands can do so. See [`ambit_sandbox_common::periods`].
//!
//! Nothing says who moved a ref, so all that happens in a period counts as the commands' work. A period lasts from the
//! sandbox's start to its end, with a break after a call that has moved a branch, and whenever files change while no
//! command is alive.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ambit_log::OrLog;
use ambit_policy::Level;
use ambit_sandbox_common::periods::{Period, Start};
use ambit_sandbox_common::secret_files::Repository;
use ambit_sandbox_common::types::Tips;

use super::tips::{self, MAX_TIPS};
use super::{ProtectedFiles, own_work};
use crate::scanner::Change;

#[derive(Default)]
pub(super) struct Recorder {
    /// How the current period began, or else how the last one ended. `None` if commands can write no protected file.
    start: Option<Start>,
    /// The index of each work tree at that time.
    indexes: HashMap<PathBuf, Repository>,
    /// The stored start of the current period.
    file: Option<(PathBuf, File)>,
    is_on_break: bool,
}

impl Recorder {
    /// Whether a period must begin before the next command does.
    pub fn is_on_break(&self) -> bool {
        self.is_on_break
    }
}

impl ProtectedFiles {
    /// Begins a period from the repositories as they are now, and returns the refs of all that are protected.
    pub(super) fn begin_period(&mut self) -> Vec<Tips> {
        let (time, mut others) = (SystemTime::now(), self.history.periods.open());
        self.history.forget_refusals();
        let all: Vec<Tips> = self.work_trees().iter().filter_map(|root| tips::read(root, MAX_TIPS)).collect();
        if self.scanner.grant().layers().all(|layer| layer.fs.deny_write.is_empty()) {
            return all;
        }
        // These refs may hold the work of a sandbox that was alive at any time while they were read.
        let later = self.history.periods.open();
        let later: Vec<_> = later.into_iter().filter(|new| others.iter().all(|old| old.0 != new.0)).collect();
        others.extend(later);
        for (path, other, killed) in others {
            let recorded = self.record_other(&other, &all, killed.map(|file| (path, file)));
            self.history.is_doubtful |= recorded.or_log("record what another run has committed").is_none();
        }

        let writable = self.scanner.marks().filter(|mark| mark.change == Change::Write);
        let writable = writable.map(|mark| mark.path.clone()).filter(|path| path.to_str().is_some());
        let mut start = Start { time, writable: writable.collect(), repositories: Vec::new() };
        start.repositories = all.iter().filter(|tips| start.covers(tips)).cloned().collect();
        for tips in &start.repositories {
            own_work::record(&self.history.periods, tips, time, &self.link.kinds());
        }
        self.note_start(start);
        self.resume_period();
        all
    }

    /// Begins a period from where the last one ended, because a command may have run during the break.
    pub(super) fn resume_period(&mut self) {
        let recorder = &mut self.recorder;
        recorder.is_on_break = false;
        if let Some(start) = recorder.start.as_ref().filter(|_| recorder.file.is_none()) {
            recorder.file = self.history.periods.begin(start).or_log("record where the refs point");
            start.repositories.iter().for_each(|tips| self.history.periods.remove_rest(&tips.common));
            // Earlier runs cannot have stored theirs either.
            self.history.is_doubtful |= recorder.file.is_none();
        }
    }

    /// Ends the period. No command may be alive. After a failure its start stays, so that the next run tries again.
    pub(super) fn end_period(&mut self) {
        let Some(start) = self.recorder.start.clone().filter(|_| self.recorder.file.is_some()) else {
            return;
        };
        let (time, indexes) = (SystemTime::now(), std::mem::take(&mut self.recorder.indexes));
        let repositories = read_ends(&start, self.work_trees());
        let recorded = repositories.iter().try_for_each(|now| {
            let staged = self.staged(&now.root, indexes.get(&now.root));
            self.record(&start, now, staged)
        });
        if let Some((path, _locked)) = self.recorder.file.take() {
            recorded.and_then(|()| fs::remove_file(path)).or_log("record what commands have committed");
        }
        repositories.iter().for_each(|now| own_work::note_rest(&self.history.periods, now));
        self.recorder.is_on_break = true;
        self.note_start(Start { time, repositories, ..start });
    }

    fn note_start(&mut self, start: Start) {
        let index = |tips: &Tips| Some((tips.root.clone(), self.index_of(&tips.root)?));
        self.recorder.indexes = start.repositories.iter().filter_map(index).collect();
        self.recorder.start = Some(start);
    }

    /// Records how far the period of another sandbox has got, and ends it if that was `killed`.
    fn record_other(
        &mut self,
        other: &Start,
        ours: &[Tips],
        killed: Option<(PathBuf, File)>,
    ) -> io::Result<()> {
        let shared: Vec<&Tips> = ours.iter().filter(|tips| other.covers(tips)).collect();
        shared.iter().try_for_each(|now| self.record(other, now, BTreeSet::new()))?;
        let is_gone = || other.repositories.iter().all(|tips| !tips.common.exists());
        let is_ours = |path: &PathBuf| self.link.kinds().is_writable(path) && !path.starts_with("/dev");
        // A run elsewhere cannot see the repositories that the killed one made, so it leaves the period open.
        let may_end = || {
            !shared.is_empty()
                || other.writable.iter().any(is_ours)
                || !other.repositories.is_empty() && is_gone()
        };
        let Some((path, _locked)) = killed.filter(|_| may_end()) else { return Ok(()) };
        for now in read_ends(other, self.work_trees()) {
            let staged = self.staged(&now.root, None);
            self.record(other, &now, staged)?;
        }
        fs::remove_file(path)
    }

    fn record(&self, start: &Start, now: &Tips, versions: BTreeSet<String>) -> io::Result<()> {
        let (before, were_remote) =
            tips_at(start, now).map(|then| (then.ids.clone(), then.remote.clone())).unwrap_or_default();
        let known: HashSet<&String> = before.iter().collect();
        let (fetched, mut local): (Vec<_>, Vec<_>) =
            now.ids.iter().cloned().partition(|id| now.remote.contains(id));
        local.retain(|id| !known.contains(id) || were_remote.contains(id));
        let fetched = fetched.into_iter().filter(|id| !known.contains(id)).collect();
        let none = BTreeSet::new;
        for (after, versions, remote, is_fetch) in
            [(local, versions, were_remote, false), (fetched, none(), none(), true)]
        {
            let (began, before) = (start.time, before.clone());
            let period = Period { began, before, after, versions, unread: none(), is_fetch, remote };
            self.history.periods.add(&now.common, period)?;
        }
        Ok(())
    }

    /// The versions of protected files that the index at `root` has gained since it was `earlier`. The user's next
    /// commit would take them in, although they need not be in the work tree.
    fn staged(&mut self, root: &Path, earlier: Option<&Repository>) -> BTreeSet<String> {
        let (kinds, mut versions) = (self.link.kinds(), BTreeSet::new());
        for (name, id) in self.index_of(root).map(|now| now.staged_since(earlier)).unwrap_or_default() {
            let path = root.join(OsStr::from_bytes(&name));
            if kinds.level(&path) != Level::Write {
                self.note_had(&path);
                versions.insert(Period::version(&name, &id));
            }
        }
        versions
    }

    fn index_of(&self, root: &Path) -> Option<Repository> {
        self.scanner.secrets.repository_of(&root.join(".git"))
    }

    fn work_trees(&self) -> BTreeSet<PathBuf> {
        tips::work_trees(self.scanner.protected().chain(self.scanner.provisional()))
    }
}

/// Where the refs of a repository pointed at the start of a period.
fn tips_at<'a>(start: &'a Start, now: &Tips) -> Option<&'a Tips> {
    let same = start.repositories.iter().filter(|then| then.common == now.common);
    same.max_by_key(|then| then.root == now.root)
}

/// The present refs of the repositories that a period began with, and of those at `roots` that it covers.
fn read_ends(start: &Start, mut roots: BTreeSet<PathBuf>) -> Vec<Tips> {
    roots.extend(start.repositories.iter().map(|then| then.root.clone()));
    let read = |root: &PathBuf| {
        let now = tips::read(root, MAX_TIPS).filter(|now| start.covers(now))?;
        // A command could make so many refs that one of its own is left out.
        let is_flooded =
            now.ids.len() >= MAX_TIPS && tips_at(start, &now).is_none_or(|then| then.ids.len() < MAX_TIPS);
        if is_flooded { tips::read(root, usize::MAX) } else { Some(now) }
    };
    roots.iter().filter_map(read).collect()
}
