//! The lines of the scrollback, and what is still changing under them.

mod activity;
mod events;
mod recap;
mod subtasks;

use std::collections::HashSet;

use ambit_protocol::{Answer, Permission, Question, ToolCall};
use anstyle::Style;

use super::link::Update;
use crate::count;
use crate::render::Viewport;
use crate::render::diff::Edit;
use crate::render::line::{Flow, Line, marked};
use crate::render::stream::MarkdownStream;
use crate::render::style::{ACCENT, BOLD, DIM, PLAIN, WARNING};

/// The rows that are shown of each kind of text before the rest is folded.
const SCRIPT_ROWS: usize = 4;
const OUTPUT_ROWS: usize = 5;
const REASONING_ROWS: usize = 6;
const DIFF_ROWS: usize = 40;
const MESSAGE_ROWS: usize = 40;
const FOLDS_KEPT: usize = 30;
/// How much of a running command's output is kept for its last rows.
const LIVE_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Transcript {
    pub viewport: Viewport,
    /// Whether Ctrl+O can open a fold.
    unfolds: bool,
    folder: String,
    settled: Vec<Line>,
    /// The full text of each folded block, oldest first.
    folds: Vec<Vec<Line>>,
    /// Short blocks follow each other without a gap.
    was_short: bool,
    message: Option<MarkdownStream>,
    has_bullet: bool,
    reasoning: Option<(MarkdownStream, Vec<Line>)>,
    streamed: Streamed,
    calls: Vec<ToolCall>,
    /// What the patch that has just been recorded did.
    edits: Vec<Edit>,
    running: Vec<Line>,
    output: String,
    subtasks: subtasks::Subtasks,
    /// Commands that were still running when their call returned.
    outliving: HashSet<String>,
    pub is_stopping: bool,
    /// The permissions in the open question. Their denials are not shown again.
    asked: Vec<Permission>,
}

/// Which parts of the latest reply were streamed.
#[derive(Default)]
struct Streamed {
    text: bool,
    reasoning: bool,
}

