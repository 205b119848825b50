//! The conversation a line at a time, with no escape sequences, for a dumb terminal or a pipe.

use std::io;

use ambit_protocol::{Answer, Event};
use nix::sys::termios::{FlushArg, tcflush};
use signal_hook::consts::{SIGCONT, SIGINT, SIGWINCH};

use super::command::{Command, CustomName, help};
use super::dialog::{Dialog, DialogStep};
use super::inbox::Inbox;
use super::link::{Backend, Message, Request, Update};
use super::status::Status;
use super::transcript::Transcript;
use super::tty::{self, ModeGuard};
use super::{Ended, Mode, print};
use crate::input::keys::MAX_PASTE_BYTES;
use crate::input::menu::{MenuKind, Reply};
use crate::render::line::{Line, fit};
use crate::render::style::{PLAIN, WARNING};

struct Plain<'a> {
    transcript: &'a mut Transcript,
    backend: &'a dyn Backend,
    has_user: bool,
    status: Status,
    custom: Vec<CustomName>,
    question: Option<Dialog>,
    silence: Option<ModeGuard>,
    is_idle: bool,
    /// Whether to print a prompt once all else is printed.
    owes_prompt: bool,
    after_ctrl_c: bool,
    unread: Unread,
    /// The lines so far of a message whose lines end in a backslash.
    draft: String,
}

/// Input that has been read and not used.
#[derive(Default)]
struct Unread {
    bytes: Vec<u8>,
    /// How much of it is known to hold no line end.
    searched: usize,
}

pub(super) fn converse(
    transcript: &mut Transcript,
    mode: Mode,
    backend: &dyn Backend,
    inbox: &mut Inbox,
) -> Ended {
    let has_user = mode == Mode::Lines;
    let mut plain = Plain {
        transcript,
        backend,
        has_user,
        status: Status::default(),
        custom: Vec::new(),
        question: None,
        silence: None,
        is_idle: false,
        owes_prompt: false,
        after_ctrl_c: false,
        unread: Unread::default(),
        draft: String::new(),
    };
    let mut has_input = true;
    loop {
        inbox.updates().into_iter().try_for_each(|update| plain.update(update))?;
        while let Some(line) = plain.next_line(has_input) {
            if !plain.take(&line)? {
                return Ok(None);
            }
        }
        plain.flush()?;
        if inbox.has_ended || (!has_input && (plain.is_idle || plain.question.is_some())) {
            return Ok(None);
        }
        match inbox.wait(has_input && plain.listens(), None)? {
            Some(bytes) if plain.draft.len() + plain.unread.bytes.len() + bytes.len() > MAX_PASTE_BYTES => {
                let most = MAX_PASTE_BYTES >> 20;
                let message = format!("a line of input is over {most} MiB; save it to a file, and name that");
                return Err(io::Error::other(message));
            }
            Some(bytes) => {
                has_input = !bytes.is_empty();
                plain.unread.bytes.extend(bytes);
            }
            None => {}
        }
        for signal in inbox.signals() {
            match signal {
                SIGWINCH | SIGCONT => {}
                SIGINT if has_user && !plain.after_ctrl_c => plain.interrupt(),
                SIGINT if has_user => return Ok(None),
                _ => return Ok(Some(signal)),
            }
        }
    }
}

