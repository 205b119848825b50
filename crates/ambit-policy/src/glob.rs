//! A pattern for one name: a path component, a variable's name or a word of a command.
//!
//! This is written by hand, not with `globset`, because exact policy diffs need each pattern's structure, which a
//! compiled matcher hides.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Text in which `*` stands for any run of characters, a leading dot included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Glob {
    /// The literal text between the stars. Never empty.
    pieces: Vec<String>,
}

impl Glob {
    /// Reads a pattern as a policy spells it: every `*` is a wildcard.
    pub fn new(pattern: &str) -> Self {
        Self { pieces: pattern.split('*').map(String::from).collect() }
    }

    /// Matches `name` and nothing else, even if it holds a `*`.
    pub fn literal(name: &str) -> Self {
        Self { pieces: vec![name.into()] }
    }

    /// The one name that this matches, if it has no wildcard.
    pub fn as_literal(&self) -> Option<&str> {
        if let [name] = self.pieces.as_slice() { Some(name) } else { None }
    }

    /// The literal text before, between and after the wildcards.
    pub fn pieces(&self) -> &[String] {
        &self.pieces
    }

    /// Whether the whole of `name` matches.
    pub fn matches(&self, name: &[u8]) -> bool {
        let [first, middle @ .., last] = self.pieces.as_slice() else {
            return self.as_literal().is_some_and(|literal| literal.as_bytes() == name);
        };
        let inner = name.strip_prefix(first.as_bytes()).and_then(|rest| rest.strip_suffix(last.as_bytes()));
        let Some(mut rest) = inner else { return false };
        // Take the leftmost match of each piece, which leaves the most room for the rest.
        for piece in middle.iter().filter(|piece| !piece.is_empty()) {
            let found = rest.windows(piece.len()).position(|window| window == piece.as_bytes());
            let Some(at) = found else { return false };
            rest = &rest[at + piece.len()..];
        }
        true
    }
}

/// The stored form, in which a backslash makes the next character literal.
impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, piece) in self.pieces.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "*" })?;
            if piece.contains(['\\', '*']) {
                f.write_str(&piece.replace('\\', "\\\\").replace('*', "\\*"))?;
            } else {
                f.write_str(piece)?;
            }
        }
        Ok(())
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.to_string()
    }
}

/// Reads the stored form that [`fmt::Display`] writes.
impl From<String> for Glob {
    fn from(stored: String) -> Self {
        if !stored.contains(['\\', '*']) {
            return Self { pieces: vec![stored] };
        }
        let (mut pieces, mut piece) = (Vec::new(), String::new());
        let mut characters = stored.chars();
        while let Some(character) = characters.next() {
            match character {
                '*' => pieces.push(std::mem::take(&mut piece)),
                '\\' => piece.extend(characters.next()),
                _ => piece.push(character),
            }
        }
        pieces.push(piece);
        Self { pieces }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_any_run() {
        for (pattern, name, want) in [
            ("*", ".env", true),
            (".env.*", ".env.local", true),
            (".env.*", ".env", false),
            ("a*a", "a", false),
            ("a*b*b", "abab", true),
            ("a*bc*c", "abc", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(name.as_bytes()), want, "{pattern} on {name}");
        }
    }

    #[test]
    fn a_literal_star_stays_literal_when_stored() {
        let glob = Glob::from(Glob::literal("a*\\").to_string());
        assert!(glob.matches(b"a*\\") && !glob.matches(b"ab\\"));
    }
}
