//! Groups changes by the edit that caused them, riskiest first, and picks what a reviewer must read of each.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use ambit_policy::Source;
use ambit_policy::model::File;

use super::machine::kind;
use super::sentence::{Between, Code, sentence, subject};
use crate::{Cause, Change, Effect, Risk};

/// How many effects of an edit are shown even if they come from lines that are already shown.
const ALWAYS_SHOWN: usize = 3;

/// The changes that one edit causes, riskiest first. Each inner list is one effect on one or more calls.
pub struct Edit<'a>(Vec<Vec<&'a Change>>);

/// What a report shows of an edit by default.
pub struct Brief<'a> {
    /// Each with whether it is a widening of high risk.
    pub sentences: Vec<(String, bool)>,
    /// Each with whether it only brought the others in, as an `extends` entry does.
    pub lines: Vec<(&'a Cause, bool)>,
    /// How many changes no sentence covers.
    pub folded: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum EditKey<'a> {
    Line(&'a Source),
    Rule(&'a str, &'a str),
    Table(&'a str, &'a str),
    /// Only lines of built-in policies take part, so there is no edit to tell apart.
    BuiltIn,
}

/// The edits that widen, then those that narrow.
pub fn edits(changes: &[Change]) -> Vec<Edit<'_>> {
    let mut ranked: Vec<&Change> = changes.iter().collect();
    ranked.sort_by_cached_key(|change| Reverse((change.wider, change.rank())));
    let groups = gather(ranked, |change| (change.wider, key(change))).into_iter();
    groups.map(|group| Edit(gather(group, |change| (&change.effect, &change.causes[0].source)))).collect()
}

fn key(change: &Change) -> EditKey<'_> {
    let first = change.causes.iter().find(|cause| is_written(cause)).unwrap_or(&change.causes[0]);
    match (&change.edit, &change.effect, &first.rule) {
        (Some(edit), ..) => EditKey::Line(&edit.source),
        (_, Effect::Setting(setting), _) => EditKey::Table(setting.kind, &setting.group),
        (_, _, Some(rule)) => EditKey::Rule(&first.source.file, rule),
        _ if is_written(first) => EditKey::Line(&first.source),
        _ => EditKey::BuiltIn,
    }
}

fn is_written(cause: &Cause) -> bool {
    !File::is_built_in(&cause.source.file)
}

impl<'a> Edit<'a> {
    pub fn riskiest(&self) -> &'a Change {
        self.0[0][0]
    }

    pub fn changes(&self) -> impl Iterator<Item = &'a Change> {
        self.0.iter().flatten().copied()
    }

    /// Every line and command that the repository spells out is shown, and every kind of effect, so padding an edit
    /// hides nothing. Only further effects of a shown line, and those of built-in policies, are folded.
    pub fn brief(&self, between: Between, code: Code) -> Brief<'a> {
        let mut brief = Brief { sentences: Vec::new(), lines: Vec::new(), folded: 0 };
        let (mut shown, mut named, mut kinds) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (index, alike) in self.0.iter().enumerate() {
            let first = alike[0];
            let written = first.causes.iter().any(is_written);
            let has_new_line =
                first.causes.iter().any(|cause| is_written(cause) && !shown.contains(&line(cause)));
            let has_new_call = written && alike.iter().any(|change| !named.contains(&change.call));
            let is_high = first.wider && first.risk() == Risk::High;
            let is_new_danger =
                is_high && first.causes.iter().any(|cause| cause.in_new && !shown.contains(&line(cause)));
            let is_new_kind = kinds.insert(kind(&first.effect));
            if index >= ALWAYS_SHOWN && !is_new_kind && !has_new_line && !has_new_call && !is_new_danger {
                brief.folded += alike.len();
                continue;
            }
            let others = match &alike[1..] {
                [] => String::new(),
                rest if has_new_call || rest.len() == 1 => {
                    let subjects: Vec<String> = rest.iter().map(|change| subject(change, code)).collect();
                    format!(" (likewise {})", subjects.join(", "))
                }
                rest => format!(" (likewise {} other commands)", rest.len()),
            };
            brief.sentences.push((sentence(first, between, code) + &others, is_high));
            named.extend(alike.iter().map(|change| &change.call));
            let edit = first.edit.iter().map(|edit| (edit, true));
            for (cause, is_edit) in edit.chain(first.causes.iter().map(|cause| (cause, false))) {
                if shown.insert(line(cause)) && (is_edit || is_written(cause) || first.edit.is_none()) {
                    brief.lines.push((cause, is_edit));
                }
            }
        }
        brief
    }
}

fn line(cause: &Cause) -> (bool, &Source, &str) {
    (cause.in_new, &cause.source, &cause.text)
}

/// The items that share a key, in the order in which each key first appears.
fn gather<'a, K: Eq + Hash>(items: Vec<&'a Change>, key: impl Fn(&'a Change) -> K) -> Vec<Vec<&'a Change>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<_>>::new());
    for item in items {
        let place = *places.entry(key(item)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
