//! Finding text in a journal, uncut output included.

use std::path::Path;

use ambit_protocol::{Entry, one_line};

use crate::{Error, Reader};

const AROUND_BYTES: usize = 120;

/// Text to look for, ignoring case.
pub struct Query(Vec<String>);

pub struct Found<'a> {
    pub entry: &'a Entry,
    /// Where the excerpt starts in the entry's full text, in bytes.
    pub offset: usize,
    /// The match and its context, as one line.
    pub excerpt: String,
}

impl Query {
    pub fn phrase(text: &str) -> Self {
        Self(Some(fold(text)).into_iter().filter(|text| !text.is_empty()).collect())
    }

    /// Matches the first of these words, in entries that hold all of them.
    pub fn words(text: &str) -> Self {
        Self(text.split_whitespace().map(fold).collect())
    }

    /// Calls `found` for each match in the journal, oldest first. Matches close together count as one.
    /// Returns how many lines and files could not be read.
    pub fn search(&self, journal: &Path, mut found: impl FnMut(Found<'_>)) -> Result<u64, Error> {
        Reader::open(journal)?.each_text(|entry, text| {
            self.each(text, |offset, excerpt| {
                found(Found { entry, offset, excerpt: one_line(excerpt, usize::MAX) });
            });
        })
    }

    /// Calls `found` with the offset and the surroundings of each match in `text`.
    pub fn each(&self, text: &str, mut found: impl FnMut(usize, &str)) {
        let Some((first, others)) = self.0.split_first() else { return };
        let folded = fold(text);
        if !others.iter().all(|word| folded.contains(word)) {
            return;
        }
        let mut shown = 0;
        while let Some(at) = folded[shown..].find(first).map(|at| shown + at) {
            let after = at + first.len();
            // Start at the match's own line where that is near, and run on to the end of it.
            let near = text.floor_char_boundary(at.saturating_sub(AROUND_BYTES));
            let start = text[near..at].rfind('\n').map_or(near, |newline| near + newline + 1);
            let far = text.ceil_char_boundary(after + AROUND_BYTES * 2);
            shown = text[after..far].find('\n').map_or(far, |newline| after + newline);
            found(start, &text[start..shown]);
        }
    }
}

/// Lower case, except for the few letters whose length would change, so that offsets carry over.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let lower =
        |c: char| c.to_lowercase().next().filter(|lower| lower.len_utf8() == c.len_utf8()).unwrap_or(c);
    text.chars().map(lower).collect()
}

#[cfg(test)]
mod tests {
    use super::Query;

    fn check(query: &Query, text: &str) -> Vec<(usize, String)> {
        let mut found = Vec::new();
        query.each(text, |offset, excerpt| found.push((offset, excerpt.to_owned())));
        found
    }

    #[test]
    fn finds_lines_in_any_case_and_script() {
        let text = "İẞ one\nПОРТ is 80, порт\nlast Порт";
        let expected = [(10, "ПОРТ is 80, порт".to_owned()), (35, "last Порт".to_owned())];
        assert_eq!(check(&Query::phrase("порт"), text), expected);
        assert_eq!(check(&Query::words("last ONE"), text), expected[1..]);
        assert_eq!(check(&Query::words("last two"), text), []);
        assert_eq!(check(&Query::phrase(""), text), []);
    }
}
