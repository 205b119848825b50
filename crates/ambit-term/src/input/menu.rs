//! A question on the screen: a few numbered choices, a list to search, or a line of text.

use super::editor::Editor;
use super::keys::Key;
use crate::render::Viewport;
use crate::render::line::{Flow, Line, fit, marked};
use crate::render::screen::Frame;
use crate::render::style::{ACCENT, BOLD, DIM, PLAIN};

const MOST_SHOWN: usize = 10;

#[derive(Debug, Clone)]
pub struct Menu {
    /// What the user must read first. It goes into the scrollback in full.
    pub(crate) intro: Vec<Line>,
    pub(crate) title: String,
    /// Each with a note.
    pub(crate) choices: Vec<(String, String)>,
    pub(crate) kind: MenuKind,
    /// Whether it rings the bell, and says in the window's title that it waits.
    pub(crate) rings: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MenuKind {
    Consent,
    List,
    Text,
    Secret,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Chose(usize),
    Typed(String),
    Dismissed,
}

impl Menu {
    /// A few choices with consequences. Type-ahead cannot select one.
    pub fn consent(intro: Vec<Line>, title: &str, choices: &[&str]) -> Self {
        let choices = choices.iter().map(|choice| (choice.to_string(), String::new())).collect();
        Self { intro, kind: MenuKind::Consent, ..Self::list(title, choices) }
    }

    /// A list that is filtered by typing. Each entry has a note.
    pub fn list(title: &str, choices: Vec<(String, String)>) -> Self {
        Self { intro: Vec::new(), title: title.into(), choices, kind: MenuKind::List, rings: false }
    }

    pub fn text(title: &str) -> Self {
        Self { kind: MenuKind::Text, ..Self::list(title, Vec::new()) }
    }

    pub fn secret(title: &str) -> Self {
        Self { kind: MenuKind::Secret, ..Self::text(title) }
    }

    /// The choice that a digit makes, or `y` or `n`.
    pub(crate) fn shortcut(&self, key: char) -> Option<usize> {
        let starting = |word| self.choices.iter().position(|(choice, _)| choice.starts_with(word));
        match key {
            'y' => starting("Yes"),
            'n' => starting("No"),
            _ => (key.to_digit(10)? as usize).checked_sub(1).filter(|at| *at < self.choices.len()),
        }
    }
}

pub(crate) struct Picker {
    pub menu: Menu,
    /// An index into the choices that are shown. With `None`, Enter does nothing.
    pub selected: Option<usize>,
    typed: Editor,
}

impl Picker {
    pub fn new(menu: Menu) -> Self {
        Self { menu, selected: Some(0), typed: Editor::default() }
    }

    fn shown(&self) -> Vec<usize> {
        let query = self.typed.text().to_lowercase();
        let fits = |at: &usize| {
            let (choice, note) = &self.menu.choices[*at];
            let text = format!("{choice} {note}").to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        (0..self.menu.choices.len()).filter(fits).collect()
    }

    pub fn key(&mut self, key: &Key, columns: usize) -> Option<Reply> {
        let count = self.shown().len().max(1);
        match (key, self.menu.kind) {
            (Key::Enter, MenuKind::Text | MenuKind::Secret) => {
                return Some(Reply::Typed(self.typed.text().trim().into()));
            }
            (_, MenuKind::Text | MenuKind::Secret) => _ = self.typed.key(key, columns),
            (Key::Enter, _) => return self.shown().get(self.selected?).copied().map(Reply::Chose),
            (Key::Up | Key::Ctrl('p'), _) => {
                self.selected = Some((self.selected.unwrap_or(0) + count - 1) % count)
            }
            (Key::Down | Key::Ctrl('n') | Key::Tab, _) => {
                self.selected = Some(self.selected.map_or(0, |at| (at + 1) % count))
            }
            (Key::Char(key), MenuKind::Consent) => return self.menu.shortcut(*key).map(Reply::Chose),
            (_, MenuKind::List) if self.typed.key(key, columns) => self.selected = Some(0),
            _ => {}
        }
        None
    }

    /// The question's rows. Until it `listens`, its choices are greyed out.
    pub fn frame(&self, viewport: Viewport, listens: bool, escape: &str) -> Frame {
        let (kind, mut cursor) = (self.menu.kind, None);
        let mut rows = vec![Line::default()];
        rows.extend(Line::new(BOLD, &self.menu.title).indented(2).rows(viewport.columns));
        if kind != MenuKind::Consent {
            let mut masked = Editor::default();
            masked.insert(&"*".repeat(self.typed.text().chars().take(200).count()));
            let editor = if kind == MenuKind::Secret { &masked } else { &self.typed };
            let (lines, (row, column)) = editor.view(viewport.columns.saturating_sub(2), 4);
            cursor = Some((rows.len() + row, column + 2));
            rows.extend(marked(&Line::new(ACCENT, "› "), lines));
        }
        let shown = self.shown();
        let room = viewport.rows.saturating_sub(rows.len() + 2).clamp(1, MOST_SHOWN);
        let first = (self.selected.unwrap_or(0) + 1).saturating_sub(room);
        for (at, index) in shown.iter().enumerate().skip(first).take(room) {
            rows.extend(self.choice(*index, listens && self.selected == Some(at), listens, viewport.columns));
        }
        let hint = match kind {
            _ if !listens => "…".to_owned(),
            MenuKind::Consent => format!("Press a number, or ↑↓ and Enter · Esc {escape}"),
            MenuKind::List if shown.is_empty() => format!("Nothing matches · Esc {escape}"),
            MenuKind::List => {
                let place = self.selected.unwrap_or(0) + 1;
                format!("{place} of {} · Type to search · Esc {escape}", shown.len())
            }
            MenuKind::Text | MenuKind::Secret => format!("Enter sends · Esc {escape}"),
        };
        rows.extend(fit(hint.split(" · ").map(|part| Line::new(DIM, part)), viewport.columns));
        Frame { rows, cursor }
    }

    fn choice(&self, index: usize, is_selected: bool, listens: bool, columns: usize) -> Vec<Line> {
        let (text, note) = &self.menu.choices[index];
        let (style, mark) = match (is_selected, listens) {
            (true, _) => (ACCENT.bold(), "▸ "),
            (_, true) => (PLAIN, "  "),
            _ => (DIM, "  "),
        };
        if self.menu.kind == MenuKind::Consent {
            let number = Line::new(style, &format!("{mark}{}. ", index + 1));
            return Line::new(style, text).under(&number).rows(columns);
        }
        // The note keeps up to half of the row.
        let note = Line::new(DIM, &format!("  {note}"));
        let room = columns.saturating_sub(note.width().min(columns / 2));
        let text = Line::new(style, &format!("{mark}{text}")).flow(Flow::Cut).rows(room);
        text.into_iter().flat_map(|text| text.then(&note).rows(columns)).collect()
    }
}
