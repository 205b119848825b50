//! A line of styled text, and how it is fitted to a width.

use anstyle::Style;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::style::{DIM, PLAIN};
use crate::text::is_harmful;

const TAB: &str = "    ";

/// One line of styled text. Control characters are escaped as text is added, so it is always safe to print.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line {
    spans: Vec<(Style, String)>,
    /// The prefix of each wrapped row after the first.
    hang: Vec<(Style, String)>,
    flow: Flow,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Flow {
    /// It is broken between words.
    #[default]
    Words,
    /// It is broken at the edge, and keeps every space.
    Exact,
    /// In the scrollback it is left for the terminal to wrap, so that it is copied as one line.
    Whole,
    Cut,
}

pub(crate) fn cells(grapheme: &str) -> usize {
    if grapheme == "\t" { TAB.len() } else { grapheme.width() }
}

fn width_of(spans: &[(Style, String)]) -> usize {
    spans.iter().flat_map(|(_, text)| text.graphemes(true)).map(cells).sum()
}

fn append(spans: &mut Vec<(Style, String)>, style: Style, text: &str) {
    match spans.last_mut() {
        _ if text.is_empty() => {}
        Some((last, so_far)) if *last == style => so_far.push_str(text),
        _ => spans.push((style, text.to_owned())),
    }
}

impl Line {
    pub fn new(style: Style, text: &str) -> Self {
        Self::default().and(style, text)
    }

    pub fn each(style: Style, text: &str) -> Vec<Self> {
        text.lines().map(|line| Self::new(style, line)).collect()
    }

    /// A value after its label. A long value wraps under itself.
    pub fn field(label: &str, value: Self) -> Self {
        value.under(&Self::new(DIM, &format!("{label:8} ")))
    }

    pub fn and(mut self, style: Style, text: &str) -> Self {
        self.push(style, text);
        self
    }

    pub(crate) fn push(&mut self, style: Style, text: &str) {
        let mut from = 0;
        for (at, found) in text.match_indices(|c| c == '\n' || is_harmful(c)) {
            append(&mut self.spans, style, &text[from..at]);
            append(&mut self.spans, style, &found.escape_default().to_string());
            from = at + found.len();
        }
        append(&mut self.spans, style, &text[from..]);
    }

    pub(crate) fn then(mut self, other: &Self) -> Self {
        other.spans.iter().for_each(|(style, text)| append(&mut self.spans, *style, text));
        self
    }

    pub(crate) fn flow(self, flow: Flow) -> Self {
        Self { flow, ..self }
    }

    pub(crate) fn restyled(mut self, change: impl Fn(Style) -> Style) -> Self {
        self.spans.iter_mut().for_each(|(style, _)| *style = change(*style));
        self
    }

    /// Prefixes this line with `first`, and each wrapped row with `rest`.
    pub(crate) fn behind(self, first: &Self, rest: &Self) -> Self {
        let hang = rest.spans.iter().chain(&self.hang).cloned().collect();
        Self { hang, flow: self.flow, ..first.clone().then(&self) }
    }

    /// Prefixes this line with `mark`, and indents its wrapped rows to match.
    pub(crate) fn under(self, mark: &Self) -> Self {
        self.behind(mark, &Self::spaces(mark.width()))
    }

    pub(crate) fn indented(self, by: usize) -> Self {
        self.under(&Self::spaces(by))
    }

    pub(crate) fn spaces(count: usize) -> Self {
        Self::new(PLAIN, &" ".repeat(count))
    }

