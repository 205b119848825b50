//! Traces a change back to the `extends` entry that brought its lines in.

use ambit_policy::Policy;

use super::{Cause, Change};

/// Sets the edit of each change that has a cause in a file that only one of the policies has.
pub(super) fn trace(changes: &mut [Change], old: &Policy, new: &Policy) {
    for change in changes {
        change.edit = change.causes.iter().find_map(|cause| match cause.in_new {
            true => entry(cause, new, old),
            false => entry(cause, old, new),
        });
    }
}

/// The entry that leads from a file which both policies have, or from the top of `own`, to the file of `cause`.
fn entry(cause: &Cause, own: &Policy, other: &Policy) -> Option<Cause> {
    let is_shared = |name: &str| other.files().iter().any(|file| *file.name == *name);
    if is_shared(&cause.source.file) {
        return None;
    }
    let leads_there = |name: &str| {
        own.files().iter().any(|file| *file.name == *name && file.ancestry.contains(&cause.source.file))
    };
    let files = own.files().iter().rev().enumerate().filter(|(at, file)| *at == 0 || is_shared(&file.name));
    let mut entries = files.flat_map(|(_, file)| &file.extends);
    let (entry, _) = entries.find(|(_, parent)| !is_shared(parent) && leads_there(parent))?;
    Some(Cause {
        source: entry.source.clone(),
        text: format!("extends = \"{}\"", entry.value),
        ..cause.clone()
    })
}
