//! The part of a file that a chunk's `@@` lines confine it to.
//!
//! No language is parsed. Indentation, braces and headings show where a block ends in nearly all of them.

use crate::excerpt;
use crate::seek::Seeker;
use crate::text::Text;

/// Starts of lines that end no block, however little they are indented.
const ASIDES: [&str; 4] = ["#", "//", "/*", "*"];
/// Starts of lines that belong to the block before them, at its own indent.
const CONTINUATIONS: [&str; 5] = [")", "]", "{", "}", "</"];
const CONTINUING_WORDS: [&str; 12] =
    ["where", "else", "elif", "elsif", "except", "finally", "rescue", "ensure", "end", "fi", "done", "esac"];

/// Words that come before the name in a definition.
const DEFINERS: [&str; 12] =
    ["class", "def", "enum", "fn", "fun", "func", "function", "impl", "interface", "struct", "sub", "trait"];
const TRIPLE_QUOTES: [&str; 2] = ["\"\"\"", "'''"];

/// A line that an anchor matches, and the lines that it governs.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub anchor: usize,
    /// The first line that is outside.
    pub end: usize,
    /// Whether the anchor opens an indented block, as a function's first line does.
    pub is_block: bool,
    /// The first line after the anchor that is not blank. A chunk may start there, since an anchor is often just the
    /// line before.
    pub next: usize,
}

/// Every scope of the last anchor that lies within one of the anchor before it, in file order.
pub(crate) fn scopes(text: &Text, seeker: &Seeker, anchors: &[String]) -> Result<Vec<Scope>, String> {
    let mut outer = vec![Scope { anchor: 0, end: text.len(), is_block: false, next: 0 }];
    for (depth, anchor) in anchors.iter().enumerate() {
        let mut lines = seeker.find_anchor(anchor);
        if lines.is_empty()
            && let Some(wanted) = defined(anchor.as_bytes())
        {
            // Models leave out a definition's modifiers, parameters and base classes.
            lines.extend((0..text.len()).filter(|&line| defined(text.line(line).0) == Some(wanted)));
        }
        let (mut before, mut reach) = (outer.iter().peekable(), 0);
        let mut inner = Vec::new();
        for (index, &line) in lines.iter().enumerate() {
            while let Some(scope) = before.next_if(|scope| scope.anchor <= line) {
                reach = reach.max(scope.end);
            }
            if line < reach {
                // A scope ends at the next line like its own, which keeps the work linear.
                let twin = lines[index + 1..].iter().find(|&&twin| width(text, twin) <= width(text, line));
                let limit = twin.copied().unwrap_or(text.len());
                let (end, is_block) = extent(text, line, anchor.trim(), limit);
                let next = (line + 1..limit).find(|&next| width(text, next).is_some()).unwrap_or(line);
                inner.push(Scope { anchor: line, end, is_block, next });
            }
        }
        if inner.is_empty() {
            let place = match depth.checked_sub(1).filter(|_| !lines.is_empty()) {
                Some(outer) => format!("the block of `{}`", excerpt(anchors[outer].trim())),
                None => "the file".into(),
            };
            return Err(format!("the line after `@@` is not in {place}:\n{}", excerpt(anchor)));
        }
        outer = inner;
    }
    Ok(outer)
}

fn width(text: &Text, line: usize) -> Option<usize> {
    text.indent(line).map(str::len)
}

fn starts_with_any(line: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| line.starts_with(start.as_bytes()))
}

/// The keyword and the name of what a line defines, as in `pub fn go() {`.
fn defined(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let line = Some(line.trim_ascii()).filter(|line| !starts_with_any(line, &ASIDES))?;
    let mut words = line.split(|byte| *byte == b' ').take(6);
    let keyword = words.find(|word| DEFINERS.iter().any(|known| known.as_bytes() == *word))?;
    Some((keyword, words.next()?.split(|byte| !is_name(byte)).next()?)).filter(|(_, name)| !name.is_empty())
}

/// Whether a line that opens no block is a whole definition, so that what follows it is none of its business.
fn is_one_liner(line: &[u8], given: &str) -> bool {
    let is_code =
        line.iter().any(|byte| b"({;".contains(byte)) || line.ends_with(b"pass") || line.ends_with(b"...");
    let body = line.strip_suffix(b";").or(line.strip_suffix(b",")).unwrap_or(line);
    given.ends_with(['{', ':']) && line.len() > given.len() && !line.ends_with(b":")
        || is_code && defined(line).is_some()
        || body.ends_with(b"}") && line.windows(3).any(|three| three == b") {")
        || line.windows(4).any(|four| four == b") =>")
}

