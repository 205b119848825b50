//! Redacts a file's text before it is cut, since part of a secret no longer matches any pattern.
//!
//! No known value is ever sent into the sandbox. Those are replaced outside, also where they are cut.

use std::fs::File;
use std::path::Path;

use ambit_secrets::{Secrets, find_secrets};

use super::{Done, open_regular, read_whole};
use crate::capture::Shown;

/// In a larger file, only the lines that are shown are looked at.
const MAX_FILE_MIB: u64 = 1;
/// Enough of a line to hold any secret that starts in the part which `search` shows.
const LINE_BYTES: usize = 16 << 10;

pub(super) struct Redactor(Secrets);

impl Redactor {
    /// `written` is what the model itself made up.
    pub fn new(written: Vec<String>) -> Self {
        let secrets = Secrets::default();
        secrets.add_written(written);
        Self(secrets)
    }

    /// Learns the secrets of a whole file, so that a line from the middle of a key is known without its BEGIN.
    pub fn learn(&self, path: &Path) {
        let file = open_regular(path, File::options().read(true));
        let content = file.and_then(|file| read_whole(&file, MAX_FILE_MIB, "")).unwrap_or_default();
        let (text, written) = (String::from_utf8_lossy(&content), self.0.written());
        let found = find_secrets(&text).into_iter().map(|range| text[range].to_owned());
        self.0.add_values(found.filter(|secret| !written.contains(secret)));
    }

    pub fn redacted(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.0.redact(&mut text);
        text
    }

    /// Redacts the start of a line of any length.
    pub fn redacted_start(&self, line: &str) -> String {
        self.redacted(&line[..line.floor_char_boundary(LINE_BYTES)])
    }

    pub fn done(&self, shown: Shown) -> Done {
        let markers = self.0.used_markers().into_iter().map(Into::into).collect();
        Done { shown, markers, ..Done::default() }
    }
}
