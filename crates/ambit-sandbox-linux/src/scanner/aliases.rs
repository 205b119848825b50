//! The walk of all files, which also finds the other names of protected files: targets of links, and hard links.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ambit_policy::{Access, Grant, PathPattern, as_secret};
use ambit_sandbox_common::secret_files::SecretFiles;

use super::walk::{Change, Found, Mark, Parent, Walk};
use super::watch::Watch;
use crate::Notice;
use crate::error::Result;
use crate::notices::Notices;
use crate::sys::FileId;

/// Adds to `grant` the denies that links call for.
pub(super) fn walk_all(
    grant: &mut Grant,
    watch: &mut Watch,
    secrets: &SecretFiles,
    notices: &Notices,
) -> Result<Vec<Found>> {
    let mut walk = |grant: &Grant, shared| {
        let mut walk = Walk::new(watch, secrets, None).with_aliases(shared);
        walk.visit(Path::new("/"), &grant.cursor(), Parent::NOTHING);
        walk.finish()
    };
    let mut found = walk(grant, HashMap::new())?;

    // A file with several names gets the strictest of their marks, so denied names are sorted last and win.
    let strictest_last = |found: &[Found], pick: fn(&Found) -> bool| {
        let mut marks: Vec<Mark> =
            found.iter().filter(|found| pick(found)).map(|found| found.mark.clone()).collect();
        marks.sort_by_key(|mark| mark.change.hides());
        marks.into_iter()
    };
    let links = strictest_last(&found, |found| found.is_link);
    let targets: HashMap<PathBuf, PathBuf> =
        links.filter_map(|link| Some((follow(grant, secrets, &link)?, link.path))).collect();
    if !targets.is_empty() {
        found = walk(grant, HashMap::new())?;
    }

    let shared: HashMap<FileId, Mark> =
        strictest_last(&found, |found| found.shared).map(|mark| (mark.identity.file, mark)).collect();
    if !shared.is_empty() {
        found = walk(grant, shared.iter().map(|(file, mark)| (*file, mark.change)).collect())?;
    }

    for Found { mark, .. } in found.iter().filter(|found| !found.mark.change.is_grant()) {
        let first = shared.get(&mark.identity.file).map_or(&mark.path, |first| &first.path);
        let of = targets.get(first).unwrap_or(first);
        if *of != mark.path {
            notices.push(Notice::Alias { path: mark.path.clone(), of: of.clone() });
        }
    }
    Ok(found)
}

/// Extends the deny on a symlink to its target, and returns the target.
fn follow(grant: &mut Grant, secrets: &SecretFiles, link: &Mark) -> Option<PathBuf> {
    let target = link.path.canonicalize().ok()?;
    let denied = if link.is_secret { as_secret(&link.path) } else { link.path.clone() };
    let source = grant.check(Access::Write(&denied)).source()?.clone();
    // `.env -> /dev/null` and `.env -> ../venv` hold no secret, and must not take those away.
    let list = match link.change {
        Change::Hide | Change::Mask if target.is_file() => &mut grant.fs.deny,
        Change::Protect if target.is_file() || (target.is_dir() && !link.path.starts_with(&target)) => {
            &mut grant.fs.deny_write
        }
        _ => return None,
    };
    list.push(PathPattern::new(&target, []), source);
    if link.change.hides() {
        secrets.add_alias(&target, link.change == Change::Mask);
    }
    Some(target)
}
