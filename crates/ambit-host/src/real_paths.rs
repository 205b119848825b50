//! Adds to a grant what only the disk can tell: where its symlinks lead, and which repositories it can write.

use std::path::{Path, PathBuf};

use ambit_policy::{Access, BoundPolicy, Grant, PathPattern, Sourced};

use crate::host::Host;
use crate::links::{Links, Resolved, real};

/// The grant as the kernel gets it: each pattern that starts with a link also names the real path.
pub fn with_real_paths(grant: &Grant, policy: &BoundPolicy, host: &Host) -> Grant {
    add_real_paths(grant, policy, host, &mut Links::default()).0
}

/// The kernel checks real paths, so each pattern that starts with a symlink gets a copy with the link resolved. Also
/// returns warnings.
///
/// A link that a command could have made is followed only for denies. Following it for a grant would widen access.
pub fn add_real_paths(
    grant: &Grant,
    policy: &BoundPolicy,
    host: &Host,
    links: &mut Links,
) -> (Grant, Vec<String>) {
    let (tops, mut grant, workspace) = (grant.writable_trees(), grant.clone(), host.workspace());
    // Protect what the repositories in other writable folders run, as `$GIT_SETTINGS` does for the workspace's.
    for (root, settings) in tops.iter().flat_map(|top| host.repositories_at(&real(top))) {
        grant.guard_repository(&root, &settings);
    }
    let writable: Vec<PathBuf> =
        grant.fs.write.entries().map(|entry| links.resolve(&entry.value.split().0).path).collect();
    let is_suspect = |link: &Path| {
        let beneath = |root: &Path| link != root && link.starts_with(root);
        beneath(workspace)
            || writable.iter().any(|root| beneath(root))
            || link.parent().is_some_and(|folder| policy.may_be_written(folder))
    };

    let stands_in = |link: &Path, target: &Path| {
        let mut shared = host.variables().worktree.iter().flat_map(|worktree| &worktree.shared);
        shared.any(|(own, real)| link == workspace.join(own) && target.starts_with(real))
    };

    let mut warnings = Vec::new();
    let mut resolve_entries = |entries: &mut Vec<Sourced<PathPattern>>, widens: bool| {
        let mut added = Vec::new();
        for Sourced { value, source } in entries.iter() {
            let (root, rest) = value.split();
            let Resolved { path, through } = links.resolve(&root);
            match through.iter().find(|link| widens && is_suspect(link)) {
                _ if through.is_empty() => {}
                // Nothing is lost if the target is granted anyway, as with a link within the workspace.
                Some(_) if policy.base().check(Access::Write(&path)).is_allowed() => {}
                // The grant already says of a worktree's originals what it says of its links to them.
                Some(link) if stands_in(link, &path) => {}
                Some(link) => warnings.push(format!(
                    "{source} reaches {} through the link {}, which a command could have made, so it is not followed: name the real path",
                    path.display(),
                    link.display()
                )),
                // Users link files such as `~/.bash_history` to `/dev/null`, which must not become denied.
                None if !widens && path.starts_with("/dev") => {}
                None => added.push(Sourced { value: PathPattern::new(&path, rest.to_vec()), source: source.clone() }),
            }
        }
        entries.append(&mut added);
    };
    let mut layer = |grant: &mut Grant| {
        let (fs, net) = (&mut grant.fs, &mut grant.net);
        let grants = [&mut fs.read, &mut fs.write, &mut net.sockets].map(|list| (list, true));
        let denies = [&mut fs.deny, &mut fs.deny_write, &mut fs.mask].map(|list| (list, false));
        let marks = [&mut grant.private.paths, &mut grant.record.reads, &mut grant.record.granted];
        for (list, widens) in grants.into_iter().chain(denies).chain(marks.map(|list| (list, false))) {
            for clause in &mut list.clauses {
                resolve_entries(&mut clause.include, widens);
                resolve_entries(&mut clause.except, !widens);
            }
        }
    };
    grant.ceilings.iter_mut().for_each(&mut layer);
    layer(&mut grant);
    let marks = grant.ceilings.iter_mut().map(|ceiling| &mut ceiling.private).chain([&mut grant.private]);
    for clause in marks.flat_map(|private| &mut private.paths.clauses) {
        warnings.extend(crate::private::add_copies(clause, host));
    }

    (grant, warnings)
}
