//! Decides what becomes of commands' changes to protected files.
//!
//! A command that opens such a file for writing gets a private draft. Once it has closed the draft, the real file
//! takes the content if the user had it there before, and otherwise the change is held for the user. What a command
//! can make in other ways, such as a new repository's config, is claimed before it exists and judged after the call.
//!
//! Invariants:
//! - All of this runs on the monitor's main thread, which has the host's view of the files and can mount. The
//!   supervisor's threads send it requests through a [`Link`].
//! - Nothing here opens a way round the mounts and the supervisor: a write that is not diverted is refused as ever.

mod claims;
mod drafts;
mod history;
mod index;
mod judge;
mod kinds;
mod link;
mod own_work;
mod recorder;
mod tips;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ambit_policy::Grant;
use ambit_sandbox_common::held::{Reason, Store, read_entry, reason_of};

use crate::channel::Channel;
use crate::error::Result;
use crate::inside::mounts::Mounts;
use crate::notices::Notices;
use crate::scanner::{Mark, Scanner};
use crate::{Notice, Spec};
use claims::{Claims, Evidence};
use drafts::Drafts;
use history::History;
use index::IndexViews;
use judge::Judge;
pub(crate) use kinds::{Kind, Kinds};
pub(crate) use link::{Answer, Link};
use recorder::Recorder;

pub(crate) struct ProtectedFiles {
    pub scanner: Scanner,
    pub mounts: Option<Mounts>,
    pub link: Arc<Link>,
    store: Store,
    history: History,
    recorder: Recorder,
    drafts: Drafts,
    indexes: IndexViews,

    notices: Notices,
}

impl ProtectedFiles {
    /// Deals with what earlier runs have left, before the marks are enforced. `init` starts git for the history.
    pub fn start(scanner: Scanner, spec: &Spec, init: Arc<Channel>, notices: Notices) -> Result<Self> {
        let store = Store { folder: spec.review.store.clone() };
        let link = Arc::new(Link::new(Kinds::new(&scanner), Claims::new(&store)?)?);
        let mut this = Self {
            scanner,
            mounts: None,
            link,
            history: History::new(store.clone(), init, spec.review.search_path.clone()),
            store,
            recorder: Recorder::default(),
            drafts: Drafts::default(),
            indexes: IndexViews::default(),

            notices,
        };
        this.resume()?;
        this.link.claims.note_marks(&this.scanner);
        Ok(this)
    }

    fn resume(&mut self) -> Result<()> {
        let (files, mut made) = (self.store.files(), BTreeSet::new());
        let is_wanted = |file: &&PathBuf| matches!(reason_of(file), Some(Reason::Made | Reason::Stale));
        for entry in files.iter().filter(is_wanted).filter_map(|file| read_entry(file)) {
            match entry.reason {
                Reason::Stale => drop(self.indexes.stale.insert(entry.path)),
                _ if entry.path.symlink_metadata().is_err() => drop(self.store.remove(&entry)),
                _ => drop(made.insert(entry.path)),
            }
        }
        let kinds = self.link.kinds();
        let (evidence, logs) = claims::of_killed_runs(&files, |path| kinds.is_in_writable_folder(path));
        // The repository at the top of a granted folder is the user's from the next run on, whoever made it.
        let is_top = |mark: &Mark| {
            mark.movable_parents().count() == 1 && mark.path.parent().is_some_and(|up| up.ends_with(".git"))
        };
        let is_suspect = |mark: &Mark| evidence.claims(&mark.path) || evidence.doubts(&mark.path);
        if self.scanner.reconsider(|mark| made.contains(&mark.path) && !is_top(mark) || is_suspect(mark)) {
            let before = self.scanner.quarantined;
            self.judge_marks(false, &evidence, None)?;
            if self.scanner.quarantined > before {
                let text = "an earlier run was killed before it could clean up, so that has been done now";
                self.notices.push(Notice::Warning(text.into()));
            }
        }
        logs.iter().for_each(|log| drop(std::fs::remove_file(log)));
        Ok(())
    }

    /// Notes where the refs point. The run's first sandbox does so for all. No command may have started.
    pub fn note_history(&mut self, spec: &Spec) {
        let mut tips = self.begin_period();
        self.history.tips = spec.review.history.clone().unwrap_or_else(|| {
            let users = tips::work_trees(self.scanner.protected());
            tips.retain(|tips| users.contains(&tips.root));
            self.notices.push(Notice::History(tips.clone()));
            tips
        });
    }

