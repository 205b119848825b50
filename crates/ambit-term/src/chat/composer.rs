//! The prompt: an editor with history, folded pastes, and completion of commands and files.

use super::command::{Command, CustomName};
use super::link::{Backend, Request};
use crate::count;
use crate::input::complete::{best, dropped_image, mention};
use crate::input::editor::Editor;
use crate::input::keys::Key;
use crate::render::line::{Flow, Line};
use crate::render::style::{ACCENT, DIM, PLAIN};

/// A longer paste is shown in the prompt as a label.
const PASTE_LINES: usize = 10;
const PASTE_BYTES: usize = 1_000;
const LABEL: &str = "[Paste ";
const SUGGESTED_FILES: usize = 8;

#[derive(Default)]
pub(crate) struct Composer {
    pub editor: Editor,
    /// Each label, and the text that it stands for.
    pastes: Vec<(String, String)>,
    /// Newest first.
    history: Vec<String>,
    has_earlier: bool,
    /// The entry of the history that is shown, and the draft that it displaced.
    recalled: Option<(usize, String)>,
    pub custom: Vec<CustomName>,
    files: Vec<String>,
    has_asked_for_files: bool,
    popup: Popup,
}

#[derive(Default)]
struct Popup {
    word: String,
    /// What would be inserted, and a note on it.
    items: Vec<(String, String)>,
    selected: usize,
}

impl Composer {
    pub fn is_empty(&self) -> bool {
        self.editor.text().is_empty()
    }

    /// Handles a key. Returns true if it sends the text.
    pub fn key(&mut self, key: Key, columns: usize, backend: &dyn Backend) -> bool {
        if matches!(key, Key::Enter | Key::Tab | Key::Up | Key::Down | Key::Ctrl('p' | 'n'))
            && self.suggest(backend)
        {
            return self.choose(&key);
        }
        let before = self.editor.before_cursor();
        match key {
            Key::Enter if before.ends_with('\\') => self.editor.replace(before.len() - 1..before.len(), "\n"),
            Key::Enter => return !self.editor.text().trim().is_empty(),
            Key::Paste(text) => {
                let shown = dropped_image(&text).map_or_else(|| self.fold(text), |path| mention(&path) + " ");
                self.editor.insert(&shown);
            }
            Key::Backspace
                if let Some((label, _)) = self.pastes.iter().find(|paste| before.ends_with(&paste.0)) =>
            {
                self.editor.replace(before.len() - label.len()..before.len(), "")
            }
            key if self.editor.key(&key, columns) => {}
            Key::Up | Key::Ctrl('p') => self.recall(true, backend),
            Key::Down | Key::Ctrl('n') => self.recall(false, backend),
            _ => {}
        }
        false
    }

    /// `text`, or a label for it if it is long.
    pub fn fold(&mut self, text: String) -> String {
        let size = match text.lines().count() {
            lines if lines > PASTE_LINES => format!("{} lines", count(lines as u64)),
            _ if text.len() > PASTE_BYTES => format!("{} characters", count(text.chars().count() as u64)),
            _ => return text,
        };
        let label = format!("{LABEL}{}: {size}]", self.pastes.len() + 1);
        self.pastes.push((label.clone(), text));
        label
    }

    /// `shown` with each label replaced by its paste.
    pub fn unfold(&self, shown: &str) -> String {
        let (mut text, mut from) = (String::new(), 0);
        for (at, _) in shown.match_indices(LABEL) {
            if let Some((label, paste)) = self.pastes.iter().find(|(label, _)| shown[at..].starts_with(label))
            {
                text.extend([&shown[from..at], paste]);
                from = at + label.len();
            }
        }
        text + &shown[from..]
    }

    /// Empties the prompt into the history, and returns what it held.
    pub fn take(&mut self) -> String {
        let text = self.editor.set(String::new());
        self.history.retain(|old| *old != text);
        self.history.insert(0, text.clone());
        // List the files again next time, because the turn may add some.
        (self.recalled, self.has_asked_for_files, self.popup) = (None, false, Popup::default());
        text
    }

    /// Puts a message that was not sent back, before whatever has been typed since.
    pub fn put_back(&mut self, text: &str) {
        let since = self.editor.set(String::new());
        self.editor.set(if since.is_empty() { text.to_owned() } else { format!("{text}\n{since}") });
    }

