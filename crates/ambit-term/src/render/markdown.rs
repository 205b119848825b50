//! Markdown as styled lines.

use std::ops::Range;

use anstyle::Style;
use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::line::{Flow, Line};
use super::style::{ACCENT, DIM, PLAIN};
use super::{Highlighter, Viewport, table};

/// Lists and quotes deeper than this are indented no further.
const DEEPEST: usize = 8;

/// Rendered Markdown. A blank line precedes each top-level block.
#[derive(Default)]
pub(crate) struct Rendered {
    pub lines: Vec<Line>,
    /// How many of the lines are final, whatever text follows.
    pub stable: usize,
    /// Where the last top-level block begins: in the source, and in `lines`.
    pub last_block: (usize, usize),
}

/// A quote or a list item.
struct Container {
    /// The bullet or number, until it has been shown.
    mark: Option<Line>,
    margin: Line,
}

#[derive(Default)]
struct Renderer<'a> {
    source: &'a str,
    viewport: Viewport,
    out: Rendered,
    line: Line,
    styles: Vec<Style>,
    containers: Vec<Container>,
    /// The next number of each open list, if it is numbered.
    lists: Vec<Option<u64>>,
    /// The address of each open link, and where its text began.
    links: Vec<(String, usize)>,
    /// The code block that is open, and the part of a line that it has so far.
    code: Option<(Highlighter, String)>,
    table: Option<(Vec<Alignment>, Vec<Vec<Line>>)>,
    depth: usize,
}

pub(crate) fn render(source: &str, viewport: Viewport) -> Rendered {
    let mut renderer = Renderer { source, viewport, ..Renderer::default() };
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    for (event, range) in Parser::new_ext(source, options).into_offset_iter() {
        renderer.event(event, range);
    }
    renderer.out
}

