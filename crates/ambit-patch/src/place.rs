//! Decides where each chunk goes. A chunk that could go to two places, or to none, is an error.

use std::collections::HashMap;
use std::rc::Rc;

use crate::indent::indent_of;
use crate::scope::{Scope, scopes};
use crate::seek::{PASSES, Seeker, Tolerance};
use crate::text::Text;
use crate::{ApplyError, Chunk, Line, excerpt};

/// How many of a chunk's lines an error quotes.
const QUOTED_LINES: usize = 20;
/// How many line numbers an error lists.
const LISTED_PLACES: usize = 8;

/// What settled a chunk's place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Its lines match once.
    Context,
    /// They match several times, but only once between the chunks before and after it.
    Order,
    /// It has only new lines, or matches several times, and goes right after its anchor.
    Anchor,
    /// It has only new lines and no anchor.
    End,
}

pub(crate) struct Place<'c> {
    /// Counted from 1.
    pub chunk: usize,
    pub start: usize,
    /// Those of its lines that apply.
    pub lines: &'c [Line],
    pub basis: Basis,
    pub tolerance: Tolerance,
}

/// Where a chunk fits, whatever the others do.
struct Candidates {
    /// In file order, and never empty.
    starts: Vec<usize>,
    /// How many lines of the file it spans.
    length: usize,
    basis: Basis,
    tolerance: Tolerance,
}

/// The places of all chunks, in file order.
pub(crate) fn place<'c>(text: &Text, chunks: &'c [Chunk]) -> Result<Vec<Place<'c>>, ApplyError> {
    let seeker = Seeker::new(text);
    // Many equal chunks, each with as many matches, would otherwise take quadratic time and memory.
    let mut known: HashMap<_, Rc<Candidates>> = HashMap::new();
    let mut all = Vec::new();
    for (index, chunk) in chunks.iter().enumerate() {
        let key = (&chunk.anchors, &chunk.lines, chunk.at_end);
        let found = match known.get(&key) {
            Some(found) => Ok(Rc::clone(found)),
            None => candidates(text, &seeker, chunk).map(Rc::new),
        };
        let found = found.map_err(|problem| ApplyError { chunk: index + 1, problem })?;
        known.insert(key, Rc::clone(&found));
        all.push(found);
    }
    let starts = choose(chunks, &all)?;

    let mut places = Vec::new();
    for (index, (Chunk { lines, .. }, found)) in chunks.iter().zip(&all).enumerate() {
        let lines = &lines[..lines.len() - (old_lines(lines).len() - found.length)];
        let basis = if found.starts.len() > 1 { Basis::Order } else { found.basis };
        places.push(Place {
            chunk: index + 1,
            start: starts[index],
            lines,
            basis,
            tolerance: found.tolerance,
        });
    }
    let end = |place: &Place| place.start + all[place.chunk - 1].length;
    places.sort_by_key(|place| (place.start, end(place)));
    match places.windows(2).find(|pair| end(&pair[0]) > pair[1].start) {
        Some([first, second]) => Err(ApplyError {
            chunk: second.chunk,
            problem: format!("it overlaps chunk {} at line {}; make them one", first.chunk, second.start + 1),
        }),
        _ => Ok(places),
    }
}