    /// The messages sent so far, newest first. Those of earlier runs are loaded on first use.
    pub fn history(&mut self, backend: &dyn Backend) -> &[String] {
        if !std::mem::replace(&mut self.has_earlier, true) {
            let known: Vec<_> = self.history.iter().map(|shown| self.unfold(shown)).collect();
            for text in backend.history().into_iter().filter(|text| !known.contains(text)) {
                let shown = if text.len() > 10 * PASTE_BYTES { self.fold(text) } else { text };
                self.history.push(shown);
            }
        }
        &self.history
    }

    fn recall(&mut self, older: bool, backend: &dyn Backend) {
        let wanted = match (&self.recalled, older) {
            (None, false) => return,
            (None, true) => Some(0),
            (Some((at, _)), true) => Some(at + 1),
            (Some((at, _)), false) => at.checked_sub(1),
        };
        let Some(at) = wanted else {
            self.editor.set(self.recalled.take().unwrap_or_default().1);
            return;
        };
        if let Some(entry) = self.history(backend).get(at).cloned() {
            let shown = self.editor.set(entry);
            self.recalled = Some((at, self.recalled.take().map_or(shown, |(_, draft)| draft)));
            // Suppress completions, or a recalled command's popup would capture the arrow keys.
            self.popup = Popup { word: self.word().to_owned(), ..Popup::default() };
        }
    }

    pub fn set_files(&mut self, files: Vec<String>) {
        self.files = files;
        self.popup = Popup::default();
    }

    /// The command or the mention that ends at the cursor, or nothing.
    fn word(&self) -> &str {
        let word = self.editor.before_cursor().rsplit(char::is_whitespace).next().unwrap_or_default();
        let is_command = word.starts_with('/') && word.len() == self.editor.text().len();
        if is_command || word.starts_with('@') { word } else { "" }
    }

    /// Brings the completions up to date, and says whether there are any.
    pub fn suggest(&mut self, backend: &dyn Backend) -> bool {
        let word = self.word().to_owned();
        if word.starts_with('@') && !std::mem::replace(&mut self.has_asked_for_files, true) {
            backend.request(Request::ListFiles);
        }
        if word != self.popup.word {
            let items = match word.split_at_checked(1) {
                Some(("@", query)) => {
                    let found = best(&self.files, query.trim_matches('"'), SUGGESTED_FILES);
                    found.into_iter().map(|path| (mention(path), String::new())).collect()
                }
                Some((_, start)) => {
                    let found = Command::starting(start, &self.custom).into_iter();
                    found.map(|(name, about)| (format!("/{name}"), about.into())).collect()
                }
                None => Vec::new(),
            };
            self.popup = Popup { word, items, selected: 0 };
        }
        !self.popup.items.is_empty()
    }

    /// Closes the completions, and says whether there were any.
    pub fn dismiss(&mut self) -> bool {
        !std::mem::take(&mut self.popup.items).is_empty()
    }

    fn choose(&mut self, key: &Key) -> bool {
        let Popup { word, items, selected } = &mut self.popup;
        match key {
            Key::Up | Key::Ctrl('p') => *selected = (*selected + items.len() - 1) % items.len(),
            Key::Down | Key::Ctrl('n') => *selected = (*selected + 1) % items.len(),
            _ => {
                let (item, end) = (&items[*selected].0, self.editor.before_cursor().len());
                let sends = *key == Key::Enter && (item.starts_with('/') || item == word);
                let goes_deeper = *key == Key::Tab && item.ends_with('/');
                let space = if sends || goes_deeper { "" } else { " " };
                self.editor.replace(end - word.len()..end, &format!("{item}{space}"));
                return sends;
            }
        }
        false
    }

    /// The completions, one to a line, and which is selected.
    pub fn suggestions(&self) -> (Vec<Line>, usize) {
        let names = self.popup.items.iter().filter(|(_, about)| !about.is_empty());
        let width = names.map(|(name, _)| name.chars().count()).max().unwrap_or(0).clamp(9, 20);
        let line = |(at, (text, about)): (usize, &(String, String))| {
            let (style, note) =
                if at == self.popup.selected { (ACCENT.bold(), ACCENT) } else { (PLAIN, DIM) };
            let mark = if at == self.popup.selected { "▸" } else { " " };
            Line::new(style, &format!("{mark} {text:width$} ")).and(note, about).flow(Flow::Cut)
        };
        (self.popup.items.iter().enumerate().map(line).collect(), self.popup.selected)
    }
}
