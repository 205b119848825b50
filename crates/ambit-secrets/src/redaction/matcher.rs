//! Finding known values in text, whole or cut short.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use aho_corasick::Input;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::contiguous::NFA;
use memchr::memmem;

/// A shorter part of a value tells little, and is common in honest text.
const SHORTEST_PART: usize = 4;
/// What each of ambit's tools puts where it leaves text out.
const CUT: &str = "…";

/// For the few short texts of a first request, looking for each value by itself is quicker than building the automaton.
/// This is how many bytes may be searched in that way, counting each once for each value.
const MAX_PLAIN_BYTES: usize = 1 << 20;

pub(super) struct Matcher {
    /// Built when it is first needed, and absent if there are too many values to build it from.
    automaton: OnceLock<Option<NFA>>,
    plain_bytes: AtomicUsize,
    /// Each spelling of each value, sorted.
    forwards: Vec<Vec<u8>>,
    /// The same with the bytes of each reversed.
    backwards: Vec<Vec<u8>>,
    pub longest: usize,
}

impl Matcher {
    pub fn new<'a>(values: impl Iterator<Item = &'a String>) -> Self {
        let mut forwards: Vec<_> =
            values.flat_map(|value| spellings(value)).map(String::into_bytes).collect();
        forwards.sort();
        forwards.dedup();
        let mut backwards: Vec<Vec<u8>> =
            forwards.iter().map(|value| value.iter().rev().copied().collect()).collect();
        backwards.sort();
        let longest = forwards.iter().map(Vec::len).max().unwrap_or(0);
        Self { automaton: OnceLock::new(), plain_bytes: 0.into(), forwards, backwards, longest }
    }

    /// Every place of every value, also where two overlap. If it cannot be searched, all of the text counts.
    pub fn whole(&self, text: &str) -> Vec<Range<usize>> {
        // Most strings of a tool's schema are shorter than any value.
        let fitting = || self.forwards.iter().filter(|value| value.len() <= text.len());
        // Even the shortest search costs as much as some hundreds of bytes.
        let cost = || text.len().max(512).saturating_mul(fitting().count());
        let is_cheap = |cost| {
            self.plain_bytes.fetch_add(cost, Ordering::Relaxed).saturating_add(cost) <= MAX_PLAIN_BYTES
        };
        if self.automaton.get().is_none()
            && is_cheap(cost().saturating_add(self.forwards.len()))
            && fitting().all(|value| memmem::find(text.as_bytes(), value).is_none())
        {
            return Vec::new();
        }
        let automaton =
            self.automaton.get_or_init(|| NFA::builder().prefilter(false).build(&self.forwards).ok());
        match automaton.as_ref().map(|automaton| automaton.try_find_overlapping_iter(Input::new(text))) {
            Some(Ok(places)) => places.map(|place| place.range()).collect(),
            _ => std::iter::once(0..text.len()).collect(),
        }
    }

    /// The starts of values that stand before a cut, and the ends of values that stand after one.
    pub fn at_cuts(&self, text: &str) -> Vec<Range<usize>> {
        let (mut found, mut start) = (Vec::new(), 0);
        for piece in text.split(CUT) {
            let end = start + piece.len();
            if start > 0 {
                found.extend(self.leading_end(piece).map(|length| start..start + length));
            }
            if end < text.len() {
                found.extend(self.trailing_start(piece).map(|at| start + at..end));
            }
            start = end + CUT.len();
        }
        found
    }

    /// Where a value starts that `text` ends before the end of.
    pub fn trailing_start(&self, text: &str) -> Option<usize> {
        let mut starts = text.len().saturating_sub(self.longest)..=text.len().checked_sub(SHORTEST_PART)?;
        starts
            .find(|&at| text.is_char_boundary(at) && is_proper_prefix(&text.as_bytes()[at..], &self.forwards))
    }

    /// How much of the start of `text` is the end of a value.
    fn leading_end(&self, text: &str) -> Option<usize> {
        let reversed: Vec<u8> = text.bytes().take(self.longest).rev().collect();
        let is_end = |length: usize| is_proper_prefix(&reversed[reversed.len() - length..], &self.backwards);
        (SHORTEST_PART..=reversed.len()).rev().find(|&length| text.is_char_boundary(length) && is_end(length))
    }
}

fn is_proper_prefix(part: &[u8], sorted: &[Vec<u8>]) -> bool {
    let next = sorted.partition_point(|value| value.as_slice() <= part);
    sorted.get(next).is_some_and(|value| value.starts_with(part))
}

/// A value as it is, as JSON has it, and as a URL has it.
fn spellings(value: &str) -> [String; 3] {
    let quoted = serde_json::Value::from(value).to_string();
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let encoded = value.bytes().map(encode).collect();
    [value.to_owned(), quoted[1..quoted.len() - 1].to_owned(), encoded]
}
