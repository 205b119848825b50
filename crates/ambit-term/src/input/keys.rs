//! Decodes terminal input: text, keys in the xterm and kitty encodings, and bracketed pastes.
//!
//! This does not use `crossterm`. That buffers a paste without limit, and reports an escape at the end of a read as
//! Esc, so a sequence split by a slow link would interrupt the turn. Its parser is private, so neither can be
//! changed.

use std::time::Duration;

/// The limit on a paste, which is more than any context window holds.
pub(crate) const MAX_PASTE_BYTES: usize = 16 << 20;
/// No key's sequence is longer.
const MAX_SEQUENCE_BYTES: usize = 64;
const BURST_KEYS: usize = 256;
const PASTE_END: &[u8] = b"\x1b[201~";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Key {
    Char(char),
    Ctrl(char),
    Alt(char),
    Paste(String),
    PasteTooLong,
    Enter,
    /// Enter with a modifier, or Ctrl+J.
    NewLine,
    Tab,
    Escape,
    Backspace,
    WordBackspace,
    Delete,
    Up,
    Down,
    Left,
    Right,
    WordLeft,
    WordRight,
    Home,
    End,
}

/// Holds the part of a key or of a paste that has arrived so far.
#[derive(Default)]
pub(crate) struct KeyDecoder {
    pending: Vec<u8>,
    paste: Option<Vec<u8>>,
    /// Set during a burst of keys. It holds back the last key if that is Enter, which sends only if the burst ends
    /// there.
    burst: Option<Option<Key>>,
}

impl KeyDecoder {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Key> {
        self.pending.extend(bytes);
        let (mut keys, mut rest) = (Vec::new(), &self.pending[..]);
        while !rest.is_empty() {
            if let Some(paste) = &mut self.paste {
                let end = rest.windows(PASTE_END.len()).position(|window| window == PASTE_END);
                let (text, after) = rest.split_at(end.unwrap_or(rest.len().saturating_sub(PASTE_END.len())));
                if paste.len() <= MAX_PASTE_BYTES {
                    paste.extend(text);
                }
                rest = after.strip_prefix(PASTE_END).unwrap_or(after);
                if end.is_none() {
                    break;
                }
                keys.extend(self.paste.take().map(pasted));
            } else if let Some(after) = rest.strip_prefix(b"\x1b[200~") {
                (self.paste, rest) = (Some(Vec::new()), after);
            } else {
                let Some((key, length)) = decode(rest) else { break };
                keys.extend(key);
                rest = &rest[length..];
            }
        }
        self.pending = rest.to_vec();
        // Nobody types this fast, so treat a burst as an unbracketed paste, whose lines form one message.
        if keys.is_empty() || (keys.len() < BURST_KEYS && self.burst.is_none()) {
            return keys;
        }
        let held = self.burst.replace(keys.pop_if(|last| *last == Key::Enter)).flatten();
        let as_text = |key| match key {
            Key::Enter => Key::NewLine,
            Key::Tab => Key::Char('\t'),
            key => key,
        };
        held.into_iter().chain(keys).map(as_text).collect()
    }

    /// How long to wait for the rest of an incomplete sequence, paste or burst.
    pub fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_millis(match (&self.paste, &self.pending[..]) {
            (None, []) if self.burst.is_some() => 50,
            (None, []) => return None,
            (None, [0x1b] | [0x1b, 0x1b]) => 25,
            (None, _) => 500,
            (Some(_), _) => 5_000,
        }))
    }

    /// Called when that wait has timed out. A lone escape byte is the Esc key.
    pub fn time_out(&mut self) -> Option<Key> {
        let (pending, held) = (std::mem::take(&mut self.pending), self.burst.take().flatten());
        match self.paste.take() {
            Some(paste) => Some(pasted([paste, pending].concat())),
            None => matches!(pending[..], [0x1b] | [0x1b, 0x1b]).then_some(Key::Escape).or(held),
        }
    }
}

