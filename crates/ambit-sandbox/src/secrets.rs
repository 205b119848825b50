//! Fetching a secret from where the user keeps it, outside the sandbox.
//!
//! So nothing on the way may be what a call could have changed: not the file, the program or what it is given.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use ambit_policy::Store;
use ambit_proxy::Vault;
use ambit_sandbox_common::sys::{DEFAULT_PATH, look_up};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::links::resolve;
use crate::setting::Setting;

/// Long enough for a person to unlock a password manager.
const PATIENCE: Duration = Duration::from_secs(120);

/// The secret, or why there is none, in words that follow "but". They never quote it.
pub(crate) fn fetch(setting: &Setting, store: &Store) -> Result<String, String> {
    let text = match store {
        Store::Env(name) => {
            setting.host.var(name).ok_or("it is not set where ambit was started")?.to_string_lossy().into()
        }
        Store::File(_) => {
            file(setting, &store.path(setting.policy.variables()).ok_or("it has no path here")?)?
        }
        Store::Command(words) => output(command(setting, words)?, PATIENCE)?,
    };
    Vault::clean(&text)
}

fn file(setting: &Setting, path: &Path) -> Result<String, String> {
    let resolved = resolve(path);
    // The file itself is denied to every call, but in a folder that one can write it could be replaced.
    let mut folders = resolved.through.iter().chain([&resolved.path]).filter_map(|hop| hop.parent());
    if let Some(folder) = folders.find(|folder| setting.may_be_written(folder)) {
        return Err(format!("calls can write {}: keep it in another folder", folder.display()));
    }
    if !resolved.path.is_file() {
        return Err("there is no such file".into());
    }
    File::open(&resolved.path).and_then(read).map_err(|error| format!("it cannot be read: {error}"))
}

/// Enough to tell that there is too much.
fn read(from: impl Read) -> io::Result<String> {
    io::read_to_string(from.take(2 * *Vault::LENGTHS.end() as u64))
}

fn command(setting: &Setting, words: &[String]) -> Result<Command, String> {
    let in_home =
        |word: &String| word.strip_prefix("~/").map_or(word.into(), |rest| setting.host.home().join(rest));
    let words: Vec<PathBuf> = words.iter().map(in_home).collect();
    let (name, arguments) = words.split_first().ok_or("it is empty")?;
    let folders = split_paths(setting.host.var("PATH").unwrap_or(DEFAULT_PATH.as_ref()));
    let folders: Vec<PathBuf> =
        folders.filter(|folder| folder.is_absolute() && !is_writable(setting, folder)).collect();
    let path = join_paths(folders).ok().filter(|path| !path.is_empty()).unwrap_or(DEFAULT_PATH.into());
    let program = look_up(name.as_os_str(), Some(&path), Path::new("/"))
        .ok_or("no such program is installed outside the folders that calls can write")?;

    let mut first_line = Vec::new();
    let _ =
        File::open(&program).map(|file| BufReader::new(file.take(256)).read_until(b'\n', &mut first_line));
    let interpreter =
        OsString::from(String::from_utf8_lossy(first_line.strip_prefix(b"#!").unwrap_or_default()).as_ref());
    let mut inputs =
        [program.as_os_str(), &interpreter].into_iter().chain(arguments.iter().map(|word| word.as_os_str()));
    if let Some(path) = inputs.find_map(|text| writable_in(setting, text)) {
        return Err(format!(
            "a call could have changed {}: use only what lies outside writable folders",
            path.display()
        ));
    }
    // `PYTHONPATH` and the like would load the workspace's code.
    let env = setting.host.env.iter().filter(|(_, value)| !is_absolute_and_writable(setting, value));
    let mut command = Command::new(&program);
    command.args(arguments).current_dir("/").env_clear().envs(env).env("PATH", path);
    Ok(command)
}

/// What `text` could name: itself, and each part of it.
fn parts(text: &OsStr) -> Vec<PathBuf> {
    let spelled = text.to_string_lossy();
    let parts = spelled.split(|c: char| c.is_whitespace() || "=:,;'\"()<>|&`@".contains(c));
    [text.into()].into_iter().chain(parts.filter(|part| !part.is_empty()).map(PathBuf::from)).collect()
}

/// A path in `text` that a call can write. The command starts in `/`.
fn writable_in(setting: &Setting, text: &OsStr) -> Option<PathBuf> {
    let placed = |part: PathBuf| match part.strip_prefix("~").or(part.strip_prefix("$HOME")) {
        Ok(rest) => setting.host.home().join(rest),
        Err(_) => Path::new("/").join(part),
    };
    parts(text).into_iter().map(placed).find(|path| is_writable(setting, path))
}

fn is_absolute_and_writable(setting: &Setting, value: &OsStr) -> bool {
    parts(value).iter().any(|part| part.is_absolute() && is_writable(setting, part))
}

fn is_writable(setting: &Setting, path: &Path) -> bool {
    let resolved = resolve(path);
    let mut hops = resolved.through.iter().chain([&resolved.path]);
    // `/dev/null` and the like keep nothing.
    let is_device = |hop: &Path| hop.parent() == Some(Path::new("/dev")) && !hop.ends_with("shm");
    hops.any(|hop| !is_device(hop) && setting.may_be_written(hop))
}

/// Its errors are not passed on, since they could hold the secret.
fn output(mut command: Command, patience: Duration) -> Result<String, String> {
    let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut child = command.spawn().map_err(|error| format!("it cannot be started: {error}"))?;
    let (group, (done, outcome)) = (Pid::from_raw(child.id() as i32), mpsc::channel());
    let wait = move || done.send((child.stdout.take().map(read), child.wait()));
    let waiting = std::thread::Builder::new().spawn(wait);
    match waiting.ok().and_then(|_| outcome.recv_timeout(patience).ok()) {
        Some((Some(Ok(text)), Ok(status))) if status.success() => Ok(text),
        Some((_, Ok(status))) if !status.success() => {
            Err(format!("it failed ({status}): run it yourself to see why"))
        }
        Some(_) => Err("it did not print text".into()),
        None => {
            let _ = killpg(group, Signal::SIGKILL);
            Err(format!("it did not end within {} seconds", patience.as_secs()))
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
