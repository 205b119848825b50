//! Finds a run of lines in a file, exactly or with some tolerance.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashMap;

use crate::text::Text;

/// The differences that a pass ignores when it compares two lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tolerance {
    None,
    TrailingSpace,
    OuterSpace,
    Typography,
}

pub(crate) const PASSES: [Tolerance; 4] =
    [Tolerance::None, Tolerance::TrailingSpace, Tolerance::OuterSpace, Tolerance::Typography];

impl Tolerance {
    /// Bytes that are not UTF-8 compare as U+FFFD, which is how a model was shown them.
    fn key(self, line: &[u8]) -> Cow<'_, str> {
        match String::from_utf8_lossy(line) {
            Cow::Borrowed(line) => self.normalise(line),
            Cow::Owned(line) => self.normalise(&line).into_owned().into(),
        }
    }

    fn normalise(self, line: &str) -> Cow<'_, str> {
        match self {
            Self::None => line.into(),
            Self::TrailingSpace => line.trim_end().into(),
            Self::Typography if !line.is_ascii() => {
                line.chars().filter_map(plain).collect::<String>().trim().to_owned().into()
            }
            Self::OuterSpace | Self::Typography => line.trim().into(),
        }
    }
}

fn plain(character: char) -> Option<char> {
    Some(match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{a0}' | '\u{2002}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => ' ',
        '\u{feff}' => return None,
        other => other,
    })
}

/// The file with a number in place of each line; equal lines have equal numbers.
struct Numbered<'a> {
    numbers: HashMap<Cow<'a, str>, usize>,
    lines: Vec<usize>,
    /// The indexes of `lines`, sorted by number, so that all occurrences of a line are found without a scan.
    sorted: Vec<usize>,
}

impl Numbered<'_> {
    fn occurrences(&self, number: usize) -> &[usize] {
        let rest = &self.sorted[self.sorted.partition_point(|&index| self.lines[index] < number)..];
        &rest[..rest.partition_point(|&index| self.lines[index] == number)]
    }
}

pub(crate) struct Seeker<'a> {
    text: &'a Text<'a>,
    passes: [OnceCell<Numbered<'a>>; PASSES.len()],
}

impl<'a> Seeker<'a> {
    pub fn new(text: &'a Text<'a>) -> Self {
        Self { text, passes: Default::default() }
    }

    /// The start of every place that holds `wanted`, in file order.
    pub fn find(&self, tolerance: Tolerance, wanted: &[&str]) -> Vec<usize> {
        let (file, pattern) = self.pattern(tolerance, wanted);
        let rarest =
            pattern.iter().map(|number| file.occurrences(*number)).zip(0..).min_by_key(|at| at.0.len());
        match rarest.filter(|_| pattern.len() == wanted.len()) {
            None => Vec::new(),
            Some((lines, offset)) if lines.len().saturating_mul(pattern.len()) <= file.lines.len() => {
                let starts = lines.iter().filter_map(|line| line.checked_sub(offset));
                starts.filter(|&start| file.lines[start..].starts_with(&pattern)).collect()
            }
            Some(_) => {
                let whole = prefixes(&pattern, &file.lines).filter(|(_, length)| *length == pattern.len());
                whole.map(|(start, _)| start).collect()
            }
        }
    }

    /// The first place from line `from` on that holds the most leading lines of `wanted`, and how many those are.
    pub fn nearest(&self, wanted: &[&str], from: usize) -> (usize, usize) {
        let (file, pattern) = self.pattern(Tolerance::Typography, wanted);
        let best = prefixes(&pattern, &file.lines[from..]).min_by_key(|(_, length)| Reverse(*length));
        best.map_or((from, 0), |(start, length)| (from + start, length))
    }

    /// The lines that equal `anchor` but for their indent. If there are none, those that begin with it, such as
    /// `def area(r):` for `def area`.
    pub fn find_anchor(&self, anchor: &str) -> Vec<usize> {
        let whole = self.find(Tolerance::Typography, &[anchor]);
        if !whole.is_empty() {
            return whole;
        }
        let start = Tolerance::Typography.normalise(anchor);
        let begins = |index: &usize| {
            let line = Tolerance::Typography.key(self.text.line(*index).0);
            let in_word = |character: char| character.is_alphanumeric() || character == '_';
            line.strip_prefix(&*start)
                .is_some_and(|rest| !(rest.starts_with(in_word) && start.ends_with(in_word)))
        };
        (0..self.text.len()).filter(begins).collect()
    }

    /// The file, and the numbers of as many leading lines of `wanted` as it has.
    fn pattern(&self, tolerance: Tolerance, wanted: &[&str]) -> (&Numbered<'a>, Vec<usize>) {
        let file = self.passes[tolerance as usize].get_or_init(|| self.number(tolerance));
        let known = wanted.iter().map_while(|line| file.numbers.get(&*tolerance.normalise(line)).copied());
        (file, known.collect())
    }

    fn number(&self, tolerance: Tolerance) -> Numbered<'a> {
        let mut numbers = HashMap::new();
        let number = |index| {
            let next = numbers.len();
            *numbers.entry(tolerance.key(self.text.line(index).0)).or_insert(next)
        };
        let lines: Vec<usize> = (0..self.text.len()).map(number).collect();
        let mut sorted: Vec<usize> = (0..lines.len()).collect();
        sorted.sort_by_key(|&index| lines[index]);
        Numbered { numbers, lines, sorted }
    }
}

/// For each line, the longest prefix of `pattern` that ends there, as start and length.
///
/// Knuth-Morris-Pratt, so that files of repeated lines take linear time too.
fn prefixes(pattern: &[usize], lines: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    let advance = |borders: &[usize], mut length: usize, line: usize| {
        while length > 0 && pattern.get(length) != Some(&line) {
            length = borders[length - 1];
        }
        length + usize::from(pattern.get(length) == Some(&line))
    };
    let mut borders = vec![0];
    for &line in pattern.iter().skip(1) {
        borders.push(advance(&borders, borders[borders.len() - 1], line));
    }
    lines.iter().enumerate().scan(0, move |length, (index, &line)| {
        *length = advance(&borders, *length, line);
        Some((index + 1 - *length, *length))
    })
}
