//! Renders Markdown that is still arriving. Each line is emitted as soon as no later text can change it.

use super::Viewport;
use super::line::Line;
use super::markdown::render;

/// A block up to this size is rendered again whenever it grows. A larger one waits until it has grown by a fraction
/// of its size, which keeps the total work linear.
const SMALL_BYTES: usize = 16 << 10;

/// The unsettled end of a text.
#[derive(Default)]
pub(crate) struct MarkdownStream {
    /// From the start of the last top-level block.
    source: String,
    /// How many of its lines have been emitted.
    settled: usize,
    /// How much of it `tail` shows.
    rendered: usize,
    tail: Vec<Line>,
    after_return: bool,
}

impl MarkdownStream {
    pub fn push(&mut self, text: &str) {
        for c in text.chars() {
            match (std::mem::replace(&mut self.after_return, c == '\r'), c) {
                (true, '\n') => {}
                (_, '\r') => self.source.push('\n'),
                _ => self.source.push(c),
            }
        }
    }

    /// Takes the lines that have settled since the last call.
    pub fn settle(&mut self, viewport: Viewport) -> Vec<Line> {
        let grown = self.source.len() - self.rendered;
        if grown == 0 || (self.rendered > SMALL_BYTES && grown < self.rendered / 32) {
            return Vec::new();
        }
        // Render only complete lines, because half a line can look like the start of a different block.
        let whole_lines = self.source.rfind('\n').map_or(0, |end| end + 1);
        let mut so_far = render(&self.source[..whole_lines], viewport);
        so_far.lines.truncate(so_far.stable);
        let new: Vec<_> = so_far.lines.into_iter().skip(self.settled).collect();
        let (offset, lines_before) = so_far.last_block;
        self.settled = (self.settled + new.len()).saturating_sub(lines_before);
        self.source.drain(..offset);
        self.rendered = self.source.len();
        self.tail = render(&self.source, viewport).lines.into_iter().skip(self.settled).collect();
        new
    }

    /// The lines that may yet change, as of the last [`MarkdownStream::settle`].
    pub fn tail(&self) -> &[Line] {
        &self.tail
    }

    /// The lines that have not been emitted yet.
    pub fn finish(self, viewport: Viewport) -> Vec<Line> {
        render(&self.source, viewport).lines.into_iter().skip(self.settled).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::render::line::tests::seeded;

    const LOOK: Viewport = Viewport { columns: 40, rows: 24, color: true };

    #[test]
    fn code_settles_line_by_line_and_a_paragraph_when_the_next_block_begins() {
        let mut stream = MarkdownStream::default();
        let mut feed = |text| {
            stream.push(text);
            stream.settle(LOOK).iter().map(|line| line.paint(false)).collect::<Vec<_>>()
        };
        assert_eq!(feed("one\r"), [""]);
        assert_eq!(feed("\n\n```\na\nb"), ["one", "", "a"]);
        assert_eq!(feed("c\n"), ["bc"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

        #[test]
        fn a_stream_ends_as_the_whole_text_would(
            pieces in prop::collection::vec(prop::sample::select(vec![
                "\n", "\n", "\n\n", "word ", "日本", "# ", "- ", "1. ", "> ", "  ", "    ", "```", "```rust\n", "**",
                "*", "`", "---", "===", "| a | b |\n", "|---|---|\n", "[a](b)", "<div>", "/*", "\x1b[2J",
            ]), 0..30),
            step in 1..12usize,
        ) {
            let (text, mut stream, mut lines) = (pieces.concat(), MarkdownStream::default(), Vec::new());
            for piece in text.chars().collect::<Vec<_>>().chunks(step) {
                stream.push(&piece.iter().collect::<String>());
                lines.extend(stream.settle(LOOK));
            }
            lines.extend(stream.finish(LOOK));
            let painted = |lines: &[Line]| lines.iter().map(|line| line.paint(true)).collect::<Vec<_>>();
            prop_assert_eq!(painted(&lines), painted(&render(&text, LOOK).lines), "{:?}", text);
        }
    }
}
