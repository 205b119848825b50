//! Redacting text that arrives in pieces, where a secret may be split between two.

use super::{Coverage, Secrets};
use crate::find_secrets;

/// How much of the earlier text is looked at again. The BEGIN line of the longest usual key is within it.
const CONTEXT_BYTES: usize = 16 << 10;
const HELD_BYTES: usize = 4 << 10;

/// What one stream of text has brought so far.
#[derive(Default)]
pub struct Stream {
    coverage: Coverage,
    /// The end of the text, as it came.
    seen: String,
    /// How much of that has been passed on.
    passed: usize,
}

impl Stream {
    /// A stream of the model's own words, in which only known values are replaced.
    pub fn of_known() -> Self {
        Self { coverage: Coverage::Known, ..Self::default() }
    }

    /// Takes a piece, and returns what can be passed on. Unless the piece `is_last`, an end that may be the start
    /// of a secret is held back until the next one.
    pub fn push(&mut self, secrets: &Secrets, piece: &str, is_last: bool) -> String {
        if piece.is_empty() && (!is_last || self.passed == self.seen.len()) {
            return String::new();
        }
        self.seen.push_str(piece);
        let (text, matcher) = (&self.seen, secrets.matcher());
        let mut until = text.len();
        if !is_last {
            let shape = if self.coverage == Coverage::All { unfinished_shape(text) } else { None };
            let starts = shape.into_iter().chain(matcher.trailing_start(text));
            until =
                starts.filter(|start| until - start <= HELD_BYTES).min().unwrap_or(until).max(self.passed);
        }
        let result = secrets.replaced(text, &secrets.find(text, self.coverage), self.passed..until);
        let context = matcher.longest.max(if self.coverage == Coverage::All { CONTEXT_BYTES } else { 0 });
        let forgotten = text.floor_char_boundary(until.saturating_sub(context));
        self.seen = text[forgotten..].to_owned();
        self.passed = until - forgotten;
        result
    }
}

/// Where a secret would start if the last word of `text` went on as secrets do.
fn unfinished_shape(text: &str) -> Option<usize> {
    if text.ends_with(char::is_whitespace) {
        return None;
    }
    let from = text.floor_char_boundary(text.len().saturating_sub(HELD_BYTES));
    let (tail, filler) = (&text[from..], "q7Zk2Xw9Rb".repeat(10));
    let start_with = |ending: &str| {
        let found = find_secrets(&[tail, &filler, ending].concat());
        Some(found.iter().find(|range| range.start < tail.len() && range.end > tail.len())?.start)
    };
    // A server's address often ends the output, and its host or port must not be taken for a password.
    let is_password = |at: &usize| tail[..*at].ends_with(':') && tail[*at..].parse::<u16>().is_err();
    start_with("").or_else(|| start_with("@").filter(is_password)).map(|start| from + start)
}
