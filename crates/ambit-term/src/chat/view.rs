//! The state of the inline screen: keys and updates in, requests and a frame out.

use std::time::{Duration, Instant};

use ambit_protocol::{Event, one_line};

use super::command::{Command, help};
use super::composer::Composer;
use super::dialog::{Dialog, DialogStep, verdict};
use super::link::{Backend, Message, Request, Update};
use super::status::Status;
use super::transcript::Transcript;
use crate::input::keys::{Key, MAX_PASTE_BYTES};
use crate::input::menu::{Menu, MenuKind, Picker, Reply};
use crate::render::line::{Flow, Line, fit, marked};
use crate::render::screen::Frame;
use crate::render::style::{ACCENT, DIM, FAILURE, GOOD, WARNING};

/// A consent question accepts keys only after it has been on screen this long with no key pressed, so that
/// type-ahead cannot answer it.
const QUIET: Duration = Duration::from_millis(400);
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const TICK: Duration = Duration::from_millis(100);
const WAITING_SHOWN: usize = 3;

pub(crate) struct ChatView<'a> {
    pub transcript: &'a mut Transcript,
    pub composer: Composer,
    /// A notice under the prompt, shown until the next key.
    pub notice: Option<String>,
    pub wants_to_leave: bool,
    backend: &'a dyn Backend,
    question: Option<OpenQuestion>,
    status: Option<Status>,
    busy: Option<(String, Instant)>,
    /// The messages that the session has not started on yet.
    waiting: Vec<String>,
    after_ctrl_c: bool,
    after_escape: bool,
}

/// The question on screen. Without a dialog, it is the history search.
struct OpenQuestion {
    dialog: Option<Dialog>,
    picker: Picker,
    listens: bool,
    /// Since when it has been on screen with no key pressed.
    quiet_since: Option<Instant>,
}

impl<'a> ChatView<'a> {
    pub fn new(transcript: &'a mut Transcript, backend: &'a dyn Backend) -> Self {
        Self {
            transcript,
            composer: Composer::default(),
            notice: None,
            wants_to_leave: false,
            backend,
            question: None,
            status: None,
            busy: None,
            waiting: Vec::new(),
            after_ctrl_c: false,
            after_escape: false,
        }
    }

    pub fn has_question(&self) -> bool {
        self.question.is_some()
    }

    /// Whether a question waits that the person may not have seen come.
    pub fn needs_attention(&self) -> bool {
        self.question.as_ref().and_then(|open| open.dialog.as_ref()).is_some_and(Dialog::rings)
    }

    fn columns(&self) -> usize {
        self.transcript.viewport.columns.saturating_sub(2)
    }

    pub fn update(&mut self, update: Update, now: Instant) {
        match &update {
            Update::Taken(text) | Update::Returned(text) => {
                self.waiting.iter().position(|sent| sent == text).map(|at| self.waiting.remove(at));
            }
            Update::Status(status) => self.status = Some(status.clone()),
            Update::Idle | Update::Event(Event::TurnCompleted { .. } | Event::TurnFailed { .. }) => {
                self.question.take_if(|open| open.dialog.is_some());
            }
            _ => {}
        }
        match update {
            Update::Returned(text) => self.composer.put_back(&text),
            Update::Busy(label) => {
                self.busy = Some((label, self.busy.take().map_or(now, |(_, since)| since)))
            }
            Update::Idle => self.busy = None,
            Update::Approve(id, question) => {
                self.transcript.asks(&question);
                self.open(Dialog::Approval(id, question, DialogStep::Choose));
            }
            Update::Ask(id, menu) => self.open(Dialog::Menu(id, menu)),
            Update::Files(files) => self.composer.set_files(files),
            Update::Commands(custom) => self.composer.custom = custom,
            update => self.transcript.update(update),
        }
    }

    fn open(&mut self, dialog: Dialog) {
        let mut menu = dialog.menu();
        match (std::mem::take(&mut menu.intro), &dialog) {
            (intro, _) if intro.is_empty() => {}
            (intro, Dialog::Approval(..)) => self.transcript.block(intro),
            (intro, Dialog::Menu(..)) => self.transcript.show(intro),
        }
        let listens = menu.kind != MenuKind::Consent;
        let picker = Picker::new(menu);
        self.question = Some(OpenQuestion { dialog: Some(dialog), picker, listens, quiet_since: None });
    }

    /// Records that the last frame has reached the terminal.
    pub fn drawn(&mut self, now: Instant) {
        self.question.iter_mut().for_each(|open| _ = open.quiet_since.get_or_insert(now));
    }

