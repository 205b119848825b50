//! Secrets that are known by their shape.
//!
//! No crate is used for this. Those that carry gitleaks' rules compile some hundreds of regular expressions at
//! each start, which does not fit in a start of 10 ms, and the others that were looked at have no stable release.
//! Scanners also accept false alarms, whereas here each one takes a line of honest source from the model.

mod keys;
mod labels;
mod tokens;
mod urls;

use std::ops::Range;

pub use urls::url_credentials;

/// Where `text` holds the body of a private key, a well-known token, or the credential of a header or a URL.
/// The ranges are sorted, disjoint and on character boundaries. A key gives one range for each of its lines.
pub fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut found = keys::find(text.as_bytes());
    found.extend(tokens::find(text.as_bytes()));
    found.extend(labels::find(text));
    found.extend(urls::find(text));
    merged(found)
}

/// Sorts the ranges, and joins those that overlap or touch.
pub(crate) fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}

/// How many bytes at the start of `bytes` are letters, digits or among `signs`.
fn run(bytes: &[u8], signs: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || signs.contains(byte)).count()
}

/// Whether this could have come from a random generator, as opposed to being a name or a row of `x`.
fn looks_random(bytes: &[u8]) -> bool {
    let count = |class: fn(&u8) -> bool| bytes.iter().filter(|byte| class(byte)).count();
    let (upper, lower) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
    let distinct = bytes.iter().fold(0u128, |seen, byte| seen | 1 << (byte & 127)).count_ones();
    let is_mixed = count(u8::is_ascii_digit) > 0 && upper + lower > 0 || upper.min(lower) * 5 >= bytes.len();
    distinct >= 7 && is_mixed
}
