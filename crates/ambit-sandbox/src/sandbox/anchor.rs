//! Prepares a grant for the kernel, and refuses what the kernel cannot express.

use std::path::{Path, PathBuf};

use ambit_host::{Links, add_real_paths};
use ambit_policy::{Access, BoundPolicy, Grant, List, PathPattern, Segment, Sourced};
use ambit_sandbox_common::sys::private_folder;

use crate::error::Error;
use crate::host::Host;

/// A grant as the kernel gets it.
pub(crate) struct Anchored {
    pub grant: Grant,
    /// Granted folders in the workspace that had to be made, parents first.
    pub placeholders: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

/// Adds real paths to a grant, and creates the granted folders that are missing.
pub(crate) fn anchor(grant: &Grant, policy: &BoundPolicy, host: &Host) -> Result<Anchored, Error> {
    let (mut links, workspace) = (Links::default(), host.workspace());
    let (grant, mut warnings) = add_real_paths(grant, policy, host, &mut links);
    check_globs(&grant)?;
    let (mut placeholders, not_made) = make_missing(&grant, policy.variables().path("CACHE"), &mut links);
    warnings.extend(not_made);
    placeholders.retain(|path| path.starts_with(workspace));
    Ok(Anchored { grant, placeholders, warnings })
}

/// Refuses a write glob outside a writable folder: the kernel cannot limit which names a process creates.
fn check_globs(grant: &Grant) -> Result<(), Error> {
    for Sourced { value, source } in grant.fs.write.entries() {
        let (root, rest) = value.split();
        let names_by_pattern =
            rest.last().is_some_and(|last| last.as_literal().is_none()) || rest.contains(&Segment::Any);
        let covers = |list: &List<PathPattern>| list.find(|pattern| pattern.covers(&root)).is_some();
        if names_by_pattern && !covers(&grant.fs.write) && !covers(&grant.fs.deny) {
            let remedy = format!(
                "the kernel cannot let a command make only the files that match a pattern. Grant the folder {}, and list in `fs.deny_write` what must not change",
                root.display()
            );
            return Err(Error::unenforceable("fs.write", value, source, &remedy));
        }
    }
    Ok(())
}

/// The kernel can grant only what exists, so a writable folder that does not is made. Also returns warnings.
fn make_missing(grant: &Grant, cache: Option<&Path>, links: &mut Links) -> (Vec<PathBuf>, Vec<String>) {
    let is_writable = |path: &Path| grant.check(Access::Write(path)).is_allowed();
    let (mut made, mut warnings) = (Vec::new(), Vec::new());
    for Sourced { value, source } in grant.fs.write.entries() {
        let (path, rest) = value.split();
        let is_missing = rest.is_empty() && !path.exists() && links.resolve(&path).through.is_empty();
        if !is_missing || !is_writable(&path) {
            continue;
        }
        let missing: Vec<&Path> = path.ancestors().take_while(|path| !path.exists()).collect();
        // A command could create this folder itself, but programs expect their folder in the cache to exist already.
        if missing.last().and_then(|top| top.parent()).is_some_and(is_writable) && path.parent() != cache {
            continue;
        }
        let outcome = match path.extension() {
            Some(_) => Err("its name looks like a file's".to_owned()),
            None => private_folder(&path).map_err(|error| error.to_string()),
        };
        match outcome {
            Ok(()) => made.extend(missing.into_iter().rev().map(PathBuf::from)),
            Err(why) => warnings.push(format!(
                "{source} grants writing to {}, which does not exist and was not made as a folder ({why}): create it first",
                path.display()
            )),
        }
    }
    (made, warnings)
}
