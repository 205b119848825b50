//! Keeps both ends of an output of any length in bounded memory.

use std::collections::VecDeque;
use std::io;

use ambit_protocol::{BYTES_PER_TOKEN, ToolResult};
use serde::{Deserialize, Serialize};

/// Room for the words that say what was left out.
const NOTE_BYTES: usize = 160;

/// What is kept of each end.
const END_BYTES: usize = ToolResult::MAX_FULL_BYTES / 2;

#[derive(Default)]
pub(crate) struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    bytes: u64,
    newlines: u64,
}

/// An output as the model gets it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shown {
    pub text: String,
    /// All that was kept, if `text` is less.
    pub full: Option<String>,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.newlines += memchr::memchr_iter(b'\n', bytes).count() as u64;
        let (head, tail) = bytes.split_at(bytes.len().min(END_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        let tail = &tail[tail.len().saturating_sub(END_BYTES)..];
        self.tail.drain(..(self.tail.len() + tail.len()).saturating_sub(END_BYTES));
        self.tail.extend(tail);
    }

    pub fn tokens(&self) -> u64 {
        self.bytes.div_ceil(BYTES_PER_TOKEN as u64)
    }

    /// Takes all that is held, except a last character whose other bytes are still to come.
    pub fn take_whole_characters(&mut self) -> Self {
        let mut taken = std::mem::take(self);
        if taken.tail.is_empty() {
            let unfinished = taken.head.split_off(whole_characters(&taken.head));
            taken.bytes -= unfinished.len() as u64;
            self.push(&unfinished);
        }
        taken
    }

    /// Lets `redact` change all that is held, which must come before any cut. Nothing may be pushed after this.
    pub fn redacted(mut self, redact: impl FnOnce(&str) -> String) -> Self {
        let has_gap = self.bytes > (self.head.len() + self.tail.len()) as u64;
        let (seam, gap) = (self.head.len(), if has_gap { "…" } else { "" });
        self.head.extend(gap.as_bytes());
        self.head.extend(std::mem::take(&mut self.tail));
        let text = String::from_utf8_lossy(&self.head);
        let redacted = redact(&text);
        if redacted == text {
            self.head.drain(seam..seam + gap.len());
        } else {
            let left_out = if has_gap { self.bytes.saturating_sub(self.head.len() as u64).max(1) } else { 0 };
            (self.bytes, self.head) = (redacted.len() as u64 + left_out, redacted.into_bytes());
        }
        self
    }

    /// The output as text of at most `max_bytes`. Bytes that are not UTF-8 become U+FFFD.
    pub fn show(mut self, max_bytes: usize) -> Shown {
        self.head.extend(std::mem::take(&mut self.tail));
        if let Some(text) = self.whole(max_bytes) {
            return Shown { text, full: None };
        }
        let full = self.whole(ToolResult::MAX_FULL_BYTES).unwrap_or_else(|| self.ends(usize::MAX));
        Shown { text: self.ends(max_bytes), full: Some(full) }
    }

    fn whole(&self, max_bytes: usize) -> Option<String> {
        let fits = self.bytes == self.head.len() as u64 && self.head.len() <= max_bytes;
        fits.then(|| String::from_utf8_lossy(&self.head).into_owned()).filter(|text| text.len() <= max_bytes)
    }

    fn ends(&self, max_bytes: usize) -> String {
        let kept = &self.head;
        let room = max_bytes.min(ToolResult::MAX_FULL_BYTES).saturating_sub(NOTE_BYTES) / 2;
        // Each byte that is not UTF-8 takes three in the text.
        let room_for =
            |bytes: &[u8]| if String::from_utf8_lossy(bytes).len() > room + 6 { room / 3 } else { room };
        let half = room.min(kept.len() / 2);
        let head = &kept[..half.min(room_for(&kept[..half]))];
        let head = &head[..whole_characters(head)];
        let tail = &kept[kept.len() - half.min(room_for(&kept[kept.len() - half..]))..];
        let tail = &tail[tail.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count()..];

        let left_out = (self.bytes - (head.len() + tail.len()) as u64).div_ceil(BYTES_PER_TOKEN as u64);
        let lines = self.newlines + u64::from(!kept.ends_with(b"\n"));
        let (tokens, head, tail) =
            (self.tokens(), String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        format!(
            "Warning: truncated output ({tokens} tokens, {lines} lines in all)\n{head}…{left_out} tokens truncated…{tail}"
        )
    }
}

impl io::Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The length of `bytes` without a last character that is cut short.
pub(crate) fn whole_characters(bytes: &[u8]) -> usize {
    let cut_short = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(cut_short).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(pieces: &[&[u8]]) -> Capture {
        let mut capture = Capture::default();
        pieces.iter().for_each(|piece| capture.push(piece));
        capture
    }

    #[test]
    fn long_output_keeps_whole_characters_from_both_ends() {
        let text = format!("first\n{}\nlast\n", "語".repeat(1000));
        for max_bytes in 400..410 {
            let shown = captured(&[text.as_bytes()]).show(max_bytes);
            assert!(
                shown.text.starts_with("Warning: truncated output (753 tokens, 3 lines in all)\nfirst\n語")
            );
            assert!(shown.text.ends_with("語\nlast\n") && !shown.text.contains('\u{fffd}'));
            assert!(shown.text.len() <= max_bytes);
            assert_eq!(shown.full.as_ref(), Some(&text));
        }
        assert_eq!(captured(&[text.as_bytes()]).show(text.len()).full, None);
    }

    #[test]
    fn endless_binary_output_stays_within_every_bound() {
        let noise = vec![0xff; 3 << 20];
        let capture = captured(&[b"first", &noise, &noise, &noise, &noise, b"last"]);
        assert_eq!(capture.head.len() + capture.tail.len(), ToolResult::MAX_FULL_BYTES);
        let Shown { text, full: Some(full) } = capture.show(1000) else { panic!("nothing was cut") };
        assert!(text.len() <= 1000 && full.len() <= ToolResult::MAX_FULL_BYTES);
        assert!([text, full].iter().all(|text| text.contains("\nfirst") && text.ends_with("last")));
    }

    #[test]
    fn a_character_is_not_split_between_two_polls() {
        let mut capture = captured(&[b"a\xe8\xaa"]);
        assert_eq!(capture.take_whole_characters().show(9).text, "a");
        capture.push(b"\x9e");
        assert_eq!(capture.show(9).text, "語");
    }
}
