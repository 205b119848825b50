//! Reading a file as editors really save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::{ConfigError, Origin};

const MAX_BYTES: u64 = 4 << 20;

/// The bytes of a file, or `None` if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>, ConfigError> {
    let fail = |message: String| ConfigError::new(Origin::File(path.into()), message);
    let unreadable = |error: io::Error| fail(format!("cannot read this file: {error}"));
    match path.metadata() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(error) => return Err(unreadable(error)),
        // Opening a pipe would wait for ever.
        Ok(metadata) if !metadata.is_file() => return Err(fail("this is not a regular file".into())),
        Ok(_) => {}
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(fail(format!(
            "check that this is the right file: it is over the limit of {} MiB",
            MAX_BYTES >> 20
        )));
    }
    Ok(Some(bytes))
}

/// UTF-8, or UTF-16 with a byte order mark, with any kind of line end, as UTF-8 with LF.
pub(crate) fn decode(path: &Path, bytes: &[u8]) -> Result<String, ConfigError> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
        text.ok().filter(|_| odd.is_empty()).ok_or(Origin::File(path.into()))
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            let valid = String::from_utf8_lossy(&rest[..error.valid_up_to()]);
            Lines::new(&valid).origin(&Origin::File(path.into()), valid.len())
        }),
    };
    let text =
        text.map_err(|origin| ConfigError::new(origin, "this is not valid text; save the file as UTF-8"))?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// Finds the line and column of an offset.
pub(crate) struct Lines<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { text, starts }
    }

    /// The line that holds an offset.
    pub fn line_at(&self, offset: usize) -> &'a str {
        let start = self.starts[self.starts.partition_point(|start| *start <= offset) - 1];
        self.text[start..].lines().next().unwrap_or_default()
    }

    /// Narrows a file to a place in it. Other origins have no places.
    pub fn origin(&self, whole: &Origin, offset: usize) -> Origin {
        let Origin::File(file) = whole else { return whole.clone() };
        let line = self.starts.partition_point(|start| *start <= offset);
        let before = self.text.get(self.starts[line - 1]..offset).unwrap_or_default();
        // Counting characters along a huge line, once for each key on it, would take quadratic time.
        let column = if before.len() > 1000 { before.len() } else { before.chars().count() } + 1;
        Origin::Line { file: file.clone(), line, column }
    }
}
