//! The caller's end of a sandbox.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{io, process, thread};

use ambit_policy::Grant;
use ambit_sandbox_common::lock;
use nix::sys::socket::{SockaddrStorage, connect};

use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::messages::Request;
use crate::process::{Idle, Presence};
use crate::{Command, Door, Helper, Notice, Process, SpawnError, Spec, Stdio, Tier, keeper, sys};

/// The name under which the program starts itself again as a keeper.
const KEEPER: &str = "ambit-keeper";

/// A keeper that waits for its settings, and the channel to it.
type Launched = (Channel, process::Child);

static READY: AtomicBool = AtomicBool::new(false);
static EARLY: Mutex<Option<(Tier, Launched)>> = Mutex::new(None);

/// Must be the first thing that `main` does. In a keeper it does not return.
pub fn init(helper: Helper) {
    let mut words = std::env::args_os();
    if words.next().is_some_and(|name| name == KEEPER) {
        let namespaces = words.next().is_some_and(|tier| tier == "Namespaces");
        process::exit(keeper::main(if namespaces { Tier::Namespaces } else { Tier::Landlock }, helper));
    }
    READY.store(true, Ordering::Relaxed);
}

/// Starts the keeper for the next sandbox of `tier`, which makes its namespaces while the caller goes on.
pub fn warm_up(tier: Tier) {
    let mut early = lock(&EARLY);
    if early.is_none() {
        *early = launch(tier).ok().map(|launched| (tier, launched));
    }
}

fn launch(tier: Tier) -> Result<Launched> {
    if !READY.load(Ordering::Relaxed) {
        return Err(Error::failed("the program must call `ambit_sandbox::init` at the start of `main`"));
    }
    let (keeper, theirs) = Channel::pair().step("make a socket")?;
    let child = process::Command::new("/proc/self/exe")
        .arg0(KEEPER)
        .arg(format!("{tier:?}"))
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(process::Stdio::null())
        .stderr(process::Stdio::null())
        // Out of reach of the terminal's Ctrl+C, which it must survive to clean up.
        .process_group(0)
        .spawn()
        .step("start the sandbox's keeper")?;

    Ok((keeper, child))
}

/// A running sandbox. Dropping it ends every process in it.
#[derive(Debug)]
pub struct Sandbox {
    state: Arc<Mutex<State>>,
}

/// A way in to the servers of a sandbox that has its own network.
#[derive(Clone, Debug)]
pub struct Loopback(Weak<Mutex<State>>);

impl Loopback {
    /// Whether the sandbox is still there.
    pub fn exists(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Connects to `address` as a command in the sandbox would.
    pub fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = {
            let state = self.0.upgrade().ok_or(io::ErrorKind::NotConnected)?;
            let state = lock(&state);
            state.keeper.send(&Request::Socket { v6: address.is_ipv6() }, &[])?;
            state.keeper.receive::<()>()?.fds.pop().ok_or(io::ErrorKind::AddrNotAvailable)?
        };
        connect(socket.as_raw_fd(), &SockaddrStorage::from(address))?;
        Ok(socket.into())
    }
}

#[derive(Debug)]
struct State {
    keeper: Channel,
    init: Channel,
    idle: Arc<Idle>,
    /// The commands that may have had a process alive since the last sweep.
    commands: Vec<Arc<Presence>>,
    notices: Vec<Notice>,
    finished: bool,
}

impl Sandbox {
    /// Sets a sandbox up. Each connection to one of its doors goes to `on_door`, with the door.
    pub fn start(tier: Tier, spec: &Spec, on_door: impl Fn(OwnedFd, Door) + Send + 'static) -> Result<Self> {
        let early = lock(&EARLY).take_if(|early| early.0 == tier);
        let (keeper, mut child) = early.map_or_else(|| launch(tier), |(_, launched)| Ok(launched))?;
        let (doors, their_doors) = Channel::pair().step("make a socket")?;
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let fds = [their_doors.as_fd(), stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        // A keeper that failed early has closed its end, and its reason is still there to read.
        let _ = keeper.send(spec, &fds[..if spec.share_stdio { 4 } else { 1 }]);
        drop(their_doors);
        let relay = move || {
            while let Ok(mut message) = doors.receive::<Door>() {
                if let Some(connection) = message.fds.pop() {
                    on_door(connection, message.value);
                }
            }
            let _ = child.wait();
        };
        thread::Builder::new().spawn(relay).step("start a thread")?;

        let mut answer = keeper.receive::<Result<Vec<Notice>>>().step("hear from the sandbox's keeper")?;
        let notices = answer.value?;
        let init =
            answer.fds.pop().ok_or_else(|| Error::failed("the sandbox's keeper sent no channel"))?.into();
        let idle = Arc::new(Idle::first(&init));
        let state = State { keeper, init, idle, commands: Vec::new(), notices, finished: false };
        Ok(Self { state: Arc::new(Mutex::new(state)) })
    }

    /// The way in to its servers, on the namespaces tier.
    pub fn loopback(&self) -> Loopback {
        Loopback(Arc::downgrade(&self.state))
    }

    /// Brings the protections up to date before a command, and returns the notices so far.
    pub fn prepare(&self) -> Result<Vec<Notice>> {
        self.state().sweep(true, None)
    }

    /// Starts a command, under the protections of the last [`Sandbox::prepare`].
    pub fn spawn(&self, command: Command, stdio: Stdio) -> std::result::Result<Process, SpawnError> {
        let mut state = self.state();
        let process = Process::spawn(&state.init, state.idle.clone(), command, stdio)?;
        state.commands.push(process.presence());
        Ok(process)
    }

    /// Moves away what commands have planted, unless `excused` may write it. Returns the notices so far.
    pub fn sweep(&self, excused: Option<&Grant>) -> Result<Vec<Notice>> {
        self.state().sweep(false, excused)
    }

    /// Sets the command to run when the sandbox ends, even if this process is killed.
    pub fn set_farewell(&self, command: Command) -> Result<()> {
        let mut state = self.state();
        state.notices = state.ask(&Request::Farewell(command))?;
        Ok(())
    }

    /// Whether commands can still be started.
    pub fn is_alive(&self) -> bool {
        let state = self.state();
        !state.finished && !sys::hung_up(state.init.as_fd()) && !sys::hung_up(state.keeper.as_fd())
    }

    /// Ends every process, sweeps once more and cleans up.
    pub fn finish(&self) -> Result<Vec<Notice>> {
        let mut state = self.state();
        if std::mem::replace(&mut state.finished, true) {
            Ok(Vec::new())
        } else {
            // It can leave while the keeper ends the rest.
            state.idle.replace(None);
            state.ask(&Request::Finish)
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl State {
    fn sweep(&mut self, starting: bool, excused: Option<&Grant>) -> Result<Vec<Notice>> {
        let suspect = !self.commands.is_empty();
        self.commands.retain(|command| command.is_alive());
        let busy = starting || !self.commands.is_empty();
        self.ask(&Request::Sweep { suspect, busy, excused: excused.cloned().map(Box::new) })
    }

    fn ask(&mut self, request: &Request) -> Result<Vec<Notice>> {
        let answer =
            self.keeper.send(request, &[]).and_then(|()| self.keeper.receive::<Result<Vec<Notice>>>());
        self.notices.extend(answer.step("reach the sandbox's keeper")?.value?);
        Ok(std::mem::take(&mut self.notices))
    }
}