    /// Brings everything up to date, before or after a call. See [`Request::Rescan`](crate::messages::Request).
    pub fn rescan(&mut self, suspect: bool, busy: bool, excused: Option<&Grant>) -> Result<()> {
        self.end_call();
        let evidence = self.link.claims.take(busy);
        self.update(|this| this.judge_marks(suspect, &evidence, excused))?;
        self.link.claims.rewrite_log(self.scanner.provisional().filter(|_| busy));
        if self.recorder.is_on_break() && suspect {
            self.resume_period();
        } else if self.recorder.is_on_break() && busy {
            self.begin_period();
        }
        if !busy {
            // File events end a period too, but the monitor may get to them only after the user has committed.
            if self.link.has_moved_branch.swap(false, Ordering::SeqCst) {
                self.end_period();
            }
            self.review_stale_files();
        }
        self.refresh_indexes();
        Ok(())
    }

    /// Enforces the marks that cannot wait for the next rescan.
    pub fn catch_up(&mut self, is_running: bool) -> Result<()> {
        self.link.claims.note_activity();
        let mut rewritten = Vec::new();
        self.update(|this| Ok(this.scanner.urgent(is_running, &mut rewritten)))?;
        // What the user commits while a command runs is told from that command's work only by this.
        rewritten.iter().for_each(|path| self.note_had(path));
        if !is_running {
            self.end_period();
        } else if self.recorder.is_on_break() {
            self.resume_period();
        }
        if self.indexes.is_active() {
            self.refresh_indexes();
        }
        Ok(())
    }

    fn judge_marks(
        &mut self,
        suspect: bool,
        evidence: &Evidence,
        excused: Option<&Grant>,
    ) -> Result<Vec<Mark>> {
        let mut judge = Judge {
            kinds: &self.link.kinds(),
            evidence,
            suspect,
            excused,

            history: &mut self.history,
            store: &self.store,
            notices: &self.notices,
        };
        self.scanner.rescan(suspect, |mark, is_provisional| judge.verdict(mark, is_provisional))
    }

    /// Enforces the marks that `look` finds.
    fn update(&mut self, look: impl FnOnce(&mut Self) -> Result<Vec<Mark>>) -> Result<()> {
        let copies = self.mounts.as_ref().map(|mounts| mounts.copies.clone());
        let _turn = copies.as_ref().map(|copies| copies.lock());
        let fresh = &look(self)?;
        match &mut self.mounts {
            Some(mounts) if !fresh.is_empty() => mounts.in_namespace(|mounts| mounts.apply(fresh)),
            _ => Ok(()),
        }
    }

    /// Whether a rescan would have nothing to do but read new file events.
    pub fn is_settled(&self) -> bool {
        self.scanner.is_settled() && self.drafts.is_empty() && !self.recorder.is_on_break()
    }

    /// Whether the marks have changed since this was last asked.
    pub fn take_changed(&mut self) -> bool {
        let changed = self.scanner.take_changed();
        if changed {
            self.link.claims.note_marks(&self.scanner);
        }
        if changed && self.link.kinds().grant != *self.scanner.grant() {
            self.link.set_kinds(Kinds::new(&self.scanner));
        }
        changed
    }

    /// Does what may need git, which runs in the sandbox, before that ends.
    pub fn before_finish(&mut self, suspect: bool) -> Result<()> {
        self.history.examine_backlog(&self.link.kinds());
        let has_work = !self.link.claims.is_empty() || !self.drafts.is_empty();
        if has_work { self.rescan(suspect, true, None) } else { Ok(()) }
    }

    /// Ends the sandbox's part in the store. No command may be left.
    pub fn finish(&mut self, suspect: bool) -> Result<()> {
        self.end_call();
        let judged = self.judge_marks(suspect, &self.link.claims.take(false), None);
        if suspect && self.recorder.is_on_break() {
            self.resume_period();
        }
        self.end_period();
        self.remove_empty_folders();
        self.review_stale_files();
        // After a failure the log stays, so that the next run tries again.
        judged.map(|_| self.link.claims.remove_log())
    }
}
