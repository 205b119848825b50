//! Fetches a secret from where the user keeps it, outside the sandbox.
//!
//! This runs unconfined, so it refuses any file, program or argument that a call could have changed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use ambit_host::{Guard, resolve};
use ambit_log::OrLog;
use ambit_policy::Store;
use ambit_proxy::Vault;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::context::RunContext;

/// Long enough for a person to unlock a password manager.
const MAX_WAIT: Duration = Duration::from_secs(120);

/// The secret, or a reason that completes "…, but". The reason never quotes the secret.
pub(crate) fn fetch(context: &RunContext, store: &Store) -> Result<String, String> {
    let guard = || Guard::new(context.rules().policy(), &context.host);
    let text = match store {
        Store::Env(name) => {
            context.host.var(name).ok_or("it is not set where ambit was started")?.to_string_lossy().into()
        }
        Store::File(_) => {
            file(&guard(), &store.path(context.policy.variables()).ok_or("it has no path here")?)?
        }
        Store::Command(words) => output(command(&guard(), context.host.home(), words)?, MAX_WAIT)?,
    };
    Vault::clean(&text)
}

fn file(guard: &Guard, path: &Path) -> Result<String, String> {
    let resolved = resolve(path);
    // The file itself is denied to every call, but in a folder that one can write it could be replaced.
    let mut folders = resolved.hops().filter_map(|hop| hop.parent());
    if let Some(folder) = folders.find(|folder| guard.may_be_written(folder)) {
        return Err(format!("calls can write {}: keep it in another folder", folder.display()));
    }
    if !resolved.path.is_file() {
        return Err("there is no such file".into());
    }
    File::open(&resolved.path).and_then(read).map_err(|error| format!("it cannot be read: {error}"))
}

/// Reads just enough to detect a secret that is too long.
fn read(from: impl Read) -> io::Result<String> {
    io::read_to_string(from.take(2 * *Vault::LENGTHS.end() as u64))
}

fn command(guard: &Guard, home: &Path, words: &[String]) -> Result<Command, String> {
    let in_home = |word: &String| word.strip_prefix("~/").map_or(word.into(), |rest| home.join(rest).into());
    let words: Vec<OsString> = words.iter().map(in_home).collect();
    let (name, arguments) = words.split_first().ok_or("it is empty")?;
    guard.command(name, arguments, Path::new("/")).map_err(|why| why.to_string())
}

/// What the command prints. Its stderr is discarded, since it could hold the secret.
fn output(mut command: Command, max_wait: Duration) -> Result<String, String> {
    let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut child = command.spawn().map_err(|error| format!("it cannot be started: {error}"))?;
    let (group, (done, outcome)) = (Pid::from_raw(child.id() as i32), mpsc::channel());
    let wait = move || done.send((child.stdout.take().map(read), child.wait()));
    let waiting = std::thread::Builder::new().spawn(wait);
    match waiting.ok().and_then(|_| outcome.recv_timeout(max_wait).ok()) {
        Some((Some(Ok(text)), Ok(status))) if status.success() => Ok(text),
        Some((_, Ok(status))) if !status.success() => {
            Err(format!("it failed ({status}): run it yourself to see why"))
        }
        Some(_) => Err("it did not print text".into()),
        None => {
            killpg(group, Signal::SIGKILL).or_log("kill a secret's command");
            Err(format!("it did not end within {} seconds", max_wait.as_secs()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secrets_command_that_hangs_is_given_up_on() {
        let mut command = Command::new("sleep");
        command.arg("30");
        assert_eq!(output(command, Duration::from_secs(1)).unwrap_err(), "it did not end within 1 seconds");
    }
}
