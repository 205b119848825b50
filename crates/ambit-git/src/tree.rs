//! The entries of a tree object.

use crate::index::hex;

/// The mode of an entry that is itself a tree.
pub const TREE: u32 = 0o40_000;

/// A file or a folder, as a tree lists it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct TreeEntry<'a> {
    /// Its type and permissions.
    pub mode: u32,
    /// Its name in the tree.
    pub name: &'a [u8],
    id: &'a [u8],
}

impl<'a> TreeEntry<'a> {
    /// The entries of the tree with this `id` and `content`, or `None` if it is damaged.
    pub fn all(id: &str, mut content: &'a [u8]) -> Option<Vec<Self>> {
        let mut entries = Vec::new();
        while !content.is_empty() {
            let label = content.split_off(..content.iter().position(|byte| *byte == 0)?)?;
            let (mode, name) = label.split_at(label.iter().position(|byte| *byte == b' ')?);
            let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
            entries.push(Self { mode, name: &name[1..], id: &content.split_off(..=id.len() / 2)?[1..] });
        }
        Some(entries)
    }

    /// Its object id.
    pub fn id(&self) -> String {
        hex(self.id)
    }
}
