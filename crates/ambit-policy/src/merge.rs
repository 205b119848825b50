//! Merges a file's base with its parents'. The order of the parents never matters.

use std::collections::BTreeMap;

use crate::error::invalid;
use crate::model::{File, Key, Pattern, Permissions};
use crate::{Clause, Diagnostic, List, Source, Sourced};

/// Entries in one list, counting each once for every different set of exceptions that it inherits.
const MAX_ENTRIES: usize = 200_000;
const MAX_CLAUSES: usize = 256;

/// A file that is extended, and the entry of `extends` that names it.
pub struct ParentFile<'a> {
    pub file: &'a File,
    pub base: &'a Permissions,
    pub entry: &'a Source,
}

/// A diagnostic, and the `extends` entry to point it at.
type Conflict = (Source, Diagnostic);

pub fn merge(files: &[File], parents: &[ParentFile], mut own: Permissions) -> Result<Permissions, Conflict> {
    let Some(last) = parents.last() else { return Ok(own) };
    for &key in Key::ALL {
        let list = merge_list(key, parents, own.lists.remove(&key).unwrap_or_default())
            .ok_or_else(|| (last.entry.clone(), too_large(key)))?;
        for (first, second) in parents.iter().flat_map(|a| parents.iter().map(move |b| (a, b))) {
            if key != Key::Http {
                check_restored(key, first, second)?;
            }
        }
        if !list.clauses.is_empty() {
            own.lists.insert(key, list);
        }
    }
    for (limit, amounts) in inherited(files, parents, |base| &base.limits) {
        if let Some((lowest, _)) = amounts.into_iter().min_by_key(|(amount, _)| amount.value) {
            own.limits.entry(*limit).or_insert_with(|| lowest.clone());
        }
    }
    for (name, values) in inherited(files, parents, |base| &base.set) {
        let Some((first, _)) = values.first().filter(|_| !own.set.contains_key(name)) else { continue };
        if let Some((other, entry)) = values.iter().find(|(other, _)| other.value != first.value) {
            let message = format!("{} and {} set `{name}` to different values", first.source, other.source);
            let help = format!("choose one here, with `env.set.{name}`");
            return Err(((*entry).clone(), invalid(message, help)));
        }
        own.set.insert(name.clone(), (*first).clone());
    }
    Ok(own)
}

/// The union of the parents' lists and the file's own patterns, minus its own exceptions. `None` if it is too
/// large.
fn merge_list(key: Key, parents: &[ParentFile<'_>], own: List<Pattern>) -> Option<List<Pattern>> {
    // The exceptions of a `[[net.http]]` table stay in that table.
    let except = own.clauses.first().filter(|_| key != Key::Http).map_or(&[][..], |clause| &clause.except);
    let mut inherited: Vec<&Clause<Pattern>> = Vec::new();
    let mut size = 0;
    for clause in parents.iter().flat_map(|parent| &parent.base.list(key).clauses) {
        // Two parents may both bring the clause of an ancestor that they share.
        if !inherited.contains(&clause) {
            inherited.push(clause);
            size += clause.include.len() + clause.except.len() + except.len();
        }
        if size > MAX_ENTRIES || inherited.len() >= MAX_CLAUSES {
            return None;
        }
    }
    let narrowed = |clause: &Clause<Pattern>| Clause {
        include: clause.include.clone(),
        except: [&clause.except, except].concat(),
    };
    let mut clauses: Vec<_> = inherited.into_iter().map(narrowed).collect();
    clauses.extend(own.clauses);
    Some(List { clauses })
}

fn too_large(key: Key) -> Diagnostic {
    let message =
        format!("`{key}` inherits over {MAX_ENTRIES} entries, or {MAX_CLAUSES} or more sets of exceptions");
    invalid(message, "extend fewer files, or use wildcards to shorten them")
}

/// Fails if `second` puts back under `key` what an exception in `first` took out.
///
/// For a grant, any overlap counts. A deny counts only if it undoes the whole exception, because two broad patterns
/// almost always overlap somewhere, and denying the overlap is safe.
fn check_restored(key: Key, first: &ParentFile<'_>, second: &ParentFile<'_>) -> Result<(), Conflict> {
    // Skip an exception that `second` also inherits: its author knew of it, and may override it.
    let exceptions = first.base.list(key).clauses.iter().flat_map(|clause| &clause.except);
    for exception in exceptions.filter(|exception| !second.file.ancestry.contains(&exception.source.file)) {
        let taken = &exception.value;
        let restores = |entry: &&Sourced<Pattern>| match key.denies() {
            true => entry.value.known_forms().iter().any(|form| form.covers(taken)),
            false => entry.value.overlaps(taken),
        };
        for clause in &second.base.list(key).clauses {
            let excepted = |pattern: &Pattern| clause.except.iter().any(|own| own.value.covers(pattern));
            let mut entries = clause.include.iter().filter(restores);
            if let Some(entry) = entries.find(|entry| !excepted(taken) && !excepted(&entry.value)) {
                let message = format!(
                    "`{}` in `{key}` ({}) restores what `!{taken}` ({}) took out",
                    entry.value, entry.source, exception.source
                );
                let help = "make one of the two files extend the other, or move the exception to this file";
                return Err((second.entry.clone(), invalid(message, help)));
            }
        }
    }
    Ok(())
}

/// For each key, the parents' values that no other parent has overridden, each with its `extends` entry.
fn inherited<'a, K: Ord, V>(
    files: &[File],
    parents: &[ParentFile<'a>],
    map: impl Fn(&'a Permissions) -> &'a BTreeMap<K, Sourced<V>>,
) -> BTreeMap<&'a K, Vec<(&'a Sourced<V>, &'a Source)>> {
    let mut all: BTreeMap<&K, Vec<_>> = BTreeMap::new();
    for parent in parents {
        for (key, value) in map(parent.base) {
            all.entry(key).or_default().push((value, parent.entry));
        }
    }
    let overrides = |later: &Source, earlier: &Source| {
        later.file != earlier.file
            && files.iter().any(|f| f.name == later.file && f.ancestry.contains(&earlier.file))
    };
    for values in all.values_mut() {
        let others = values.clone();
        values.retain(|(value, _)| !others.iter().any(|(other, _)| overrides(&other.source, &value.source)));
    }
    all
}
