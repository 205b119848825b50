//! The patch format of the `apply_patch` tool. Internal to ambit.
//!
//! Invariants:
//! - Pure: text and bytes go in, bytes come out. Whoever reads and writes the files does so elsewhere.
//! - Bytes that a chunk does not change are kept exactly: line endings, a byte order mark, a missing final
//!   newline, and bytes that are not UTF-8.
//! - No input causes a panic.
#![forbid(unsafe_code)]

mod apply;
mod heredoc;
mod parse;
mod seek;
mod text;

pub use apply::{ApplyError, apply};
pub use heredoc::{Heredoc, heredoc};
pub use parse::{ParseError, parse};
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
    /// Edits the file, moves it, or both. The chunks are in file order.
    Update { path: String, move_to: Option<String>, chunks: Vec<Chunk> },
}

/// One edit: lines to find, and what becomes of each.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chunk {
    /// Lines to find, in order, before the search for the chunk begins.
    pub anchors: Vec<String>,
    /// The context and the change.
    pub lines: Vec<Line>,
    /// The chunk belongs at the end of the file.
    pub at_end: bool,
}

/// A line of a chunk, without its prefix and line ending.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Line {
    /// Must match, and keeps the file's bytes.
    Context(String),
    /// Must match, and is removed.
    Remove(String),
    /// Is inserted.
    Add(String),
}

/// The start of a line that is too long to quote whole in a message.
fn excerpt(line: &str) -> String {
    match line.char_indices().nth(200) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line.to_owned(),
    }
}
