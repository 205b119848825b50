//! Gives a sub-task that writes beside others a worktree, and merges its work back when it is done.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use ambit_log::OrLog;
use ambit_policy::model::Key;
use ambit_policy::{Access, Policy};
use ambit_protocol::{ChangeKind, Fact, FileChange, Part, ToolResult, one_line};
use ambit_sandbox::{Host, Run};
use ambit_worktree::{Change, Worktree, unified};
use anyhow::Result;

use crate::{cleaner, discards, place};

/// The most files that a message names.
const NAMED: usize = 30;

/// Whether a call under `policy` could change the workspace.
pub fn writes(policy: &Policy, host: &Host) -> bool {
    // In a worktree, a line that names the user's workspace by its path grants the copy.
    let tops = [host.workspace(), host.checkout()];
    let overlaps = |root: &Path| tops.iter().any(|top| root.starts_with(top) || top.starts_with(root));
    let grants_it = |layer: &Policy| {
        let mut patterns = layer.entries(Key::Write).flat_map(|pattern| pattern.paths(host.variables()));
        patterns.any(|pattern| overlaps(&pattern.split().0))
    };
    policy.layers().all(grants_it)
}

/// A sub-task's worktree. Dropping it removes the worktree, unless that holds work which was not merged.
pub struct Writer<'a> {
    worktree: Worktree,
    parent: &'a Run,
    is_kept: bool,
    /// Whether it holds ignored files or a history that exist nowhere else, and that no diff gives the parent.
    holds_rest: bool,
}

impl<'a> Writer<'a> {
    /// Copies the workspace of `parent`. Also returns the host for the sub-task's sandbox.
    pub fn new(parent: &'a Run, cancelled: &AtomicBool) -> Result<(Self, Host)> {
        let writer = Self {
            worktree: place::create(parent.host(), &parent.real_grant(), cancelled)?,
            parent,
            is_kept: false,
            holds_rest: false,
        };
        let host = crate::detect::host_in(&writer.worktree, parent.host())?;
        Ok((writer, host))
    }

    /// Records the sub-task's thread, by which the user finds the work if ambit is killed.
    pub fn add_thread(&self, thread: &str) -> Result<()> {
        Ok(self.worktree.add_thread(thread)?)
    }

    /// Merges the work of a sub-task that completed, and adds to `result` what became of it. Its `run` has ended.
    pub fn finish(mut self, run: &Run, result: &mut ToolResult, is_ephemeral: bool) {
        result
            .facts
            .retain(|fact| !matches!(fact, Fact::File(it) if Path::new(&it.path).starts_with(self.root())));
        self.pass_on_held();
        let mut note = self.merge(run, result).unwrap_or_else(|error| {
            (self.is_kept, result.is_error) = (true, true);
            format!("Its changes were not merged: {error:#}")
        });
        self.is_kept = (self.is_kept || self.worktree.has_other_refs()) && !is_ephemeral || self.holds_rest;
        if self.is_kept {
            let id = &self.worktree.id;
            let message =
                format!("a sub-task's worktree is kept; see `ambit diff {id}` and `ambit apply {id}`");
            result.facts.push(Fact::Warning { message });
        }
        note.insert_str(0, "\n\n");
        result.content.push(Part::Text(note));
    }

    fn root(&self) -> &Path {
        &self.worktree.record.root
    }

