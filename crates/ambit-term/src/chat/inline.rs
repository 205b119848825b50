//! The event loop of the inline screen: wait, handle keys and updates, and draw.

use std::io;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGTSTP, SIGWINCH};

use super::inbox::Inbox;
use super::link::Backend;
use super::transcript::Transcript;
use super::tty::{self, ModeGuard};
use super::view::ChatView;
use crate::input::keys::{Key, KeyDecoder};
use crate::render::screen::{Frame, Screen};

/// The shortest time between frames while text streams. A key press is drawn at once.
const FRAME: Duration = Duration::from_millis(16);

struct Inline<'a> {
    view: ChatView<'a>,
    screen: Screen,
    raw: Option<ModeGuard>,
    /// When the terminal was last taken back from the shell or an editor.
    resumed: Option<Instant>,
    backend: &'a dyn Backend,
}

pub(super) fn converse(
    transcript: &mut Transcript,
    backend: &dyn Backend,
    inbox: &mut Inbox,
) -> super::Ended {
    let (view, raw) = (ChatView::new(transcript, backend), Some(ModeGuard::raw()?));
    let mut inline = Inline { view, screen: Screen::default(), raw, resumed: None, backend };
    let signal = inline.take_all(inbox)?;
    // This fails after a hang-up, and the caller must still get the signal.
    inline.clear().or_log("clear the prompt");
    Ok(signal)
}

impl Inline<'_> {
    fn take_all(&mut self, inbox: &mut Inbox) -> super::Ended {
        let mut decoder = KeyDecoder::default();
        // The terminal turned Enter into a line feed in whatever was typed before raw mode, so turn it back.
        let mut input = inbox.wait(true, Some(Duration::ZERO))?;
        input.iter_mut().flatten().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b'\r');
        let (mut last_input, mut next_frame) = (Instant::now(), Instant::now());
        let mut waited_from = last_input;
        loop {
            let keys = match input {
                Some(bytes) if bytes.is_empty() => return Ok(Some(SIGHUP)),
                Some(bytes) => {
                    last_input = Instant::now();
                    decoder.feed(&bytes)
                }
                None if decoder.timeout().is_some_and(|time| waited_from >= last_input + time) => {
                    decoder.time_out().into_iter().collect()
                }
                None => {
                    if decoder.timeout().is_none() {
                        self.view.quiet_until(waited_from);
                    }
                    Vec::new()
                }
            };
            let is_keystroke = (1..=16).contains(&keys.len());
            keys.into_iter().try_for_each(|key| self.key(key, inbox))?;
            for signal in inbox.signals() {
                match signal {
                    SIGWINCH => {}
                    // Another thread can handle the signal that ended Ctrl+Z, after this one has begun to draw again.
                    SIGCONT
                        if self.resumed.take().is_some_and(|at| at.elapsed() < Duration::from_secs(2)) => {}
                    // The shell may have changed the terminal while the process was stopped, so set it up again.
                    SIGCONT => {
                        self.raw = None;
                        (self.raw, self.screen) = (Some(ModeGuard::raw()?), Screen::default());
                    }
                    _ => return Ok(Some(signal)),
                }
            }
            let now = Instant::now();
            inbox.updates().into_iter().for_each(|update| self.view.update(update, now));
            if inbox.has_ended || self.view.wants_to_leave {
                return Ok(None);
            }
            let mut timeout = next_frame.checked_duration_since(now).filter(|_| !is_keystroke);
            if timeout.is_none() {
                self.redraw(now)?;
                // Draw less often if drawing is slow, so that input is still handled.
                next_frame = Instant::now() + FRAME.max(2 * now.elapsed());
                timeout = self.view.tick();
            }
            waited_from = Instant::now();
            let rest =
                decoder.timeout().map(|time| (last_input + time).saturating_duration_since(waited_from));
            // `poll` counts whole milliseconds.
            let timeout = timeout.into_iter().chain(rest).min().map(|time| time + Duration::from_millis(1));
            input = inbox.wait(true, timeout)?;
        }
    }

    fn key(&mut self, key: Key, inbox: &Inbox) -> io::Result<()> {
        match key {
            _ if self.view.wants_to_leave => {}
            Key::Ctrl('l') => {
                tty::write("\x1b[H\x1b[2J")?;
                self.screen = Screen::default();
            }
            Key::Ctrl('z') => self.suspend(inbox, || signal_hook::low_level::raise(SIGTSTP))??,
            Key::Ctrl('g') if !self.view.has_question() => {
                let (backend, composer) = (self.backend, &self.view.composer);
                let draft = composer.unfold(composer.editor.text());
                match self.suspend(inbox, || backend.edit(&draft))? {
                    Ok(text) => _ = self.view.composer.editor.set(text),
                    Err(problem) => self.view.notice = Some(problem),
                }
            }
            key => self.view.key(key),
        }
        Ok(())
    }

    /// Gives the terminal to another program while `work` runs.
    fn suspend<T>(&mut self, inbox: &Inbox, work: impl FnOnce() -> T) -> io::Result<T> {
        self.clear()?;
        self.raw = None;
        let done = work();
        // Discard any Ctrl+C from that time, because it was meant for the other program.
        self.view.wants_to_leave = inbox.signals().into_iter().any(super::inbox::ends);
        (self.raw, self.screen) = (Some(ModeGuard::raw()?), Screen::default());
        self.resumed = Some(Instant::now());
        Ok(done)
    }

    fn redraw(&mut self, now: Instant) -> io::Result<()> {
        let viewport = &mut self.view.transcript.viewport;
        *viewport = tty::viewport(viewport.color).unwrap_or(*viewport);
        let settled = self.view.transcript.settle();
        let frame = self.view.frame(now);
        tty::call_attention(self.view.needs_attention())?;
        tty::write(&self.screen.draw(settled, frame, self.view.transcript.viewport))?;
        self.view.drawn(Instant::now());
        Ok(())
    }

    /// Takes the live rows off the screen, and leaves the cursor where they began.
    fn clear(&mut self) -> io::Result<()> {
        let transcript = &mut self.view.transcript;
        tty::write(&self.screen.draw(transcript.settle(), Frame::default(), transcript.viewport))
    }
}