    /// Records that every key typed before `time` has been handled.
    pub fn quiet_until(&mut self, time: Instant) {
        let Some(open) = self.question.as_mut().filter(|open| !open.listens) else { return };
        open.listens = open.quiet_since.is_some_and(|since| time >= since + QUIET);
        // Preselect nothing while there is a draft, because a user in mid-message may press Enter without looking
        // up.
        open.picker.selected = self.composer.is_empty().then_some(0);
    }

    /// How soon the frame must be redrawn even if nothing happens.
    pub fn tick(&self) -> Option<Duration> {
        match &self.question {
            Some(open) => (!open.listens).then_some(TICK / 4),
            None => self.busy.as_ref().map(|_| TICK),
        }
    }

    pub fn key(&mut self, key: Key) {
        self.notice = None;
        let is_second = std::mem::replace(&mut self.after_ctrl_c, key == Key::Ctrl('c'));
        let after_escape = std::mem::take(&mut self.after_escape);
        match key {
            Key::Ctrl('c') if is_second => self.wants_to_leave = true,
            Key::Ctrl('c') => {
                if self.has_question() || self.busy.is_some() {
                    self.question = None;
                    self.interrupt();
                } else if !self.composer.is_empty() {
                    self.composer.take();
                }
                self.notice = Some("Press Ctrl+C again to leave".into());
            }
            Key::PasteTooLong => {
                let most = MAX_PASTE_BYTES >> 20;
                self.notice =
                    Some(format!("That paste is over {most} MiB. Save it to a file, and name it with @."));
            }
            key if self.has_question() => self.answer(key),
            Key::Escape if self.composer.dismiss() => {}
            Key::Escape if self.busy.is_some() => self.interrupt(),
            Key::Escape if self.composer.is_empty() && after_escape => {
                let message = Message { shown: "/rewind".into(), text: "/rewind".into() };
                self.backend.request(Request::Run(Command::Rewind, message));
            }
            Key::Escape if self.composer.is_empty() => {
                self.after_escape = true;
                self.notice = Some("Press Esc again to go back to an earlier message".into());
            }
            Key::Ctrl('d') if self.composer.is_empty() => self.wants_to_leave = true,
            Key::Ctrl('o') if !self.transcript.unfold() => {
                self.notice = Some("Nothing more is folded".into())
            }
            Key::Ctrl('r') => {
                let entries =
                    self.composer.history(self.backend).iter().map(|text| (one_line(text, 400), "".into()));
                let picker = Picker::new(Menu::list("Earlier messages", entries.collect()));
                self.question = Some(OpenQuestion { dialog: None, picker, listens: true, quiet_since: None });
            }
            key => {
                if self.composer.key(key, self.columns(), self.backend) {
                    self.send();
                }
            }
        }
    }

    fn interrupt(&mut self) {
        self.backend.request(Request::Interrupt);
        self.transcript.is_stopping = true;
        self.busy.iter_mut().for_each(|(label, _)| *label = "Stopping".into());
    }

    fn send(&mut self) {
        let command = match Command::parse(self.composer.editor.text(), &self.composer.custom) {
            Ok(command) => command,
            Err(mistake) => return self.notice = Some(mistake),
        };
        let shown = self.composer.take().trim_end().to_owned();
        let message = Message { text: self.composer.unfold(&shown), shown: shown.clone() };
        let request = match command {
            Some(Command::Help) => return self.transcript.show(help(true, &self.composer.custom)),
            Some(Command::Quit) => return self.wants_to_leave = true,
            Some(command) => Request::Run(command, message),
            None => Request::Say(message),
        };
        self.waiting.push(shown);
        self.busy.get_or_insert_with(|| ("Working".into(), Instant::now()));
        self.backend.request(request);
    }

