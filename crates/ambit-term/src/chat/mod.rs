//! The interactive conversation.

pub(crate) mod command;
mod composer;
mod dialog;
pub(crate) mod inbox;
mod inline;
pub(crate) mod link;
mod plain;
pub(crate) mod status;
mod transcript;
pub(crate) mod tty;
mod view;

use std::io::{self, IsTerminal};
use std::time::Instant;

use self::inbox::{Inbox, SHUTDOWN_TIMEOUT};
use self::link::{Backend, Request};
use self::transcript::Transcript;
use crate::render::Viewport;
use crate::render::line::Line;

/// The width that is assumed for a pipe. It is large because the reader can wrap lines itself.
const UNWRAPPED: usize = 10_000;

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
    /// The richest mode that standard input and output support.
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

/// The signal that ended a conversation, if one did.
type Ended = io::Result<Option<i32>>;

/// Runs the conversation until the user leaves or the session ends.
pub fn run(mode: Mode, color: bool, backend: &dyn Backend, mut inbox: Inbox) -> Ended {
    let viewport = tty::viewport(color).unwrap_or(Viewport { columns: UNWRAPPED, rows: 24, color });
    let mut transcript = Transcript::new(viewport, mode == Mode::Inline);
    let left = match mode {
        Mode::Inline => inline::converse(&mut transcript, backend, &mut inbox),
        _ => plain::converse(&mut transcript, mode, backend, &mut inbox),
    };
    // The terminal has been restored. Keep printing while the session stops its turn and sends its last updates.
    backend.request(Request::Quit);
    let (deadline, mut printed) = (Instant::now() + SHUTDOWN_TIMEOUT, Ok(()));
    loop {
        inbox.updates().into_iter().for_each(|update| transcript.update(update));
        printed = printed.and_then(|()| print(transcript.settle(), transcript.viewport));
        let time = deadline.saturating_duration_since(Instant::now());
        if inbox.has_ended || time.is_zero() {
            return left;
        }
        inbox.wait(false, Some(time))?;
    }
}

fn print(lines: Vec<Line>, viewport: Viewport) -> io::Result<()> {
    let rows = lines.into_iter().flat_map(|line| line.settled(viewport.columns));
    tty::write(&rows.map(|row| row.paint(viewport.color) + "\n").collect::<String>())
}
