//! Changes the terminal's modes, and restores them.
//!
//! This does not use `crossterm`, whose raw mode also turns off output processing, and which has no mode that only
//! turns off echo.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use ambit_log::OrLog;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{
    InputFlags, LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};

use crate::render::Viewport;

/// Turns on bracketed paste and the kitty keyboard protocol, which distinguishes keys such as Shift+Enter.
const MODES_ON: &str = "\x1b[?2004h\x1b[>5u";
/// Turns those off, and resets the modes that an interrupted frame may have left on.
const MODES_OFF: &str = "\x1b[<u\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?2026l";

/// Saves the window's title on the terminal's stack, and sets another.
const TITLE_ON: &str = "\x1b[22;2t\x1b]2;ambit is waiting for you\x1b\\";
/// Clears the title first, for terminals that have no stack to restore it from.
const TITLE_OFF: &str = "\x1b]2;\x1b\\\x1b[23;2t";

static HAS_TITLE: AtomicBool = AtomicBool::new(false);

/// The settings to go back to, and the bytes that end the modes that were switched on.
static SAVED: Mutex<Option<(Termios, &str)>> = Mutex::new(None);

/// A guard that restores the terminal when it is dropped.
pub(crate) struct ModeGuard(());

impl ModeGuard {
    /// Raw mode: keys arrive one by one, without echo.
    pub fn raw() -> io::Result<Self> {
        let changed = Self::by(MODES_OFF, |settings| {
            settings.local_flags -=
                LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG | LocalFlags::IEXTEN;
            settings.input_flags -=
                InputFlags::ICRNL | InputFlags::INLCR | InputFlags::IXON | InputFlags::ISTRIP;
            settings.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
            settings.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
        })?;
        write(MODES_ON).map(|()| changed)
    }

    /// Line mode without echo, for secrets.
    pub fn silent() -> io::Result<Self> {
        Self::by("", |settings| settings.local_flags -= LocalFlags::ECHO)
    }

    fn by(undo: &'static str, change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        static HOOK: Once = Once::new();
        // A release build aborts on panic without running `Drop`, so restore the terminal in a hook. The hook
        // exits, so that a panic on any thread ends a debug build too.
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
                std::process::exit(101)
            }));
        });
        let mut settings = tcgetattr(io::stdin())?;
        SAVED.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert((settings.clone(), undo));
        change(&mut settings);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &settings)?;
        Ok(Self(()))
    }
}

impl Drop for ModeGuard {
    fn drop(&mut self) {
        restore();
    }
}

/// Restores the terminal, from any thread. It waits only briefly for a terminal that is not reading.
pub(crate) fn restore() {
    let Some((settings, undo)) = SAVED.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
    tcsetattr(io::stdin(), SetArg::TCSANOW, &settings).or_log("restore the terminal's settings");
    if is_writable(PollTimeout::from(500u16)) {
        call_attention(false).and_then(|()| write(undo)).or_log("restore the terminal's modes");
    }
}

/// Rings the bell and sets the title when a question begins to wait, and restores the title when it no longer does.
pub(crate) fn call_attention(waits: bool) -> io::Result<()> {
    match (HAS_TITLE.swap(waits, Ordering::Relaxed), waits) {
        (false, true) => write(TITLE_ON).and_then(|()| ring()),
        (true, false) => write(TITLE_OFF),
        _ => Ok(()),
    }
}

pub(crate) fn ring() -> io::Result<()> {
    if io::stdout().is_terminal() { write("\x07") } else { Ok(()) }
}

fn is_writable(timeout: PollTimeout) -> bool {
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::POLLOUT)], timeout) != Ok(0)
}

/// Writes to standard output without taking its lock, which a blocked thread may hold.
pub(crate) fn write(text: &str) -> io::Result<()> {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        match nix::unistd::write(io::stdout(), rest) {
            Ok(written) => rest = &rest[written..],
            Err(Errno::EINTR | Errno::EAGAIN) => _ = is_writable(PollTimeout::NONE),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The terminal's size, if standard output is one and knows it.
pub(crate) fn viewport(color: bool) -> Option<Viewport> {
    let (rows, columns) = ambit_sandbox_common::sys::terminal_size(io::stdout()).ok()?;
    let or = |size: u16, usual| if size == 0 { usual } else { usize::from(size) };
    Some(Viewport { columns: or(columns, 80), rows: or(rows, 24), color })
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Read;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_panic_on_another_thread_restores_the_terminal() {
        if std::env::var_os("AMBIT_TEST_PANIC").is_some() {
            // As after an abort, it is never dropped.
            std::mem::forget(ModeGuard::raw().unwrap());
            let _ = std::thread::spawn(|| panic!("on purpose")).join();
            return;
        }
        let pair = nix::pty::openpty(None, None).unwrap();
        let found = tcgetattr(&pair.slave).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("a_panic_on_another_thread").env("AMBIT_TEST_PANIC", "1");
        let status =
            command.stdin(pair.slave.try_clone().unwrap()).stdout(pair.slave.try_clone().unwrap()).status();
        assert_eq!((status.unwrap().code(), tcgetattr(&pair.slave).unwrap()), (Some(101), found));
        drop((command, pair.slave));
        let mut written = Vec::new();
        // It ends with an error, once the other side is closed.
        let _ = File::from(pair.master).read_to_end(&mut written);
        assert!(written.ends_with([MODES_ON, MODES_OFF].concat().as_bytes()));
    }
}
