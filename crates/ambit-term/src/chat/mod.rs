//! A conversation at the keyboard.

pub(crate) mod command;
mod dialog;
pub(crate) mod inbox;
mod inline;
pub(crate) mod link;
mod plain;
pub(crate) mod status;
mod transcript;
mod tty;
mod view;

use std::io::{self, IsTerminal};
use std::time::Instant;

use self::inbox::{Inbox, PATIENCE};
use self::link::{Backend, Request};
use self::transcript::Transcript;
use crate::render::Look;
use crate::render::line::Line;

/// The width that is assumed of a pipe, whose reader can wrap lines for itself.
const UNWRAPPED: usize = 10_000;

/// How the conversation is held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// On a terminal, under its scrollback.
    Inline,
    /// A line at a time, with a person typing.
    Lines,
    /// A line at a time from a pipe or a file, with nobody to ask.
    Script,
}

impl Mode {
    /// The best that standard input and output allow.
    pub fn detect() -> Self {
        let can_redraw =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        match (io::stdin().is_terminal(), can_redraw) {
            (true, true) => Self::Inline,
            (true, false) => Self::Lines,
            (false, _) => Self::Script,
        }
    }
}

/// Holds the conversation until the person leaves or the session ends. Returns the signal that ended it.
pub fn run(mode: Mode, color: bool, backend: &dyn Backend, mut inbox: Inbox) -> io::Result<Option<i32>> {
    let look = tty::look(color).unwrap_or(Look { columns: UNWRAPPED, rows: 24, color });
    let mut transcript = Transcript::new(look, mode == Mode::Inline);
    let left = match mode {
        Mode::Inline => inline::converse(&mut transcript, backend, &mut inbox),
        _ => plain::converse(&mut transcript, mode, backend, &mut inbox),
    };
    // The terminal is as it was found. The session has yet to stop its turn and say its last words.
    backend.request(Request::Quit);
    let (deadline, mut printed) = (Instant::now() + PATIENCE, Ok(()));
    loop {
        inbox.updates().into_iter().for_each(|update| transcript.update(update));
        printed = printed.and_then(|()| print(transcript.settle(), transcript.look));
        let time = deadline.saturating_duration_since(Instant::now());
        if inbox.has_ended || time.is_zero() {
            return left;
        }
        inbox.wait(false, Some(time))?;
    }
}

fn print(lines: Vec<Line>, look: Look) -> io::Result<()> {
    let rows = lines.into_iter().flat_map(|line| line.settled(look.columns));
    tty::write(&rows.map(|row| row.paint(look.color) + "\n").collect::<String>())
}