fn pasted(bytes: Vec<u8>) -> Key {
    if bytes.len() > MAX_PASTE_BYTES {
        return Key::PasteTooLong;
    }
    Key::Paste(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}

/// The first key in `bytes`, if ambit uses it, and its length. `None` means that the sequence is incomplete.
fn decode(bytes: &[u8]) -> Option<(Option<Key>, usize)> {
    Some(match *bytes {
        [] | [0x1b] | [0x1b, b'O'] | [0x1b, 0x1b] => return None,
        [0x1b, b'[', ..] => match bytes[2..].iter().position(|byte| !(0x20..0x40).contains(byte)) {
            Some(end) if bytes[2 + end] < 0x20 => (None, end + 2),
            Some(end) => (sequence(&String::from_utf8_lossy(&bytes[2..2 + end]), bytes[2 + end]), end + 3),
            None if bytes.len() > MAX_SEQUENCE_BYTES => (None, bytes.len()),
            None => return None,
        },
        [0x1b, b'O', last, ..] => (sequence("", last), 3),
        [0x1b, 0x1b, ..] => (Some(Key::Escape), 1),
        [0x1b, byte @ ..0x80, ..] => (modified(byte.into(), ALT), 2),
        [0x1b, ..] => (Some(Key::Escape), 1),
        [byte @ ..0x80, ..] => (modified(byte.into(), 0), 1),
        _ => {
            let head = &bytes[..bytes.len().min(4)];
            match head.utf8_chunks().next()?.valid().chars().next() {
                Some(c) => (Some(Key::Char(c)), c.len_utf8()),
                None => (None, std::str::from_utf8(head).err()?.error_len()?),
            }
        }
    })
}

const SHIFT: u32 = 1;
const ALT: u32 = 2;
const CTRL: u32 = 4;

fn modified(code: u32, modifiers: u32) -> Option<Key> {
    // The kitty protocol's keypad keys from Left (57417) to Delete (57426). Its Enter is 57414.
    const KEYPAD: [Option<Key>; 10] = {
        use Key::{Delete, Down, End, Home, Left, Right, Up};
        [Some(Left), Some(Right), Some(Up), Some(Down), None, None, Some(Home), Some(End), None, Some(Delete)]
    };
    Some(match (code, modifiers) {
        (13 | 57414, 0) => Key::Enter,
        (10 | 13 | 57414, _) => Key::NewLine,
        (9, _) => Key::Tab,
        (27, _) => Key::Escape,
        (8 | 127, 0 | SHIFT) => Key::Backspace,
        (8 | 127, _) => Key::WordBackspace,
        (1..=26, _) => Key::Ctrl(char::from_u32(code + 96)?),
        (31, _) => Key::Ctrl('_'),
        (57417..=57426, _) => KEYPAD[code as usize - 57417].clone()?,
        (..32 | 57344..=63743, _) => return None,
        (0x68 | 0x69 | 0x6a | 0x6d, CTRL) => modified(code - 96, 0)?,
        (0x2d | 0x2f, _) if modifiers & CTRL != 0 => Key::Ctrl('_'),
        _ if modifiers & CTRL != 0 => Key::Ctrl(char::from_u32(code)?),
        _ if modifiers & ALT != 0 => Key::Alt(char::from_u32(code)?),
        _ => Key::Char(char::from_u32(code)?),
    })
}

/// The key that `ESC [ parameters last` stands for.
fn sequence(parameters: &str, last: u8) -> Option<Key> {
    let number =
        |field: usize, part: usize| parameters.split(';').nth(field)?.split(':').nth(part)?.parse().ok();
    let modifiers = number(1, 0).map_or(0, |sum: u32| sum.saturating_sub(1)) & (SHIFT | ALT | CTRL);
    let by_word = modifiers & (ALT | CTRL) != 0;
    Some(match (last, number(0, 0)) {
        (b'A', _) => Key::Up,
        (b'B', _) => Key::Down,
        (b'C', _) if by_word => Key::WordRight,
        (b'C', _) => Key::Right,
        (b'D', _) if by_word => Key::WordLeft,
        (b'D', _) => Key::Left,
        (b'H', _) | (b'~', Some(1 | 7)) => Key::Home,
        (b'F', _) | (b'~', Some(4 | 8)) => Key::End,
        (b'M', None) => Key::Enter,
        (b'~', Some(3)) if by_word => Key::Alt('d'),
        (b'~', Some(3)) => Key::Delete,
        (b'~', Some(27)) => modified(number(2, 0)?, modifiers)?,
        // On a layout without Latin letters, use the base-layout key, so that shortcuts still work.
        (b'u', Some(code)) => modified(number(0, 2).filter(|_| code > 127).unwrap_or(code), modifiers)?,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Key::*;
    use super::*;
    use crate::render::line::tests::seeded;

    #[track_caller]
    fn check(bytes: &[u8], wanted: &[Key]) {
        assert_eq!(KeyDecoder::default().feed(bytes), wanted);
    }

    #[test]
    fn keys_are_known_in_each_encoding() {
        check("a日\r\n\x03\x7f".as_bytes(), &[Char('a'), Char('日'), Enter, NewLine, Ctrl('c'), Backspace]);
        check(b"\x1b[A\x1bOB\x1b[1;5D\x1b[3~\x1bb\x1b\r", &[Up, Down, WordLeft, Delete, Alt('b'), NewLine]);
        check(b"\x1b[13;2u\x1b[27;2;13~\x1b[27u\x1b[99;69u", &[NewLine, NewLine, Escape, Ctrl('c')]);
        check(b"\x1b[1089::99;5u\x1b[106;5u", &[Ctrl('c'), NewLine]);
        check(b"\x1b[?1;2c\xffa\x1b[200~b\r\n\x03\x1b[201~", &[Char('a'), Paste("b\n\x03".into())]);
    }

    #[test]
    fn only_the_last_line_end_of_a_burst_sends() {
        let mut decoder = KeyDecoder::default();
        assert!(!decoder.feed("a\r".repeat(BURST_KEYS).as_bytes()).contains(&Enter));
        assert_eq!((decoder.feed(b"b\r"), decoder.time_out()), (vec![NewLine, Char('b')], Some(Enter)));
        assert_eq!(decoder.feed(b"\r"), [Enter]);
    }

    #[test]
    fn a_lone_escape_is_the_key_once_nothing_follows() {
        let mut decoder = KeyDecoder::default();
        assert_eq!((decoder.feed(b"\x1b"), decoder.time_out()), (vec![], Some(Escape)));
    }

    #[test]
    fn a_paste_past_the_limit_is_refused_and_typing_goes_on() {
        let mut decoder = KeyDecoder { paste: Some(vec![b'a'; MAX_PASTE_BYTES]), ..KeyDecoder::default() };
        assert_eq!(decoder.feed(b"a\r\x1b[201~b"), [PasteTooLong, Char('b')]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn keys_do_not_depend_on_where_reads_end(
            pieces in prop::collection::vec(prop::sample::select(vec![
                &b"a"[..], b"\x1b", b"[", b"1;5", b"C", b"O", b"\r", "日".as_bytes(), b"\xe6", b"\x1b[200~", PASTE_END,
            ]), 0..20),
            step in 1..5usize,
        ) {
            let (bytes, mut decoder) = (pieces.concat(), KeyDecoder::default());
            let in_parts: Vec<_> = bytes.chunks(step).flat_map(|part| decoder.feed(part)).collect();
            prop_assert_eq!(in_parts, KeyDecoder::default().feed(&bytes));
        }
    }
}
