//! Masking a file of names and values: dotenv, and the plain forms of INI, TOML and YAML.
//!
//! Only what is understood stays. Any other line could be part of a secret, and so becomes an empty comment.

use std::collections::HashSet;
use std::ops::Range;

use super::json::closing_quote;
use super::{Edits, MASK, value};
use crate::find_secrets;

/// What an `.envrc` does besides setting variables.
const DIRENV_COMMANDS: &[&str] =
    &["PATH_add", "dotenv", "dotenv_if_exists", "layout", "source_up", "strict_env", "use", "watch_file"];

/// One name with its value, which may take several lines, or one line of anything else.
struct Assignment<'a> {
    whole: Range<usize>,
    /// The name, and the value without its quotes.
    pair: Option<(&'a str, Range<usize>)>,
    /// Where a comment, or whatever else follows the value, begins.
    rest: usize,
}

pub(super) fn mask(text: &str, example: &str, edits: &mut Edits) {
    let known_lines: HashSet<&str> = example.lines().map(str::trim).collect();
    let known_pairs: HashSet<(&str, &str)> =
        entries(example).filter_map(|entry| entry.pair).map(|(key, range)| (key, &example[range])).collect();
    for Assignment { whole, pair, rest } in entries(text) {
        let line = text[whole.clone()].trim();
        match pair {
            Some((key, range)) => {
                if !known_pairs.contains(&(key, &text[range.clone()])) {
                    let masked = value::masked(key, &text[range.clone()], &mut edits.values);
                    edits.replace(range, masked);
                }
                if !matches!(text[rest..whole.end].trim(), "" | "," | ";") && !known_lines.contains(line) {
                    note_secrets(&text[rest..whole.end], edits);
                    edits.replace(rest..whole.end, "");
                }
            }
            None if known_lines.contains(line) || is_structure(line) => {}
            None => {
                note_secrets(line, edits);
                let start = whole.end - text[whole.clone()].trim_start().len();
                let stand_in = if line.starts_with("- ") { format!("- {MASK}") } else { "#".into() };
                edits.replace(start..whole.end, stand_in);
            }
        }
    }
}

/// People keep an old secret in a comment.
fn note_secrets(line: &str, edits: &mut Edits) {
    let line = line.trim_start_matches(['#', ';', '/', '-', ' ']);
    match entries(line).next().and_then(|entry| entry.pair) {
        Some((key, range)) => drop(value::masked(key, &line[range], &mut edits.values)),
        None if !line.contains(' ') && line.contains(|c: char| c.is_ascii_digit()) => {
            edits.values.push(line.into())
        }
        None => edits.values.extend(find_secrets(line).into_iter().map(|range| line[range].to_owned())),
    }
}

/// A blank line, a section's heading, a bracket, or a command of direnv's.
fn is_structure(line: &str) -> bool {
    let is_words = |text: &str| text.chars().all(|c| c.is_ascii_alphabetic() || " ._-/\"[]".contains(c));
    let is_command = line.split(' ').next().is_some_and(|first| DIRENV_COMMANDS.contains(&first));
    line.chars().all(|c| "#-[]{},".contains(c))
        || (line.starts_with('[') && line.ends_with(']') && is_words(line) && !line.starts_with("[\""))
        || (is_command && is_words(line.trim_end_matches(|c: char| c.is_ascii_digit())))
}

fn entries(text: &str) -> impl Iterator<Item = Assignment<'_>> {
    // A quote that is never closed is looked for only once, or many of them would take quadratic time.
    let (mut at, mut unclosed) = (0, Vec::new());
    std::iter::from_fn(move || {
        let entry = (at < text.len()).then(|| entry(text, at, &mut unclosed))?;
        at = entry.whole.end + if text[entry.whole.end..].starts_with("\r\n") { 2 } else { 1 };
        Some(entry)
    })
}

fn line_end(text: &str, from: usize) -> usize {
    text[from..].find(['\n', '\r']).map_or(text.len(), |at| from + at)
}

fn entry<'a>(text: &'a str, start: usize, unclosed: &mut Vec<char>) -> Assignment<'a> {
    let end = line_end(text, start);
    let Some((key, from)) = name(&text[start..end]).map(|(key, rest)| (key, end - rest.len())) else {
        return Assignment { whole: start..end, pair: None, rest: end };
    };
    let value = text[from..end].trim_end();
    let (range, rest) = match value.chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => {
            let close = if unclosed.contains(&quote) { None } else { closing_quote(text, from + 1, quote) };
            unclosed.extend(Some(quote).filter(|quote| close.is_none() && !unclosed.contains(quote)));
            close.map_or((from..end, end), |close| (from + 1..close, close + 1))
        }
        // In YAML, the lines that are indented beneath these signs are the value.
        _ if matches!(value, "|" | "|-" | ">" | ">-") => {
            let indent = |line: &str| line.len() - line.trim_start().len();
            let own = indent(&text[start..end]);
            let lines = text[end..].split_inclusive('\n').skip(1);
            let block = lines.take_while(|line| line.trim().is_empty() || indent(line) > own);
            let first = text[end..].find('\n').map_or(text.len(), |at| end + at + 1);
            let block_end = text[..first + block.map(str::len).sum::<usize>()].trim_end().len();
            (from..block_end, block_end)
        }
        _ if matches!(value, "{" | "[") => (from + 1..from + 1, from + 1),
        _ => {
            let is_comment = value.starts_with('#') && text[..from].ends_with(' ');
            let length = if is_comment { 0 } else { value.find(" #").unwrap_or(value.len()) };
            let to = from + value[..length].trim_end().len();
            (from..to, to)
        }
    };
    Assignment { whole: start..line_end(text, rest), pair: Some((key, range)), rest }
}

/// The name that a line sets, and all from the start of its value on.
fn name(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start();
    let line = ["export ", "- "].iter().find_map(|word| line.strip_prefix(word)).unwrap_or(line).trim_start();
    let (key, rest) = line.split_at(line.find(|c: char| !c.is_alphanumeric() && !"_.-".contains(c))?);
    let rest = rest.trim_start();
    let after_colon = rest.strip_prefix(':').filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t']));
    let value = rest.strip_prefix('=').or(after_colon)?.trim_start();
    // The last line of a key in Base64 ends in `=`, and so reads as a name with no value.
    let has = |class: fn(char) -> bool| key.chars().any(class);
    let is_base64 = rest.trim_end().trim_start_matches('=').is_empty()
        && has(char::is_lowercase)
        && (has(char::is_uppercase) || has(char::is_numeric));
    (!key.is_empty() && key.len() <= 128 && !is_base64 && find_secrets(key).is_empty())
        .then_some((key, value))
}
