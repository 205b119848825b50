//! The stub: stands in a script for a command that a rule could match, and runs inside the script's sandbox.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process;

use ambit_sandbox_common::sys::look_up;
use serde::{Deserialize, Serialize};

use crate::backend::Channel;

/// The first argument of a stub. The index of its place and the command's words follow.
pub(super) const FLAG: &str = "--ambit-rule";

/// The exit codes of a shell.
pub(super) const CANNOT_RUN: i32 = 126;
pub(super) const NOT_FOUND: i32 = 127;

/// Sent with the stub's three streams.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub place: usize,
    pub words: Vec<OsString>,
    pub cwd: OsString,
    /// The program that the script's own `PATH` leads to. Only ever used in a warning.
    pub meant: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// No rule changes anything: the stub is to become the command.
    RunIt,
    /// The command is over, or did not start.
    Exit { code: i32, message: Option<String> },
}

/// Returns only if this process is no stub.
pub(crate) fn take_over() {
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
            (
                if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN },
                Some(error.to_string()),
            )
        }
        Err(error) => {
            let advice = "a command that has a rule runs only as long as its call, so `wait` for it";
            (CANNOT_RUN, Some(format!("the call has ended or cannot be reached ({error}); {advice}")))
        }
    };
    if let Some(message) = message {
        let _ = writeln!(io::stderr(), "ambit: {}: {message}", name.display());
    }
    process::exit(code)
}

fn ask(place: usize, words: &[OsString]) -> io::Result<Reply> {
    let Ok(cwd) = std::env::current_dir() else {
        return Ok(Reply::Exit {
            code: CANNOT_RUN,
            message: Some("the current folder no longer exists".into()),
        });
    };
    let meant = words.first().and_then(|name| look_up(name, std::env::var_os("PATH").as_deref(), &cwd));
    let request = Request { place, words: words.to_vec(), cwd: cwd.into(), meant: meant.map(Into::into) };
    // All the stubs of a call share its channel, so each sends a connection of its own through it.
    let (connection, theirs) = Channel::pair()?;
    Channel::inherited()?.send(&(), &[theirs.as_fd()])?;
    drop(theirs);
    connection.send(&request, &[io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
    Ok(connection.receive()?.value)
}
