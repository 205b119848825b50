//! Turns added lines into bytes that suit the file's encoding, or refuses when that is unknown.

use std::collections::HashSet;

use encoding_rs::{Encoding, UTF_8};

use crate::Line;
use crate::text::Text;

/// Text in a legacy encoding forms a valid UTF-8 character now and then by chance, but never this many times for
/// each invalid one.
const VALID_PER_STRAY: usize = 10;

/// How much of a file's start is searched for a declared encoding.
const HEAD_BYTES: usize = 512;

pub(crate) struct Encoder {
    /// Whether the file is in an encoding such as GBK or Latin-1, which its bytes alone cannot identify.
    pub is_legacy: bool,
}

impl Encoder {
    pub const UNICODE: Self = Self { is_legacy: false };

    pub fn of(file: &[u8]) -> Self {
        if file.is_ascii() {
            return Self { is_legacy: declared(file).is_some_and(|encoding| encoding != UTF_8) };
        }
        let (mut valid, mut stray) = (0, 0);
        for chunk in file.utf8_chunks() {
            valid += chunk.valid().chars().filter(|character| !character.is_ascii()).count();
            stray += usize::from(!chunk.invalid().is_empty());
        }
        Self { is_legacy: valid < stray * VALID_PER_STRAY }
    }

    /// The bytes of each added line of a chunk that starts at line `start`.
    ///
    /// A model that edits a Latin-1 line copies the U+FFFD that it was shown. Writing that character would
    /// destroy the letter, so the removed lines' bytes are put back in their order.
    pub fn added_lines(&self, text: &Text, lines: &[Line], start: usize) -> Result<Vec<Vec<u8>>, String> {
        let old = (start..).zip(lines.iter().filter(|line| line.old().is_some()));
        let removed = old.filter(|(_, line)| matches!(line, Line::Remove(_)));
        let pieces: Vec<_> = removed.flat_map(|(index, _)| text.line(index).0.utf8_chunks()).collect();
        let added = || lines.iter().filter_map(Line::added);

        let found = pieces.iter().map(|piece| piece.invalid()).filter(|bytes| !bytes.is_empty());
        let found: Vec<&[u8]> = found.collect();
        let needed = added().map(|line| line.matches(char::REPLACEMENT_CHARACTER).count()).sum::<usize>();
        if needed != 0 && needed != found.len() && found.iter().any(|bytes| *bytes != found[0]) {
            return Err(
                "the file is not UTF-8, and it is unclear which of its bytes each \u{fffd} of the new \
                        lines stands for; keep every \u{fffd} of the removed lines, or edit with a command"
                    .into(),
            );
        }
        if self.is_legacy {
            // A character that was copied from a removed line is written with the very bytes that it had.
            let mut copied: HashSet<char> = pieces.iter().flat_map(|piece| piece.valid().chars()).collect();
            copied.extend(found.first().map(|_| char::REPLACEMENT_CHARACTER));
            if let Some(new) = added().flat_map(str::chars).find(|c| !c.is_ascii() && !copied.contains(c)) {
                return Err(format!(
                    "the file is not UTF-8, so `{new}` would be written in the wrong encoding; add only ASCII, \
                     or convert the file with iconv, patch it and convert it back"
                ));
            }
        }
        let mut undecodable = found.iter().copied().cycle();
        let encode = |line: &str| {
            let mut bytes = Vec::new();
            for (index, part) in line.split(char::REPLACEMENT_CHARACTER).enumerate() {
                if index > 0 {
                    bytes.extend_from_slice(undecodable.next().unwrap_or("\u{fffd}".as_bytes()));
                }
                bytes.extend_from_slice(part.as_bytes());
            }
            bytes
        };
        Ok(added().map(encode).collect())
    }
}

/// The encoding that one of the first two lines names, as `# coding: gbk` and an XML declaration do.
fn declared(file: &[u8]) -> Option<&'static Encoding> {
    let head = str::from_utf8(&file[..file.len().min(HEAD_BYTES)]).ok()?;
    head.lines().take(2).filter(|line| line.starts_with('#') || line.starts_with("<?xml")).find_map(|line| {
        let value =
            line.split_once("coding")?.1.strip_prefix([':', '='])?.trim_start_matches([' ', '"', '\'']);
        let name = value.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next()?;
        // Python also writes `latin-1`, `euc_kr` and `cp936`, which are not among the standard labels.
        let spellings = [name.replace('_', "-"), name.replace(['-', '_'], ""), name.into()];
        let known = spellings.iter().find_map(|label| Encoding::for_label(label.as_bytes()));
        known.or(name.starts_with("cp").then_some(encoding_rs::WINDOWS_1252))
    })
}
