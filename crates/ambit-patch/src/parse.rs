//! Parses the text of a patch into operations.

use std::collections::HashSet;

use crate::{Chunk, Line, Operation, excerpt};

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const ADD: &str = "*** Add File:";
const DELETE: &str = "*** Delete File:";
const UPDATE: &str = "*** Update File:";
const MOVE: &str = "*** Move to:";
const END_OF_FILE: &str = "*** End of File";

/// Why a text is not a patch, worded so that its author can correct it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line} of the patch: {problem}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong, and what belongs there.
    pub problem: String,
}

fn error<T>(line: usize, problem: impl Into<String>) -> Result<T, ParseError> {
    Err(ParseError { line, problem: problem.into() })
}

/// A line's number and its text.
type Numbered<'a> = (usize, &'a str);

/// Parses a patch. No two operations of the result name the same path.
pub fn parse(text: &str) -> Result<Vec<Operation>, ParseError> {
    let lines: Vec<Numbered> = (1..).zip(text.trim_start_matches('\u{feff}').lines()).collect();
    let mut rest = between_markers(&lines)?;
    let mut operations = Vec::new();
    let mut paths = HashSet::new();
    while let Some((&(number, header), after)) = rest.split_first() {
        if header.trim().is_empty() {
            rest = after;
            continue;
        }
        // In an update, an indented header is a context line: the file may be about patches.
        let updating = header.trim_start().starts_with(UPDATE);
        let indent = header.len() - header.trim_start().len();
        let ends_body =
            |line: &str| is_header(if updating && indent == 0 { line } else { line.trim_start() });
        let (body, after) = after.split_at(after.iter().position(|l| ends_body(l.1)).unwrap_or(after.len()));
        let operation = operation(number, header.trim(), body)?;
        for path in paths_of(&operation) {
            if !paths.insert(path.to_owned()) {
                return error(number, format!("`{path}` appears twice; give each file one operation"));
            }
        }
        operations.push(operation);
        rest = after;
    }
    if operations.is_empty() {
        return error(lines.len(), format!("the patch changes nothing; add `{UPDATE} PATH` and its chunks"));
    }
    Ok(operations)
}

fn paths_of(operation: &Operation) -> impl Iterator<Item = &str> {
    let (path, other) = match operation {
        Operation::Add { path, .. } | Operation::Delete { path } => (path, None),
        Operation::Update { path, move_to, .. } => (path, move_to.as_deref()),
    };
    std::iter::once(path.as_str()).chain(other)
}

fn is_header(line: &str) -> bool {
    [ADD, DELETE, UPDATE].iter().any(|marker| line.starts_with(marker))
}

fn without_blank_ends<'a, 'b>(lines: &'a [Numbered<'b>]) -> &'a [Numbered<'b>] {
    let start = lines.iter().position(|line| !line.1.trim().is_empty()).unwrap_or(lines.len());
    let end = lines.iter().rposition(|line| !line.1.trim().is_empty()).map_or(start, |last| last + 1);
    &lines[start..end]
}

/// The lines between the two markers, once a here-document or a code fence around them is taken off.
fn between_markers<'a, 'b>(lines: &'a [Numbered<'b>]) -> Result<&'a [Numbered<'b>], ParseError> {
    let mut lines = without_blank_ends(lines);
    if let [(_, first), inner @ .., (_, last)] = lines {
        let closer = match first.split_once("<<") {
            Some((_, delimiter)) => delimiter.trim_matches(['\'', '"', ' ', '-']),
            None => "```",
        };
        if first.trim() != BEGIN && last.trim() == closer {
            lines = without_blank_ends(inner);
        }
    }
    match lines {
        [] => error(1, format!("the patch is empty; it must start with `{BEGIN}`")),
        [(number, first), ..] if first.trim() != BEGIN => {
            let diff = first.starts_with("diff ") || first.starts_with("--- ");
            let hint =
                if diff { format!("; in place of a unified diff, write `{UPDATE} PATH`") } else { "".into() };
            error(*number, format!("expected `{BEGIN}`, found `{}`{hint}", excerpt(first)))
        }
        [_, body @ .., (_, last)] if last.trim() == END => Ok(body),
        [.., (number, last)] => {
            error(*number, format!("the last line must be `{END}`, found `{}`", excerpt(last)))
        }
    }
}

fn operation(number: usize, header: &str, body: &[Numbered]) -> Result<Operation, ParseError> {
    if let Some(path) = header.strip_prefix(ADD) {
        Ok(Operation::Add { path: path_at(number, path)?, content: added(body)? })
    } else if let Some(path) = header.strip_prefix(DELETE) {
        match without_blank_ends(body).first() {
            Some((number, _)) => error(*number, format!("`{DELETE}` takes no lines; leave them out")),
            None => Ok(Operation::Delete { path: path_at(number, path)? }),
        }
    } else if let Some(path) = header.strip_prefix(UPDATE) {
        update(number, path_at(number, path)?, body)
    } else {
        let found = excerpt(header);
        error(number, format!("expected `{ADD} PATH`, `{UPDATE} PATH` or `{DELETE} PATH`, found `{found}`"))
    }
}

