//! The entries of one folder in a snapshot, and their stored form.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::stat::Stat;

/// The first 128 bits of BLAKE3.
pub(crate) type Hash = [u8; 16];

/// Why a snapshot has only an entry's name and status. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gap {
    /// It is in a folder of dependencies or build output. In format 1, it is anything that git ignores.
    Ignored = 1,
    Hidden = 2,
    Large = 3,
    Unreadable = 4,
    Special = 5,
    Deep = 6,
    /// ambit's own files. In format 1, git's too.
    Reserved = 7,
    /// It holds an API key.
    Key = 8,
}

const GAPS: [Gap; 8] = [
    Gap::Ignored,
    Gap::Hidden,
    Gap::Large,
    Gap::Unreadable,
    Gap::Special,
    Gap::Deep,
    Gap::Reserved,
    Gap::Key,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub name: OsString,
    pub stat: Stat,
    /// A file's bytes, a link's target or a folder's tree.
    pub content: Result<Hash, Gap>,
    /// Whether it was read long enough after its last change that any further change must alter `stat`.
    pub settled: bool,
}

impl Entry {
    pub fn new(name: OsString, stat: Stat, content: Result<Hash, Gap>) -> Self {
        // Drop a folder's times and size. They only reflect its entries, and keeping them would change every
        // parent's hash.
        let bare = Stat { mode: stat.mode, user: stat.user, group: stat.group, ..Stat::default() };
        Self { name, stat: if stat.is_folder() { bare } else { stat }, content, settled: false }
    }

    /// Stands for a folder outside the workspace that the snapshot would cover if it existed.
    pub fn missing() -> Self {
        Self::new(OsString::new(), Stat::default(), Err(Gap::Reserved))
    }

    pub fn existing(&self) -> Option<&Self> {
        Some(self).filter(|entry| entry.stat.mode != 0)
    }

    /// The tree, if this is a folder that the snapshot covers.
    pub fn tree(&self) -> Option<Hash> {
        self.content.ok().filter(|_| self.stat.is_folder())
    }
}

/// Whether two states of a path are the same, ignoring a folder's contents.
pub(crate) fn alike(a: Option<&Entry>, b: Option<&Entry>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    let outline = |stat: &Stat| (stat.inode, stat.size, stat.modified);
    a.stat.mode == b.stat.mode
        && match (a.content, b.content) {
            (first, second) if a.stat.is_folder() => first.is_ok() == second.is_ok(),
            (Ok(first), Ok(second)) => first == second,
            _ => outline(&a.stat) == outline(&b.stat),
        }
}

/// Looks in entries that are sorted by name.
pub(crate) fn find<'a>(entries: &'a [Entry], name: &OsStr) -> Option<&'a Entry> {
    entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name)).ok().map(|at| &entries[at])
}

pub(crate) fn encode(entry: &Entry, bytes: &mut Vec<u8>) {
    let Entry { name, stat, content, settled } = entry;
    bytes.extend(name.as_bytes());
    bytes.extend([
        0,
        content.err().map_or(0, |gap| gap as u8),
        u8::from(*settled) | u8::from(stat.shared) << 1,
    ]);
    bytes.extend(content.unwrap_or_default());
    bytes.extend([stat.mode, stat.user, stat.group].map(u32::to_le_bytes).as_flattened());
    bytes.extend([stat.inode, stat.size].map(u64::to_le_bytes).as_flattened());
    bytes.extend([stat.modified, stat.changed, stat.created].map(i64::to_le_bytes).as_flattened());
}

/// Decodes a tree. Returns `None` unless the names are sorted and each is one plain component or a plain absolute
/// path, so that a damaged store cannot make undo leave the folders of its step.
pub(crate) fn decode(mut bytes: &[u8]) -> Option<Vec<Entry>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        let (first, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        Some(*first)
    }
    let mut entries: Vec<Entry> = Vec::new();
    while !bytes.is_empty() {
        let length = bytes.iter().position(|byte| *byte == 0)?;
        let name = bytes.split_off(..length)?;
        let is_next = entries.last().is_none_or(|last| last.name.as_bytes() < name);
        let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&b'/');
        let is_plain_path = |rest: &[u8]| rest.split(|byte| *byte == b'/').all(is_plain);
        if !is_next || !name.strip_prefix(b"/").map_or_else(|| is_plain(name), is_plain_path) {
            return None;
        }
        let ([_, gap, flags], hash) = (take(&mut bytes)?, take(&mut bytes)?);
        let stat = Stat {
            mode: u32::from_le_bytes(take(&mut bytes)?),
            user: u32::from_le_bytes(take(&mut bytes)?),
            group: u32::from_le_bytes(take(&mut bytes)?),
            inode: u64::from_le_bytes(take(&mut bytes)?),
            size: u64::from_le_bytes(take(&mut bytes)?),
            modified: i64::from_le_bytes(take(&mut bytes)?),
            changed: i64::from_le_bytes(take(&mut bytes)?),
            created: i64::from_le_bytes(take(&mut bytes)?),
            shared: flags & 2 != 0,
        };
        let content = if gap == 0 { Ok(hash) } else { Err(*GAPS.get(usize::from(gap) - 1)?) };
        entries.push(Entry { name: OsStr::from_bytes(name).into(), stat, content, settled: flags & 1 != 0 });
    }
    Some(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(names: &[&str]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for name in names {
            encode(&Entry::new(name.into(), Stat::default(), Err(Gap::Reserved)), &mut bytes);
        }
        bytes
    }

    #[test]
    fn a_stored_name_cannot_leave_its_folder() {
        assert_eq!(decode(&stored(&["a", "b"])).unwrap()[1].content, Err(Gap::Reserved));
        for names in [&[".."][..], &["a/b"], &["/a/../b"], &[""], &["b", "a"], &["a", "a"]] {
            assert_eq!(decode(&stored(names)), None, "{names:?}");
        }
        assert_eq!(decode(&stored(&["a"])[..20]), None);
    }
}
