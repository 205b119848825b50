//! Finding the simple commands of a shell script, so that rules can apply to each. Internal to ambit.
//!
//! Invariants:
//! - Pure: nothing is run or expanded.
//! - A script is only ever changed by putting words in front of a command. All else stays byte for byte.
//! - Nothing here is trusted with a grant. A command that is missed runs with the base grant, and whoever
//!   receives a command's words matches them again.
//!
//! Scripts over the limits on size and nesting are not parsed. The parser can still be slow or panic on unusual
//! input, so call [`scan`] in a process that can be killed.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod nesting;
mod walk;
mod word;
mod wrapper;

use std::ops::Range;

use serde::{Deserialize, Serialize};
pub use walk::scan;

/// What a script runs, as far as its text shows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    /// Each command whose program is named literally. A wrapper comes before what it wraps.
    pub commands: Vec<Command>,
    /// Places that may run further commands.
    pub unknown: Vec<Unknown>,
}

/// A simple command that starts a program: not a function, and not a builtin that changes the shell.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The byte of the script at which the program's name starts.
    pub offset: usize,
    /// The leading words that need no expansion, without their quotes. Never empty.
    pub words: Vec<String>,
    /// Whether `words` is the whole command.
    pub complete: bool,
    /// The bytes of the script that hold the other words.
    pub rest: Range<usize>,
    /// Variables that are set for this command alone, as in `CI=1 make` or `env CI=1 make`.
    pub assigned: Vec<String>,
    /// The index of the command that starts this one, such as `timeout`.
    pub wrapper: Option<usize>,
}

/// A place whose commands cannot be determined from the text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unknown {
    pub what: String,
    /// The text in which the name of such a command would appear; `None` for anywhere in the script.
    pub names_in: Option<String>,
}

/// Puts each text in front of the command at its offset. The texts must need no quoting.
///
/// `None` if an offset does not belong to this script.
pub fn insert(script: &str, mut insertions: Vec<(usize, String)>) -> Option<String> {
    insertions.sort();
    let (mut result, mut copied) = (String::new(), 0);
    for (offset, text) in &insertions {
        result.extend([script.get(copied..*offset)?, text, " "]);
        copied = *offset;
    }
    Some(result + &script[copied..])
}

/// Whether any word of `text` could be a name that `wanted` accepts. Far cheaper than [`scan`].
pub fn mentions(text: &str, wanted: impl Fn(&str) -> bool) -> bool {
    /// Longer than any program's name. Without a bound, many continued lines would take quadratic time.
    const MAX_NAME_BYTES: usize = 256;
    let unquoted = |text: &str| text.replace("\\\n", "").replace(['\\', '\'', '"'], "");
    let is_separator = |c: char| c.is_whitespace() || ";&|()<>`=/{}".contains(c);
    let is_wanted = |word: &str| !word.is_empty() && wanted(word);
    // A backslash at the end of a comment joins nothing, so a name may also start on the line after one.
    let mut continued =
        text.match_indices("\\\n").map(|(at, _)| &text[at..text.floor_char_boundary(at + MAX_NAME_BYTES)]);
    unquoted(text).split(is_separator).any(is_wanted)
        || continued.any(|rest| unquoted(rest).split(is_separator).next().is_some_and(is_wanted))
}

pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:@+,%".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
