//! The patch format of the `apply_patch` tool, and the exact replacement of `Edit`. Internal to ambit.
//!
//! Invariants:
//! - Pure: text and bytes go in, bytes come out. Whoever reads and writes the files does so elsewhere.
//! - Bytes that a chunk does not change are kept exactly: line endings, a byte order mark, a missing final
//!   newline, and bytes that are not UTF-8.
//! - A chunk is applied only where it alone can be meant: within its anchors, and at the one match that is left.
//! - No input causes a panic.
#![forbid(unsafe_code)]

mod apply;
mod encoding;
mod heredoc;
mod indent;
mod parse;
mod place;
mod replace;
mod scope;
mod seek;
mod text;

pub use apply::{Edited, Landing, apply};
pub use heredoc::{Heredoc, heredoc};
pub use parse::{ParseError, parse};
pub use replace::{in_form_of, replace};
pub use text::decode_utf16;

/// The format as a Lark grammar, for models that take a grammar with a custom tool.
pub const GRAMMAR: &str = include_str!("patch.lark");

/// What a patch does to one file. Paths are as the patch spells them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Operation {
    /// Creates the file, or replaces what it held.
    Add { path: String, content: String },
    /// Removes the file.
    Delete { path: String },
    /// Edits the file, moves it, or both.
    Update { path: String, move_to: Option<String>, chunks: Vec<Chunk> },
}

/// One edit: lines to find, and what becomes of each.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chunk {
    /// Lines that open the blocks which hold the chunk, outermost first.
    pub anchors: Vec<String>,
    /// The context and the change.
    pub lines: Vec<Line>,
    /// The chunk belongs at the end of the file.
    pub at_end: bool,
}

/// A line of a chunk, without its prefix and line ending.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Line {
    /// Must match, and keeps the file's bytes.
    Context(String),
    /// Must match, and is removed.
    Remove(String),
    /// Is inserted.
    Add(String),
}

impl Line {
    /// Its text, if the old file must have it.
    fn old(&self) -> Option<&str> {
        if let Self::Context(text) | Self::Remove(text) = self { Some(text) } else { None }
    }

    fn added(&self) -> Option<&str> {
        if let Self::Add(text) = self { Some(text) } else { None }
    }
}

/// Why a chunk does not fit the file, worded so that its author can correct it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("chunk {chunk}: {problem}")]
pub struct ApplyError {
    /// Counted from 1.
    pub chunk: usize,
    /// What was not found, and what the file has in its place.
    pub problem: String,
}

/// The start of a line that is too long to quote whole in a message.
fn excerpt(line: &str) -> String {
    match line.char_indices().nth(200) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line.to_owned(),
    }
}
