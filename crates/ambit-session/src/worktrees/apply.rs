//! Applies a worktree for the user: what needs their review, and the checkpoint by which it can be undone.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use ambit_checkpoint::Checkpoints;
use ambit_journal::Journal;
use ambit_policy::Policy;
use ambit_protocol::Record;
use ambit_sandbox::{Host, with_real_paths};
use ambit_worktree::{Change, Conflict, Plan, Work, Worktree};

use crate::authority::{choose, settings};
use crate::error::{Error, Result};
use crate::place::{self, held, is_protected};
use crate::{cleaner, discards, undo};

const NOTICE: &str = "The user has merged the changes that you had made so far into their own workspace.";

/// What an apply is called in the thread's checkpoints, before its number.
fn label(worktree: &Worktree) -> String {
    format!("ambit apply {} #", worktree.id)
}

/// The work of a worktree that has not been applied, or whose apply was undone.
pub fn work(worktree: &Worktree, host: &Host) -> Result<Work> {
    let (label, mut undone) = (label(worktree), Vec::new());
    for thread in worktree.threads() {
        for origin in worktree.record.former.iter().map(|path| &**path).chain([worktree.origin()]) {
            let labels = Checkpoints::undone(host.state(), &thread, origin)?;
            undone.extend(labels.iter().filter_map(|it| it.strip_prefix(&label)?.parse::<u64>().ok()));
        }
    }
    Ok(worktree.work(&undone, ambit_checkpoint::is_rebuilt)?)
}

/// A sentence for each thing in a worktree that an apply leaves out.
pub fn left_out(work: &Work, worktree: &Worktree, host: &Host) -> Vec<String> {
    let (mut notes, root) = (place::left_out(work), worktree.record.root.display());
    if !held(worktree, host).is_empty() {
        notes.push(format!("changes to protected files are held, and left out; run `ambit held` in {root}"));
    }
    if discards::has_own_commits(worktree) {
        notes.push(format!("the thread's commits are left out; `git fetch '{root}'` brings them"));
    }
    notes
}

/// An apply that has been worked out, and has changed nothing yet.
pub struct Apply<'a> {
    worktree: &'a Worktree,
    plan: Plan,
    protected: Vec<usize>,
    left_out: Vec<String>,
    thread: Option<(Journal, Checkpoints)>,
    state: PathBuf,
}

impl<'a> Apply<'a> {
    /// Locks the worktree and its thread, and merges in memory. With `marks`, lines in conflict get markers.
    pub fn new(worktree: &'a Worktree, journal: Option<&Path>, marks: bool) -> Result<Self> {
        worktree.claim()?;
        place::check_origin(worktree)?;
        let host = Host::detect(worktree.origin()).map_err(Error::invalid)?;
        let checkout = worktree.record.origins.first().map_or(host.workspace(), |root| root);
        let config = settings::load(Some(checkout), &Default::default())?;
        let policy = choose::choose(None, &config, checkout)?.policy;
        // A policy that grants no writes protects nothing, so the default one has a say as well.
        let mut grants = Vec::new();
        for policy in [&policy, &Policy::built_in("workspace")?] {
            let bound = policy.bind(host.variables())?;
            grants.push(with_real_paths(bound.base(), &bound, &host));
        }
        let thread = journal.map(|path| undo::lock_thread(path, policy, &host)).transpose()?;
        let thread =
            thread.filter(|_| config.checkpoints != Some(false)).map(|(journal, all, _)| (journal, all));

        let work = work(worktree, &host)?;
        let mut left_out = left_out(&work, worktree, &host);
        let plan = worktree.plan(work, marks)?;
        let is_hidden = |change: &&Change| thread.as_ref().is_some_and(|(_, all)| all.hides(&change.path));
        let warn =
            |change: &Change| format!("undo cannot take back {}, which holds secrets", change.path.display());
        left_out.extend(plan.changes.iter().filter(is_hidden).map(warn));
        let is_guarded =
            |at: &usize| grants.iter().any(|it| is_protected(&plan.changes[*at], worktree.origin(), it));
        let protected = (0..plan.changes.len()).filter(is_guarded).collect();
        Ok(Self { worktree, plan, protected, left_out, thread, state: host.state().into() })
    }

    /// What would happen to the user's files.
    pub fn changes(&self) -> &[Change] {
        &self.plan.changes
    }

    /// The files that stand in the way. If there is any, nothing can be applied.
    pub fn conflicts(&self) -> &[Conflict] {
        &self.plan.conflicts
    }

    /// The files that would get conflict markers.
    pub fn marked(&self) -> &[PathBuf] {
        &self.plan.marked
    }

    /// The changes that the user must have seen and agreed to before [`Apply::run`].
    pub fn protected(&self) -> Vec<&Change> {
        self.protected.iter().map(|at| &self.plan.changes[*at]).collect()
    }

    /// The files that would lose work of the user's, each with the cause. The user must have agreed to these too.
    pub fn discards(&self) -> Vec<String> {
        let found = discards::find(self.worktree, &self.plan);
        found.iter().map(|(path, cause)| format!("{}: {cause}", path.display())).collect()
    }

    /// A sentence for each thing that stays in the worktree, and for each change that cannot be undone.
    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// Makes all the changes or none. Returns the thread with which `ambit undo` takes them back, if it can.
    pub fn run(self) -> Result<Option<String>> {
        if !self.conflicts().is_empty() {
            return Err(Error::Invalid("nothing was applied, because of conflicts".into()));
        }
        // If this process is killed halfway, that one takes the apply back at once.
        cleaner::start(&self.state);
        let number = self.worktree.next_apply()?;
        let Some((mut journal, all)) = self.thread.filter(|_| !self.plan.changes.is_empty()) else {
            return Ok(self.worktree.apply(&self.plan, number).map(|()| None)?);
        };
        let mut checkpoint =
            all.begin(&format!("{}{number}", label(self.worktree)), &AtomicBool::new(false))?;
        all.mark_used(&mut checkpoint)?;
        checkpoint.work();
        let applied = self.worktree.apply(&self.plan, number);
        checkpoint.rest();
        let ended = all.end(checkpoint);
        applied?;
        journal.append(&Record::Undone { message: NOTICE.into() }, None)?;
        ended?;
        Ok(Some(journal.id().into()))
    }
}
