//! Colours code a line at a time: comments, strings, numbers, keywords and types.

use anstyle::{AnsiColor, Style};

use super::diff;
use super::languages::{self, Language};
use super::line::Line;
use super::style::{ACCENT, DIM, GOOD, PLAIN, WARNING};

const KEYWORD: Style = AnsiColor::Magenta.on_default();

/// Highlights one piece of code, carrying state from line to line.
pub(crate) struct Highlighter {
    language: Option<&'static Language>,
    is_diff: bool,
    /// The comment or string that the last line left open: its style, and what ends it.
    open: Option<(Style, &'static str)>,
}

impl Highlighter {
    /// For the language that a code fence names. One that is not known stays plain.
    pub fn new(info: &str) -> Self {
        let name = info.split([' ', ',', ':']).next().unwrap_or_default();
        Self { language: languages::find(name), is_diff: matches!(name, "diff" | "patch"), open: None }
    }

    pub fn line(&mut self, text: &str) -> Line {
        let Some(language) = self.language else {
            return Line::new(if self.is_diff { diff::style_of(text) } else { PLAIN }, text);
        };
        let (mut line, mut at) = (Line::default(), 0);
        while at < text.len() {
            let (style, length) = self.token(language, text[..at].chars().next_back(), &text[at..]);
            line.push(style, &text[at..at + length]);
            at += length;
        }
        line
    }

    /// The style and the length, never zero, of what `rest` starts with.
    fn token(&mut self, language: &'static Language, before: Option<char>, rest: &str) -> (Style, usize) {
        if let Some((style, close)) = self.open.take() {
            return self.until(style, close, rest, 0);
        }
        let starting = |list: &'static str| list.split_whitespace().find(|mark| rest.starts_with(mark));
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        if let Some((open, close)) = language.block_comment.filter(|(open, _)| rest.starts_with(open)) {
            return self.until(DIM, close, rest, open.len());
        }
        // A marker inside a word, as in `$#` or `https://`, does not start a comment.
        if starting(language.line_comments).is_some() && before.is_none_or(|c| " \t;{}".contains(c)) {
            return (DIM, rest.len());
        }
        if let Some(quote) = starting(language.long_quotes) {
            return self.until(GOOD, quote, rest, quote.len());
        }
        if let Some(end) = starting(language.quotes).and_then(|quote| closing(rest, 1, &quote[..1], true)) {
            return (GOOD, end);
        }
        let word = &rest[..rest.find(|c| !is_word(c)).unwrap_or(rest.len())];
        let style = match word.chars().next() {
            // Skip the character after a backslash, so that an escaped quote does not open a string.
            None => {
                let taken = if rest.starts_with('\\') { 2 } else { 1 };
                return (PLAIN, rest.chars().take(taken).map(char::len_utf8).sum());
            }
            Some(first) if first.is_ascii_digit() => WARNING,
            _ if before == Some('-') => PLAIN,
            _ if language.keywords.split(' ').any(|keyword| keyword == word) => KEYWORD,
            Some(first) if language.has_types && first.is_uppercase() => ACCENT,
            _ => PLAIN,
        };
        (style, word.len())
    }

    fn until(&mut self, style: Style, close: &'static str, rest: &str, from: usize) -> (Style, usize) {
        let end = closing(rest, from, close, style != DIM);
        self.open = end.is_none().then_some((style, close));
        (style, end.unwrap_or(rest.len()))
    }
}

/// The place just after the first `close` at or after `from`.
fn closing(text: &str, mut from: usize, close: &str, has_escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    while from < bytes.len() {
        if bytes[from..].starts_with(close.as_bytes()) {
            return Some(from + close.len());
        }
        from += if has_escapes && bytes[from] == b'\\' { 2 } else { 1 };
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::render::line::tests::seeded;

    #[test]
    fn tokens_get_their_styles_across_lines() {
        let mut rust = Highlighter::new("rust,ignore");
        let first = Line::new(KEYWORD, "let").and(PLAIN, " a: &'a ").and(ACCENT, "T").and(PLAIN, " = f(");
        let first = first.and(GOOD, "'\"'").and(PLAIN, ", ").and(WARNING, "1").and(PLAIN, "); ");
        assert_eq!(rust.line("let a: &'a T = f('\"', 1); /* if"), first.and(DIM, "/* if"));
        assert_eq!(
            rust.line("if */ \"\\\"\""),
            Line::new(DIM, "if */").and(PLAIN, " ").and(GOOD, "\"\\\"\"")
        );
        assert_eq!(Highlighter::new("sh").line("echo $# # n"), Line::new(PLAIN, "echo $# ").and(DIM, "# n"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_text_is_never_changed(lines in prop::collection::vec("[a-c1é日 \"'`\\\\/*#<!>-]{0,20}", 0..6)) {
            for name in ["rust", "py", "js", "sh", "html", "sql", "diff", "unknown"] {
                let mut highlighter = Highlighter::new(name);
                for line in &lines {
                    prop_assert_eq!(&highlighter.line(line).paint(false), line);
                }
            }
        }
    }
}
