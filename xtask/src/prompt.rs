//! How soon the prompt takes input: from the start of the process until a key is drawn in it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};

use crate::release_binary;

const ROUNDS: usize = 51;
const PATIENCE_MS: u16 = 10_000;

pub fn main(arguments: &[String]) -> Result<()> {
    let (ambit, []) = release_binary(arguments)? else { bail!("usage: cargo xtask prompt [--binary PATH]") };
    let folder = tempfile::tempdir_in("/var/tmp")?;
    let [home, workspace] = ["home", "workspace"].map(|name| folder.path().join(name));
    fs::create_dir_all(home.join(".ambit"))?;
    fs::create_dir(&workspace)?;
    // No message is sent, so the provider only needs an address.
    let provider = TcpListener::bind("127.0.0.1:0")?;
    let config = "model = 'gpt-5.5'\nmodel_provider = 'idle'\nmodel_providers.idle.base_url";
    fs::write(
        home.join(".ambit/config.toml"),
        format!("{config} = 'http://{}/v1'\n", provider.local_addr()?),
    )?;

    let rounds = (0..ROUNDS).map(|_| measure(&ambit, &home, &workspace)).collect::<Result<Vec<_>>>()?;
    println!("{:40}{:>8}{:>8}", format!("{ROUNDS} starts, ms"), "median", "worst");
    for (at, name) in
        ["a key is drawn in the prompt", "the model and the sandbox are ready"].iter().enumerate()
    {
        let mut times: Vec<_> = rounds.iter().map(|round| round[at]).collect();
        times.sort_by(f64::total_cmp);
        println!("{name:40}{:>8.1}{:>8.1}", times[ROUNDS / 2], times[ROUNDS - 1]);
    }
    Ok(())
}

fn measure(ambit: &Path, home: &Path, workspace: &Path) -> Result<[f64; 2]> {
    let pair = nix::pty::openpty(None, None)?;
    let (mut terminal, mut seen) = (File::from(pair.master), Vec::new());
    let mut command = Command::new(ambit);
    command
        .current_dir(workspace)
        .env_clear()
        .env("HOME", home)
        .env("PATH", "/usr/bin:/bin")
        .env("TERM", "xterm");
    command.stdin(pair.slave.try_clone()?).stdout(pair.slave.try_clone()?).stderr(pair.slave);

    let start = Instant::now();
    let mut child = command.spawn()?;
    let mut after = |keys: &str, text: &str| {
        terminal.write_all(keys.as_bytes())?;
        while !String::from_utf8_lossy(&seen).contains(text) {
            let is_ready = poll(&mut [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)], PATIENCE_MS)? > 0;
            ensure!(is_ready, "ambit did not show {text:?}, only:\n{}", String::from_utf8_lossy(&seen));
            let mut buffer = [0; 4096];
            let length = terminal.read(&mut buffer)?;
            seen.extend(&buffer[..length]);
        }
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    // The key is typed once the prompt is up. By then the kernel echoes nothing, so ambit has drawn it.
    let times = (|| Ok([after("", "›").and_then(|_| after("§", "§"))?, after("", "context ")?]))();
    terminal.write_all(b"\x03\x03")?;
    if times.is_err() {
        child.kill()?;
    }
    child.wait()?;
    times
}
