//! Running one hook in the sandbox.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use ambit_log::OrLog;
use ambit_sandbox::{Call, Exit, Program, Run, Stdio};
use anyhow::{Result, bail, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use super::settings::Hook;

/// The tool name that a policy's rules use for hooks.
const TOOL: &str = "hook";
/// The most that is kept of each stream.
pub const MAX_KEPT: usize = 1 << 20;

/// The output of a hook that exited by itself.
pub struct HookOutput {
    pub code: i32,
    pub stdout: String,
    /// Whether `stdout` may have been truncated.
    pub is_cut: bool,
    pub stderr: String,
    pub rules: Vec<String>,
}

/// Output that is read as it comes, so that the hook never waits on a full pipe.
struct PipeCapture {
    pipe: Option<PipeReader>,
    kept: Vec<u8>,
}

impl PipeCapture {
    fn drain(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let read = pipe.take(MAX_KEPT as u64).read_to_end(&mut self.kept);
        self.kept.truncate(MAX_KEPT);
        if read.is_ok_and(|count| count < MAX_KEPT) {
            self.pipe = None;
        }
    }
}

/// Runs a hook with `input` on its standard input. Fails if the hook cannot start, times out or is killed.
pub fn run(run: &Run, hook: &Hook, cwd: &Path, input: &[u8], cancelled: &AtomicBool) -> Result<HookOutput> {
    let check = || hook.check_scripts(run.host().workspace(), cwd);
    let (before, mut input) = (check()?, input);
    let ((stdin, feed), (out, stdout), (err, stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    for ours in [feed.as_fd(), out.as_fd(), err.as_fd()] {
        fcntl(ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    let stdio = Stdio::Files([stdin.into(), stdout.into(), stderr.into()]);
    let mut call = Call::new(Program::Script(hook.command.clone()), cwd, stdio);
    call.tool = TOOL.into();
    let workspace = run.host().workspace();
    call.env = ["AMBIT_WORKSPACE", "CLAUDE_PROJECT_DIR"].map(|name| (name.into(), workspace.into())).into();
    let (child, started) = (run.spawn(call)?, Instant::now());
    let timeout = child.limits().timeout.as_ref().map_or(hook.timeout, |limit| limit.value.min(hook.timeout));

    let (mut feed, mut streams) =
        (Some(feed), [out, err].map(|pipe| PipeCapture { pipe: Some(pipe), kept: Vec::new() }));
    let exit = loop {
        match feed.as_mut().map(|feed| feed.write(input)) {
            Some(Ok(count)) if count < input.len() => input = &input[count..],
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => feed = None,
        }
        let exit = child.try_wait();
        streams.iter_mut().for_each(PipeCapture::drain);
        if let Some(exit) = exit {
            break exit;
        }
        // Dropping the child kills it.
        ensure!(!cancelled.load(Ordering::Relaxed), "it was interrupted");
        ensure!(started.elapsed() < timeout, "it was stopped after {} s", timeout.as_secs_f64());
        let readable =
            streams.iter().filter_map(|stream| Some(stream.pipe.as_ref()?.as_fd())).chain([child.as_fd()]);
        let mut waits: Vec<_> = readable.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        waits.extend(feed.as_ref().map(|feed| PollFd::new(feed.as_fd(), PollFlags::POLLOUT)));
        poll(&mut waits, 20u8).or_log("wait for a hook's output");
    };
    let is_cut = streams[0].kept.len() == MAX_KEPT;
    let [stdout, stderr] = streams.map(|stream| String::from_utf8_lossy(&stream.kept).trim().to_owned());
    let code = match exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => bail!("it was ended by signal {signal}"),
    };
    let rules = child.rules();
    drop(child);
    // A command in the background could have swapped the script after the check, and put it back.
    ensure!(check()? == before, "its script was changed while it ran, so its answer does not count");
    Ok(HookOutput { code, stdout, is_cut, stderr, rules })
}
