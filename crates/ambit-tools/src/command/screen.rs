//! Turns a command's output into what a terminal would show, so that a progress bar takes one line.
//!
//! Unlike a terminal it wraps no line and loses none: text that scrolls away or is cleared with the whole screen stays
//! in the output. Bytes that are not UTF-8 pass through.

use std::collections::VecDeque;

use crate::capture::Capture;

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
const BELL: u8 = 0x07;

/// How many of the last lines the cursor can go back to.
const ROWS: usize = 100;
/// A line that is longer than this is no progress bar, and is passed on in pieces.
const MAX_ROW_BYTES: usize = 4096;
/// An escape sequence that goes on for longer than this is taken to be damaged.
const MAX_SEQUENCE_BYTES: usize = 2048;

#[derive(Default)]
pub(crate) struct Screen {
    /// What can no longer change.
    output: Capture,
    /// The lines above the cursor's, that line, and those below it, nearest last.
    above: VecDeque<Vec<u8>>,
    row: Vec<u8>,
    below: Vec<Vec<u8>>,
    /// The byte of `row` at which the cursor is.
    cursor: usize,
    /// An escape sequence that has begun.
    sequence: Vec<u8>,
    /// Whether any text has been overwritten or erased.
    is_redrawn: bool,
}

impl Screen {
    pub fn push(&mut self, mut bytes: &[u8]) {
        while let Some((&first, rest)) = bytes.split_first() {
            if !self.sequence.is_empty() {
                bytes = if self.continue_sequence(first) { rest } else { bytes };
                continue;
            }
            let plain = memchr::memchr3(b'\r', BACKSPACE, ESCAPE, bytes).unwrap_or(bytes.len());
            match first {
                b'\r' => self.cursor = 0,
                BACKSPACE => {
                    self.cursor = self.row[..self.cursor].iter().rposition(starts_character).unwrap_or(0)
                }
                ESCAPE => self.sequence.push(ESCAPE),
                _ => self.write_lines(&bytes[..plain]),
            }
            bytes = &bytes[plain.max(1)..];
        }
    }

    /// Takes the output so far, and whether some of it was redrawn. Until `is_last`, a character that is cut short
    /// is held back.
    pub fn take(&mut self, is_last: bool) -> (Capture, bool) {
        self.flush();
        let output =
            if is_last { std::mem::take(&mut self.output) } else { self.output.take_whole_characters() };
        (output, std::mem::take(&mut self.is_redrawn))
    }

    fn write_lines(&mut self, mut text: &[u8]) {
        while let Some(end) = memchr::memchr(b'\n', text) {
            self.write(&text[..end]);
            self.next_row();
            text = &text[end + 1..];
            // Most output is plain, and all but its last lines can skip the screen.
            if self.below.is_empty()
                && self.row.is_empty()
                && let Some(end) = memchr::memrchr_iter(b'\n', text).nth(ROWS)
            {
                self.flush();
                self.output.push(&text[..=end]);
                text = &text[end + 1..];
            }
        }
        self.write(text);
    }

    fn write(&mut self, text: &[u8]) {
        if self.cursor == self.row.len() {
            self.row.extend_from_slice(text);
        } else {
            let end = self.cursor + offset_of(&self.row[self.cursor..], width(text));
            self.is_redrawn |= self.row[self.cursor..end] != *text && end > self.cursor;
            self.row.splice(self.cursor..end, text.iter().copied());
        }
        self.cursor += text.len();
        if self.row.len() > MAX_ROW_BYTES {
            self.flush();
        }
    }

    fn next_row(&mut self) {
        let next = self.below.pop().unwrap_or_default();
        self.above.push_back(std::mem::replace(&mut self.row, next));
        self.cursor = 0;
        if self.above.len() > ROWS {
            self.release_row();
        }
    }

    fn release_row(&mut self) {
        if let Some(mut row) = self.above.pop_front() {
            row.push(b'\n');
            self.output.push(&row);
        }
    }

    /// Moves the whole screen to the output.
    fn flush(&mut self) {
        let erased = self.below.iter().take_while(|row| row.is_empty()).count();
        self.below.drain(..erased.saturating_sub(1));
        while !self.below.is_empty() {
            self.next_row();
        }
        while !self.above.is_empty() {
            self.release_row();
        }
        self.output.push(&std::mem::take(&mut self.row));
        self.cursor = 0;
    }

    /// Returns whether `byte` was part of the sequence. A line feed never is, so that a stray escape hides little.
    fn continue_sequence(&mut self, byte: u8) -> bool {
        let is_string = matches!(self.sequence.get(1), Some(b']' | b'P' | b'_' | b'^'));
        let is_damaged =
            if is_string { byte == b'\n' || byte == ESCAPE } else { !(b' '..=b'~').contains(&byte) };
        if is_damaged || self.sequence.len() > MAX_SEQUENCE_BYTES {
            self.sequence.clear();
            return false;
        }
        self.sequence.push(byte);
        match std::mem::take(&mut self.sequence) {
            sequence if is_string => self.sequence = if byte == BELL { Vec::new() } else { sequence },
            sequence => match &sequence[1..] {
                [b'[', parameters @ .., action @ b'@'..=b'~'] => self.control(parameters, *action),
                [b'[' | b']' | b'P' | b'_' | b'^', ..] | [.., b' '..=b'/'] => self.sequence = sequence,
                _ => {}
            },
        }
        true
    }