/// The first line outside the scope of line `anchor`, which a chunk gave as `given`, and whether it opens a block.
fn extent(text: &Text, anchor: usize, given: &str, limit: usize) -> (usize, bool) {
    let (own, trimmed) = (width(text, anchor), |line| text.line(line).0.trim_ascii());
    let first_after = |ends: &dyn Fn(usize) -> bool| (anchor + 1..limit).find(|&line| ends(line));
    if let Some(rank) = heading(text.line(anchor).0) {
        return (section_end(text, anchor, rank, limit), false);
    }
    // A decorator or an attribute stands for the definition beneath it.
    let is_decorator = |line| starts_with_any(trimmed(line), &["@", "#["]);
    let decorated = || first_after(&|line| width(text, line) == own && !is_decorator(line));
    let opener = is_decorator(anchor).then(decorated).flatten();
    let decorated_end = opener.and_then(|opener| block_end(text, opener, limit));
    if let Some(end) = block_end(text, anchor, limit) {
        return (decorated_end.unwrap_or(end), true);
    }
    let last = opener.unwrap_or(anchor);
    let leaves = |line| width(text, line).is_some_and(|width| Some(width) < own);
    let end = decorated_end
        .or(is_one_liner(trimmed(last), given).then_some(last + 1))
        .or_else(|| first_after(&|line| leaves(line) && !starts_with_any(trimmed(line), &ASIDES)));
    (end.unwrap_or(limit), false)
}

/// The next heading that is not beneath the one at line `anchor`.
fn section_end(text: &Text, anchor: usize, rank: (u8, usize), limit: usize) -> usize {
    let mut is_fenced = false;
    let is_peer = |line: &usize| {
        let (own, above) = (text.line(*line).0, text.line(line - 1).0);
        is_fenced ^= starts_with_any(own.trim_ascii(), &["```", "~~~"]);
        // A comment of several lines looks like as many headings.
        let continues_comment = own.starts_with(b"# ") && above.starts_with(b"#");
        !is_fenced
            && !continues_comment
            && heading(own).is_some_and(|other| other.0 == rank.0 && other <= rank)
    };
    (anchor + 1..limit).find(is_peer).unwrap_or(limit)
}

/// The kind and the level of a heading such as `## Usage` or `[server]`.
fn heading(line: &[u8]) -> Option<(u8, usize)> {
    let level = line.iter().take_while(|byte| **byte == b'#').count();
    match line.trim_ascii_end() {
        [b'[', .., b']'] => Some((b'[', 0)),
        _ => (level > 0 && line.get(level) == Some(&b' ')).then_some((b'#', level)),
    }
}

/// Whether `mark` opens or closes a string on this line. One that is itself in quotes does neither.
fn has_odd_count(line: &[u8], mark: &str) -> bool {
    let other = if mark.starts_with('"') { '\'' } else { '"' };
    let line = String::from_utf8_lossy(line);
    let count = line.matches(mark).count();
    count > 0 && (count - line.matches(&format!("{other}{mark}{other}")).count()) % 2 == 1
}

/// The first line after the block that line `opener` opens, if it opens one.
fn block_end(text: &Text, opener: usize, limit: usize) -> Option<usize> {
    let own = width(text, opener)?;
    let mut braces = usize::from(text.line(opener).0.trim_ascii().ends_with(b"{"));
    let (mut has_body, mut is_closed) = (braces > 0, false);
    // In YAML a list may have the indent of its key, but one item ends where the next begins.
    let (is_item, mut quote) = (text.line(opener).0.trim_ascii().starts_with(b"- "), None);
    for index in opener + 1..limit {
        let (Some(width), line) = (width(text, index), text.line(index).0.trim_ascii()) else { continue };
        let is_in_string = quote.is_some();
        for mark in TRIPLE_QUOTES.into_iter().filter(|mark| has_odd_count(line, mark)) {
            quote = if quote == Some(mark) { None } else { quote.or(Some(mark)) };
        }
        if (width > own || is_in_string) && !is_closed {
            has_body = true;
            continue;
        }
        let word = line.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').next().unwrap_or(line);
        let goes_on = starts_with_any(line, &CONTINUATIONS)
            || line.starts_with(b"- ") && !is_item
            || CONTINUING_WORDS.iter().any(|known| known.as_bytes() == word);
        if is_closed || (braces == 0 && !(width == own && goes_on) && !starts_with_any(line, &ASIDES)) {
            return has_body.then_some(index);
        }
        braces = braces.saturating_sub(line.starts_with(b"}").into()) + usize::from(line.ends_with(b"{"));
        is_closed = braces == 0 && line.starts_with(b"}");
    }
    has_body.then_some(limit)
}