impl Transcript {
    pub fn new(viewport: Viewport, unfolds: bool) -> Self {
        Self { viewport, unfolds, ..Self::default() }
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::Event(event) => self.event(event),
            Update::Recorded(record) => self.recorded(&record),
            Update::Recap(records) => records.iter().for_each(|record| self.recap(record)),
            Update::Text(text) => {
                self.end_reasoning();
                self.streamed.text = true;
                self.message.get_or_insert_default().push(&text);
            }
            Update::Reasoning(text) => {
                self.end_message();
                self.streamed.reasoning = true;
                self.reasoning.get_or_insert_default().0.push(&text);
            }
            Update::Output(text) => {
                self.output.push_str(&text);
                self.output
                    .drain(..self.output.floor_char_boundary(self.output.len().saturating_sub(LIVE_BYTES)));
            }
            Update::Subtask(call_id, line) => self.subtasks.update(call_id, &line),
            Update::Taken(text) => self.user_message(&text),
            Update::Show(lines) => self.show(lines),
            Update::Note(style, mark, text) => self.note(style, mark, &text),
            Update::Status(status) => self.folder = status.folder,
            _ => {}
        }
    }

    pub fn asks(&mut self, question: &Question) {
        self.asked.clone_from(&question.permissions);
    }

    pub fn answered(&mut self, answer: &Answer) {
        // After a yes, a denial is unexpected, so it must be shown.
        self.asked.retain(|_| !answer.is_yes());
    }

    /// Adds a block, after a gap.
    pub fn block(&mut self, lines: Vec<Line>) {
        self.add(lines, false);
    }

    /// Adds a block of ambit's own text.
    pub fn show(&mut self, lines: Vec<Line>) {
        self.block(marked(&Line::spaces(2), lines));
    }

    pub fn note(&mut self, style: Style, mark: &str, text: &str) {
        self.add(marked(&Line::new(style, &format!("{mark} ")), Line::each(style, text)), true);
    }

    pub fn warn(&mut self, text: &str) {
        self.note(WARNING, "!", text);
    }

    fn add(&mut self, lines: Vec<Line>, is_short: bool) {
        self.end_reasoning();
        self.end_message();
        if !(std::mem::replace(&mut self.was_short, is_short) && is_short) {
            self.settled.push(Line::default());
        }
        self.settled.extend(lines);
    }

    fn user_message(&mut self, text: &str) {
        let lines = marked(&Line::new(ACCENT.bold(), "› "), Line::each(BOLD, text));
        let shown = self.fold(&[], lines, MESSAGE_ROWS, false);
        self.block(shown);
    }

    /// The first rows of `lines`, or the last if `from_end` is set. The full text is kept, with its `heading`, for
    /// Ctrl+O.
    fn fold(&mut self, heading: &[Line], lines: Vec<Line>, rows: usize, from_end: bool) -> Vec<Line> {
        let wrap = |line: &Line| line.rows(self.viewport.columns);
        let height: usize = lines.iter().take(rows + 2).map(|line| wrap(line).len()).sum();
        if height <= rows + 1 {
            return lines;
        }
        let first = if from_end { lines.len().saturating_sub(rows) } else { 0 };
        let mut shown: Vec<_> = match from_end {
            true => lines[first..].iter().map(|line| line.clone().flow(Flow::Cut)).collect(),
            false => lines.iter().flat_map(wrap).take(rows).collect(),
        };
        let key = if self.unfolds { " (Ctrl+O shows all)" } else { "" };
        let size = match lines.len() {
            all if all > rows => format!("{} lines in all", count(all as u64)),
            _ => "cut".into(),
        };
        let notice = Line::new(DIM, &format!("… {size}{key}")).indented(2);
        shown.insert(if from_end { 0 } else { shown.len() }, notice);
        self.folds.drain(..self.folds.len().saturating_sub(FOLDS_KEPT - 1));
        self.folds.push([heading.to_vec(), lines].concat());
        shown
    }

    /// Prints the latest folded block in full, and the one before it the next time.
    pub fn unfold(&mut self) -> bool {
        let Some(lines) = self.folds.pop() else { return false };
        // Bypass `add`, which would end a message that is still streaming.
        self.settled.extend([Line::default()].into_iter().chain(lines));
        self.was_short = false;
        true
    }

    fn inner(&self) -> Viewport {
        Viewport { columns: self.viewport.columns.saturating_sub(2), ..self.viewport }
    }

    /// Lines of a message, behind its bullet or its margin.
    fn message_lines(lines: Vec<Line>, has_bullet: &mut bool) -> Vec<Line> {
        let place = |line: Line| match line.is_empty() {
            true => line,
            false if std::mem::replace(has_bullet, true) => line.indented(2),
            false => line.under(&Line::new(PLAIN, "• ")),
        };
        lines.into_iter().map(place).collect()
    }

    fn settle_message(&mut self, lines: Vec<Line>) {
        self.was_short &= lines.is_empty();
        self.settled.extend(Self::message_lines(lines, &mut self.has_bullet));
    }

    fn end_message(&mut self) {
        if let Some(stream) = self.message.take() {
            self.settle_message(stream.finish(self.inner()));
            self.has_bullet = false;
        }
    }

    fn reasoning_lines<'a>(lines: impl Iterator<Item = &'a Line>) -> Vec<Line> {
        let faint = |style: Style| style.fg_color(None).dimmed().italic();
        let lines = lines.filter(|line| !line.is_empty()).map(|line| line.clone().restyled(faint));
        marked(&Line::new(DIM, "• "), lines)
    }

    fn end_reasoning(&mut self) {
        let Some((stream, mut lines)) = self.reasoning.take() else { return };
        lines.extend(stream.finish(self.inner()));
        let shown = self.fold(&[], Self::reasoning_lines(lines.iter()), REASONING_ROWS, false);
        if !shown.is_empty() {
            self.block(shown);
        }
    }

    /// Takes the lines that are ready for the scrollback.
    pub fn settle(&mut self) -> Vec<Line> {
        let viewport = self.inner();
        if let Some((stream, lines)) = &mut self.reasoning {
            lines.extend(stream.settle(viewport));
        }
        let lines = self.message.as_mut().map(|stream| stream.settle(viewport));
        self.settle_message(lines.unwrap_or_default());
        std::mem::take(&mut self.settled)
    }

    /// At most `room` rows of what is still changing.
    pub fn live(&self, room: usize) -> Vec<Line> {
        let last = |lines: &[Line], most: usize| {
            let lines = &lines[lines.len().saturating_sub(most)..];
            let mut rows: Vec<_> = lines.iter().flat_map(|line| line.rows(self.viewport.columns)).collect();
            rows.split_off(rows.len().saturating_sub(most))
        };
        let mut lines = vec![Line::default()];
        if let Some(stream) = &self.message {
            let tail = &stream.tail()[stream.tail().len().saturating_sub(room + 1)..];
            lines = Self::message_lines(tail.to_vec(), &mut self.has_bullet.clone());
        } else if let Some((stream, settled)) = &self.reasoning {
            let recent = &settled[settled.len().saturating_sub(2 * REASONING_ROWS)..];
            lines.extend(last(&Self::reasoning_lines(recent.iter().chain(stream.tail())), REASONING_ROWS));
        } else if !self.subtasks.is_empty() {
            lines.extend(self.subtasks.rows(self.viewport.columns));
        } else if self.running.is_empty() && self.output.trim().is_empty() {
            return Vec::new();
        } else {
            lines.extend(
                self.running.iter().flat_map(|line| line.rows(self.viewport.columns)).take(SCRIPT_ROWS),
            );
            let output = activity::output(&self.output).into_iter().map(|line| line.flow(Flow::Cut));
            lines.extend(last(&output.collect::<Vec<_>>(), OUTPUT_ROWS));
        }
        last(&lines, room)
    }
}
