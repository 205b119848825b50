//! Applying an update's chunks to the bytes of a file.

use std::borrow::Cow;

use crate::seek::Seeker;
use crate::text::{Text, decode_utf16, encode_utf16};
use crate::{Chunk, Line, excerpt};

/// How many of a chunk's lines an error quotes.
const QUOTED_LINES: usize = 20;

/// Why a chunk does not fit the file, worded so that its author can correct it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("chunk {chunk}: {problem}")]
pub struct ApplyError {
    /// Counted from 1.
    pub chunk: usize,
    /// What was not found, and what the file has in its place.
    pub problem: String,
}

/// The file's bytes after `chunks`.
pub fn apply(original: &[u8], chunks: &[Chunk]) -> Result<Vec<u8>, ApplyError> {
    if let Some(text) = decode_utf16(original) {
        let edited = apply(text.as_bytes(), chunks)?;
        return Ok(encode_utf16(&String::from_utf8_lossy(&edited), original));
    }
    let text = Text::new(original);
    let seeker = Seeker::new(&text);
    let mut edit = Edit { text: &text, bytes: text.mark().to_vec(), next: 0, last_ending: 0 };
    let mut appended = Vec::new();
    // An anchor advances the search even if its chunk only appends to the file.
    let mut from = 0;
    for (index, chunk) in chunks.iter().enumerate() {
        let failed = |problem| ApplyError { chunk: index + 1, problem };
        from = pass_anchors(&seeker, &chunk.anchors, from).map_err(failed)?;
        if old_lines(&chunk.lines).is_empty() {
            appended.extend_from_slice(&chunk.lines);
            continue;
        }
        let (start, lines) = locate(&seeker, &text, chunk, from, edit.next).map_err(failed)?;
        edit.keep_until(start);
        edit.change(lines).map_err(failed)?;
        from = edit.next;
    }
    edit.keep_until(text.len());
    edit.change(&appended).map_err(|problem| ApplyError { chunk: chunks.len(), problem })?;
    Ok(edit.finish())
}

fn old_lines(lines: &[Line]) -> Vec<&str> {
    let old = lines.iter().filter_map(|line| match line {
        Line::Context(text) | Line::Remove(text) => Some(text.as_str()),
        Line::Add(_) => None,
    });
    old.collect()
}

fn pass_anchors(seeker: &Seeker, anchors: &[String], from: usize) -> Result<usize, String> {
    anchors.iter().try_fold(from, |from, anchor| {
        let after = |from| seeker.find(&[anchor], from).or_else(|| seeker.find_beginning(anchor, from));
        match after(from) {
            Some(index) => Ok(index + 1),
            // Two chunks in one function often both name it.
            None if after(0).is_some() => Ok(from),
            None => Err(format!("the line after `@@` is not in the file:\n{}", excerpt(anchor))),
        }
    })
}

/// Where the chunk starts, and those of its lines that apply. Earlier chunks have consumed the lines before
/// `floor`.
fn locate<'c>(
    seeker: &Seeker,
    text: &Text,
    chunk: &'c Chunk,
    from: usize,
    floor: usize,
) -> Result<(usize, &'c [Line]), String> {
    let find = |lines: &'c [Line]| {
        let old = old_lines(lines);
        let start = if old.is_empty() {
            Some(text.len())
        } else if chunk.at_end {
            seeker.find(&old, text.len().saturating_sub(old.len()).max(floor))
        } else {
            // The second try is for a chunk that repeats its anchor as its first line.
            seeker.find(&old, from).or_else(|| seeker.find(&old, from.saturating_sub(1).max(floor)))
        };
        Some((start?, lines))
    };
    let without_surplus_blank = || match chunk.lines.split_last() {
        Some((Line::Context(last), rest)) if last.is_empty() => find(rest),
        _ => None,
    };
    find(&chunk.lines).or_else(without_surplus_blank).ok_or_else(|| not_found(seeker, text, chunk, from))
}

