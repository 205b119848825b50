//! A text report that merges the same change to several commands into one entry.

use std::collections::HashMap;
use std::hash::Hash;

use ambit_policy::printable;

use super::sentence::{Between, sentence, side, subject};
use super::{plain, text};
use crate::Change;

/// Like [`text`] for two versions, except that commands with the same changes share one entry.
pub fn by_rule(changes: &[Change]) -> String {
    let alike = gather(changes, |change| (change.wider, rules(change), effect(change)));
    let groups = gather(alike, |alike| (alike[0].wider, rules(alike[0]), subjects(alike)));
    groups.iter().map(|group| entry(group)).collect()
}

/// Each list of `group` has one effect, on the same commands as the others.
fn entry(group: &[Vec<&Change>]) -> String {
    let first = match &group[0][..] {
        [first, _, ..] => first,
        _ => return text(&group.iter().map(|alike| alike[0].clone()).collect::<Vec<_>>(), Between::Versions),
    };
    let label = if first.wider { "wider" } else { "narrower" };
    let effects: String = group.iter().map(|alike| effect(alike[0])).collect();
    format!("{label}: {}each of\n    {}\n{effects}", rules(first), subjects(&group[0]))
}

fn subjects(alike: &[&Change]) -> String {
    alike.iter().map(|change| subject(change, plain)).collect::<Vec<_>>().join(", ")
}

/// The rules that cause a change, each with its reason.
fn rules(change: &Change) -> String {
    let named = change.causes.iter().filter_map(|cause| {
        let why = cause.why.as_ref().map(|why| format!(" ({})", printable(why))).unwrap_or_default();
        Some(format!("by the rule {}{why}, ", plain(cause.rule.as_ref()?)))
    });
    gather(named, String::clone).iter().map(|same| same[0].as_str()).collect()
}

/// The sentence without its subject, and the lines that cause it.
fn effect(change: &Change) -> String {
    let whole = sentence(change, Between::Versions, plain);
    let rest = whole.strip_prefix(&subject(change, plain)).unwrap_or(&whole);
    let causes = change.causes.iter().map(|cause| {
        printable(&format!("      {} {}: {}", side(cause, Between::Versions), cause.source, cause.text))
            + "\n"
    });
    format!("  {}\n{}", rest.trim_start(), causes.collect::<String>())
}

/// The items that share a key, in the order in which each key first appears.
fn gather<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
