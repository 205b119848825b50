//! The standard streams of `ambit run`, which the command inherits where possible, and which are relayed otherwise.
//!
//! At a terminal the command gets one of its own, so that nothing in the sandbox keeps a hold on the
//! user's. Errors that go to a file or a pipe pass through here, so that a refusal can be explained.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use ambit_log::OrLog;
use ambit_protocol::lock;
use ambit_sandbox::{Child, Stdio, resize_terminal, terminal_size};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};

/// How much of the latest output is kept to explain a failure.
const TAIL_BYTES: usize = 32 << 10;

pub struct Streams {
    pipes: Vec<(PipeReader, File)>,
    limit: Option<u64>,
}

fn copy_of(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

impl Streams {
    /// With a `limit` on bytes of output, all of it is relayed and counted.
    pub fn new(limit: Option<u64>) -> io::Result<(Self, Stdio)> {
        let (input, output, errors) = (copy_of(io::stdin())?, copy_of(io::stdout())?, copy_of(io::stderr())?);
        let id = |file: &File| file.metadata().map(|meta| (meta.dev(), meta.ino()));
        let together = id(&output)? == id(&errors)?;
        let mut streams = Self { pipes: Vec::new(), limit };
        let mut pass = |file: File, watched: bool| -> io::Result<OwnedFd> {
            if limit.is_none() && (!watched || file.is_terminal()) {
                return Ok(file.into());
            }
            let (reader, writer) = io::pipe()?;
            streams.pipes.push((reader, file));
            Ok(writer.into())
        };
        let stdio = if output.is_terminal() && tcgetpgrp(&input).is_ok_and(|group| group == getpgrp()) {
            let (rows, columns) = terminal_size(&output)?;
            match together {
                true => Stdio::Terminal { rows, columns },
                false => Stdio::TerminalAndErrors { rows, columns, errors: pass(errors, true)? },
            }
        } else {
            // Two streams into one file share a pipe, which keeps their order.
            let errors = pass(errors, true)?;
            let output = if together { errors.try_clone()? } else { pass(output, false)? };
            Stdio::Files([input.into(), output, errors])
        };
        Ok((streams, stdio))
    }

    /// Starts the threads that copy. `terminal` is the master side of the command's pseudo-terminal.
    pub fn relay(self, terminal: Option<OwnedFd>, child: &Arc<Child>) -> io::Result<Relay> {
        let seen =
            Arc::new(Mutex::new(OutputTail { tail: VecDeque::new(), room: self.limit, overflowed: false }));
        let mut outputs: Vec<(File, File)> =
            self.pipes.into_iter().map(|(from, to)| (OwnedFd::from(from).into(), to)).collect();
        let mut relay = Relay { terminal: None, copiers: Mutex::default(), seen };
        if let Some(master) = terminal.map(File::from) {
            let (keyboard, typed_into) = (copy_of(io::stdin())?, master.try_clone()?);
            outputs.push((master.try_clone()?, copy_of(io::stdout())?));
            relay.terminal = Some(Terminal { master, saved: tcgetattr(io::stdin())?.into() });
            relay.terminal.iter().for_each(Terminal::make_raw);
            thread::Builder::new().spawn(move || copy_keys(keyboard, typed_into))?;
        }
        for (from, to) in outputs {
            let (seen, child) = (relay.seen.clone(), child.clone());
            lock(&relay.copiers)
                .push(thread::Builder::new().spawn(move || copy_output(from, to, &seen, &child))?);
        }
        Ok(relay)
    }
}

struct OutputTail {
    tail: VecDeque<u8>,
    /// How many more bytes the limit allows.
    room: Option<u64>,
    overflowed: bool,
}

struct Terminal {
    master: File,
    /// The settings of the user's terminal.
    saved: Mutex<Termios>,
}

impl Terminal {
    fn make_raw(&self) {
        let mut raw = lock(&self.saved).clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw).or_log("put the terminal in raw mode");
    }

    fn restore(&self) {
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &lock(&self.saved)).or_log("restore the terminal");
    }
}

pub struct Relay {
    terminal: Option<Terminal>,
    copiers: Mutex<Vec<JoinHandle<()>>>,
    seen: Arc<Mutex<OutputTail>>,
}

impl Relay {
    /// Gives the command's terminal the size of the user's. Returns whether it has one.
    pub fn resize(&self) -> bool {
        let resize = |terminal: &Terminal| resize_terminal(&terminal.master, terminal_size(io::stdout())?);
        self.terminal.as_ref().map(resize).is_some()
    }

    /// Gives the user's terminal back for as long as `pause` takes.
    pub fn while_restored(&self, pause: impl FnOnce()) {
        self.terminal.iter().for_each(Terminal::restore);
        pause();
        self.terminal.iter().for_each(Terminal::make_raw);
        self.resize();
    }

    /// Waits for the last output. Returns the end of it, and whether it passed the limit.
    pub fn close(&self) -> (String, bool) {
        for copier in lock(&self.copiers).drain(..) {
            copier.join().map_err(|_| "it panicked").or_log("join a thread");
        }
        self.terminal.iter().for_each(Terminal::restore);
        let mut seen = lock(&self.seen);
        (String::from_utf8_lossy(seen.tail.make_contiguous()).into_owned(), seen.overflowed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.terminal.iter().for_each(Terminal::restore);
    }
}

/// Copies until either side closes. Dropping `from` then gives the command the broken pipe that it would have got
/// directly.
fn copy_output(mut from: File, mut to: File, seen: &Mutex<OutputTail>, child: &Child) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let allowed = {
            let mut seen = lock(seen);
            let allowed = seen.room.map_or(count, |room| room.min(count as u64) as usize);
            seen.room = seen.room.map(|room| room - allowed as u64);
            seen.overflowed |= allowed < count;
            seen.tail.extend(&buffer[allowed.saturating_sub(TAIL_BYTES)..allowed]);
            let surplus = seen.tail.len().saturating_sub(TAIL_BYTES);
            seen.tail.drain(..surplus);
            allowed
        };
        let written = to.write_all(&buffer[..allowed]);
        if allowed < count {
            child.kill();
        }
        if allowed < count || written.is_err() {
            return;
        }
    }
}

fn copy_keys(mut keyboard: File, mut master: File) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = keyboard.read(&mut buffer) {
        // The kernel ignores Ctrl+Z in a session without job control. So unless a shell there owns the terminal,
        // suspend ambit itself.
        let suspends = tcgetattr(&master).is_ok_and(|mode| {
            mode.local_flags.contains(LocalFlags::ISIG)
                && buffer[..count] == [mode.control_chars[SpecialCharacterIndices::VSUSP as usize]]
        }) && tcgetpgrp(&master).ok() == nix::sys::termios::tcgetsid(&master).ok();
        if suspends {
            kill(Pid::this(), Signal::SIGTSTP).or_log("suspend ambit");
        } else if master.write_all(&buffer[..count]).is_err() {
            return;
        }
    }
}