/// The start of each chunk.
///
/// Chunks belong in file order, so that order can rule matches out. It leaves no choice if putting every chunk as early
/// as possible gives the same as putting every chunk as late as possible. Chunks that are out of order must each match
/// only once.
fn choose(chunks: &[Chunk], all: &[Rc<Candidates>]) -> Result<Vec<usize>, ApplyError> {
    let (mut floor, mut ceiling) = (0, usize::MAX);
    let earliest = all.iter().map(|found| {
        let start = *found.starts.get(found.starts.partition_point(|start| *start < floor))?;
        floor = start + found.length;
        Some(start)
    });
    let latest = all.iter().rev().map(|found| {
        let fitting = found.starts.partition_point(|start| start + found.length <= ceiling);
        ceiling = *found.starts[..fitting].last()?;
        Some(ceiling)
    });
    let bounds = earliest.collect::<Option<Vec<_>>>().zip(latest.collect::<Option<Vec<_>>>());

    let only_start = |(index, (chunk, found)): (usize, (&Chunk, &Rc<Candidates>))| {
        let failed = |problem| Err(ApplyError { chunk: index + 1, problem });
        let (first, last) = match &bounds {
            Some((earliest, latest)) => (earliest[index], latest[all.len() - 1 - index]),
            None => (found.starts[0], found.starts[found.starts.len() - 1]),
        };
        let changes = |chunk: &Chunk| chunk.lines.iter().any(|line| !matches!(line, Line::Context(_)));
        // New lines before other chunks, or after a chunk of mere context, were not meant for the end.
        let is_amid = bounds.is_none() || chunks[..index].last().is_some_and(|before| !changes(before));
        if found.basis == Basis::End && !chunk.at_end && is_amid {
            return failed(
                "it has only new lines, so its place is unknown; put context lines around them".into(),
            );
        }
        if first != last && changes(chunk) {
            let open = found.starts.iter().filter(|start| (first..=last).contains(*start));
            return failed(format!(
                "it fits in several places, at lines {}; add context lines, or an `@@` line that names its \
                 function or class, until it fits in one",
                listed(open)
            ));
        }
        Ok(first)
    };
    chunks.iter().zip(all).enumerate().map(only_start).collect()
}

fn old_lines(lines: &[Line]) -> Vec<&str> {
    lines.iter().filter_map(Line::old).collect()
}