    pub(crate) fn width(&self) -> usize {
        width_of(&self.spans)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The text, with escape sequences for its styles if there is `color`.
    pub(crate) fn paint(&self, color: bool) -> String {
        let paint = |(style, text): &(Style, String)| {
            if color { format!("{style}{text}{style:#}") } else { text.clone() }
        };
        self.spans.iter().map(paint).collect()
    }

    /// The line as it goes into the scrollback.
    pub(crate) fn settled(self, width: usize) -> Vec<Self> {
        if self.flow == Flow::Whole { vec![self] } else { self.rows(width) }
    }

    pub(crate) fn rows(&self, width: usize) -> Vec<Self> {
        let width = width.max(2);
        // In a narrow window, drop the inner parts of the margin to leave room for the text.
        let mut hang = &self.hang[..];
        while width_of(hang) * 2 > width {
            hang = &hang[..hang.len() - 1];
        }
        let margin = width_of(hang);
        let (mut rows, mut row) = (Vec::new(), Vec::<(Style, &str)>::new());
        let mut end_row = |cells: &[(Style, &str)]| {
            let mut spans = if rows.is_empty() { Vec::new() } else { hang.to_vec() };
            cells.iter().for_each(|(style, text)| append(&mut spans, *style, text));
            rows.push(Self { spans, hang: Vec::new(), flow: Flow::Cut });
        };
        // `gap` is where in `row` it may be broken.
        let (mut used, mut gap, mut has_wrapped) = (0, None, false);
        for (style, grapheme) in self.graphemes() {
            let (size, is_gap) = (cells(grapheme), self.flow == Flow::Words && grapheme == " ");
            if used + size > width && self.flow == Flow::Cut {
                while used >= width {
                    used -= row.pop().map_or(used, |(_, last)| cells(last));
                }
                row.push((DIM, "…"));
                break;
            }
            // Writing systems with wide characters can break between any two of them.
            if self.flow == Flow::Words && used > margin && (is_gap || size > 1) {
                gap = Some(row.len());
            }
            while used + size > width && !row.is_empty() {
                let rest = row.split_off(gap.take().unwrap_or(row.len()));
                while row.pop_if(|(_, last)| self.flow == Flow::Words && *last == " ").is_some() {}
                end_row(&row);
                row = rest.into_iter().skip_while(|(_, first)| *first == " ").collect();
                used = margin + row.iter().map(|(_, text)| cells(text)).sum::<usize>();
                has_wrapped = true;
            }
            if !(is_gap && has_wrapped && row.is_empty()) {
                row.push((style, grapheme));
                used += size;
            }
        }
        if !row.is_empty() || !has_wrapped {
            end_row(&row);
        }
        rows
    }

    /// Each grapheme with its style, and tabs as spaces.
    fn graphemes(&self) -> impl Iterator<Item = (Style, &str)> {
        self.spans.iter().flat_map(|(style, text)| {
            text.graphemes(true).flat_map(move |grapheme| match grapheme {
                "\t" => std::iter::repeat_n((*style, " "), TAB.len()),
                _ => std::iter::repeat_n((*style, grapheme), 1),
            })
        })
    }
}

/// Joins `parts` into as few rows as will hold them, without splitting any.
pub(crate) fn fit(parts: impl IntoIterator<Item = Line>, columns: usize) -> Vec<Line> {
    let mut rows: Vec<Line> = Vec::new();
    for part in parts {
        let row = rows.pop_if(|row| row.width() + 3 + part.width() <= columns);
        rows.push(row.map_or_else(|| Line::spaces(2), |row| row.and(DIM, " · ")).then(&part));
    }
    rows.into_iter().flat_map(|row| row.flow(Flow::Cut).rows(columns)).collect()
}

/// Puts `mark` before the first of `lines`, and indents the rest to match.
pub(crate) fn marked(mark: &Line, lines: impl IntoIterator<Item = Line>) -> Vec<Line> {
    let place = |(at, line): (usize, Line)| match at {
        0 => line.under(mark),
        _ if line.is_empty() => line,
        _ => line.indented(mark.width()),
    };
    lines.into_iter().enumerate().map(place).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() }
    }

    /// Text made of words, wide characters, combining marks and things that must not reach a terminal.
    pub fn awkward() -> impl Strategy<Value = String> {
        let pieces =
            "a|word| | |日本語|e\u{301}|👩\u{200d}💻|\t|\n|\r|\x1b[2J|\u{9b}|\u{202e}|long_unbroken_name";
        let pieces: Vec<_> = pieces.split('|').collect();
        prop::collection::vec(prop::sample::select(pieces), 0..30).prop_map(|pieces| pieces.concat())
    }

    pub fn shown(lines: &[Line], width: usize) -> String {
        let rows = lines.iter().flat_map(|line| line.rows(width));
        rows.map(|row| row.paint(false).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn each_flow_fits_in_its_own_way() {
        let line = Line::new(PLAIN, "one two three").under(&Line::new(DIM, "- "));
        let fitted = |flow| shown(&[line.clone().flow(flow)], 10);
        assert_eq!(fitted(Flow::Words), "- one two\n  three");
        assert_eq!(fitted(Flow::Exact), "- one two\n  three");
        assert_eq!(fitted(Flow::Cut), "- one two…");
        assert_eq!(line.clone().flow(Flow::Whole).settled(10).len(), 1);
        assert_eq!(shown(&[Line::new(PLAIN, "abcdefgh").indented(2)], 6), "  abcd\n  efgh");
        assert_eq!(shown(&[Line::new(PLAIN, "a 日本語です")], 7), "a 日本\n語です");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn rows_fit_are_harmless_and_lose_no_text(text in awkward(), width in 4..50usize, indent in 0..6usize) {
            let ink = |text: String| text.split_whitespace().collect::<String>();
            for flow in [Flow::Words, Flow::Exact, Flow::Cut] {
                let line = Line::new(PLAIN, &text).indented(indent).flow(flow);
                let rows = line.rows(width);
                for row in &rows {
                    prop_assert!(row.width() <= width, "{row:?}");
                    prop_assert!(!row.paint(false).contains(|c: char| c.is_control() || is_harmful(c)));
                }
                if flow != Flow::Cut {
                    prop_assert_eq!(ink(rows.iter().map(|row| row.paint(false)).collect()), ink(line.paint(false)));
                }
            }
        }
    }
}