    /// Carries out a control sequence of ECMA-48. Those that only change how text looks are dropped.
    fn control(&mut self, parameters: &[u8], action: u8) {
        let number: usize = str::from_utf8(parameters).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
        let (count, column) = (number.clamp(1, ROWS * 10), || width(&self.row[..self.cursor]));
        let column = match (action, number) {
            (b'A' | b'F', _) => {
                let column = if action == b'A' { column() } else { 0 };
                for _ in 0..count {
                    let Some(row) = self.above.pop_back() else { break };
                    self.below.push(std::mem::replace(&mut self.row, row));
                }
                column
            }
            (b'B' | b'E', _) => {
                let column = if action == b'B' { column() } else { 0 };
                (0..count.min(self.below.len().max(1))).for_each(|_| self.next_row());
                column
            }
            (b'C', _) => column() + count,
            (b'D', _) => column().saturating_sub(count),
            (b'G', _) => count - 1,
            (b'K', 0) | (b'J', 0) => {
                let below = if action == b'J' { std::mem::take(&mut self.below) } else { Vec::new() };
                self.is_redrawn |= self.cursor < self.row.len() || !below.is_empty();
                return self.row.truncate(self.cursor);
            }
            (b'K', 1) => {
                let column = column();
                self.cursor = 0;
                return self.write(&vec![b' '; column]);
            }
            (b'K', _) => {
                // A line that is erased whole is nearly always written again from its start.
                self.is_redrawn |= !std::mem::take(&mut self.row).is_empty();
                0
            }
            // A program that draws on the whole screen gets a fresh line for each place that it goes to.
            (b'H' | b'f' | b'J', _) if !self.row.is_empty() || !self.below.is_empty() => {
                self.flush();
                return self.next_row();
            }
            _ => return,
        };
        let missing = column.min(MAX_ROW_BYTES).saturating_sub(width(&self.row));
        self.row.extend(std::iter::repeat_n(b' ', missing));
        self.cursor = offset_of(&self.row, column);
    }
}

fn starts_character(byte: &u8) -> bool {
    byte & 0xc0 != 0x80
}

fn width(text: &[u8]) -> usize {
    text.iter().filter(|byte| starts_character(byte)).count()
}

/// The byte at which the character in `column` starts, or the end.
fn offset_of(text: &[u8], column: usize) -> usize {
    let mut starts = text.iter().enumerate().filter(|(_, byte)| starts_character(byte));
    starts.nth(column).map_or(text.len(), |(offset, _)| offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the screen shows, which must not depend on the pieces that the bytes arrive in.
    #[track_caller]
    fn shown(text: &str) -> (String, bool) {
        let [whole, bytewise] = [usize::MAX, 1].map(|size| {
            let mut screen = Screen::default();
            text.as_bytes().chunks(size).for_each(|piece| screen.push(piece));
            let (output, is_redrawn) = screen.take(true);
            (output.show(usize::MAX).text, is_redrawn)
        });
        assert_eq!(whole, bytewise);
        whole
    }

    #[test]
    fn a_redraw_replaces_what_was_there() {
        for (text, expected) in [
            ("  1%\r 50%\r100%\ndone\n", "100%\ndone\n"),
            ("█░░\r██░\r███ ok", "███ ok"),
            ("long text\rshort", "shorttext"),
            ("long text\r\x1b[Kshort\n", "short\n"),
            ("long text\x1b[2K\x1b[1Gshort\n", "short\n"),
            ("wait |\x08/\x08-\x08ok", "wait ok"),
            ("top\na 1\nb 1\n\x1b[2Aa 2\nb 2\nend", "top\na 2\nb 2\nend"),
            ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\r\x1b[2Bend", "a 2\nb 1\nend"),
            ("keep\nx\ny\n\x1b[2F\x1b[Jerror\n", "keep\nerror\n"),
        ] {
            assert_eq!(shown(text), (expected.into(), true), "{text:?}");
        }
    }

    #[test]
    fn other_text_is_kept() {
        let long = format!("{}\n{}", "語".repeat(5000), "line\n".repeat(500));
        for (text, expected) in [
            ("a\r\nb\r\n", "a\nb\n"),
            ("\x1b[1;31merror\x1b(B\x1b[m: x\x1b[?25h", "error: x"),
            ("\x1b]8;;http://example.com\x1b\\link\x1b]0;title\x07.", "link."),
            ("\x1b]never ended\nnext", "\nnext"),
            ("first\x1b[H\x1b[2Jsecond", "first\nsecond"),
            (&long, &long),
        ] {
            assert_eq!(shown(text), (expected.into(), false), "{text:?}");
        }
    }
}
