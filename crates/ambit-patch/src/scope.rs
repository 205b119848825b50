//! The part of a file that a chunk's `@@` lines confine it to.
//!
//! No language is parsed. Indentation, braces and headings show where a block ends in nearly all of them.

use crate::excerpt;
use crate::seek::Seeker;
use crate::text::Text;

/// Starts of lines that end no block, however little they are indented.
const ASIDES: [&str; 4] = ["#", "//", "/*", "*"];
/// Starts of lines that belong to the block before them, at its own indent.
const CONTINUATIONS: [&str; 6] = [")", "]", "{", "}", "</", "- "];
const CONTINUING_WORDS: [&str; 12] =
    ["where", "else", "elif", "elsif", "except", "finally", "rescue", "ensure", "end", "fi", "done", "esac"];

/// A line that an anchor matches, and the lines that it governs.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub anchor: usize,
    /// The first line that is outside.
    pub end: usize,
    /// Whether the anchor opens an indented block, as a function's first line does.
    pub is_block: bool,
}

/// Every scope of the last anchor that lies within one of the anchor before it, in file order.
pub(crate) fn scopes(text: &Text, seeker: &Seeker, anchors: &[String]) -> Result<Vec<Scope>, String> {
    let mut outer = vec![Scope { anchor: 0, end: text.len(), is_block: false }];
    for (depth, anchor) in anchors.iter().enumerate() {
        let lines = seeker.find_anchor(anchor);
        let (mut before, mut reach) = (outer.iter().peekable(), 0);
        let mut inner = Vec::new();
        for (index, &line) in lines.iter().enumerate() {
            while let Some(scope) = before.next_if(|scope| scope.anchor <= line) {
                reach = reach.max(scope.end);
            }
            if line < reach {
                // A scope ends at the next line like its own, which keeps the work linear.
                let twin = lines[index + 1..].iter().find(|&&twin| width(text, twin) <= width(text, line));
                inner.push(scope_at(text, line, twin.copied().unwrap_or(text.len())));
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

fn scope_at(text: &Text, anchor: usize, limit: usize) -> Scope {
    let (own, trimmed) = (width(text, anchor), |line| text.line(line).0.trim_ascii());
    let first_after = |ends: &dyn Fn(usize) -> bool| (anchor + 1..limit).find(|&line| ends(line));
    let flat = |end: Option<usize>| Scope { anchor, end: end.unwrap_or(limit), is_block: false };
    if let Some(rank) = heading(text.line(anchor).0) {
        let is_peer =
            |line| heading(text.line(line).0).is_some_and(|other| other.0 == rank.0 && other <= rank);
        return flat(first_after(&|line| is_peer(line) && (rank.0 == b'[' || trimmed(line - 1).is_empty())));
    }
    // A decorator or an attribute stands for the definition beneath it.
    let is_decorator = |line| starts_with_any(trimmed(line), &["@", "#["]);
    let decorated = || first_after(&|line| width(text, line) == own && !is_decorator(line));
    let opener = is_decorator(anchor).then(decorated).flatten();
    if let Some(end) = block_end(text, anchor, limit) {
        return Scope {
            anchor,
            end: opener.and_then(|at| block_end(text, at, limit)).unwrap_or(end),
            is_block: true,
        };
    }
    let leaves = |line| width(text, line).is_some_and(|width| Some(width) < own);
    flat(
        opener
            .and_then(|opener| block_end(text, opener, limit))
            .or_else(|| first_after(&|line| leaves(line) && !starts_with_any(trimmed(line), &ASIDES))),
    )
}

/// The kind and the level of a heading such as `## Usage` or `[server]`.
fn heading(line: &[u8]) -> Option<(u8, usize)> {
    let level = line.iter().take_while(|byte| **byte == b'#').count();
    match line.trim_ascii_end() {
        [b'[', .., b']'] => Some((b'[', 0)),
        _ => (level > 0 && line.get(level) == Some(&b' ')).then_some((b'#', level)),
    }
}

/// The first line after the block that line `opener` opens, if it opens one.
fn block_end(text: &Text, opener: usize, limit: usize) -> Option<usize> {
    let own = width(text, opener)?;
    let mut braces = usize::from(text.line(opener).0.trim_ascii().ends_with(b"{"));
    let (mut has_body, mut is_closed) = (braces > 0, false);
    for index in opener + 1..limit {
        let (Some(width), line) = (width(text, index), text.line(index).0.trim_ascii()) else { continue };
        if width > own && !is_closed {
            has_body = true;
            continue;
        }
        let word = line.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').next().unwrap_or(line);
        let goes_on = starts_with_any(line, &CONTINUATIONS)
            || CONTINUING_WORDS.iter().any(|known| known.as_bytes() == word);
        if is_closed || (braces == 0 && !(width == own && goes_on) && !starts_with_any(line, &ASIDES)) {
            return has_body.then_some(index);
        }
        braces = braces.saturating_sub(line.starts_with(b"}").into()) + usize::from(line.ends_with(b"{"));
        is_closed = braces == 0 && line.starts_with(b"}");
    }
    has_body.then_some(limit)
}
