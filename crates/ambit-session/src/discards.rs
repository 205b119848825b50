//! Tells which changes of a worktree would take work away from the workspace that it was copied from.
//!
//! `git stash`, `git reset --hard`, `git clean` and a switch of branches all change files, as an edit does. A model
//! that tidies its own copy in that way does not mean the user's files to lose anything.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ambit_git::blob_ids;
use ambit_status::Commits;
use ambit_worktree::{Change, Plan, Worktree};
use similar::TextMerge;

/// The repositories from which a worktree borrows its objects.
fn lenders(worktree: &Worktree) -> impl Iterator<Item = PathBuf> {
    let objects = worktree.record.shared.iter().filter(|(own, _)| own.ends_with(".git/objects"));
    objects.filter_map(|(_, real)| real.parent().map(Path::to_owned))
}

/// Whether a commit is checked out that only the worktree has.
pub fn has_own_commits(worktree: &Worktree) -> bool {
    let head = worktree.head().filter(|head| Some(head) != worktree.record.start.as_ref());
    head.is_some_and(|head| Commits::new(lenders(worktree)).read(&head).is_none())
}

/// Each file that would lose work by `plan`, and how, in words.
pub fn find(worktree: &Worktree, plan: &Plan) -> Vec<(PathBuf, &'static str)> {
    if lenders(worktree).next().is_none() {
        return Vec::new();
    }
    let commits = Commits::new(lenders(worktree).chain([worktree.record.root.join(".git")]));
    let (start, was_reset) = (worktree.record.start.as_deref(), worktree.was_reset());
    let elsewhere = worktree.head().filter(|head| start.is_some_and(|start| !commits.descends(head, start)));
    let changed: HashSet<&Path> = plan.changes.iter().map(|change| &*change.path).collect();
    let written: HashSet<&[u8]> =
        plan.own.iter().filter_map(|it| Some(&it.new.as_ref()?.content[..])).collect();
    let cause = |Change { path, old, new }: &Change| {
        let (old, new) = (old.as_ref().map(|it| &it.content[..]), new.as_ref().map(|it| &it.content[..]));
        let committed = start.and_then(|start| commits.id_at(start, path));
        if elsewhere.as_ref().is_some_and(|head| commits.id_at(head, path) != committed) {
            return Some("the worktree has left the branch that it began on");
        }
        let is_committed =
            |content: &[u8]| committed.as_ref().is_some_and(|id| blob_ids(content).contains(id));
        if old.is_none() {
            return new.is_some_and(is_committed).then_some("an uncommitted deletion is taken back");
        }
        let old = old.filter(|old| !is_committed(old) && new != Some(*old))?;
        let Some(new) = new else {
            let is_moved = !old.is_empty() && written.contains(old);
            return (!is_moved).then_some("it is deleted, and was not committed");
        };
        // To resolve a conflict is to take one side back.
        let is_unmerged = old.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"<<<<<<< "));
        let committed = committed.as_ref().filter(|_| !is_unmerged)?;
        let in_part = || commits.read(committed).and_then(|base| takes_back(&base, old, new));
        (is_committed(new) || in_part().unwrap_or(was_reset)).then_some("uncommitted changes are taken back")
    };
    let own = plan.own.iter().filter(|it| changed.contains(&*it.path) && !plan.ignored.contains(&it.path));
    own.filter_map(|change| Some((change.path.clone(), cause(change)?))).collect()
}

/// Whether `new` has the committed lines again where `old` had others. `None` if it has yet others there.
fn takes_back(committed: &[u8], old: &[u8], new: &[u8]) -> Option<bool> {
    let text = |bytes: &[u8]| str::from_utf8(bytes).ok().map(|text| text.replace("\r\n", "\n"));
    let (committed, old, new, mut merged) = (text(committed)?, text(old)?, text(new)?, Vec::new());
    let merge = TextMerge::from_lines(&*committed, &*old, &*new);
    merge.to_writer(&mut merged).ok()?;
    (!merge.is_conflicted()).then(|| merged != new.as_bytes())
}
