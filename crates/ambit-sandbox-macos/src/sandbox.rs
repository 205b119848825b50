//! The commands that share one grant.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io, process, thread};

use ambit_log::OrLog;
use ambit_policy::{Access, Grant, Level};
use ambit_sandbox_common::error::{Result, Step};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::secret_files::{SecretFiles, View, Writes};
use ambit_sandbox_common::sys::look_up;

use crate::monitor::Request;
use crate::process::Group;
use crate::{
    Channel, Command, Endpoint, Error, HELPER, MONITOR, Notice, Process, Profile, ProfileContext, SpawnError,
    Spec, Stdio, own_path, protected, repositories,
};

/// The path is absolute, because a command could have planted a program of this name on `PATH`.
const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// How a sandbox is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// A generated profile.
    Seatbelt,
}

/// The channel to the monitor, until the sandbox ends.
#[derive(Debug)]
pub(crate) struct Monitor(Mutex<Option<Channel>>);

impl Monitor {
    pub fn send(&self, request: &Request) -> io::Result<()> {
        lock(&self.0).as_ref().ok_or(io::ErrorKind::BrokenPipe)?.send(request, &[])
    }
}

/// A running sandbox. Dropping it ends its commands.
#[derive(Debug)]
pub struct Sandbox {
    launcher: PathBuf,
    program: PathBuf,
    spec: Spec,
    secret_files: SecretFiles,
    proxy_port: u16,
    monitor: Arc<Monitor>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    monitor: process::Child,
    /// `None` until the files have been looked at.
    protected: Option<BTreeMap<PathBuf, Level>>,
    /// The files that held secrets then, and whether each is masked.
    secrets: BTreeMap<PathBuf, bool>,
    /// The commands that may have had a process alive since then.
    commands: Vec<Arc<Group>>,
}

impl Sandbox {
    /// Sets a sandbox up. Each connection to its proxy goes to `accept_handler`, with the first of the spec's listeners.
    pub fn start(
        _: Tier,
        spec: &Spec,
        accept_handler: impl Fn(OwnedFd, Endpoint) + Send + 'static,
    ) -> Result<Self> {
        Self::start_with(SANDBOX_EXEC.as_ref(), spec, accept_handler)
    }

    /// The same, with a program that takes the arguments of `sandbox-exec` in its place. For tests.
    pub fn start_with(
        launcher: &Path,
        spec: &Spec,
        accept_handler: impl Fn(OwnedFd, Endpoint) + Send + 'static,
    ) -> Result<Self> {
        let limits = &spec.grant.limits;
        for (key, limit) in [("memory", &limits.memory), ("processes", &limits.processes)] {
            if let Some(limit) = limit {
                let remedy = "macOS cannot limit a tree of processes; take the line out, or use Linux";
                let line = &limit.source;
                return Err(Error::failed(format!("cannot enforce `limits.{key}` ({line}): {remedy}")));
            }
        }
        let program = own_path().step("find this program")?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).step("open the proxy's port")?;
        let proxy_port = listener.local_addr().step("open the proxy's port")?.port();
        let (channel, theirs) = Channel::pair().step("make a socket")?;
        let mut monitor = process::Command::new(&program);
        monitor.arg(MONITOR).env_clear().stdin(OwnedFd::from(theirs)).stdout(process::Stdio::null());
        // The monitor gets its own process group, because it must survive the terminal's Ctrl+C to clean up.
        monitor.stderr(process::Stdio::null()).process_group(0);
        let child = monitor.spawn().step("start the sandbox's monitor")?;
        let monitor = Arc::new(Monitor(Mutex::new(Some(channel))));
        let (protected, secrets, commands) = Default::default();
        let state = Mutex::new(State { monitor: child, protected, secrets, commands });
        let sandbox = Self {
            launcher: launcher.into(),
            program,
            spec: spec.clone(),
            secret_files: SecretFiles::new(spec.grant.clone().by_content(), Writes::join(spec)),
            proxy_port,
            monitor: monitor.clone(),
            state,
        };

