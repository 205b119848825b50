//! Corrects the plan for one repository, so that git finds it whole and what others did since is kept.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Repositories, Role, is_repository, is_same_index, pointer, read, refs};
use crate::Error;
use crate::compare::{Difference, Lookup};
use crate::history::Step;
use crate::pack::Pack;
use crate::plan::{Change, Conflict, Plan, SkipReason};
use crate::stat::Stat;
use crate::tree::{Entry, alike};

pub(crate) struct Repository<'a> {
    /// Its own folder, such as `.git`.
    pub top: &'a Path,
    /// All that the step changed in it.
    pub differences: &'a [(Role, Difference)],
    pub step: &'a Step,
    pub pack: &'a mut Pack,
    pub then: &'a mut Repositories,
    pub now: &'a mut Lookup,
    pub plan: &'a mut Plan,
}

impl Repository<'_> {
    pub fn adjust(mut self) -> Result<(), Error> {
        let (top, step) = (self.top, self.step);
        let elsewhere = self.of_other_worktrees()?;
        let is_idle = |found: &Difference| step.was_idle_for(&found.path, found.new.as_ref());
        let (after, now) =
            (refs::all(self.pack, &mut self.then.after, top)?, refs::all(self.pack, self.now, top)?);
        let others_moved_refs = after != now
            || step.others.iter().any(|branch| Path::new(branch).starts_with(top))
            || self.differences.iter().any(|(role, found)| {
                *role == Role::Ref && (is_idle(found) || elsewhere.contains(&found.path))
            });
        self.excuse_refreshed_indexes()?;

        if !is_repository(self.pack, &mut self.then.before, top)? {
            // The step made this repository. Half of it is of no use, so it goes or stays as a whole.
            if after != now && is_repository(self.pack, self.now, top)? {
                self.plan.changes.retain(|path, _| !path.starts_with(top));
                self.plan.left.insert(top.to_owned(), SkipReason::Committed);
            }
            self.spread_conflict(top);
            return Ok(());
        }

        let packed = top.join("packed-refs");
        let (packed_after, packed_now) =
            (self.then.after.find(self.pack, &packed)?, self.now.find(self.pack, &packed)?);
        if others_moved_refs || !alike(packed_after.as_ref(), packed_now.as_ref()) {
            self.revert_ref_by_ref(&after, &now, &elsewhere)?;
            self.merge_stashes()?;
            self.keep_indexes_with_their_branches(&now)?;
        } else {
            self.remove_tampered_objects()?;
        }
        // A killed turn has no end to compare with, but it cannot have moved a branch after its last sign of life.
        for (name, id) in now.iter().filter(|_| step.after.is_none()) {
            let change = self.plan.changes.get(&top.join(name)).and_then(|change| change.now.as_ref());
            if change.is_some_and(|now| now.stat.changed > step.ended) {
                self.back_up(name, id)?;
            }
        }
        for path in &elsewhere {
            self.doubt(path, Conflict::OtherWorktree);
        }
        self.plan.changes.retain(|path, change| {
            let is_incidental = path.strip_prefix(top).is_ok_and(|name| Role::of(name) == Role::Incidental);
            !is_incidental || matches!(change.conflict, None | Some(Conflict::Unfinished))
        });
        self.spread_conflict(&top.join("reftable"));
        self.restore_objects()?;
        self.check_settings()
    }

    fn doubt(&mut self, path: &Path, conflict: Conflict) {
        if let Some(change) = self.plan.changes.get_mut(path) {
            change.conflict.get_or_insert(conflict);
        }
    }

    /// Gives every change beneath `folder` a conflict if one has it.
    fn spread_conflict(&mut self, folder: &Path) {
        let inner = self.plan.changes.range_mut(folder.to_owned()..);
        let inner: Vec<_> = inner.take_while(|(path, _)| path.starts_with(folder)).collect();
        if inner.iter().any(|(_, change)| change.conflict.is_some()) {
            for (_, change) in inner {
                change.conflict.get_or_insert(Conflict::Dependent);
            }
        }
    }

    /// Editors run `git status` all the time, which rewrites the index and is no edit of the user's. Staging a file
    /// or committing leaves other traces too.
    fn excuse_refreshed_indexes(&mut self) -> Result<(), Error> {
        let was_used = self.differences.iter().any(|(role, found)| {
            matches!(role, Role::Object | Role::Ref)
                && self.step.was_idle_for(&found.path, found.new.as_ref())
        });
        for (_, found) in self.differences.iter().filter(|(role, _)| *role == Role::Index) {
            if let Some(change) = self.plan.changes.get_mut(&found.path)
                && matches!(change.conflict, Some(Conflict::Since | Conflict::BetweenCalls))
                && !(was_used && self.step.was_idle_for(&found.path, found.new.as_ref()))
                && is_same_index(self.pack, found.new.as_ref(), change.now.as_ref())?
            {
                change.conflict = None;
            }
        }
        Ok(())
    }

    /// The files that git changes for work in the repository's other worktrees, which goes on while calls run.
    fn of_other_worktrees(&mut self) -> Result<BTreeSet<PathBuf>, Error> {
        let (top, worktrees) = (self.top, self.top.join("worktrees"));
        let linked = pointer(&read(self.pack, &mut self.then.before, Path::new(".git"))?, "gitdir:");
        let own = match linked.as_ref().and_then(|folder| folder.file_name()) {
            Some(name) if self.then.before.find(self.pack, &worktrees.join(name))?.is_some() => {
                worktrees.join(name)
            }
            _ => top.to_owned(),
        };
        let tree = self.then.before.find(self.pack, &worktrees)?.and_then(|folder| folder.tree());
        let folders = self.pack.entries(tree)?.into_iter().map(|entry| worktrees.join(entry.name));
        let own_head = read(self.pack, &mut self.then.after, &own.join("HEAD"))?;
        let mut paths = BTreeSet::new();
        for folder in folders.chain([top.to_owned()]).filter(|folder| *folder != own) {
            let head = read(self.pack, &mut self.then.after, &folder.join("HEAD"))?;
            let branch = pointer(&head, "ref:").filter(|_| head != own_head);
            let of_branch = branch.iter().flat_map(|name| [top.join(name), top.join("logs").join(name)]);
            for path in
                ["HEAD", "index", "logs/HEAD"].map(|name| folder.join(name)).into_iter().chain(of_branch)
            {
                // Work in a worktree deletes none of these.
                if self.then.after.find(self.pack, &path)?.is_some() {
                    paths.insert(path);
                }
            }
        }
        Ok(paths)
    }

    /// Replaces the changes to the files that hold refs by one change for each ref that the step moved.
    fn revert_ref_by_ref(
        &mut self,
        after: &refs::Refs,
        now: &refs::Refs,
        elsewhere: &BTreeSet<PathBuf>,
    ) -> Result<(), Error> {
        let (top, packed) = (self.top, self.top.join("packed-refs"));
        for (_, found) in self.differences.iter().filter(|(role, _)| *role == Role::Ref) {
            if found.old.iter().chain(&found.new).all(|entry| !entry.stat.is_folder()) {
                self.plan.changes.remove(&found.path);
            }
        }
        let before = refs::all(self.pack, &mut self.then.before, top)?;
        let (mut deleted, mut doubted) = (BTreeSet::new(), BTreeSet::new());
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let (path, [old, new, value]) =
                (top.join(name), [&before, after, now].map(|refs| refs.get(name)));
            if old == new || old == value {
                continue;
            }
            let loose = self.then.after.find(self.pack, &path)?;
            let is_idle = self.step.was_idle_for(&path, loose.as_ref())
                || loose.is_none() && self.step.was_idle_for(&packed, None);
            let conflict = match () {
                () if value != new => Some(Conflict::Since),
                () if is_idle => Some(Conflict::BetweenCalls),
                () if elsewhere.contains(&path) => Some(Conflict::OtherWorktree),
                () => self.step.others.contains(&*path.to_string_lossy()).then_some(Conflict::OthersCommit),
            };
            doubted.extend(conflict.map(|_| name));
            match (old, conflict) {
                (Some(old), _) => self.write(&path, &[old, &b"\n"[..]].concat(), conflict)?,
                (None, Some(_)) => {
                    self.plan.changes.remove(&top.join("logs").join(name));
                    self.plan.left.insert(path, SkipReason::Committed);
                    continue;
                }
                (None, None) => {
                    deleted.insert(name.as_path());
                    if let now @ Some(_) = self.now.find(self.pack, &path)? {
                        self.plan.changes.insert(path, Change { now, wanted: None, conflict });
                    }
                }
            }
            if let Some(id) = value.filter(|_| conflict.is_some()) {
                self.back_up(name, id)?;
            }
        }
        let text = read(self.pack, self.now, &packed)?;
        let shorter = refs::without(&text, &deleted);
        if shorter != text {
            self.write(&packed, &shorter, None)?;
        }
        // Whoever has committed to the current branch must not be moved off it unasked.
        let head = Path::new("HEAD").to_owned();
        if now.get(&head).and_then(|head| pointer(head, "ref:")).is_some_and(|name| doubted.contains(&name)) {
            self.doubt(&top.join(head), Conflict::Dependent);
        }
        Ok(())
    }

    /// An index from before the step would stage the revert of every commit that its branch has got since.
    fn keep_indexes_with_their_branches(&mut self, now: &refs::Refs) -> Result<(), Error> {
        let before = refs::all(self.pack, &mut self.then.before, self.top)?;
        for (_, Difference { path, .. }) in self.differences.iter().filter(|(role, _)| *role == Role::Index) {
            let head = path.with_file_name("HEAD");
            let branch = pointer(&read(self.pack, self.now, &head)?, "ref:");
            let Some(branch) = branch.filter(|_| !self.plan.changes.contains_key(&head)) else { continue };
            let was_on = pointer(&read(self.pack, &mut self.then.before, &head)?, "ref:");
            match self.plan.changes.get(&self.top.join(&branch)).map(|change| change.conflict) {
                Some(Some(_)) => self.doubt(path, Conflict::Dependent),
                None if was_on.is_some_and(|name| before.get(&name) != now.get(&branch)) => {
                    let kept =
                        self.plan.changes.remove(path).map(|_| (path.clone(), SkipReason::BranchMoved));
                    self.plan.left.extend(kept);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Plans a new branch at the commit of a branch or a `HEAD` that the user may overwrite.
    fn back_up(&mut self, name: &Path, id: &[u8]) -> Result<(), Error> {
        if refs::is_id(id) && (name.starts_with("refs/heads") || name.as_os_str() == "HEAD") {
            let branch =
                self.top.join(format!("refs/heads/before-undo-{}", String::from_utf8_lossy(&id[..12])));
            if self.now.find(self.pack, &branch)?.is_none() {
                self.write(&branch, &[id, &b"\n"[..]].concat(), Some(Conflict::Backup))?;
            }
        }
        Ok(())
    }

    /// git leaves its objects read-only. A new one that is writable or empty may be corrupt, and git would trust it
    /// in place of a good one. No ref needs it, since all of them are about to be as they were.
    fn remove_tampered_objects(&mut self) -> Result<(), Error> {
        let (objects, conflict) =
            (self.top.join("objects"), self.step.after.is_none().then_some(Conflict::Unfinished));
        let is_tampered =
            |new: &Entry| new.stat.is_file() && (new.stat.mode & 0o200 != 0 || new.stat.size == 0);
        for (role, Difference { path, old, new }) in self.differences {
            if *role == Role::Object
                && old.is_none()
                && path.starts_with(&objects)
                && new.as_ref().is_some_and(is_tampered)
                && !self.step.was_idle_for(path, new.as_ref())
                && alike(self.now.find(self.pack, path)?.as_ref(), new.as_ref())
            {
                self.plan.changes.insert(path.clone(), Change { now: new.clone(), wanted: None, conflict });
            }
        }
        Ok(())
    }

    /// Puts the stashes from before the step beneath those made since, so that neither is lost.
    fn merge_stashes(&mut self) -> Result<(), Error> {
        let (log, name) = (self.top.join("logs/refs/stash"), self.top.join("refs/stash"));
        let before = read(self.pack, &mut self.then.before, &log)?;
        let after = read(self.pack, &mut self.then.after, &log)?;
        let merged = refs::merge_stashes(&before, &after, &read(self.pack, self.now, &log)?);
        if let Some((text, id)) = merged.filter(|_| before != after) {
            let was_idle = self.step.was_idle_for(&log, None).then_some(Conflict::BetweenCalls);
            self.plan.left.remove(&name);
            self.write(&log, &text, was_idle)?;
            self.write(&name, &[&id, &b"\n"[..]].concat(), was_idle)?;
        }
        Ok(())
    }

    /// Plans a file with a content that no snapshot has.
    fn write(&mut self, path: &Path, content: &[u8], conflict: Option<Conflict>) -> Result<(), Error> {
        let head = self.then.before.find(self.pack, &self.top.join("HEAD"))?;
        let Stat { mode, user, group, .. } = head.map(|head| head.stat).unwrap_or_default();
        let stat = Stat { mode: 0o100_000 | mode & 0o666, user, group, ..Stat::default() };
        let name = path.file_name().unwrap_or_default().into();
        let wanted = Some(Entry::new(name, stat, Ok(self.pack.add_bytes(content)?)));
        self.plan
            .changes
            .insert(path.into(), Change { now: self.now.find(self.pack, path)?, wanted, conflict });
        Ok(())
    }

    /// A gc since the step may have pruned the objects of a ref that is about to come back.
    fn restore_objects(&mut self) -> Result<(), Error> {
        let objects = self.top.join("objects");
        if self.now.find(self.pack, &objects)?.and_then(|folder| folder.tree()).is_none() {
            return Ok(());
        }
        for (path, entry) in self.then.before.tree(self.pack, &objects)? {
            let is_object = path.strip_prefix(self.top).is_ok_and(|name| Role::of(name) == Role::Object);
            if is_object && entry.content.is_ok() && self.now.get(self.pack, &path)? == Ok(None) {
                self.plan.changes.insert(path, Change { now: None, wanted: Some(entry), conflict: None });
            }
        }
        Ok(())
    }

    /// The sandbox does not guard the config and hooks of a folder that has stopped being a repository. So undo makes
    /// it one again only together with the config and hooks that it had.
    fn check_settings(&mut self) -> Result<(), Error> {
        if is_repository(self.pack, self.now, self.top)? {
            return Ok(());
        }
        for name in ["config", "config.worktree", "commondir", "hooks"] {
            for (path, entry) in self.now.tree(self.pack, &self.top.join(name))? {
                let wanted = self.then.before.find(self.pack, &path)?;
                if !alike(Some(&entry), wanted.as_ref()) {
                    let conflict =
                        Some(if entry.content.is_ok() { Conflict::Since } else { Conflict::Uncopied });
                    self.plan.changes.entry(path).or_insert(Change { now: Some(entry), wanted, conflict });
                }
            }
        }
        self.spread_conflict(self.top);
        Ok(())
    }
}