    fn answer(&mut self, key: Key) {
        let columns = self.columns();
        let Some(open) = &mut self.question else { return };
        let is_typing = match key {
            _ if open.picker.menu.kind != MenuKind::Consent => false,
            Key::Char(c) if c.is_ascii_digit() || self.composer.is_empty() => {
                !open.listens || open.picker.menu.shortcut(c).is_none()
            }
            Key::Char(_) | Key::Paste(_) | Key::Backspace => true,
            _ => false,
        };
        if key != Key::Escape && (is_typing || !open.listens) {
            // These keys were meant for the prompt, which keeps them.
            (open.listens, open.quiet_since) = (false, None);
            if is_typing {
                self.composer.key(key, columns, self.backend);
            }
            return;
        }
        let reply = if key == Key::Escape { Some(Reply::Dismissed) } else { open.picker.key(&key, columns) };
        let Some(reply) = reply else { return };
        match (self.question.take().and_then(|open| open.dialog), reply) {
            (Some(mut dialog), reply) => match dialog.reply(reply) {
                Some(request) => {
                    if let Request::Decide(_, answer) = &request {
                        let (style, mark) = if answer.is_yes() { (GOOD, "✓") } else { (FAILURE, "✗") };
                        self.transcript.note(style, mark, &verdict(answer));
                        self.transcript.answered(answer);
                    }
                    self.transcript.is_stopping |= request == Request::Interrupt;
                    self.backend.request(request);
                }
                None => self.open(dialog),
            },
            (None, Reply::Chose(at)) => {
                let text = self.composer.history(self.backend).get(at).cloned();
                self.composer.editor.insert(&text.unwrap_or_default());
            }
            (None, _) => {}
        }
    }

    /// The rows under the scrollback.
    pub fn frame(&mut self, now: Instant) -> Frame {
        let viewport = self.transcript.viewport;
        if let Some(open) = &self.question {
            let escape = open.dialog.as_ref().map_or("cancels", Dialog::escape);
            let mut frame = open.picker.frame(viewport, open.listens, escape);
            if open.picker.menu.kind == MenuKind::Consent && !self.composer.is_empty() {
                let (lines, _) = self.composer.editor.view(viewport.columns.saturating_sub(9), 1);
                let draft = lines.iter().fold(Line::new(DIM, "  Draft: "), Line::then);
                frame.rows.extend(draft.restyled(|_| DIM).flow(Flow::Cut).rows(viewport.columns));
            }
            return frame;
        }
        let mut rows = self.progress(now);
        rows.push(Line::default());
        let (mut lines, (row, column)) =
            self.composer.editor.view(self.columns(), (viewport.rows / 3).max(1));
        if self.composer.is_empty() {
            let is_working = self.busy.is_some() && self.status.is_some();
            let hint =
                if is_working { "Type to steer" } else { "Ask anything · @ files · / commands · ! shell" };
            lines = Line::new(DIM, hint).flow(Flow::Cut).rows(self.columns());
        }
        let row = rows.len() + row;
        rows.extend(marked(&Line::new(ACCENT.bold(), "› "), lines));
        rows.push(Line::default());
        rows.extend(self.footer(viewport.rows.saturating_sub(rows.len() + 1).max(1)));
        let live = self.transcript.live(viewport.rows.saturating_sub(rows.len() + 1));
        Frame { cursor: Some((live.len() + row, column + 2)), rows: [live, rows].concat() }
    }

    /// What the session is doing, and what waits for it.
    fn progress(&self, now: Instant) -> Vec<Line> {
        let Some((label, since)) = &self.busy else { return Vec::new() };
        let time = now.saturating_duration_since(*since);
        let clock = match time.as_secs() {
            seconds @ ..60 => format!("{seconds}s"),
            seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
        };
        let spinner = SPINNER[(time.as_millis() / TICK.as_millis()) as usize % SPINNER.len()];
        let work = Line::new(ACCENT, &format!("{spinner} {label}"))
            .and(DIM, &format!(" · {clock} · Esc interrupts"));
        let waiting = self.waiting.iter().skip(self.waiting.len().saturating_sub(WAITING_SHOWN));
        let waiting = waiting.map(|text| Line::new(DIM, &format!("  ↳ {}", one_line(text, 400))));
        let lines = [Line::default(), work].into_iter().chain(waiting);
        lines.flat_map(|line| line.flow(Flow::Cut).rows(self.transcript.viewport.columns)).collect()
    }

    fn footer(&mut self, room: usize) -> Vec<Line> {
        let columns = self.transcript.viewport.columns;
        if let Some(notice) = &self.notice {
            return Line::new(WARNING, notice).indented(2).rows(columns);
        }
        if self.composer.suggest(self.backend) {
            let (lines, selected) = self.composer.suggestions();
            let shown = lines.iter().skip((selected + 1).saturating_sub(room)).take(room);
            return shown.flat_map(|line| line.rows(columns)).collect();
        }
        fit(self.status.as_ref().map_or_else(|| vec![Line::new(DIM, "starting")], Status::parts), columns)
    }
}

#[cfg(test)]
mod tests;