fn listed<'a>(starts: impl Iterator<Item = &'a usize> + Clone) -> String {
    let shown: Vec<String> =
        starts.clone().take(LISTED_PLACES).map(|start| (start + 1).to_string()).collect();
    match starts.count() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn candidates(text: &Text, seeker: &Seeker, chunk: &Chunk) -> Result<Candidates, String> {
    let (scopes, old) = (scopes(text, seeker, &chunk.anchors)?, old_lines(&chunk.lines));
    if old.is_empty() {
        return insertion(text, chunk, &scopes);
    }
    if let Some(found) = matches(text, seeker, chunk, &scopes, &old) {
        return Ok(found);
    }
    // Models often end a chunk with a blank line that the file does not have.
    match &old[..old.len() - 1] {
        _ if chunk.lines.last() != Some(&Line::Context(String::new())) => None,
        [] => insertion(text, chunk, &scopes).ok(),
        shorter => matches(text, seeker, chunk, &scopes, shorter),
    }
    .ok_or_else(|| not_found(text, seeker, chunk, &scopes))
}

/// The matches within `scopes`, from the strictest pass that has any.
fn matches(
    text: &Text,
    seeker: &Seeker,
    chunk: &Chunk,
    scopes: &[Scope],
    old: &[&str],
) -> Option<Candidates> {
    let found = PASSES.into_iter().find_map(|tolerance| {
        let mut all = seeker.find(tolerance, old);
        all.retain(|start| !chunk.at_end || start + old.len() == text.len());
        let (mut starts, mut basis) = (Vec::new(), Basis::Context);
        for scope in scopes {
            // The context may begin above the anchor, or with the line that follows its block.
            let first = all.partition_point(|start| start + old.len() <= scope.anchor);
            let last =
                (scope.end + usize::from(matches!(chunk.lines[0], Line::Context(_)))).max(scope.next + 1);
            match &all[first..all.partition_point(|start| *start < last).max(first)] {
                [next, _, ..] if !chunk.anchors.is_empty() && *next == scope.anchor + 1 => {
                    starts.push(*next);
                    basis = Basis::Anchor;
                }
                within => starts.extend(within),
            }
        }
        starts.sort_unstable();
        starts.dedup();
        // An anchor that opens no block is only a hint, so it cannot make a loose match outrank a closer one.
        let is_missed =
            |scope: &Scope| !scope.is_block && all.last().is_some_and(|last| *last > scope.anchor);
        let is_settled = !starts.is_empty() || scopes.iter().any(is_missed);
        is_settled.then_some(Candidates { starts, length: old.len(), basis, tolerance })
    });
    found.filter(|found| !found.starts.is_empty())
}

/// Where a chunk with only new lines goes.
fn insertion(text: &Text, chunk: &Chunk, scopes: &[Scope]) -> Result<Candidates, String> {
    let at = |starts, basis| Ok(Candidates { starts, length: 0, basis, tolerance: Tolerance::None });
    if chunk.anchors.is_empty() || chunk.at_end {
        return match scopes.iter().any(|scope| scope.end == text.len()) {
            _ if text.is_binary() => {
                Err("the file is not text in UTF-8 or UTF-16; edit it with a command".into())
            }
            true => at(vec![text.len()], Basis::End),
            false => {
                Err("the block of its `@@` line is not at the end of the file; leave one of them out".into())
            }
        };
    }
    let indent = chunk.lines.iter().filter_map(Line::added).find_map(indent_of);
    for scope in scopes.iter().filter(|scope| scope.is_block) {
        let own = text.indent(scope.anchor).unwrap_or_default();
        let next =
            (scope.anchor + 1..scope.end).find_map(|line| Some((text.indent(line)?, text.line(line).0)));
        let opener = text.line(scope.anchor).0.trim_ascii();
        let count = |wanted| opener.iter().filter(|byte| **byte == wanted).count();
        let is_unfinished = opener.ends_with(b",") || count(b'(') > count(b')') && !opener.ends_with(b"{");
        let fits = |indent: &str| match next {
            Some((body, _)) if body.len() > own.len() => indent == body,
            Some((_, line)) => indent.len() > own.len() && line.trim_ascii().starts_with(b"}"),
            None => indent.len() > own.len(),
        };
        if is_unfinished || !indent.is_none_or(fits) {
            return Err(format!(
                "it has only new lines, and they do not fit the start of the block at line {}; put context lines \
                 around them, indented as in the file",
                scope.anchor + 1
            ));
        }
    }
    at(scopes.iter().map(|scope| scope.anchor + 1).collect(), Basis::Anchor)
}

fn not_found(text: &Text, seeker: &Seeker, chunk: &Chunk, scopes: &[Scope]) -> String {
    let old = old_lines(&chunk.lines);
    let mut quoted: Vec<String> = old.iter().take(QUOTED_LINES).map(|line| excerpt(line)).collect();
    if old.len() > QUOTED_LINES {
        quoted.push(format!("… and {} more", old.len() - QUOTED_LINES));
    }
    let closest =
        PASSES.into_iter().map(|tolerance| seeker.find(tolerance, &old)).find(|all| !all.is_empty());
    let (elsewhere, scope) = (closest.unwrap_or_default(), scopes[0]);
    let (start, length) = seeker.nearest(&old, scope.anchor);
    let advice = match (elsewhere.last(), chunk.anchors.last()) {
        (Some(last), _) if chunk.at_end && last + old.len() < text.len() => {
            format!("They are at line {}, not at the end; leave out `*** End of File`.", last + 1)
        }
        (Some(_), Some(anchor)) => format!(
            "They are at line {}, outside the block of `{}` (lines {} to {}). Correct the lines or the `@@` line.",
            listed(elsewhere.iter()),
            excerpt(anchor.trim()),
            scope.anchor + 1,
            scope.end
        ),
        _ if (1..old.len()).contains(&length) && start + length < text.len() => format!(
            "The nearest match differs at line {}, which is `{}`, not `{}`.",
            start + length + 1,
            text.excerpt(start + length),
            excerpt(old[length])
        ),
        _ => "Read the file again and copy its lines exactly.".to_owned(),
    };
    format!("these lines were not found:\n{}\n{advice}", quoted.join("\n"))
}
