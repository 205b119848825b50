//! Reads and decodes a config file, and finds positions in it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::origin::file_error;
use crate::{ConfigError, Origin};

const MAX_BYTES: u64 = 4 << 20;

/// The bytes of a file, or `None` if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>, ConfigError> {
    let fail = |message: String| file_error(path, message);
    let unreadable = |error: io::Error| fail(format!("cannot read this file: {error}"));
    match path.metadata() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(error) => return Err(unreadable(error)),
        // Opening a FIFO would block forever.
        Ok(metadata) if !metadata.is_file() => return Err(fail("this is not a regular file".into())),
        Ok(_) => {}
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_BYTES {
        let most = MAX_BYTES >> 20;
        return Err(fail(format!("check that this is the right file: it is over the limit of {most} MiB")));
    }
    Ok(Some(bytes))
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, and turns the line endings into LF.
pub(crate) fn decode(path: &Path, bytes: &[u8]) -> Result<String, ConfigError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        let origin = Lines::new(&text).origin(&Origin::File(path.into()), offset);
        return Err(origin.error("this is not valid text; save the file as UTF-8"));
    }
    // A lone CR among LFs is left for the parser to refuse. A viewer may not show it as a line break, so it could
    // hide a setting inside a comment.
    Ok(text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n"))
}

pub(crate) struct Lines<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { text, starts }
    }

    pub fn line_at(&self, offset: usize) -> &'a str {
        let start = self.starts[self.starts.partition_point(|start| *start <= offset) - 1];
        self.text[start..].lines().next().unwrap_or_default()
    }

    /// The position of `offset` if `whole` is a file, and otherwise `whole` itself.
    pub fn origin(&self, whole: &Origin, offset: usize) -> Origin {
        let Origin::File(file) = whole else { return whole.clone() };
        let line = self.starts.partition_point(|start| *start <= offset);
        let before = self.text.get(self.starts[line - 1]..offset).unwrap_or_default();
        // Counting characters along a huge line, once for each key on it, would take quadratic time.
        let column = if before.len() > 1000 { before.len() } else { before.chars().count() } + 1;
        Origin::Line { file: file.clone(), line, column }
    }
}
