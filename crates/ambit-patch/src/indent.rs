//! Gives added lines the file's indentation, when a chunk's other lines show that its author had it wrong.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::Line;
use crate::text::Text;

/// An indent as the chunk has it, and as the file has it.
type Pair<'a> = (&'a str, &'a str);

/// Gives the file's indent for one of the chunk's, if it can tell.
type Rule<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) struct Reindenter<'a> {
    text: &'a Text<'a>,
    level: OnceCell<Option<&'a str>>,
}

impl<'a> Reindenter<'a> {
    pub fn new(text: &'a Text<'a>) -> Self {
        Self { text, level: OnceCell::new() }
    }

    /// The lines of a chunk that starts at line `start`, if any added line needs another indent.
    pub fn fit(&self, lines: &[Line], start: usize) -> Result<Option<Vec<Line>>, String> {
        let old = lines.iter().filter_map(Line::old).zip(start..);
        let seen: Vec<(Pair, usize)> =
            old.filter_map(|(line, at)| Some(((indent_of(line)?, self.text.indent(at)?), at))).collect();
        let Some((_, wrong)) = seen.iter().find(|((given, actual), _)| given != actual) else {
            return Ok(None);
        };
        let pairs: BTreeSet<Pair> = seen.iter().map(|(pair, _)| *pair).collect();
        let wanted: BTreeSet<&str> = lines.iter().filter_map(Line::added).filter_map(indent_of).collect();

        let level = *self.level.get_or_init(|| level_of(self.text));
        let rules: [Rule; 3] =
            [&|indent| same_as_old(&pairs, indent), &|indent| shifted(&pairs, level?, indent), &|indent| {
                scaled(&pairs, level?, indent)
            }];
        let fitted = rules.iter().find_map(|rule| {
            wanted.iter().map(|indent| Some((*indent, rule(indent)?))).collect::<Option<BTreeMap<_, _>>>()
        });
        let Some(fitted) = fitted else {
            return Err(format!(
                "its lines are indented otherwise than the file's, so it is unclear how to indent the new ones; \
                 copy the indentation exactly. Line {} is:\n{}",
                wrong + 1,
                self.text.excerpt(*wrong)
            ));
        };
        let refit = |line: &Line| match line.added().and_then(|text| Some((text, indent_of(text)?))) {
            Some((text, indent)) => Line::Add(format!("{}{}", fitted[indent], &text[indent.len()..])),
            None => line.clone(),
        };
        Ok(fitted.iter().any(|(given, new)| given != new).then(|| lines.iter().map(refit).collect()))
    }
}

/// The spaces and tabs that a line starts with. A blank line has no indent.
pub(crate) fn indent_of(line: &str) -> Option<&str> {
    let rest = line.trim_start_matches([' ', '\t']);
    (!rest.trim().is_empty()).then(|| &line[..line.len() - rest.len()])
}

/// What the file most often adds to the indent from one line to the next.
fn level_of<'a>(text: &Text<'a>) -> Option<&'a str> {
    let (mut counts, mut previous) = (BTreeMap::<&str, usize>::new(), "");
    for indent in (0..text.len()).filter_map(|index| text.indent(index)) {
        if let Some(step) = indent.strip_prefix(previous).filter(|step| !step.is_empty()) {
            *counts.entry(step).or_default() += 1;
        }
        previous = indent;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(step, _)| step)
}

/// The indent that the file has wherever the chunk has this one.
fn same_as_old(pairs: &BTreeSet<Pair>, indent: &str) -> Option<String> {
    let mut actual = pairs.iter().filter(|(given, _)| *given == indent).map(|(_, actual)| *actual);
    actual.next().filter(|_| actual.next().is_none()).map(String::from)
}

/// For a chunk that uses the file's levels, but starts too far left or right.
fn shifted(pairs: &BTreeSet<Pair>, level: &str, indent: &str) -> Option<String> {
    let (first, character) = (pairs.first()?, level.get(..1)?);
    let shift = |indent: &str| {
        let is_alike = indent.chars().all(|c| level.starts_with(c));
        let width = (indent.len() + first.1.len()).checked_sub(first.0.len())?;
        (is_alike && indent.len().abs_diff(first.0.len()).is_multiple_of(level.len()))
            .then(|| character.repeat(width))
    };
    shift(indent).filter(|_| pairs.iter().all(|(given, actual)| shift(given).as_deref() == Some(actual)))
}

/// For a chunk that has the right depths, but makes each level of something else, such as spaces for a tab.
fn scaled(pairs: &BTreeSet<Pair>, level: &str, indent: &str) -> Option<String> {
    let (given, actual) = pairs.iter().find(|(given, _)| !given.is_empty())?;
    let given_level = &given[..given.len().checked_div(actual.len() / level.len())?];
    let scale = |indent: &str| {
        let depth = indent.len().checked_div(given_level.len())?;
        (given_level.repeat(depth) == indent).then(|| level.repeat(depth))
    };
    scale(indent).filter(|_| pairs.iter().all(|(given, actual)| scale(given).as_deref() == Some(actual)))
}