impl Plain<'_> {
    /// Whether to read input now. A user's line steers a running turn, but a script's line waits for a turn of its
    /// own.
    fn listens(&self) -> bool {
        self.has_user || self.is_idle
    }

    fn next_line(&mut self, has_input: bool) -> Option<String> {
        let listens = self.listens();
        let Unread { bytes, searched } = &mut self.unread;
        let end = bytes[*searched..].iter().position(|byte| *byte == b'\n').map(|at| *searched + at + 1);
        *searched = end.map_or(bytes.len(), |_| 0);
        let end = end.or((!has_input && !bytes.is_empty()).then_some(bytes.len())).filter(|_| listens)?;
        *searched = 0;
        let line = String::from_utf8_lossy(&bytes.drain(..end).collect::<Vec<_>>()).into_owned();
        Some(line.trim_start_matches('\u{feff}').trim_end().to_owned())
    }

    fn update(&mut self, update: Update) -> io::Result<()> {
        match update {
            Update::Idle => {
                (self.is_idle, self.owes_prompt, self.question, self.silence) = (true, true, None, None)
            }
            Update::Busy(_) => self.is_idle = false,
            Update::Approve(id, question) => self.open(Dialog::Approval(id, question, DialogStep::Choose))?,
            Update::Ask(id, menu) => self.open(Dialog::Menu(id, menu))?,
            Update::Commands(custom) => self.custom = custom,
            // The terminal has echoed it.
            Update::Taken(_) if self.has_user => {}
            update => {
                match &update {
                    Update::Status(status) => self.status = status.clone(),
                    Update::Event(Event::TurnCompleted { .. } | Event::TurnFailed { .. }) => {
                        self.question = None
                    }
                    _ => {}
                }
                self.transcript.update(update);
            }
        }
        Ok(())
    }

    fn open(&mut self, dialog: Dialog) -> io::Result<()> {
        let menu = dialog.menu();
        let numbered = |(at, (choice, note)): (usize, &(String, String))| {
            Line::new(PLAIN, format!("{}. {choice}  {note}", at + 1).trim_end())
        };
        let title =
            [Line::new(PLAIN, &menu.title)].into_iter().chain(menu.choices.iter().enumerate().map(numbered));
        self.transcript.block(menu.intro.iter().cloned().chain(title).collect());
        if !self.has_user {
            self.transcript.warn("Input is not a terminal, so nobody can answer. That counts as no.");
            self.backend.request(match dialog {
                Dialog::Approval(id, ..) => Request::Decide(id, Answer::No(String::new())),
                Dialog::Menu(id, _) => Request::Reply(id, Reply::Dismissed),
            });
            return Ok(());
        }
        self.silence = (menu.kind == MenuKind::Secret).then(ModeGuard::silent).transpose()?;
        print(self.transcript.settle(), self.transcript.viewport)?;
        if dialog.rings() && !dialog.is_under_way() {
            tty::ring()?;
        }
        // Discard type-ahead, which must never answer a question.
        tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
        (self.unread, self.question, self.owes_prompt) = (Default::default(), Some(dialog), true);
        Ok(())
    }

    /// Handles a line of input. Returns false if the user wants to leave.
    fn take(&mut self, line: &str) -> io::Result<bool> {
        (self.after_ctrl_c, self.owes_prompt, self.silence) = (false, true, None);
        if let Some(mut dialog) = self.question.take() {
            let menu = dialog.menu();
            let number = line.trim().parse().ok().filter(|number| (1..=menu.choices.len()).contains(number));
            let word = ["y", "yes", "n", "no"].contains(&line).then(|| menu.shortcut(line.chars().next()?));
            let reply = match number.map(|number: usize| number - 1).or(word.flatten()) {
                _ if menu.choices.is_empty() => Reply::Typed(line.trim().into()),
                Some(at) => Reply::Chose(at),
                None if menu.kind == MenuKind::List && line.is_empty() => Reply::Dismissed,
                None => {
                    self.transcript.warn("Answer with one of the numbers, or press Ctrl+C.");
                    self.question = Some(dialog);
                    return Ok(true);
                }
            };
            match dialog.reply(reply) {
                Some(request) => self.backend.request(request),
                None => self.open(dialog)?,
            }
            return Ok(true);
        }
        if let Some(start) = line.strip_suffix('\\') {
            self.draft.extend([start, "\n"]);
            self.owes_prompt = false;
            return Ok(true);
        }
        let text = std::mem::take(&mut self.draft) + line;
        match Command::parse(&text, &self.custom) {
            _ if text.trim().is_empty() => {}
            Err(mistake) => self.transcript.warn(&mistake),
            Ok(Some(Command::Help)) => self.transcript.show(help(false, &self.custom)),
            Ok(Some(Command::Quit)) => return Ok(false),
            Ok(command) => {
                self.is_idle = false;
                let message = Message { shown: text.clone(), text };
                self.backend.request(match command {
                    Some(command) => Request::Run(command, message),
                    None => Request::Say(message),
                });
            }
        }
        Ok(true)
    }

    fn interrupt(&mut self) {
        (self.after_ctrl_c, self.owes_prompt, self.question, self.silence) = (true, true, None, None);
        self.draft.clear();
        self.backend.request(Request::Interrupt);
        self.transcript.is_stopping = true;
        self.transcript.block(vec![Line::new(WARNING, "Press Ctrl+C again to leave")]);
    }

    fn flush(&mut self) -> io::Result<()> {
        let viewport = self.transcript.viewport;
        print(self.transcript.settle(), viewport)?;
        let awaits_line = self.has_user && (self.is_idle || self.question.is_some());
        if !awaits_line || !std::mem::take(&mut self.owes_prompt) {
            return Ok(());
        }
        if self.question.is_none() {
            print([vec![Line::default()], fit(self.status.parts(), viewport.columns)].concat(), viewport)?;
        }
        tty::write(if self.question.is_some() { "? " } else { "> " })
    }
}
