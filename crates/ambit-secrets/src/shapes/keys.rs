//! The bodies of private key blocks: PEM, OpenSSH, SSH2, PGP and PuTTY.
//!
//! A body is a series of lines of base64 that follows a BEGIN line or leads to an END line. Whatever else is on
//! those lines is ignored, so quotes, escapes and the prefixes of diff and grep make no difference.

use std::ops::Range;

use memchr::memmem;

use super::{looks_random, run};

/// Every line of a body but the last is longer than this.
const FULL_LINE: usize = 40;
/// How many line breaks may come before the first line, where PGP and encrypted PEM have headers.
const HEADER_BREAKS: usize = 6;
/// How many may come between two lines. A string in source has an escaped break and a real one.
const BODY_BREAKS: usize = 3;
const PUTTY: &[u8] = b"Private-Lines: ";

#[derive(Default)]
struct KeyScan {
    found: Vec<Range<usize>>,
    /// The lines of base64 that were seen last.
    body: Vec<Range<usize>>,
    follows_begin: bool,
    /// The line breaks since the last of those lines, or since BEGIN.
    breaks: usize,
    /// A short run that is the body's last line if nothing else follows it on its line.
    short: Option<Range<usize>>,
}

pub(super) fn find(text: &[u8]) -> Vec<Range<usize>> {
    if memmem::find(text, b"PRIVATE KEY").is_none() && memmem::find(text, PUTTY).is_none() {
        return Vec::new();
    }
    let (mut scan, mut at) = (KeyScan::default(), 0);
    while let Some(rest) = text.get(at..).filter(|rest| !rest.is_empty()) {
        at += match rest {
            [b'\n', ..] => scan.line_break(1),
            [b'\\', b'n', ..] => scan.line_break(2),
            [b'\\', b'r' | b't', ..] => 2,
            [0x1b, b'[', code @ ..] => 3 + code.iter().take_while(|byte| matches!(byte, b'0'..=b';')).count(),
            _ if rest.starts_with(PUTTY) => scan.boundary(true, false, PUTTY.len()),
            [b'-', b'-', b'-', b'-', ..] => scan.dashes(rest),
            [byte, ..] if byte.is_ascii_alphanumeric() || b"+/".contains(byte) => scan.base64(text, at),
            [b' ' | b'\t' | b'\r' | b'"' | b'\'' | b'`' | b',' | b';' | b'\\' | b'$', ..] => 1,
            _ => {
                scan.short = None;
                1
            }
        };
    }
    scan.boundary(false, false, 0);
    scan.found
}

/// Each method returns how many bytes it has dealt with.
impl KeyScan {
    fn line_break(&mut self, length: usize) -> usize {
        self.keep_short();
        self.breaks += 1;
        if self.breaks > if self.body.is_empty() { HEADER_BREAKS } else { BODY_BREAKS } {
            self.boundary(false, false, 0);
        }
        length
    }

    fn keep_short(&mut self) {
        if let Some(short) = self.short.take() {
            self.body.push(short);
            self.breaks = 0;
        }
    }

    /// Ends the body, which is a key's if a key began before it or ends here.
    fn boundary(&mut self, begins_key: bool, ends_key: bool, length: usize) -> usize {
        self.keep_short();
        if self.follows_begin || ends_key {
            self.found.append(&mut self.body);
        }
        self.body.clear();
        (self.follows_begin, self.breaks) = (begins_key, 0);
        length
    }

    fn dashes(&mut self, rest: &[u8]) -> usize {
        let dashes = rest.iter().take_while(|byte| **byte == b'-').count();
        let words = rest[dashes..].iter().take(60);
        let length = words.take_while(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' ')).count();
        let label = rest[dashes..dashes + length].trim_ascii();
        let (begins, ends) = (label.starts_with(b"BEGIN "), label.starts_with(b"END "));
        if !begins && !ends {
            return dashes;
        }
        let is_key = memmem::find(label, b"PRIVATE KEY").is_some();
        self.boundary(begins && is_key, ends && is_key, dashes + length)
    }

    fn base64(&mut self, text: &[u8], at: usize) -> usize {
        let mut end = at + run(&text[at..], b"+/");
        // Some JSON writers escape each slash.
        while text[end..].starts_with(b"\\/") {
            end += 1 + run(&text[end + 1..], b"+/");
        }
        end += text[end..].iter().take(2).take_while(|byte| **byte == b'=').count();
        let length = text[at..end].iter().filter(|byte| **byte != b'\\').count();
        // Base64 comes in fours, and OpenSSH's lines have 70 characters, so a `+` that makes it odd is diff's.
        let start = at + usize::from(text[at] == b'+' && length % 2 == 1);
        let data = &text[start..end];
        let is_first = self.body.is_empty();
        let is_cut = end == text.len() || text[end..].starts_with("…".as_bytes());
        let is_full = data.len() >= FULL_LINE || is_cut && self.follows_begin && data.len() >= 16;
        // A long name in source that mentions a BEGIN line has no digit.
        if is_full && (!is_first || looks_random(data) && (is_cut || data.iter().any(u8::is_ascii_digit))) {
            self.body.push(start..end);
            (self.breaks, self.short) = (0, None);
        } else if !data.is_empty() {
            let follows_full =
                self.breaks <= 2 && self.body.last().is_some_and(|line| line.len() >= FULL_LINE);
            let is_last = (length - (start - at)).is_multiple_of(2) || is_cut;
            self.short =
                (follows_full && is_last && !data.iter().all(u8::is_ascii_digit)).then_some(start..end);
        }
        end - at
    }
}
