//! The stub, which replaces a command that a rule could match and runs inside the script's sandbox.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process;
use std::sync::OnceLock;

use ambit_log::OrLog;
use ambit_sandbox_common::sys::look_up;
use nix::sys::stat::{Mode, umask};
use serde::{Deserialize, Serialize};

use crate::backend::Channel;

/// The first argument of a stub. The index of its place and the command's words follow.
pub(crate) const FLAG: &str = "--ambit-rule";

/// The exit codes of a shell.
pub(crate) const CANNOT_RUN: i32 = 126;
pub(crate) const NOT_FOUND: i32 = 127;

/// Sent with the stub's three streams.
#[derive(Serialize, Deserialize)]
pub(crate) struct StubRequest {
    pub place: usize,
    pub words: Vec<OsString>,
    pub cwd: OsString,
    pub umask: u32,
    /// The program that the script's own `PATH` leads to. Only ever used in a warning.
    pub meant: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// No rule changes the grant, so the stub should execute the command itself.
    RunIt,
    /// The command is over, or did not start.
    Exit { code: i32, message: Option<String> },
}

/// The mask can only be read by setting it, so the first call must come before any thread starts.
fn own_umask() -> u32 {
    static MASK: OnceLock<Mode> = OnceLock::new();
    let mask = MASK.get_or_init(|| {
        let mask = umask(Mode::empty());
        umask(mask);
        mask
    });
    u64::from(mask.bits()) as u32
}

/// This process's mask with that of a stub added, if that adds anything.
pub(crate) fn tighter_umask(theirs: u32) -> Option<u32> {
    Some(own_umask() | (theirs & 0o777)).filter(|mask| *mask != own_umask())
}

/// Returns only if this process is no stub.
pub(crate) fn take_over() {
    own_umask();
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != FLAG) {
        return;
    }
    let place = arguments.next().and_then(|index| index.to_str()?.parse().ok()).unwrap_or(usize::MAX);
    let words: Vec<OsString> = arguments.collect();
    let name = words.first().cloned().unwrap_or_default();
    let (code, message) = match ask(place, &words) {
        Ok(Reply::Exit { code, message }) => (code, message),
        Ok(Reply::RunIt) => {
            let error = process::Command::new(&name).args(words.iter().skip(1)).exec();
            let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            (code, Some(error.to_string()))
        }
        Err(error) => {
            let advice = "a command that has a rule runs only as long as its call, so `wait` for it";
            (CANNOT_RUN, Some(format!("the call has ended or cannot be reached ({error}); {advice}")))
        }
    };
    if let Some(message) = message {
        writeln!(io::stderr(), "ambit: {}: {message}", name.display())
            .or_log("print why the command did not run");
    }
    process::exit(code)
}

fn ask(place: usize, words: &[OsString]) -> io::Result<Reply> {
    let Ok(cwd) = std::env::current_dir() else {
        let message = Some("the current folder no longer exists".into());
        return Ok(Reply::Exit { code: CANNOT_RUN, message });
    };
    let meant = words.first().and_then(|name| look_up(name, std::env::var_os("PATH").as_deref(), &cwd));
    let meant = meant.map(Into::into);
    let request = StubRequest { place, words: words.to_vec(), cwd: cwd.into(), umask: own_umask(), meant };
    // All the stubs of a call share its channel, so each sends a connection of its own through it.
    let (connection, theirs) = Channel::pair()?;
    Channel::inherited()?.send(&(), &[theirs.as_fd()])?;
    drop(theirs);
    connection.send(&request, &[io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
    Ok(connection.receive()?.value)
}
