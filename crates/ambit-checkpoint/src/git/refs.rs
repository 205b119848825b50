//! Reads a repository's refs from a snapshot, and edits `packed-refs` and the list of stashes as text.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::{Role, bytes, read};
use crate::Error;
use crate::compare::Lookup;
use crate::pack::Pack;

/// The value of each ref, and of `HEAD`, by its name.
pub(super) type Refs = BTreeMap<PathBuf, Vec<u8>>;

pub(super) fn all(pack: &mut Pack, snapshot: &mut Lookup, top: &Path) -> Result<Refs, Error> {
    let packed = read(pack, snapshot, &top.join("packed-refs"))?;
    let mut refs: Refs =
        lines(&packed).filter_map(parse).map(|(name, id)| (name.into(), id.into())).collect();
    for (path, entry) in
        [snapshot.tree(pack, &top.join("HEAD"))?, snapshot.tree(pack, &top.join("refs"))?].concat()
    {
        let name = path.strip_prefix(top).unwrap_or(&path);
        if entry.stat.is_file() && Role::of(name) == Role::Ref {
            refs.insert(name.into(), bytes(pack, Some(&entry))?.trim_ascii().into());
        }
    }
    Ok(refs)
}

fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

/// A line of `packed-refs`. A command may have written it, and the name becomes a path, so it must stay in `refs`.
fn parse(line: &[u8]) -> Option<(&Path, &[u8])> {
    let (id, name) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
    let name = Path::new(OsStr::from_bytes(name.trim_ascii()));
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
    (is_id(id) && is_plain && name.starts_with("refs") && Role::of(name) == Role::Ref).then_some((name, id))
}

pub(super) fn is_id(value: &[u8]) -> bool {
    matches!(value.len(), 40 | 64) && value.iter().all(u8::is_ascii_hexdigit)
}

/// `packed-refs` without some refs. A line that starts with `^` belongs to the ref before it.
pub(super) fn without(packed: &[u8], names: &BTreeSet<&Path>) -> Vec<u8> {
    let mut stays = true;
    let kept = lines(packed).filter(|line| {
        if !line.starts_with(b"^") {
            stays = parse(line).is_none_or(|(name, _)| !names.contains(name));
        }
        stays
    });
    kept.flatten().copied().collect()
}

/// Where a line of a log says that its ref moved to.
fn id(line: &[u8]) -> Option<&[u8]> {
    line.split(|byte| *byte == b' ').nth(1).filter(|id| is_id(id))
}

/// Every commit that a log's ref has been at.
pub(super) fn logged(log: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines(log).filter_map(id).filter(|id| id.iter().any(|digit| *digit != b'0'))
}

/// The log of the stashes from before the turn, followed by those made since it, and the id of the last. Returns
/// `None` if none was made since.
pub(super) fn merge_stashes(before: &[u8], after: &[u8], now: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let known: BTreeSet<_> = lines(before).chain(lines(after)).filter_map(id).collect();
    let later: Vec<_> = lines(now).filter(|line| id(line).is_some_and(|id| !known.contains(id))).collect();
    Some(([before, &later.concat()].concat(), id(later.last()?)?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_name_cannot_leave_the_refs() {
        let line = |name| format!("{} {name}\n", "a".repeat(40));
        assert_eq!(parse(line("refs/heads/a").as_bytes()).unwrap().0, Path::new("refs/heads/a"));
        for name in ["refs/../hooks/pre-commit", "/refs/a", "config", "HEAD", "refs"] {
            assert_eq!(parse(line(name).as_bytes()), None, "{name}");
        }
    }
}
