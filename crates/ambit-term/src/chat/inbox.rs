//! One place to wait for keys, signals and updates.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use ambit_log::OrLog;
use ambit_sandbox_common::sys::wait_readable;
use nix::errno::Errno;
use signal_hook::consts::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::link::Update;
use super::tty;

/// How long the session may take to shut down. Exiting without it is safe: the sandbox dies with the process, and
/// the journal is always up to date.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// The session blocks when it is this many updates ahead of the screen.
const BACKLOG: usize = 1024;
const ENDING: [i32; 6] = [SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2];

/// The session's end of the channel to the screen.
#[derive(Clone)]
pub struct ScreenSender {
    /// `None` marks the end.
    updates: SyncSender<Option<Update>>,
    bell: Arc<UnixStream>,
}

/// The screen's end.
pub struct Inbox {
    updates: Receiver<Option<Update>>,
    signals: Receiver<i32>,
    bell: UnixStream,
    pub(crate) has_ended: bool,
}

/// Whether a signal ends the process in every mode.
pub(crate) fn ends(signal: i32) -> bool {
    ENDING.contains(&signal)
}

/// Wakes the screen's thread.
fn ring(mut bell: &UnixStream) {
    // A failure needs no log: either the socket is full, so a wake-up is pending, or the screen has gone.
    let _ = bell.write(&[0]);
}

/// Creates both ends, and starts sending signals to the inbox. `exit` ends the process if the screen does not act
/// on a terminating signal in time.
pub fn channel(exit: fn(u8) -> !) -> io::Result<(ScreenSender, Inbox)> {
    let (bell, listener) = UnixStream::pair()?;
    bell.set_nonblocking(true)?;
    listener.set_nonblocking(true)?;
    let ((updates, received), (forward, signals)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
    let sender = ScreenSender { updates, bell: Arc::new(bell) };
    let bell = Arc::clone(&sender.bell);
    let mut caught = Signals::new(ENDING.iter().chain(&[SIGINT, SIGWINCH, SIGCONT]))?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in &mut caught {
            forward.send(signal).or_log("pass a signal to the screen");
            ring(&bell);
            // The screen's thread may be blocked writing to a terminal that is not reading, so exit from here.
            if ends(signal) {
                std::thread::sleep(SHUTDOWN_TIMEOUT + Duration::from_secs(1));
                tty::restore();
                exit(128 + signal as u8);
            }
        }
    })?;
    Ok((sender, Inbox { updates: received, signals, bell: listener, has_ended: false }))
}

impl ScreenSender {
    /// Sends an update. Returns false if the screen has gone.
    pub fn send(&self, update: Update) -> bool {
        // A command's live output is only a preview, so drop it rather than block the command.
        let is_open = match update {
            Update::Output(_) => {
                !matches!(self.updates.try_send(Some(update)), Err(mpsc::TrySendError::Disconnected(_)))
            }
            update => self.updates.send(Some(update)).is_ok(),
        };
        ring(&self.bell);
        is_open
    }

    pub fn end(self) {
        self.updates.send(None).or_log("tell the screen that the session has ended");
        ring(&self.bell);
    }
}

impl Inbox {
    /// Waits for an update, a signal or, if `reads` is set, input. Returns any input, which is empty at end of
    /// file.
    pub(crate) fn wait(&mut self, reads: bool, timeout: Option<Duration>) -> io::Result<Option<Vec<u8>>> {
        let stdin = io::stdin();
        let ready = wait_readable(&[self.bell.as_fd(), stdin.as_fd()][..1 + usize::from(reads)], timeout)?;
        let mut buffer = [0; 16 << 10];
        // Clear the pending wake-ups. There may be none, so an error is expected.
        let _ = self.bell.read(&mut buffer);
        if ready.get(1) != Some(&true) {
            return Ok(None);
        }
        // Bypass `Stdin`, because `poll` cannot see the bytes in its buffer.
        match nix::unistd::read(&stdin, &mut buffer) {
            Err(Errno::EINTR | Errno::EAGAIN) => Ok(None),
            read => Ok(Some(buffer[..read.unwrap_or(0)].to_vec())),
        }
    }

    pub(crate) fn signals(&self) -> Vec<i32> {
        self.signals.try_iter().collect()
    }

    /// The updates that have arrived. Each has rung the bell, so any that are left over will wake the next wait.
    pub(crate) fn updates(&mut self) -> Vec<Update> {
        let all: Vec<_> = self.updates.try_iter().take(2 * BACKLOG).collect();
        self.has_ended |= all.iter().any(Option::is_none);
        all.into_iter().flatten().collect()
    }
}
