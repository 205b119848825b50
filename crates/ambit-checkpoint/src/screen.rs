//! A reader that fails at the first API key, so that a key is never copied into the store.

use std::io::{self, Read};

use aho_corasick::AhoCorasick;

/// The kind of error that reports a key.
pub(crate) const HOLDS_KEY: io::ErrorKind = io::ErrorKind::InvalidData;

/// The keys to look for.
#[derive(Default)]
pub(crate) struct Screen(Option<AhoCorasick>);

impl Screen {
    pub fn new(keys: &[String]) -> io::Result<Self> {
        (!keys.is_empty()).then(|| AhoCorasick::new(keys)).transpose().map(Self).map_err(io::Error::other)
    }
}

pub(crate) struct Screened<'a, R> {
    source: R,
    keys: &'a Screen,
    /// The end of the previous read, because a key may span two reads.
    overlap: Vec<u8>,
}

impl<'a, R> Screened<'a, R> {
    pub fn new(source: R, keys: &'a Screen) -> Self {
        Self { source, keys, overlap: Vec::new() }
    }
}

impl<R: Read> Read for Screened<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let Some(keys) = &self.keys.0 else { return Ok(count) };
        self.overlap.extend(&buffer[..count]);
        if keys.is_match(&self.overlap) {
            return Err(HOLDS_KEY.into());
        }
        self.overlap.drain(..self.overlap.len().saturating_sub(keys.max_pattern_len()));
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_wherever_the_reads_divide_it() {
        let keys = Screen::new(&["other".to_owned(), "the-long-key".to_owned()]).unwrap();
        for (text, is_clean) in [("before the-long-key after", false), ("before the-long-ke after", true)] {
            for (first, second) in (0..text.len()).map(|at| text.as_bytes().split_at(at)) {
                let read = Screened::new(first.chain(second), &keys).read_to_end(&mut Vec::new());
                assert_eq!(read.is_ok(), is_clean);
            }
        }
    }
}
