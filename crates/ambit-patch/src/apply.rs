//! Applying an update's chunks to the bytes of a file.

use std::fmt;

use crate::encoding::Encoder;
use crate::indent::Reindenter;
use crate::place::{Basis, Place, place};
use crate::seek::Tolerance;
use crate::text::{Text, decode_utf16, encode_utf16};
use crate::{ApplyError, Chunk, Line};

/// A file after an update.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edited {
    /// Its new content.
    pub bytes: Vec<u8>,
    /// Where each chunk that changed something landed, in file order.
    pub landings: Vec<Landing>,
}

/// Where a chunk landed. Its text also names whatever was inferred to put it there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Landing {
    /// Counted from 1.
    pub chunk: usize,
    /// The line of the new file at which its first change is, counted from 1.
    pub line: usize,
    basis: Basis,
    tolerance: Tolerance,
    is_reindented: bool,
}

impl fmt::Display for Landing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let basis = match self.basis {
            Basis::Context => "",
            Basis::Order => ", which the order of the chunks chose among several matches",
            Basis::Anchor => ", right after its `@@` line",
            Basis::End => ", the end of the file",
        };
        let tolerance = match self.tolerance {
            Tolerance::None => "",
            Tolerance::TrailingSpace => " (loose match: trailing space differs)",
            Tolerance::OuterSpace => " (loose match: indentation differs)",
            Tolerance::Typography => " (loose match: quotes, dashes or spaces differ)",
        };
        let indent = if self.is_reindented { "; its new lines were indented to fit the file" } else { "" };
        write!(f, "chunk {} at line {}{basis}{tolerance}{indent}", self.chunk, self.line)
    }
}

/// The file after `chunks`.
pub fn apply(original: &[u8], chunks: &[Chunk]) -> Result<Edited, ApplyError> {
    match decode_utf16(original) {
        Some(text) => apply_to_bytes(text.as_bytes(), chunks, &Encoder::UNICODE).map(|edited| Edited {
            bytes: encode_utf16(&String::from_utf8_lossy(&edited.bytes), original),
            ..edited
        }),
        None => apply_to_bytes(original, chunks, &Encoder::of(original)),
    }
}

fn apply_to_bytes(original: &[u8], chunks: &[Chunk], encoder: &Encoder) -> Result<Edited, ApplyError> {
    let text = Text::new(original);
    let reindenter = Reindenter::new(&text);
    let mut edit = Edit { text: &text, bytes: text.mark().to_vec(), next: 0, written: 0, last_ending: 0 };
    let mut landings = Vec::new();
    for Place { chunk, start, lines, basis, tolerance } in place(&text, chunks)? {
        let failed = |problem| ApplyError { chunk, problem };
        let reindented = reindenter.fit(lines, start).map_err(failed)?;
        let lines = reindented.as_deref().unwrap_or(lines);
        let added = encoder.added_lines(&text, lines, start).map_err(failed)?;
        edit.keep_until(start);
        if let Some(first) = lines.iter().position(|line| !matches!(line, Line::Context(_))) {
            let (line, is_reindented) = (edit.written + first + 1, reindented.is_some());
            landings.push(Landing { chunk, line, basis, tolerance, is_reindented });
        }
        edit.change(lines, added);
    }
    edit.keep_until(text.len());
    Ok(Edited { bytes: edit.finish(), landings })
}

/// The new file, written from front to back.
struct Edit<'a> {
    text: &'a Text<'a>,
    bytes: Vec<u8>,
    /// The first line of the old file that is neither copied nor removed yet.
    next: usize,
    /// How many lines the new file has so far.
    written: usize,
    last_ending: usize,
}

impl Edit<'_> {
    fn write(&mut self, content: &[u8], ending: &[u8]) {
        self.bytes.extend_from_slice(content);
        self.bytes.extend_from_slice(ending);
        (self.written, self.last_ending) = (self.written + 1, ending.len());
    }

    fn keep_until(&mut self, end: usize) {
        while self.next < end {
            self.write(self.text.line(self.next).0, self.text.ending_near(self.next));
            self.next += 1;
        }
    }

    /// `added` holds the bytes of each added line.
    fn change(&mut self, lines: &[Line], added: Vec<Vec<u8>>) {
        let mut added = added.into_iter();
        for line in lines {
            match line {
                Line::Context(_) => self.keep_until(self.next + 1),
                Line::Remove(_) => self.next += 1,
                Line::Add(_) => {
                    let ending = self.text.ending_near(self.next.saturating_sub(1));
                    self.write(&added.next().unwrap_or_default(), ending);
                }
            }
        }
    }

    fn finish(mut self) -> Vec<u8> {
        if self.text.lacks_final_newline() {
            self.bytes.truncate(self.bytes.len() - self.last_ending);
        }
        self.bytes
    }
}