fn not_found(seeker: &Seeker, text: &Text, chunk: &Chunk, from: usize) -> String {
    let old = old_lines(&chunk.lines);
    let mut quoted: Vec<String> = old.iter().take(QUOTED_LINES).map(|line| excerpt(line)).collect();
    if old.len() > QUOTED_LINES {
        quoted.push(format!("… and {} more", old.len() - QUOTED_LINES));
    }
    let (start, length) = seeker.nearest(&old, from);
    let advice = if length == old.len() {
        format!("They are at line {}, not at the end; leave out `*** End of File`.", start + 1)
    } else if let Some(earlier) = seeker.find(&old, 0) {
        format!(
            "They are at line {}, before this point; chunks go in file order, without overlap.",
            earlier + 1
        )
    } else if length > 0 && start + length < text.len() {
        let actual = excerpt(&String::from_utf8_lossy(text.line(start + length).0));
        let (number, expected) = (start + length + 1, excerpt(old[length]));
        format!("The nearest match differs at line {number}, which is `{actual}`, not `{expected}`.")
    } else {
        "Read the file again and copy its lines exactly.".to_owned()
    };
    format!("these lines were not found:\n{}\n{advice}", quoted.join("\n"))
}

/// The new file, written from front to back.
struct Edit<'a> {
    text: &'a Text<'a>,
    bytes: Vec<u8>,
    /// The first line of the old file that is neither copied nor removed yet.
    next: usize,
    last_ending: usize,
}

impl Edit<'_> {
    fn write(&mut self, content: &[u8], ending: &[u8]) {
        self.bytes.extend_from_slice(content);
        self.bytes.extend_from_slice(ending);
        self.last_ending = ending.len();
    }

    fn keep_until(&mut self, end: usize) {
        while self.next < end {
            self.write(self.text.line(self.next).0, self.text.ending_near(self.next));
            self.next += 1;
        }
    }

    fn change(&mut self, lines: &[Line]) -> Result<(), String> {
        let mut undecodable = self.undecodable_in_removed(lines)?.into_iter();
        for line in lines {
            match line {
                Line::Context(_) => self.keep_until(self.next + 1),
                Line::Remove(_) => self.next += 1,
                Line::Add(text) => {
                    let content = restore(text, &mut undecodable);
                    self.write(&content, self.text.ending_near(self.next.saturating_sub(1)));
                }
            }
        }
        Ok(())
    }

    /// The bytes that each U+FFFD of the added lines stands for.
    ///
    /// A model that edits a Latin-1 line copies the U+FFFD that it was shown. Writing that character would
    /// destroy the letter, so the removed lines' bytes are put back in their order.
    fn undecodable_in_removed(&self, lines: &[Line]) -> Result<Vec<Vec<u8>>, String> {
        let (mut found, mut needed, mut index) = (Vec::new(), 0, self.next);
        for line in lines {
            match line {
                Line::Add(text) => needed += text.matches(char::REPLACEMENT_CHARACTER).count(),
                Line::Context(_) => index += 1,
                Line::Remove(_) => {
                    let invalid = self.text.line(index).0.utf8_chunks().map(|chunk| chunk.invalid());
                    found.extend(invalid.filter(|bytes| !bytes.is_empty()).map(<[u8]>::to_vec));
                    index += 1;
                }
            }
        }
        match found.first() {
            Some(first) if found.iter().all(|bytes| bytes == first) => Ok(vec![first.clone(); needed]),
            Some(_) if needed != 0 && needed != found.len() => Err(
                "the file is not UTF-8, and it is unclear which of its bytes each \u{fffd} of the new lines \
                 stands for; keep every \u{fffd} of the removed lines, or edit with a command"
                    .to_owned(),
            ),
            _ => Ok(found),
        }
    }

    fn finish(mut self) -> Vec<u8> {
        if self.text.lacks_final_newline() {
            self.bytes.truncate(self.bytes.len() - self.last_ending);
        }
        self.bytes
    }
}

fn restore<'a>(text: &'a str, undecodable: &mut impl Iterator<Item = Vec<u8>>) -> Cow<'a, [u8]> {
    if !text.contains(char::REPLACEMENT_CHARACTER) {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::new();
    for (index, part) in text.split(char::REPLACEMENT_CHARACTER).enumerate() {
        if index > 0 {
            bytes.extend(undecodable.next().unwrap_or_else(|| "\u{fffd}".into()));
        }
        bytes.extend_from_slice(part.as_bytes());
    }
    bytes.into()
}
