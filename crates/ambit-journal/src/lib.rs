//! The append-only record of a thread. Internal to ambit: no stability is promised.
//!
//! A journal is `threads/ID.jsonl`; uncut tool output lies beside it as `threads/ID/ITEM.txt`.
//! docs/reference/threads.md describes the format.
//!
//! Invariants:
//! - Bytes are only ever appended. A damaged line is reported and skipped, and stays in the file.
//!   Only [`Store::prune`] and [`Scratch`] delete, and then a whole thread.
//! - Each record is one line and one write, which has reached the kernel when `append` returns.
//! - Each line holds its own hash and the hash of the line before it.
//! - One process at a time writes a thread. Any number may read it.
//! - Files are private to the user. Whoever appends a record has redacted it.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod line;
mod reader;
mod scratch;
mod search;
mod store;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

use ambit_protocol::FileError;
pub use line::VERSION;
pub use reader::{Damage, Line, Reader, Stored};
pub use scratch::Scratch;
pub use search::{Found, Query};
pub use store::{Listing, Store};
pub use writer::Journal;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(FileError),
    #[error(
        "thread {0} is in use by another ambit process; wait for it, or go on in a copy with `ambit exec fork {0}`"
    )]
    Busy(String),
    #[error("{} is in journal format {version}, and this ambit reads up to {VERSION}; upgrade ambit", path.display())]
    Newer { path: PathBuf, version: u64 },
    #[error("there is no thread `{0}`; `ambit log` lists the threads")]
    NotFound(String),
    #[error("more than one thread's id starts with `{0}`; give more of it")]
    Ambiguous(String),
    #[error("the thread has {turns} turn{}, so it cannot be forked after turn {turn}", if *.turns == 1 { "" } else { "s" })]
    NoSuchTurn { turn: u64, turns: u64 },
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io(FileError { action, path: path.to_owned(), cause })
}

fn spill_path(journal: &Path, item: u64) -> PathBuf {
    journal.with_extension("").join(format!("{item}.txt"))
}