fn path_at(number: usize, path: &str) -> Result<String, ParseError> {
    match path.trim() {
        "" => error(number, "the path is missing"),
        path if path.contains('\0') => error(number, "the path holds a NUL character"),
        path => Ok(path.to_owned()),
    }
}

fn added(body: &[Numbered]) -> Result<String, ParseError> {
    let mut content = String::new();
    for &(number, line) in without_blank_ends(body) {
        match line.strip_prefix('+') {
            Some(text) => content.push_str(text),
            None if line.is_empty() => {}
            None => {
                let found = excerpt(line);
                return error(
                    number,
                    format!("each line of a new file must start with `+`, found `{found}`"),
                );
            }
        }
        content.push('\n');
    }
    Ok(content)
}

fn update(number: usize, path: String, mut body: &[Numbered]) -> Result<Operation, ParseError> {
    let mut move_to = None;
    if let Some((&(number, line), rest)) = body.split_first()
        && let Some(target) = line.trim().strip_prefix(MOVE)
    {
        move_to = Some(path_at(number, target)?).filter(|target| *target != path);
        body = rest;
    }
    let chunks = chunks(body)?;
    if chunks.is_empty() && move_to.is_none() {
        return error(number, format!("the update of `{path}` has no lines; add `@@` and the change"));
    }
    Ok(Operation::Update { path, move_to, chunks })
}

fn chunks(body: &[Numbered]) -> Result<Vec<Chunk>, ParseError> {
    let start = body.iter().position(|line| !line.1.is_empty()).unwrap_or(body.len());
    let end = body.iter().rposition(|line| !line.1.is_empty()).map_or(start, |last| last + 1);
    let mut done = Vec::new();
    let (mut open, mut empty_lines) = (OpenChunk::default(), 0);
    for &(number, line) in &body[start..end] {
        if let Some(anchor) = line.strip_prefix("@@") {
            if !open.chunk.lines.is_empty() {
                // An empty line between two chunks only sets them apart.
                open.chunk.lines.truncate(open.chunk.lines.len() - empty_lines);
                done.push(std::mem::take(&mut open).close()?);
            }
            open.anchor(number, anchor);
        } else if line.trim_end() == END_OF_FILE {
            open.chunk.at_end = true;
        } else if line.starts_with("\\ No newline") || (open.chunk.at_end && line.is_empty()) {
            // The file's own last line ending is kept, whatever the patch says of it.
        } else if open.chunk.at_end {
            return error(number, format!("no line of a chunk can follow `{END_OF_FILE}`"));
        } else {
            let follows_text = !open.chunk.lines.is_empty();
            empty_lines = if line.is_empty() && follows_text { empty_lines + 1 } else { 0 };
            open.chunk.lines.push(chunk_line(number, line)?);
        }
    }
    if !open.chunk.lines.is_empty() {
        done.push(open.close()?);
    }
    Ok(done)
}

fn chunk_line(number: usize, line: &str) -> Result<Line, ParseError> {
    match line.split_at_checked(1) {
        Some((" ", text)) => Ok(Line::Context(text.to_owned())),
        Some(("-", text)) => Ok(Line::Remove(text.to_owned())),
        Some(("+", text)) => Ok(Line::Add(text.to_owned())),
        _ if line.is_empty() => Ok(Line::Context(String::new())),
        _ => {
            let found = excerpt(line);
            error(
                number,
                format!("a chunk's lines start with a space (context), `-` or `+`, found `{found}`"),
            )
        }
    }
}

#[derive(Default)]
struct OpenChunk {
    chunk: Chunk,
    /// The line of a `@@ -1,2 +1,3 @@` header, whose numbers are ignored.
    numbered_at: Option<usize>,
}

impl OpenChunk {
    fn anchor(&mut self, number: usize, text: &str) {
        let mut text = text.strip_prefix(' ').unwrap_or(text);
        if let Some((ranges, _)) = text.split_once("@@")
            && ranges.starts_with('-')
            && ranges.chars().all(|c| c.is_ascii_digit() || "-+, ".contains(c))
        {
            self.numbered_at = Some(number);
            text = "";
        }
        if !matches!(text.trim(), "" | "@@") {
            self.chunk.anchors.push(text.to_owned());
        }
    }

    fn close(self) -> Result<Chunk, ParseError> {
        match self.numbered_at {
            // A chunk with no context is appended to the file, which is not what its line numbers meant.
            Some(number) if self.chunk.lines.iter().all(|line| matches!(line, Line::Add(_))) => {
                error(number, "line numbers place nothing; put context lines around the new ones")
            }
            _ => Ok(self.chunk),
        }
    }
}
