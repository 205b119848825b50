//! Whether some commits, or their ancestors, hold a version of a file.
//!
//! Commands can write the object database, so each object is checked against its id. Only the tips are trusted.

use std::collections::{HashSet, VecDeque};

use crate::index::{hex, object_ids};

/// A version of a file, as a tree lists it.
pub struct Wanted<'a> {
    /// From the top of the work tree.
    pub path: &'a [u8],
    /// The ids that its content may have.
    pub ids: &'a [String],
    /// Whether its mode is 100755.
    pub is_executable: bool,
}

/// Searches breadth first, so that the tips of all branches come before old history. `read` gives the type and the
/// content of an object.
pub fn holds(
    tips: &[String],
    wanted: &Wanted<'_>,
    mut read: impl FnMut(&str) -> Option<(String, Vec<u8>)>,
) -> bool {
    let mut checked =
        |id: &str| read(id).filter(|(kind, content)| object_ids(kind, content).iter().any(|own| own == id));
    let names: Vec<&[u8]> = wanted.path.split(|byte| *byte == b'/').collect();
    let mode: &[u8] = if wanted.is_executable { b"100755" } else { b"100644" };
    let (mut waiting, mut seen) = (VecDeque::from(tips.to_vec()), HashSet::new());
    while let Some(id) = waiting.pop_front() {
        let object = seen.insert((0, id.clone())).then(|| checked(&id)).flatten();
        let Some((_, content)) = object.filter(|(kind, _)| kind == "commit" || kind == "tag") else {
            continue;
        };
        let (text, mut next) = (String::from_utf8_lossy(&content), None);
        for line in text.lines().take_while(|line| !line.is_empty()) {
            match line.split_once(' ') {
                Some(("parent" | "object", id)) => waiting.push_back(id.into()),
                Some(("tree", id)) => next = Some(id.to_owned()),
                _ => {}
            }
        }
        for (depth, name) in (1..).zip(&names) {
            let Some(tree) = next.take().filter(|tree| seen.insert((depth, tree.clone()))) else { break };
            let Some((_, entries)) = checked(&tree).filter(|(kind, _)| kind == "tree") else { break };
            let Some((its_mode, id)) = find(&entries, name, tree.len() / 2) else { break };
            if depth == names.len() && its_mode == mode && wanted.ids.contains(&id) {
                return true;
            }
            next = Some(id);
        }
    }
    false
}

/// The mode and the id of a tree's entry.
fn find<'a>(mut entries: &'a [u8], name: &[u8], id_bytes: usize) -> Option<(&'a [u8], String)> {
    loop {
        let (head, rest) = entries.split_at(entries.iter().position(|byte| *byte == 0)?);
        let (mode, own) = head.split_at(head.iter().position(|byte| *byte == b' ')?);
        let (id, rest) = rest[1..].split_at_checked(id_bytes)?;
        if own[1..] == *name {
            return Some((mode, hex(id)));
        }
        entries = rest;
    }
}
