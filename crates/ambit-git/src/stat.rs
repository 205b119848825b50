//! What the index remembers of each file, by which a changed one is found without reading it.

use std::collections::BTreeMap;

use crate::index::{ENTRY_HEAD_BYTES, STAGE, entries, hex};

/// A whole index.
#[derive(Debug, Default)]
pub struct Tracked {
    /// By path, from the top of the work tree.
    pub files: BTreeMap<Vec<u8>, TrackedFile>,
    /// The tree that the index would be committed as, if git has noted it.
    pub tree: Option<String>,
}

/// One file, as it was when it was staged.
#[derive(Debug)]
pub struct TrackedFile {
    /// Its object id.
    pub id: String,
    /// Its type and permissions.
    pub mode: u32,
    /// The low 32 bits of its size.
    pub size: u32,
    /// Seconds and nanoseconds.
    pub modified: (u32, u32),
    /// A merge has left it in conflict.
    pub is_unmerged: bool,
    /// git is told not to look at the file itself.
    pub is_skipped: bool,
    /// It was added by `git add -N`, without its content.
    pub is_intended: bool,
}

impl Tracked {
    /// `None` for an index that is damaged, or that leaves entries to other files, as a split or a sparse one does.
    pub fn parse(content: &[u8], id_bytes: usize) -> Option<Self> {
        let word = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let mut index = Self::default();
        let mut rest = entries(content, id_bytes, |entry| {
            let file = TrackedFile {
                id: hex(&entry.head[ENTRY_HEAD_BYTES..]),
                mode: word(entry.head, 24)?,
                size: word(entry.head, 36)?,
                modified: (word(entry.head, 8)?, word(entry.head, 12)?),
                is_unmerged: entry.flags & STAGE != 0,
                is_skipped: entry.flags & 0x8000 != 0 || entry.more_flags & 0x4000 != 0,
                is_intended: entry.more_flags & 0x2000 != 0,
            };
            index.files.insert(entry.name.into(), file);
            Some(())
        })?;
        // Extensions follow, and then the checksum. One with a name in lower case must be understood.
        while rest.len() > id_bytes {
            let (data, after) = rest.get(8..)?.split_at_checked(word(rest, 4)? as usize)?;
            rest[0].is_ascii_uppercase().then_some(())?;
            if rest.starts_with(b"TREE") && !data.starts_with(b"\0-") {
                let start = data.iter().position(|byte| *byte == b'\n')? + 1;
                index.tree = data.get(start..start + id_bytes).map(hex);
            }
            rest = after;
        }
        Some(index)
    }
}
