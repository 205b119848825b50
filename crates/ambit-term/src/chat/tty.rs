//! The terminal's modes, and putting them back.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Mutex, Once, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{
    InputFlags, LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};

use crate::render::Look;

/// Brackets pastes, and has keys such as Shift+Enter told apart where the terminal can.
const MODES_ON: &str = "\x1b[?2004h\x1b[>5u";
/// Also ends whatever a frame that was cut short may have begun.
const MODES_OFF: &str = "\x1b[<u\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?2026l";

/// The settings to go back to, and the bytes that end the modes that were switched on.
static SAVED: Mutex<Option<(Termios, &str)>> = Mutex::new(None);

/// While this lives, the terminal is not as it was found.
pub(crate) struct Changed(());

impl Changed {
    /// Keys arrive one by one, unechoed.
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

    /// Lines arrive as ever, unechoed.
    pub fn silent() -> io::Result<Self> {
        Self::by("", |settings| settings.local_flags -= LocalFlags::ECHO)
    }

    fn by(undo: &'static str, change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        static HOOK: Once = Once::new();
        // A release build aborts on a panic, and so drops nothing. Any build ends with one.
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

impl Drop for Changed {
    fn drop(&mut self) {
        restore();
    }
}

/// Puts the terminal back, from any thread. It does not wait long for one that takes no output.
pub(crate) fn restore() {
    let Some((settings, undo)) = SAVED.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
    // If these fail, the terminal is gone.
    let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &settings);
    if is_writable(PollTimeout::from(500u16)) {
        let _ = write(undo);
    }
}

fn is_writable(patience: PollTimeout) -> bool {
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::POLLOUT)], patience) != Ok(0)
}

/// Writes to standard output without its lock, which a thread that is stuck may hold.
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
pub(crate) fn look(color: bool) -> Option<Look> {
    let (rows, columns) = ambit_sandbox_common::sys::terminal_size(io::stdout()).ok()?;
    let or = |size: u16, usual| if size == 0 { usual } else { usize::from(size) };
    Some(Look { columns: or(columns, 80), rows: or(rows, 24), color })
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
            std::mem::forget(Changed::raw().unwrap());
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
