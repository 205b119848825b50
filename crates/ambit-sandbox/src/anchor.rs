//! Ties a grant's patterns to the real files, and refuses what the kernel cannot express.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, BoundPolicy, Grant, List, PathPattern, Segment, Sourced};

use crate::host::real;
use crate::links::{Links, Resolved};
use crate::{Error, Host, Report};

/// A grant as the kernel gets it.
pub(crate) struct Anchored {
    pub grant: Grant,
    /// Granted folders in the workspace that had to be made, parents first.
    pub placeholders: Vec<PathBuf>,
    pub warnings: Vec<Report>,
}

/// Readies a grant for the kernel, and makes the granted folders that are missing.
pub(crate) fn anchor(grant: &Grant, policy: &BoundPolicy, host: &Host) -> Result<Anchored, Error> {
    let (mut links, workspace) = (Links::default(), host.workspace());
    let (grant, mut warnings) = add_twins(guard_repositories(grant, host), policy, workspace, &mut links);
    check_globs(&grant, &grant.fs.write)?;
    let placeholders = make_missing(&grant, policy.variables().path("CACHE"), &mut links, &mut warnings);
    Ok(Anchored {
        grant,
        placeholders: placeholders.into_iter().filter(|path| path.starts_with(workspace)).collect(),
        warnings,
    })
}

/// The grant as the kernel gets it: each pattern that starts with a link also names the real path.
pub fn with_real_paths(grant: &Grant, policy: &BoundPolicy, host: &Host) -> Grant {
    add_twins(guard_repositories(grant, host), policy, host.workspace(), &mut Links::default()).0
}

/// Protects what the repositories in other writable folders run, as `$GIT_SETTINGS` does for the workspace's.
fn guard_repositories(grant: &Grant, host: &Host) -> Grant {
    let mut guarded = grant.clone();
    for top in grant.writable_trees() {
        for (root, settings) in host.repositories_at(&real(top)) {
            guarded.guard_repository(&root, &settings);
        }
    }
    guarded
}

/// The kernel judges real paths, so each pattern that starts with a link gets a twin that does not.
///
/// A link that a command could have made is followed for denies alone.
fn add_twins(
    mut grant: Grant,
    policy: &BoundPolicy,
    workspace: &Path,
    links: &mut Links,
) -> (Grant, Vec<Report>) {
    let writable: Vec<PathBuf> =
        grant.fs.write.entries().map(|entry| links.resolve(&entry.value.split().0).path).collect();
    let is_suspect = |link: &Path| {
        let beneath = |root: &Path| link != root && link.starts_with(root);
        beneath(workspace)
            || writable.iter().any(|root| beneath(root))
            || link.parent().is_some_and(|folder| policy.may_be_written(folder))
    };

    let mut warnings = Vec::new();
    let mut twins = |entries: &mut Vec<Sourced<PathPattern>>, widens: bool| {
        let mut added = Vec::new();
        for Sourced { value, source } in entries.iter() {
            let (root, rest) = value.split();
            let Resolved { path, through } = links.resolve(&root);
            match through.iter().find(|link| widens && is_suspect(link)) {
                _ if through.is_empty() => {}
                // Nothing is lost if the target is granted anyway, as with a link within the workspace.
                Some(_) if policy.base().check(Access::Write(&path)).is_allowed() => {}
                Some(link) => warnings.push(Report::Warning(format!(
                    "{source} reaches {} through the link {}, which a command could have made, so it is not followed: name the real path",
                    path.display(),
                    link.display()
                ))),
                // `~/.bash_history -> /dev/null` is a way to have none.
                None if !widens && path.starts_with("/dev") => {}
                None => added.push(Sourced { value: PathPattern::new(&path, rest.to_vec()), source: source.clone() }),
            }
        }
        entries.append(&mut added);
    };
    let mut layer = |grant: &mut Grant| {
        let (fs, net) = (&mut grant.fs, &mut grant.net);
        let lists = [
            (&mut fs.read, true),
            (&mut fs.write, true),
            (&mut net.sockets, true),
            (&mut fs.deny, false),
            (&mut fs.deny_write, false),
            (&mut fs.mask, false),
        ];
        for (list, grants) in lists {
            for clause in &mut list.clauses {
                twins(&mut clause.include, grants);
                twins(&mut clause.except, !grants);
            }
        }
    };
    grant.ceilings.iter_mut().for_each(&mut layer);
    layer(&mut grant);

    (grant, warnings)
}

/// The kernel lets a process make any name in a folder, or none.
fn check_globs(grant: &Grant, write: &List<PathPattern>) -> Result<(), Error> {
    for Sourced { value, source } in write.entries() {
        let (root, rest) = value.split();
        let names_by_pattern =
            rest.last().is_some_and(|last| last.as_literal().is_none()) || rest.contains(&Segment::Any);
        if names_by_pattern
            && write.find(|pattern| pattern.covers(&root)).is_none()
            && grant.fs.deny.find(|pattern| pattern.covers(&root)).is_none()
        {
            return Err(Error::Unenforceable {
                clause: format!("fs.write = [\"{value}\"]"),
                line: source.clone(),
                remedy: format!(
                    "the kernel cannot let a command make only the files that match a pattern. Grant the folder {}, and list in `fs.deny_write` what must not change",
                    root.display()
                ),
            });
        }
    }
    Ok(())
}

/// The kernel can grant only what exists, so a writable folder that does not is made.
fn make_missing(
    grant: &Grant,
    cache: Option<&Path>,
    links: &mut Links,
    warnings: &mut Vec<Report>,
) -> Vec<PathBuf> {
    let is_writable = |path: &Path| grant.check(Access::Write(path)).is_allowed();
    let mut made = Vec::new();
    for Sourced { value, source } in grant.fs.write.entries() {
        let (path, rest) = value.split();
        if !rest.is_empty()
            || path.exists()
            || !links.resolve(&path).through.is_empty()
            || !is_writable(&path)
        {
            continue;
        }
        let missing: Vec<&Path> = path.ancestors().take_while(|path| !path.exists()).collect();
        // A command could make it. But programs that are told to keep their files in the cache expect it there.
        if missing.last().and_then(|top| top.parent()).is_some_and(is_writable) && path.parent() != cache {
            continue;
        }
        let outcome = match path.extension() {
            Some(_) => Err("its name looks like a file's".to_owned()),
            None => {
                DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(|error| error.to_string())
            }
        };
        match outcome {
            Ok(()) => made.extend(missing.into_iter().rev().map(PathBuf::from)),
            Err(why) => warnings.push(Report::Warning(format!(
                "{source} grants writing to {}, which does not exist and was not made as a folder ({why}): create it first",
                path.display()
            ))),
        }
    }
    made
}
