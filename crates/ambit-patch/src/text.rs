//! A file as lines, and the ways in which its bytes may be encoded.

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// The text of a well-formed UTF-16 file, without its byte order mark. `None` for any other file.
pub fn decode_utf16(bytes: &[u8]) -> Option<String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    (encoding != encoding_rs::UTF_8 && !malformed).then(|| text.into_owned())
}

/// Encodes `text` with the byte order mark and byte order of `original`. `encoding_rs` has no UTF-16 encoder.
pub(crate) fn encode_utf16(text: &str, original: &[u8]) -> Vec<u8> {
    let bytes = if original.starts_with(&[0xff]) { u16::to_le_bytes } else { u16::to_be_bytes };
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(bytes).collect()
}

/// A file's lines, each with the ending that it has.
pub(crate) struct Text<'a> {
    bytes: &'a [u8],
    /// Where each line starts, and then where the last one ends.
    bounds: Vec<usize>,
    separator: u8,
}

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let separator = if !bytes.contains(&b'\n') && bytes.contains(&b'\r') { b'\r' } else { b'\n' };
        let mut at = if bytes.starts_with(UTF8_MARK) { UTF8_MARK.len() } else { 0 };
        let mut bounds = vec![at];
        for line in bytes[at..].split_inclusive(|byte| *byte == separator) {
            at += line.len();
            bounds.push(at);
        }
        Self { bytes, bounds, separator }
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// The byte order mark, if there is one.
    pub fn mark(&self) -> &'a [u8] {
        &self.bytes[..self.bounds[0]]
    }

    /// A line's content and its ending, which is empty on an unfinished last line.
    pub fn line(&self, index: usize) -> (&'a [u8], &'a [u8]) {
        let whole = &self.bytes[self.bounds[index]..self.bounds[index + 1]];
        let ending = match whole {
            [.., b'\r', b'\n'] => 2,
            [.., last] if *last == self.separator => 1,
            _ => 0,
        };
        whole.split_at(whole.len() - ending)
    }

    /// The ending for a new line next to line `index`. It copies that line's, because a file may mix endings.
    pub fn ending_near(&self, index: usize) -> &'a [u8] {
        let mut endings = (0..self.len().min(index + 1)).rev().map(|index| self.line(index).1);
        endings.find(|ending| !ending.is_empty()).unwrap_or(b"\n")
    }

    /// The spaces and tabs that a line starts with. A blank line has no indent.
    pub fn indent(&self, index: usize) -> Option<&'a str> {
        let line = self.line(index).0;
        let width = line.iter().take_while(|byte| b" \t".contains(byte)).count();
        str::from_utf8(&line[..width]).ok().filter(|_| !line[width..].trim_ascii().is_empty())
    }

    /// A line as a message quotes it.
    pub fn excerpt(&self, index: usize) -> String {
        crate::excerpt(&String::from_utf8_lossy(self.line(index).0))
    }

    /// Whether it holds a NUL, as UTF-16 without a byte order mark does.
    pub fn is_binary(&self) -> bool {
        self.bytes.contains(&0)
    }

    pub fn lacks_final_newline(&self) -> bool {
        self.len().checked_sub(1).is_some_and(|last| self.line(last).1.is_empty())
    }
}