impl Renderer<'_> {
    fn event(&mut self, event: Event<'_>, range: Range<usize>) {
        match event {
            Event::Start(tag) => {
                self.start(tag, range.start);
                self.depth += 1;
            }
            Event::End(tag) => {
                self.depth -= 1;
                self.end(tag, range);
            }
            Event::Text(text) | Event::Html(text) if self.code.is_some() => self.code_text(&text),
            Event::Code(text) if self.viewport.color => {
                self.line.push(self.style().fg_color(ACCENT.get_fg_color()), &text)
            }
            Event::Code(text) => self.line.push(PLAIN, &format!("`{text}`")),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.line.push(self.style(), &text.replace('\n', " "))
            }
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::Rule => {
                self.block(range.start);
                self.emit(Line::new(DIM, "────────"));
            }
            Event::TaskListMarker(done) => self.line.push(DIM, if done { "[x] " } else { "[ ] " }),
            _ => {}
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or(PLAIN)
    }

    fn start(&mut self, tag: Tag<'_>, at: usize) {
        let style = self.style();
        match tag {
            Tag::Emphasis => return self.styles.push(style.italic()),
            Tag::Strong | Tag::TableCell => {
                let is_body =
                    tag == Tag::TableCell && self.table.as_ref().is_some_and(|(_, rows)| rows.len() > 1);
                return self.styles.push(if is_body { style } else { style.bold() });
            }
            Tag::Strikethrough => return self.styles.push(style.strikethrough()),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), at));
                return self.styles.push(style.underline());
            }
            Tag::TableHead | Tag::TableRow => {
                return self.table.iter_mut().for_each(|(_, rows)| rows.push(Vec::new()));
            }
            Tag::List(first) if self.depth > 0 => {
                // Its first item makes any gap.
                self.end_line();
                return self.lists.push(first);
            }
            _ => self.block(at),
        }
        match tag {
            Tag::Heading { level, .. } if self.viewport.color => {
                self.styles.push(if level <= HeadingLevel::H2 { ACCENT.bold() } else { style.bold() })
            }
            Tag::Heading { level, .. } => self.line.push(PLAIN, &format!("{} ", "#".repeat(level as usize))),
            Tag::BlockQuote(_) => {
                self.containers.push(Container { mark: None, margin: Line::new(DIM, "> ") })
            }
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                self.code = Some((Highlighter::new(&info), "".into()))
            }
            Tag::CodeBlock(_) | Tag::HtmlBlock => self.code = Some((Highlighter::new(""), "".into())),
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                let number = self.lists.last_mut().and_then(Option::as_mut);
                let mark =
                    number.map_or("- ".into(), |next| format!("{}. ", std::mem::replace(next, *next + 1)));
                let margin = Line::spaces(mark.len());
                let mark = (self.containers.len() < DEEPEST).then(|| Line::new(DIM, &mark));
                self.containers.push(Container { mark, margin });
            }
            Tag::Table(alignments) => self.table = Some((alignments, Vec::new())),
            _ => {}
        }
    }

    /// Begins a block, which makes all earlier lines final. Nested blocks keep the spacing of the source.
    fn block(&mut self, at: usize) {
        self.end_line();
        let is_first_in_item = self.containers.last().is_some_and(|container| container.mark.is_some());
        // Looking further back would make deep nesting take quadratic time.
        let before = self.source[self.source.floor_char_boundary(at.saturating_sub(200))..at]
            .trim_end_matches([' ', '\t', '>'])
            .strip_suffix('\n');
        let follows_blank =
            before.is_some_and(|text| text.trim_end_matches([' ', '\t', '>']).ends_with('\n'));
        let follows_text = self.out.lines.last().is_some_and(|last| !last.is_empty());
        if self.depth == 0 {
            let line_start = self.source[..at].rfind('\n').map_or(0, |end| end + 1);
            self.out.last_block = (line_start, self.out.lines.len());
            self.out.lines.push(Line::default());
        } else if follows_blank && !is_first_in_item && follows_text {
            self.out.lines.push(Line::default());
        }
        self.out.stable = self.out.lines.len();
    }

    fn end(&mut self, tag: TagEnd, range: Range<usize>) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => _ = self.styles.pop(),
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                // Always show the address, so that a link's text cannot disguise where it leads.
                if let Some((address, start)) = self.links.pop() {
                    let text = self.source.get(start..range.end).unwrap_or_default();
                    if !text.starts_with('<') && !text.starts_with(&format!("[{address}]")) {
                        self.line.push(DIM, &format!(" ({address})"));
                    }
                }
            }
            TagEnd::TableCell => {
                self.styles.pop();
                let row = self.table.as_mut().and_then(|(_, rows)| rows.last_mut());
                row.into_iter().for_each(|row| row.push(std::mem::take(&mut self.line)));
            }
            TagEnd::Table => {
                let (alignments, rows) = self.table.take().unwrap_or_default();
                let margin: usize =
                    self.containers.iter().take(DEEPEST).map(|container| container.margin.width()).sum();
                let lines = table::layout(&rows, &alignments, self.viewport.columns.saturating_sub(margin));
                lines.into_iter().for_each(|line| self.emit(line));
            }
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                self.out.stable = self.out.lines.len();
                if self.code.as_ref().is_some_and(|(_, rest)| !rest.is_empty()) {
                    self.code_text("\n");
                }
                self.code = None;
            }
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.end_line();
                if self.containers.last().is_some_and(|container| container.mark.is_some()) {
                    self.emit(Line::default());
                }
                self.containers.pop();
            }
            TagEnd::List(_) => _ = self.lists.pop(),
            TagEnd::Heading(_) => {
                self.styles.clear();
                self.end_line();
            }
            _ => self.end_line(),
        }
    }

    fn code_text(&mut self, text: &str) {
        let Some((mut highlighter, mut rest)) = self.code.take() else { return };
        for piece in text.split_inclusive('\n') {
            rest.push_str(piece);
            if let Some(whole) = rest.strip_suffix('\n') {
                self.emit(highlighter.line(whole).flow(Flow::Whole));
                rest.clear();
            }
        }
        self.code = Some((highlighter, rest));
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            let line = std::mem::take(&mut self.line);
            self.emit(line);
        }
    }

    fn emit(&mut self, mut line: Line) {
        for container in self.containers.iter_mut().take(DEEPEST).rev() {
            line =
                line.behind(container.mark.take().as_ref().unwrap_or(&container.margin), &container.margin);
        }
        self.out.lines.push(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::line::tests::shown;

    #[track_caller]
    fn check(source: &str, columns: usize, wanted: &str) {
        let lines = render(source, Viewport { columns, rows: 24, color: false }).lines;
        assert_eq!(shown(&lines[1..], columns), wanted);
    }

    #[test]
    fn blocks_keep_their_shape() {
        check("# Title\ntext *and* `code`\n\n---", 40, "# Title\n\ntext and `code`\n\n────────");
        check("9. one two three\n   * in\n\n1. next", 12, "9. one two\n   three\n   - in\n\n10. next");
        check("> quoted words here\n\n- [x] done\n-", 14, "> quoted words\n> here\n\n- [x] done\n-");
        check("- a\n  ```sh\n  ls\n\n  pwd\n  ```", 40, "- a\n  ls\n\n  pwd");
        check("Vec<T> and <b>", 40, "Vec<T> and <b>");
    }

    #[test]
    fn a_link_shows_where_it_leads() {
        check(
            "[a](http://example.com) <http://example.org>",
            60,
            "a (http://example.com) http://example.org",
        );
    }

    #[test]
    fn a_table_wraps_and_then_becomes_a_list() {
        let table = "| name | n |\n|---|--:|\n| 日本 and some more | 12 |";
        check(table, 40, "name                 n\n──────────────────  ──\n日本 and some more  12");
        check(table, 17, "name            n\n─────────────  ──\n日本 and some  12\nmore");
        check(table, 13, "name: 日本\n  and some\n  more\nn: 12");
    }

    #[test]
    fn nesting_is_indented_only_so_far() {
        check(&format!("{}deep", ">".repeat(50_000)), 40, "> > > > > > > > deep");
    }

    #[test]
    fn an_entity_cannot_smuggle_an_escape() {
        check("&#27;[2J &#x202e;a", 40, "\\u{1b}[2J \\u{202e}a");
    }
}
