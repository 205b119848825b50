//! Finds the other places that hold a private file's content: the targets of its links, and git's objects.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ambit_policy::{Clause, PER_SANDBOX_FOLDERS, PathPattern, Segment, Sourced};
use ambit_sandbox_common::git_dirs;

use crate::git::Repository;
use crate::host::Host;
use crate::links::real;

/// Adds those places to a clause of `private.paths`, whose patterns start at real paths. Returns warnings.
pub(crate) fn add_copies(clause: &mut Clause<PathPattern>, host: &Host) -> Vec<String> {
    follow_links(clause);
    let (mut roots, mut warnings) = (HashSet::new(), Vec::new());
    for Sourced { value, source } in clause.include.clone() {
        let Some(repository) =
            Repository::around(&value.split().0).filter(|it| roots.insert(it.root.clone()))
        else {
            continue;
        };
        let index = git_dirs::index(&repository.root);
        let mut tracked = index.names().map(|name| repository.root.join(OsStr::from_bytes(name)));
        let objects = repository.common_dir.join("objects");
        let Some(file) = tracked.find(|file| covers(clause, file)).filter(|_| !covers(clause, &objects))
        else {
            continue;
        };
        // A worktree borrows the objects of the user's repository.
        let borrowed = host.variables().worktree.as_ref().map(|worktree| worktree.repository.join("objects"));
        for folder in [objects].into_iter().chain(borrowed) {
            clause.include.push(Sourced { value: PathPattern::new(&folder, []), source: source.clone() });
        }
        warnings.push(format!(
            "{} is private and git tracks it, so a git command that reads history closes the network too, even `git status`. To avoid that, keep the file out of git",
            file.display()
        ));
    }
    warnings
}

fn covers(clause: &Clause<PathPattern>, path: &Path) -> bool {
    let any = |entries: &[Sourced<PathPattern>]| entries.iter().any(|entry| entry.value.covers(path));
    any(&clause.include) && !any(&clause.except)
}

/// Gives each link that a pattern covers or leads through a pattern for its target.
fn follow_links(clause: &mut Clause<PathPattern>) {
    let mut next = 0;
    while let Some(Sourced { value, source }) = clause.include.get(next).cloned() {
        next += 1;
        let (top, steps) = value.split();
        for (link, rest) in links_under(&top, steps) {
            let target = real(&link);
            // A link to a folder above, or to `/dev/null`, would make far more private than was meant.
            let is_unrelated =
                link.starts_with(&target) || PER_SANDBOX_FOLDERS.iter().any(|own| target.starts_with(own));
            let is_known = match rest {
                [] => covers(clause, &target) || !covers(clause, &link),
                // The pattern matches at any depth, and so at the target already.
                [Segment::Any, ..] => rest == steps && target.starts_with(&top) || !target.is_dir(),
                _ => !target.is_dir(),
            };
            let pattern = PathPattern::new(&target, rest.to_vec());
            if !is_unrelated && !is_known && clause.include.iter().all(|entry| entry.value != pattern) {
                clause.include.push(Sourced { value: pattern, source: source.clone() });
            }
        }
    }
}

/// The links beneath `top` that `steps` cover or lead through, each with the steps that are left at it.
fn links_under<'a>(top: &Path, steps: &'a [Segment]) -> Vec<(PathBuf, &'a [Segment])> {
    let (mut links, mut pending) = (Vec::new(), vec![(top.to_owned(), steps)]);
    while let Some((folder, steps)) = pending.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Some(kind) = entry.file_type().ok().filter(|kind| kind.is_dir() || kind.is_symlink()) else {
                continue;
            };
            let matches = |step: &Segment| matches!(step, Segment::Name(glob) if glob.matches(entry.file_name().as_bytes()));
            let rests = match steps {
                [] => [Some(steps), None],
                [Segment::Any, step, rest @ ..] => [Some(steps), matches(step).then_some(rest)],
                [step, rest @ ..] => [matches(step).then_some(rest), None],
            };
            let found = if kind.is_dir() { &mut pending } else { &mut links };
            // Once a path is covered, the other way to match it adds nothing.
            let is_covered = rests.iter().flatten().any(|rest| rest.is_empty());
            let rests = rests.into_iter().flatten().filter(|rest| !is_covered || rest.is_empty());
            found.extend(rests.map(|rest| (entry.path(), rest)));
        }
    }
    links
}
