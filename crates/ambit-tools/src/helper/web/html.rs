//! Splits HTML into text and tags, in one pass and whatever its faults.
//!
//! The HTML parsers on offer each hold a table of entities, whose thousands of pointers every start of ambit would have
//! to relocate. This uses the table of the Markdown parser, which the binary has anyway.

use pulldown_cmark::{Event, Parser};

/// Elements whose content is not markup, and not meant to be read.
const RAW: [&str; 2] = ["script", "style"];

pub(super) enum Token<'a> {
    Text(&'a str),
    /// A name in lower case, and the rest of the tag.
    Start(String, &'a str),
    End(String),
}

pub(super) fn tokens<'a>(mut rest: &'a str) -> impl Iterator<Item = Token<'a>> {
    std::iter::from_fn(move || {
        loop {
            let is_tag = |at: &usize| {
                rest.as_bytes()
                    .get(at + 1)
                    .is_some_and(|next| next.is_ascii_alphabetic() || b"/!?".contains(next))
            };
            let text = rest.match_indices('<').map(|(at, _)| at).find(is_tag).unwrap_or(rest.len());
            if text > 0 || rest.is_empty() {
                let before;
                (before, rest) = rest.split_at(text);
                return (text > 0).then_some(Token::Text(before));
            }
            if rest.starts_with("<!--") {
                rest = rest[2..].split_once("-->").map_or("", |(_, after)| after);
                continue;
            }
            let end = end_of_tag(rest);
            let tag = &rest[1..end];
            rest = rest.get(end + 1..).unwrap_or_default();
            let inner = tag.trim_start_matches('/');
            let (name, attributes) =
                inner.split_at(inner.find(|c: char| c.is_whitespace() || c == '/').unwrap_or(inner.len()));
            let name = name.to_ascii_lowercase();
            if tag.starts_with('/') {
                return Some(Token::End(name));
            } else if !RAW.contains(&&*name) {
                return Some(Token::Start(name, attributes));
            }
            let closes = |at: &usize| {
                rest.get(at + 2..at + 2 + name.len()).is_some_and(|it| it.eq_ignore_ascii_case(&name))
            };
            rest = &rest[rest.match_indices("</").map(|(at, _)| at).find(closes).unwrap_or(rest.len())..];
        }
    })
}

/// The place of the `>` that is not inside an attribute's quotes.
fn end_of_tag(text: &str) -> usize {
    let (mut quote, mut previous) = (None, b' ');
    let ends = |byte: u8| {
        match quote {
            Some(open) if open == byte => quote = None,
            None if previous == b'=' && matches!(byte, b'"' | b'\'') => quote = Some(byte),
            _ => {}
        }
        previous = if byte.is_ascii_whitespace() { previous } else { byte };
        quote.is_none() && byte == b'>'
    };
    text.bytes().position(ends).unwrap_or(text.len())
}

/// The value of an attribute. That of one without a value is empty.
pub(super) fn attribute(mut rest: &str, wanted: &str) -> Option<String> {
    while !rest.is_empty() {
        let name;
        rest = rest.trim_start();
        (name, rest) =
            rest.split_at(rest.find(|c: char| c.is_whitespace() || c == '=').unwrap_or(rest.len()));
        let mut value = "";
        if let Some(after) = rest.trim_start().strip_prefix('=').map(str::trim_start) {
            (value, rest) = match after.chars().next() {
                Some(quote @ ('"' | '\'')) => after[1..].split_once(quote).unwrap_or((&after[1..], "")),
                _ => after.split_once(char::is_whitespace).unwrap_or((after, "")),
            };
        }
        if name.eq_ignore_ascii_case(wanted) {
            return Some(unescape(value));
        }
    }
    None
}

/// Replaces each entity by its character.
pub(super) fn unescape(text: &str) -> String {
    let mut pieces = text.split('&');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'#');
        match piece.split_once(';').filter(|(name, _)| name.len() < 40 && is_name(name)) {
            Some((name, after)) => {
                for event in Parser::new(&format!("&{name};")) {
                    if let Event::Text(text) = event {
                        plain += &text;
                    }
                }
                plain += after;
            }
            None => plain.extend(["&", piece]),
        }
    }
    plain
}
