//! Finds a run of lines in a file, first exactly and then with increasing tolerance.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

use crate::text::Text;

/// The differences that a pass ignores when it compares two lines.
#[derive(Clone, Copy)]
enum Tolerance {
    None,
    TrailingSpace,
    OuterSpace,
    Typography,
}

const PASSES: [Tolerance; 4] =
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
}

pub(crate) struct Seeker<'a> {
    text: &'a Text<'a>,
    passes: [OnceCell<Numbered<'a>>; PASSES.len()],
}

impl<'a> Seeker<'a> {
    pub fn new(text: &'a Text<'a>) -> Self {
        Self { text, passes: Default::default() }
    }

    /// The first place at or after line `from` that holds `wanted`, in the strictest pass that has one.
    pub fn find(&self, wanted: &[&str], from: usize) -> Option<usize> {
        PASSES.into_iter().find_map(|tolerance| {
            let (start, length) = self.longest_start(tolerance, wanted, from, true);
            (length == wanted.len()).then_some(start)
        })
    }

    /// The place that holds the most leading lines of `wanted`, and how many those are.
    pub fn nearest(&self, wanted: &[&str], from: usize) -> (usize, usize) {
        self.longest_start(Tolerance::Typography, wanted, from, false)
    }

    /// The first line at or after `from` that begins with `start`, such as `def area` for `def area(r):`.
    pub fn find_beginning(&self, start: &str, from: usize) -> Option<usize> {
        let start = Tolerance::Typography.normalise(start);
        (from..self.text.len()).find(|&index| {
            let line = Tolerance::Typography.key(self.text.line(index).0);
            let in_word = |character: char| character.is_alphanumeric() || character == '_';
            line.strip_prefix(&*start)
                .is_some_and(|rest| !(rest.starts_with(in_word) && start.ends_with(in_word)))
        })
    }

    fn longest_start(
        &self,
        tolerance: Tolerance,
        wanted: &[&str],
        from: usize,
        whole: bool,
    ) -> (usize, usize) {
        let file = self.passes[tolerance as usize].get_or_init(|| self.number(tolerance));
        let known = wanted.iter().map_while(|line| file.numbers.get(&*tolerance.normalise(line)).copied());
        let pattern: Vec<usize> = known.collect();
        if pattern.is_empty() || (whole && pattern.len() < wanted.len()) {
            return (from, 0);
        }
        let (start, length) = longest_prefix(&pattern, file.lines.get(from..).unwrap_or_default());
        (from + start, length)
    }

    fn number(&self, tolerance: Tolerance) -> Numbered<'a> {
        let mut numbers = HashMap::new();
        let number = |index| {
            let next = numbers.len();
            *numbers.entry(tolerance.key(self.text.line(index).0)).or_insert(next)
        };
        let lines = (0..self.text.len()).map(number).collect();
        Numbered { numbers, lines }
    }
}

/// The first of the longest occurrences of a prefix of `pattern`, as start and length.
///
/// Knuth-Morris-Pratt, so that files of repeated lines take linear time too.
fn longest_prefix(pattern: &[usize], lines: &[usize]) -> (usize, usize) {
    let advance = |borders: &[usize], mut length: usize, line: usize| {
        while length > 0 && pattern[length] != line {
            length = borders[length - 1];
        }
        length + usize::from(pattern[length] == line)
    };
    let mut borders = vec![0];
    for &line in &pattern[1..] {
        borders.push(advance(&borders, borders[borders.len() - 1], line));
    }
    let (mut best, mut length) = ((0, 0), 0);
    for (index, &line) in lines.iter().enumerate() {
        length = advance(&borders, length, line);
        if length > best.1 {
            best = (index + 1 - length, length);
        }
        if length == pattern.len() {
            break;
        }
    }
    best
}
