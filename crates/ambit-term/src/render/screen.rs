//! Drawing inline. Settled lines are printed once and scroll away; only the few rows under them are redrawn.

use super::Viewport;
use super::line::Line;

/// Starts a synchronized update, where the terminal supports it, and hides the cursor until the frame is complete.
const BEGIN: &str = "\x1b[?2026h\x1b[?25l";
const END: &str = "\x1b[?2026l";
/// Erases this row and all below it. tmux copies a screen that is erased from its top-left corner into the
/// scrollback, so the second erase starts one column in.
const ERASE_DOWN: &str = "\r\x1b[2K\x1b[C\x1b[J\r";

/// The rows that are redrawn.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub rows: Vec<Line>,
    /// Row and column; without one the cursor is hidden.
    pub cursor: Option<(usize, usize)>,
}

/// What is known to be on the terminal.
#[derive(Default)]
pub(crate) struct Screen {
    /// Each live row as it was painted, and its width.
    drawn: Vec<(String, usize)>,
    /// Where the terminal's cursor is.
    at: (usize, usize),
    columns: usize,
    shows_cursor: bool,
}

impl Screen {
    /// The bytes that add `settled` to the scrollback and put `frame` under it.
    pub fn draw(&mut self, settled: Vec<Line>, mut frame: Frame, viewport: Viewport) -> String {
        // A row that scrolled off the top could never be erased.
        let excess = frame.rows.len().saturating_sub(viewport.rows.max(1));
        let above = excess.min(frame.cursor.map_or(excess, |(row, _)| row));
        frame.rows.drain(..above);
        frame.rows.truncate(viewport.rows.max(1));
        let cursor = frame.cursor.map_or((0, 0), |(row, column)| (row - above, column));
        let rows: Vec<_> = frame.rows.iter().map(|row| (row.paint(viewport.color), row.width())).collect();

        let keeps_shape =
            settled.is_empty() && viewport.columns == self.columns && rows.len() == self.drawn.len();
        if keeps_shape && (&rows, cursor, frame.cursor.is_some()) == (&self.drawn, self.at, self.shows_cursor)
        {
            return String::new();
        }
        let mut out = String::from(BEGIN);
        if !keeps_shape {
            self.at.0 = self.row_after_resize(viewport.columns);
            self.go_to(&mut out, 0);
            out += ERASE_DOWN;
            for row in settled.into_iter().flat_map(|line| line.settled(viewport.columns)) {
                out += &format!("{}\r\n", row.paint(viewport.color));
            }
        }
        // Turn wrapping off. Terminals disagree on the width of some characters, and a wrapped row would break our
        // count.
        out += "\x1b[?7l";
        for (at, (text, _)) in rows.iter().enumerate() {
            if !keeps_shape {
                out += &format!("{}{text}", if at == 0 { "" } else { "\r\n" });
                self.at.0 = at;
            } else if *text != self.drawn[at].0 {
                self.go_to(&mut out, at);
                out += &format!("\r\x1b[2K{text}");
            }
        }
        self.go_to(&mut out, cursor.0);
        out += &format!("\x1b[?7h\x1b[{}G", cursor.1 + 1);
        *self =
            Self { drawn: rows, at: cursor, columns: viewport.columns, shows_cursor: frame.cursor.is_some() };
        out + if self.shows_cursor { "\x1b[?25h" } else { "" } + END
    }

    /// How far the cursor is below the first live row, now that the terminal has rewrapped the rows.
    fn row_after_resize(&self, columns: usize) -> usize {
        let columns = columns.max(1);
        let above = self.drawn.iter().take(self.at.0).map(|(_, width)| width.div_ceil(columns).max(1));
        above.sum::<usize>() + self.at.1 / columns
    }

    fn go_to(&mut self, out: &mut String, row: usize) {
        let from = std::mem::replace(&mut self.at.0, row);
        if row != from {
            *out += &format!("\x1b[{}{}", row.abs_diff(from), if row < from { 'A' } else { 'B' });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::render::line::tests::seeded;
    use crate::render::style::BOLD;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_terminal_holds_each_settled_line_once_and_then_the_frame(
            steps in prop::collection::vec((
                prop::collection::vec("[a-c日]{1,5}", 0..3),
                prop::collection::vec("[x-z本]{1,5}", 1..9),
            ), 1..8),
        ) {
            let viewport = Viewport { columns: 10, rows: 6, color: true };
            let [rows, columns] = [6, 10].map(|size| std::num::NonZero::new(size).unwrap());
            let (mut screen, mut terminal) = (Screen::default(), vt100::Parser::new(rows, columns, 100));
            let lines = |texts: &[String]| texts.iter().map(|text| Line::new(BOLD, text)).collect::<Vec<_>>();
            let mut history = Vec::new();
            for (settled, live) in &steps {
                let frame = Frame { rows: lines(live), cursor: Some((live.len() - 1, 1)) };
                terminal.process(screen.draw(lines(settled), frame, viewport).as_bytes());
                history.extend(settled.iter().cloned());

                let mut seen = Vec::new();
                terminal.screen_mut().set_scrollback(usize::MAX);
                for back in (1..=terminal.screen().scrollback()).rev() {
                    terminal.screen_mut().set_scrollback(back);
                    seen.extend(terminal.screen().rows(0, 10).next());
                }
                terminal.screen_mut().set_scrollback(0);
                seen.extend(terminal.screen().rows(0, 10).filter(|row| !row.is_empty()));
                prop_assert_eq!(seen, [&history[..], &live[live.len().saturating_sub(6)..]].concat());
                prop_assert_eq!(terminal.screen().cursor_position().1, 1);
            }
        }
    }
}
