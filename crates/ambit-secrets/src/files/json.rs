//! Masking every value of a JSON document. It reads tokens and not a tree, so a broken file is masked too.

use super::{Edits, MASK, value};

/// Whether no string in `text` could hold JSON in turn. This bounds how deep the masking of values goes.
pub(super) fn is_shallow(text: &str) -> bool {
    !text.contains("\"[") && !text.contains("\"{")
}

/// `key` names the values that come before the document's first name, as those of a list do.
pub(super) fn mask<'a>(mut key: &'a str, text: &'a str, edits: &mut Edits) {
    let is_sign = |c: char| c.is_whitespace() || "{}[],:".contains(c);
    let mut at = 0;
    while let Some(start) = text[at..].find(|c| !is_sign(c)).map(|skipped| at + skipped) {
        let is_string = text[start..].starts_with('"');
        let range = match is_string {
            true => start + 1..closing_quote(text, start + 1, '"').unwrap_or(text.len()),
            false => {
                start..text[start..].find(|c| is_sign(c) || c == '"').map_or(text.len(), |end| start + end)
            }
        };
        at = text.len().min(range.end + usize::from(is_string));
        let token = &text[range.clone()];
        if text[at..].trim_start().starts_with(':') && is_string && crate::find_secrets(token).is_empty() {
            key = token;
        } else if token.starts_with(['[', '{']) && !is_shallow(token) {
            edits.replace(range, MASK);
        } else {
            let masked = value::masked(key, token, &mut edits.values);
            edits.replace(range, masked);
        }
    }
}

/// Where the string whose text begins at `from` ends.
pub(super) fn closing_quote(text: &str, from: usize, quote: char) -> Option<usize> {
    let mut characters = text[from..].char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' if quote == '"' => drop(characters.next()),
            _ if character == quote => return Some(from + at),
            _ => {}
        }
    }
    None
}
