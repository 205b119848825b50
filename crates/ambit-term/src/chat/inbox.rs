//! One place to wait for keys, signals and updates.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use ambit_sandbox_common::sys::wait_readable;
use nix::errno::Errno;
use signal_hook::consts::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::link::Update;
use super::tty;

/// How long the session may take to end in good order. Ending without it is as safe as a crash: the sandbox
/// dies with the process, and the journal is never behind.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// The session waits when it is this many updates ahead of the screen.
const BACKLOG: usize = 1024;
const ENDING: [i32; 6] = [SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGUSR1, SIGUSR2];

/// The session's end of the way to the screen.
#[derive(Clone)]
pub struct Sender {
    /// `None` is the last.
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

/// Whether a signal ends the process in any mode.
pub(crate) fn ends(signal: i32) -> bool {
    ENDING.contains(&signal)
}

fn ring(mut bell: &UnixStream) {
    // If the socket is full, it has been rung already.
    let _ = bell.write(&[0]);
}

/// Makes both ends. From now on, signals go to the inbox. `exit` ends the process if one is not obeyed in time.
pub fn channel(exit: fn(u8) -> !) -> io::Result<(Sender, Inbox)> {
    let (bell, listener) = UnixStream::pair()?;
    bell.set_nonblocking(true)?;
    listener.set_nonblocking(true)?;
    let ((updates, received), (forward, signals)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
    let sender = Sender { updates, bell: Arc::new(bell) };
    let bell = Arc::clone(&sender.bell);
    let mut caught = Signals::new(ENDING.iter().chain(&[SIGINT, SIGWINCH, SIGCONT]))?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in &mut caught {
            let _ = forward.send(signal);
            ring(&bell);
            // The screen's own thread may be stuck writing to a terminal that takes nothing.
            if ends(signal) {
                std::thread::sleep(PATIENCE + Duration::from_secs(1));
                tty::restore();
                exit(128 + signal as u8);
            }
        }
    })?;
    Ok((sender, Inbox { updates: received, signals, bell: listener, has_ended: false }))
}

impl Sender {
    /// Sends an update. Returns false if the screen has gone.
    pub fn send(&self, update: Update) -> bool {
        // A command's output is only a preview, and must not hold the command up.
        let is_open = match update {
            Update::Output(_) => {
                !matches!(self.updates.try_send(Some(update)), Err(mpsc::TrySendError::Disconnected(_)))
            }
            update => self.updates.send(Some(update)).is_ok(),
        };
        ring(&self.bell);
        is_open
    }

    /// Says that the session is over.
    pub fn end(self) {
        let _ = self.updates.send(None);
        ring(&self.bell);
    }
}

impl Inbox {
    /// Waits for anything to happen. If it `reads`, returns any input, which is empty at its end.
    pub(crate) fn wait(&mut self, reads: bool, timeout: Option<Duration>) -> io::Result<Option<Vec<u8>>> {
        let stdin = io::stdin();
        let ready = wait_readable(&[self.bell.as_fd(), stdin.as_fd()][..1 + usize::from(reads)], timeout)?;
        let mut buffer = [0; 16 << 10];
        let _ = self.bell.read(&mut buffer);
        if ready.get(1) != Some(&true) {
            return Ok(None);
        }
        // Not through `Stdin`, whose buffer `poll` cannot see.
        match nix::unistd::read(&stdin, &mut buffer) {
            Err(Errno::EINTR | Errno::EAGAIN) => Ok(None),
            read => Ok(Some(buffer[..read.unwrap_or(0)].to_vec())),
        }
    }

    pub(crate) fn signals(&self) -> Vec<i32> {
        self.signals.try_iter().collect()
    }

    /// The updates that have come. Each has rung the bell, so any that are left will wake the next wait.
    pub(crate) fn updates(&mut self) -> Vec<Update> {
        let all: Vec<_> = self.updates.try_iter().take(2 * BACKLOG).collect();
        self.has_ended |= all.iter().any(Option::is_none);
        all.into_iter().flatten().collect()
    }
}