        let endpoint = spec.listen_ports.first().copied().unwrap_or_default();
        let accept = move || {
            let open = listener.incoming().take_while(|_| lock(&monitor.0).is_some());
            open.flatten().for_each(|connection| accept_handler(connection.into(), Endpoint::Port(endpoint)));
        };
        thread::Builder::new().spawn(accept).step("start a thread")?;
        sandbox.self_test()?;
        let clean = Request::Clean(spec.scratch.clone(), spec.placeholders.clone());
        sandbox.monitor.send(&clean).step("reach the sandbox's monitor")?;
        Ok(sandbox)
    }

    /// Tries the profile once. If Seatbelt rejected it later, that would look like the failure of every command.
    fn self_test(&self) -> Result<()> {
        let command = Command { helper: true, cwd: "/".into(), ..Command::default() };
        let mut confined = self.confined(command).step("write a profile")?;
        // A helper that is given no words exits with 126 before it does anything.
        confined.words.pop();
        let output = crate::process::prepare(&confined).output();
        let output = output.step(format_args!("run {}", self.launcher.display()))?;
        let said = String::from_utf8_lossy(&output.stderr);
        let why = format!("Seatbelt refuses the profile, as it does inside another sandbox: {}", said.trim());
        if output.status.code() == Some(126) { Ok(()) } else { Err(Error::failed(why)) }
    }

    /// The loopback port at which commands find the proxy. Other users can reach it too.
    pub fn proxy_port(&self) -> u16 {
        self.proxy_port
    }

    /// Brings the protections up to date before a command, and returns the notices so far.
    pub fn prepare(&self) -> Result<Vec<Notice>> {
        self.look(None)
    }

    /// Starts a command, under the protections of the last [`Sandbox::prepare`].
    pub fn spawn(&self, mut command: Command, stdio: Stdio) -> std::result::Result<Process, SpawnError> {
        fs::read_dir(&command.cwd).map_err(SpawnError::Folder)?;
        if let Some(name) = command.words.first_mut().filter(|_| !command.helper) {
            let search_path = command.env.iter().find(|(name, _)| name == "PATH").map(|(_, value)| &**value);
            let found = look_up(name, search_path, &command.cwd);
            *name =
                found.ok_or_else(|| SpawnError::Program(io::Error::from_raw_os_error(libc::ENOENT)))?.into();
        }
        let file_size = self.spec.grant.limits.file_size.as_ref().map(|limit| limit.value);
        let confined = self.confined(command).step("write a profile")?;
        let process = Process::spawn(&confined, stdio, file_size, &self.monitor).step("start a command")?;
        lock(&self.state).commands.push(process.group());
        Ok(process)
    }

    fn confined(&self, mut command: Command) -> io::Result<Command> {
        let (mut grant, state) = (self.spec.grant.clone(), lock(&self.state));
        state.secrets.keys().for_each(|path| grant.add_secret(path));
        let known = state.protected.iter().flat_map(BTreeMap::keys).chain(state.secrets.keys());
        let protected: Vec<PathBuf> = known.cloned().collect();
        // git would commit the removal of a tracked file that looked absent, so that one is a permission error.
        let is_absent = |(path, masked): &(&PathBuf, &bool)| {
            **masked && !self.secret_files.repository_of(path).is_some_and(|own| own.tracks(path))
        };
        let masked: Vec<PathBuf> =
            state.secrets.iter().filter(is_absent).map(|(path, _)| path.clone()).collect();
        drop(state);
        // `mktemp`, `xcrun` and clang ask the system for the user's folders, and ignore `$TMPDIR`. With this variable
        // the system answers with a subfolder, so other programs' files and the user's xcrun cache stay out of reach.
        let run = self.spec.tmp.parent().and_then(Path::file_name).and_then(|name| name.to_str());
        let user_folders = run.filter(|_| grant.check(Access::Write(&self.spec.tmp)).is_allowed());
        command.env.extend(user_folders.map(|name| ("DIRHELPER_USER_DIR_SUFFIX".into(), name.into())));
        let context = ProfileContext {
            user_folders,
            proxy: Some(self.proxy_port),
            tmp: Some(&self.spec.tmp),
            program: Some(&self.program),
            protected: &protected,
            masked: &masked,
        };
        let mut words = vec![self.launcher.clone().into_os_string()];
        words.extend(Profile::new(&grant, context).arguments().into_iter().map(OsString::from));
        if command.helper {
            let arguments = serde_json::to_string(&command.words)?;
            words.extend([self.program.clone().into(), HELPER.into(), arguments.into()]);
        } else {
            words.extend(command.words);
        }
        Ok(Command { words, helper: false, ..command })
    }

    /// Quarantines the protected paths that commands have created, unless the `excused` grant may write them.
    /// Returns the notices so far.
    pub fn rescan(&self, excused: Option<&Grant>) -> Result<Vec<Notice>> {
        let is_idle = excused.is_none() && lock(&self.state).commands.is_empty();
        if is_idle { Ok(Vec::new()) } else { self.look(excused) }
    }

    /// Seatbelt refuses to make a protected path, but one can arrive inside a folder that is moved into place.
    fn look(&self, excused: Option<&Grant>) -> Result<Vec<Notice>> {
        let mut state = lock(&self.state);
        let suspect = !state.commands.is_empty() && state.protected.is_some();
        state.commands.retain(|group| group.is_alive());
        let (mut notices, mut kept) = (Vec::new(), BTreeMap::new());
        let found = self.secret_files.find_all().into_iter().map(|(path, view)| (path, view != View::Hidden));
        let mut secrets: BTreeMap<PathBuf, bool> = found.collect();
        self.secret_files.writes.end_call(!state.commands.is_empty());
        for (path, level) in protected::find(&self.spec.grant) {
            if level == Level::None {
                secrets.entry(path.clone()).or_insert_with(|| {
                    path.is_file() && self.spec.grant.check(Access::ReadMasked(&path)).is_allowed()
                });
            }
            let is_new = !state.protected.as_ref().is_some_and(|known| known.contains_key(&path));
            let is_excused = excused.is_some_and(|grant| grant.check(Access::Write(&path)).is_allowed());
            let is_planted = is_new && level == Level::Read && suspect && !is_excused;
            if is_planted && repositories::is_harmless(&path) {
                // A command that is still running may write there, so the next look must judge it again.
                if !state.commands.is_empty() {
                    continue;
                }
            } else if is_planted {
                let names = (1..).map(|number| path.with_added_extension(format!("quarantined-{number}")));
                let to = names.into_iter().find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
                fs::rename(&path, &to)
                    .step(format_args!("move away {}, which a command planted", path.display()))?;
                notices.push(Notice::Quarantined { from: path, to });
                continue;
            }
            kept.insert(path, level);
        }
        let new = secrets.iter().filter(|(path, masked)| state.secrets.get(*path) != Some(masked));
        notices.extend(new.map(|(path, &masked)| Notice::Hidden { path: path.clone(), masked }));
        state.secrets = secrets;
        state.protected = Some(kept);
        Ok(notices)
    }

    /// Whether a command may have been alive at the last rescan, or has started since.
    pub fn is_busy(&self) -> bool {
        !lock(&self.state).commands.is_empty()
    }

    /// Whether commands can still be started.
    pub fn is_alive(&self) -> bool {
        matches!(lock(&self.state).monitor.try_wait(), Ok(None))
    }

    /// Ends every command, cleans up and rescans once more.
    pub fn finish(&self) -> Result<Vec<Notice>> {
        let Some(channel) = lock(&self.monitor.0).take() else { return Ok(Vec::new()) };
        channel.shut_down();
        // Wakes the thread that accepts, so that it closes the port.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.proxy_port));
        let status = lock(&self.state).monitor.wait().step("wait for the sandbox's monitor")?;
        let mut notices = self.rescan(None)?;
        notices.extend(
            (!status.success()).then(|| Notice::Warning("the run's folders could not all be removed".into())),
        );
        Ok(notices)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.finish().or_log("end the sandbox");
    }
}