    fn merge(&mut self, run: &Run, result: &mut ToolResult) -> Result<String> {
        let work = self.worktree.work(&[], ambit_checkpoint::is_rebuilt)?;
        let holds_rest = !(work.left_out.is_empty() && work.new_repositories.is_empty());
        let mut rest = listed(place::left_out(&work).into_iter());
        rest.insert_str(0, if rest.is_empty() { "" } else { "\n" });
        self.holds_rest = holds_rest || !work.ignored.is_empty();
        if work.changes.is_empty() {
            return Ok(format!("It changed no {}file.{rest}", if rest.is_empty() { "" } else { "other " }));
        }
        let (root, grant) = (self.worktree.origin(), self.parent.real_grant());
        // A command can delete a private file without opening it, and the diff would then show what it held.
        let may_show =
            |path: &Path| grant.check(Access::Read(path)).is_allowed() && grant.private_path(path).is_none();
        // An ignored file may hold secrets that only its git status would give away.
        let sources = work.changes.iter().filter(|change| !work.ignored.contains(&change.path));
        let diff = unified(sources.filter(|change| may_show(&root.join(&change.path))));
        if result.is_error {
            self.is_kept = true;
            return Ok(format!("Its changes were not merged:\n{diff}"));
        }
        let own = run.own_files(contents(&work.changes));
        let (plan, rules) = (self.worktree.plan(work, false)?, self.parent.rules());
        // This writes outside the sandbox, so it may change only what the parent's own calls could.
        let is_refused = |change: &&Change| {
            place::is_protected(change, root, &grant) || !rules.may_be_written(&root.join(&change.path))
        };
        let refused = plan.changes.iter().filter(is_refused).map(|it| (&it.path, "it is protected"));
        // Nobody can be asked here, so a merge that would need the user's yes does not happen.
        let discards = discards::find(&self.worktree, &plan);
        let obstacles = plan.conflicts.iter().map(|it| (&it.path, it.cause)).chain(refused);
        let obstacles = obstacles.chain(discards.iter().map(|(path, cause)| (path, *cause)));
        let obstacles = listed(obstacles.map(|(path, cause)| format!("{} ({cause})", path.display())));
        if !obstacles.is_empty() {
            (self.is_kept, result.is_error) = (true, true);
            return Ok(format!(
                "None of its changes were merged, because of conflicts with the workspace as it is now: {obstacles}. \
                 Make them yourself, or delegate again. They were:\n{diff}"
            ));
        }
        // The parent would otherwise take a `.env.test` that the sub-task edited for the user's, and mask it.
        let adopted = contents(&plan.changes).filter(|(name, _)| own.contains(*name));
        adopted.for_each(|(name, content)| self.parent.adopt_file(name, content));
        cleaner::start(self.parent.host().state());
        self.parent.write_for_call(|| self.worktree.apply(&plan, self.worktree.next_apply()?))?;
        self.holds_rest = holds_rest;
        result.facts.extend(plan.changes.iter().take(super::delegate::MAX_FACTS).map(|change| {
            let kind = match change {
                Change { old: None, .. } => ChangeKind::Add,
                Change { new: None, .. } => ChangeKind::Delete,
                _ => ChangeKind::Update,
            };
            Fact::File(FileChange { path: root.join(&change.path).to_string_lossy().into(), kind })
        }));
        let names = listed(plan.changes.iter().map(|change| change.path.display().to_string()));
        Ok(format!("Its changes are merged into the workspace, and not committed: {names}{rest}"))
    }

    /// Moves the held changes to the parent's workspace, where the user reviews them.
    fn pass_on_held(&mut self) {
        let (host, mut is_done) = (self.parent.host(), true);
        for mut entry in place::held(&self.worktree, host) {
            if let Ok(name) = entry.path.strip_prefix(self.root()) {
                entry.path = host.workspace().join(name);
            }
            is_done &= host.held().put(&entry).or_log("pass on a held change").is_some();
        }
        self.is_kept |= !is_done;
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if !self.is_kept {
            place::remove(&self.worktree, self.parent.host()).or_log("remove a sub-task's worktree");
        }
    }
}

/// The name and the new content of each file that is not deleted.
fn contents(changes: &[Change]) -> impl Iterator<Item = (&Path, &[u8])> {
    changes.iter().filter_map(|change| Some((&*change.path, &*change.new.as_ref()?.content)))
}

fn listed(names: impl Iterator<Item = String>) -> String {
    let names: Vec<String> = names.map(|name| one_line(&name, 300)).collect();
    match names.len().saturating_sub(NAMED) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..NAMED].join(", ")),
    }
}
