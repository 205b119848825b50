//! A text with a cursor, edited with the usual shell keys.
//!
//! This does not use `reedline`, which owns the prompt loop. Streaming output and approvals must share that loop.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use super::keys::Key;
use crate::render::line::{Flow, Line, cells};
use crate::render::style::PLAIN;
use crate::text::is_harmful;

#[derive(Debug, Default)]
pub(crate) struct Editor {
    text: String,
    /// A byte offset, always between two characters.
    cursor: usize,
    killed: String,
}

fn width(grapheme: &str) -> usize {
    if grapheme.contains(is_harmful) { Line::new(PLAIN, grapheme).width() } else { cells(grapheme) }
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    /// Replaces the whole text, and returns the old one.
    pub fn set(&mut self, text: String) -> String {
        self.cursor = text.len();
        std::mem::replace(&mut self.text, text)
    }

    pub fn insert(&mut self, text: &str) {
        self.replace(self.cursor..self.cursor, text);
    }

    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        self.cursor = range.start + text.len();
        self.text.replace_range(range, text);
    }

    /// Edits or moves. Returns false for a key that does neither, such as Up in the first row.
    pub fn key(&mut self, key: &Key, columns: usize) -> bool {
        match key {
            Key::Char(c) => self.insert(c.encode_utf8(&mut [0; 4])),
            Key::Paste(text) => self.insert(text),
            Key::NewLine => self.insert("\n"),
            Key::Backspace => self.replace(self.left()..self.cursor, ""),
            Key::Delete | Key::Ctrl('d') => self.replace(self.cursor..self.right(), ""),
            Key::Left | Key::Ctrl('b') => self.cursor = self.left(),
            Key::Right | Key::Ctrl('f') => self.cursor = self.right(),
            Key::WordLeft | Key::Alt('b') => self.cursor = self.word_start(char::is_alphanumeric),
            Key::WordRight | Key::Alt('f') => self.cursor = self.word_end(),
            Key::Home | Key::Ctrl('a') => self.cursor = self.line().start,
            Key::End | Key::Ctrl('e') => self.cursor = self.line().end,
            Key::WordBackspace => self.kill(self.word_start(char::is_alphanumeric)..self.cursor),
            Key::Ctrl('w') => self.kill(self.word_start(|c| !c.is_whitespace())..self.cursor),
            Key::Alt('d') => self.kill(self.cursor..self.word_end()),
            Key::Ctrl('u') => self.kill(self.line().start.min(self.left())..self.cursor),
            Key::Ctrl('k') => self.kill(self.cursor..self.line().end.max(self.right())),
            Key::Ctrl('y' | '_') => self.insert(&self.killed.clone()),
            Key::Up | Key::Ctrl('p') => return self.change_row(-1, columns),
            Key::Down | Key::Ctrl('n') => return self.change_row(1, columns),
            _ => return false,
        }
        true
    }

    fn kill(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.killed = self.text[range.clone()].to_owned();
            self.replace(range, "");
        }
    }

    fn left(&self) -> usize {
        self.cursor - self.before_cursor().graphemes(true).next_back().map_or(0, str::len)
    }

    fn right(&self) -> usize {
        self.cursor + self.text[self.cursor..].graphemes(true).next().map_or(0, str::len)
    }

    fn line(&self) -> Range<usize> {
        let end = self.text[self.cursor..].find('\n').map_or(self.text.len(), |at| self.cursor + at);
        self.before_cursor().rfind('\n').map_or(0, |at| at + 1)..end
    }

    fn word_start(&self, is_word: fn(char) -> bool) -> usize {
        let back = self.before_cursor().grapheme_indices(true).rev();
        let word =
            back.skip_while(|(_, g)| !g.starts_with(is_word)).take_while(|(_, g)| g.starts_with(is_word));
        word.last().map_or(0, |(at, _)| at)
    }

    fn word_end(&self) -> usize {
        let is_word = |(_, grapheme): &(usize, &str)| grapheme.starts_with(char::is_alphanumeric);
        let mut on = self.text[self.cursor..].grapheme_indices(true).skip_while(|next| !is_word(next));
        on.find(|next| !is_word(next)).map_or(self.text.len(), |(at, _)| self.cursor + at)
    }

    fn change_row(&mut self, by: isize, columns: usize) -> bool {
        let rows = self.rows(columns);
        let (row, column) = self.place(&rows);
        let Some(target) = row.checked_add_signed(by).filter(|target| *target < rows.len()) else {
            return false;
        };
        // The end of a wrapped row is the start of the next.
        let is_wrapped = rows.get(target + 1).is_some_and(|next| next.start == rows[target].end);
        let (mut used, range) = (0, rows[target].clone());
        self.cursor = range.start;
        for grapheme in self.text[range.clone()].graphemes(true) {
            used += width(grapheme);
            if used > column || (is_wrapped && self.cursor + grapheme.len() == range.end) {
                break;
            }
            self.cursor += grapheme.len();
        }
        true
    }

    /// The part of the text in each row. Rows break after a space if they can, and keep a cell for the cursor.
    fn rows(&self, columns: usize) -> Vec<Range<usize>> {
        let (mut rows, mut start, mut used, mut gap) = (Vec::new(), 0, 0, None);
        for (at, grapheme) in self.text.grapheme_indices(true) {
            if grapheme.ends_with('\n') {
                rows.push(start..at);
                (start, used, gap) = (at + grapheme.len(), 0, None);
                continue;
            }
            let size = width(grapheme);
            while used + size >= columns && at > start {
                let (end, before) = gap.take().unwrap_or((at, used));
                rows.push(start..end);
                (start, used) = (end, used - before);
            }
            used += size;
            if grapheme == " " {
                gap = Some((at + 1, used));
            }
        }
        rows.push(start..self.text.len());
        rows
    }

    fn place(&self, rows: &[Range<usize>]) -> (usize, usize) {
        let row = rows.partition_point(|row| row.start <= self.cursor).saturating_sub(1);
        (row, self.text[rows[row].start..self.cursor].graphemes(true).map(width).sum())
    }

    /// At most `height` rows around the cursor, and the cursor's row and column among them.
    pub fn view(&self, columns: usize, height: usize) -> (Vec<Line>, (usize, usize)) {
        let rows = self.rows(columns);
        let (row, column) = self.place(&rows);
        let first = row.saturating_sub(height / 2).min(rows.len().saturating_sub(height.max(1)));
        let line =
            |range: &Range<usize>| Line::new(PLAIN, &self.text[range.clone()]).flow(Flow::Cut).rows(columns);
        (rows[first..].iter().take(height.max(1)).flat_map(line).collect(), (row - first, column))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Key::*;
    use super::*;
    use crate::render::line::tests::{awkward, seeded};

    /// `|` marks the cursor.
    #[track_caller]
    fn check(before: &str, keys: &[Key], after: &str) {
        let cursor = before.find('|').unwrap();
        let mut editor = Editor { text: before.replace('|', ""), cursor, ..Editor::default() };
        keys.iter().for_each(|key| _ = editor.key(key, 10));
        editor.insert("|");
        assert_eq!(editor.text, after);
    }

    #[test]
    fn keys_edit_as_in_a_shell() {
        check("a👩\u{200d}💻e\u{301}|", &[Backspace, Left, Delete], "a|");
        check("cat src/main.rs|", &[WordBackspace, WordLeft], "cat src/|main.");
        check("cat src/main.rs |", &[Ctrl('w'), Home, Ctrl('y')], "src/main.rs |cat ");
        check("one\ntw|o\nthree", &[Ctrl('k'), Ctrl('k'), Ctrl('u')], "one\n|three");
        check("|one, two", &[WordRight, Alt('d')], "one|");
    }

    #[test]
    fn up_and_down_follow_rows_and_columns() {
        check("日本語\nabcd|", &[Up], "日本|語\nabcd");
        check("one two three fou|", &[Up], "one two| three fou");
        check("a|\nb", &[Up, Down, Down], "a\nb|");
    }

    fn any_key() -> impl Strategy<Value = Key> {
        let moves = [Left, Right, Up, Down, WordLeft, WordRight, Home, End];
        let edits = [Backspace, Delete, WordBackspace, NewLine, Alt('d'), Char('\u{301}')];
        let keys: Vec<_> = moves.into_iter().chain(edits).chain("wuky".chars().map(Ctrl)).collect();
        prop_oneof![4 => prop::sample::select(keys), 1 => awkward().prop_map(Paste)]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_cursor_stays_in_view_and_rows_hold_the_text(
            keys in prop::collection::vec(any_key(), 0..20),
            columns in 12..40usize,
        ) {
            let mut editor = Editor::default();
            for key in &keys {
                editor.key(key, columns);
                let (rows, (row, column)) = editor.view(columns, 3);
                prop_assert!(rows.len() <= 3 && row < rows.len() && column < columns);
                prop_assert!(rows.iter().all(|row| row.width() < columns));
            }
            let joined: String = editor.rows(columns).into_iter().map(|row| &editor.text[row]).collect();
            prop_assert_eq!(joined, editor.text.replace("\r\n", "").replace('\n', ""));
        }

        #[test]
        fn what_is_killed_can_be_put_back(text in awkward(), back in 0..20usize, kill in prop::sample::select(
            vec![Ctrl('w'), Ctrl('u'), Ctrl('k'), Alt('d'), WordBackspace],
        )) {
            let mut editor = Editor::default();
            editor.insert(&text);
            for key in std::iter::repeat_n(Left, back).chain([kill, Ctrl('y')]) {
                editor.key(&key, 20);
            }
            prop_assert_eq!(editor.text, text);
        }
    }
}
