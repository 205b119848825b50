//! The monitor: the unconfined process that sets a sandbox up, keeps it current and takes it down.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ambit_log::OrLog;
use ambit_sandbox_common::secret_files::{SecretFiles, Writes};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::stat::{Mode, fstat, umask};
use nix::unistd::{Pid, dup2_stdin, getegid, geteuid, getpid};

use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::inside::mounts::Mounts;
use crate::inside::{self, Copies, Opens, Plan};
use crate::limits::Watchdog;
use crate::messages::{Event, Request};
use crate::notices::Notices;
use crate::protected::ProtectedFiles;
use crate::scanner::{Changes, Scanner, remove_tree};
use crate::shared_flags::SharedFlags;
use crate::shared_tmp::SharedTmp;
use crate::supervisor::{Shared, Supervisor};
use crate::{Endpoint, Helper, Notice, Spec, Tier, sys, tree};

/// How long file events gather before the monitor looks again. A new secret is uncovered for up to this long.
const TICK: Duration = Duration::from_millis(2);
/// How often the monitor measures memory and processes against the limits.
const MEASURE_EVERY: Duration = Duration::from_millis(25);

const NO_SUPERVISOR: &str = "another sandbox around this process supervises system calls, so commands cannot \
    use Unix sockets or debuggers, or change protected files. The policy is enforced in full";

const NO_READS: &str =
    "another sandbox around ambit supervises system calls, so only reads of masked files are recorded";

struct Monitor {
    spec: Spec,
    init: Pid,
    spawner: Arc<Channel>,
    files: ProtectedFiles,
    supervisor: Option<Arc<Supervisor>>,
    listeners: Vec<TcpListener>,
    /// The channel on which accepted connections and log lines go to the caller.
    caller: Arc<Channel>,
    watchdog: Option<Watchdog>,
    notices: Notices,

    flags: Arc<SharedFlags>,
}

/// The monitor's `main`. Its standard input is the channel to the caller.
pub(crate) fn main(tier: Tier, helper: Helper) -> i32 {
    let Ok(control) = take_control() else { return 1 };
    match Monitor::start(tier, helper, &control) {
        Ok(mut monitor) => {
            let fds = [&monitor.flags.fds()[..], &[monitor.spawner.as_fd()]].concat();
            let _ = control.send(&Ok::<_, Error>(monitor.answer()), &fds);
            // If the caller is killed, this loop fails, and the sandbox is still cleaned up below.
            monitor.serve(&control).or_log("serve the caller");
            let _ = control.send(&monitor.finish(), &[]);
            // The kernel takes milliseconds to drop watches and mounts. Leaving that to the exit keeps the caller
            // from waiting.
            std::mem::forget(monitor);
            0
        }
        Err(error) => {
            let _ = control.send(&Err::<(), _>(error), &[]);
            1
        }
    }
}

fn take_control() -> std::io::Result<Channel> {
    // SAFETY: this process has only just started, so no value owns a descriptor yet.
    unsafe { sys::close_all_but(None) }?;
    let control = std::io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    prctl::set_name(c"ambit-monitor")?;
    // All signals are blocked, so that only the closing of the channel stops the monitor and it always cleans up.
    SigSet::all().thread_block()?;
    Ok(control.into())
}

/// Enters a user namespace in which the user has their own ids, and every capability.
fn enter_user_namespace() -> Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER).step("make a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .step("map ids in a user namespace")
}

fn fork_init(tier: Tier, helper: Helper) -> Result<(Pid, Channel)> {
    let (ours, theirs) = Channel::pair().step("make a socket")?;
    let flags = match tier {
        Tier::Namespaces => {
            enter_user_namespace()?;
            CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC
        }
        Tier::Landlock => CloneFlags::empty(),
    };
    prctl::set_child_subreaper(true).step("adopt orphans")?;
    // SAFETY: the monitor has started no thread yet.
    let init = unsafe { sys::fork(flags, move || inside::main(tier, helper, theirs)) };
    Ok((init.step("start the sandbox's first process")?, ours))
}

impl Monitor {
    fn start(tier: Tier, helper: Helper, control: &Channel) -> Result<Self> {
        // Init makes its namespaces while the monitor walks the files.
        let (init, spawner) = fork_init(tier, helper).map_err(Error::unavailable)?;
        // Init has been forked, so these changes do not reach commands. The monitor applies each command's own
        // umask to the files that it creates for it, and holds descriptors for all commands.
        umask(Mode::empty());
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            setrlimit(Resource::RLIMIT_NOFILE, hard, hard).or_log("raise the limit on descriptors");
        }
        let flags = Arc::new(SharedFlags::new().step("make the monitor's flags")?);
        let given = control.receive::<(Spec, bool)>().step("read the sandbox's settings")?;
        let ((mut spec, is_logged), mut fds) = (given.value, given.fds.into_iter());
        spec.grant = spec.grant.by_content();
        let caller = Arc::new(Channel::from(next(&mut fds)?));
        let stdio: Vec<OwnedFd> = fds.collect();
        if is_logged {
            // Init was forked before this, so no process inside the sandbox can write to the log.
            let caller = caller.clone();
            ambit_log::forward_to(move |line| drop(caller.send(&Event::Log(line), &[])));
        }

        let notices = Notices::new(flags.clone());

        let changes = spec.records.then(|| Changes::new(spec.unrecorded.clone()));
        let secrets = SecretFiles::new(spec.grant.clone(), Writes::join(&spec));
        let scanner =
            Scanner::start(spec.grant.clone(), secrets, spec.quarantine.clone(), notices.clone(), changes)?;
        let spawner = Arc::new(spawner);
        let mut files = ProtectedFiles::start(scanner, &spec, spawner.clone(), notices.clone())?;
        let watchdog = Watchdog::start(&spec.grant.limits, init);
        let mut plan = Plan::new(tier, &spec, files.scanner.marks().cloned().collect());
        plan.supervised = crate::supervisor::calls::rules(&plan);
        // If init has failed, this send fails too. Init's own error is read below, and says more.
        let _ = spawner.send(&plan, &stdio.iter().map(AsFd::as_fd).collect::<Vec<_>>());
        files.scanner.events().map_or(Ok(()), |events| flags.show(events)).step("share the file events")?;
        // The monitor would otherwise only wait for init here.
        files.note_history(&spec);
        let ready = spawner.receive::<Result<()>>().step("hear from the sandbox's first process")?;
        ready.value?;

        let mut fds = ready.fds.into_iter().peekable();
        if tier == Tier::Namespaces {
            let mounts = Mounts::adopt([next(&mut fds)?, next(&mut fds)?, next(&mut fds)?], &plan);
            files.scanner.watch_copies(mounts.copies.folder.as_fd());
            files.mounts = Some(mounts);
        }
        files.refresh_indexes();
        let is_socket = |fd: &OwnedFd| fstat(fd).is_ok_and(|stat| sys::is_type(&stat, libc::S_IFSOCK));
        let listener = fds.next_if(|fd| !is_socket(fd));
        if listener.is_none() {
            notices.push(Notice::MovedBranch(None));
            files.link.claims.note_unwatched();
            if spec.records && plan.opens != Opens::Unseen {
                notices.record(|usage| usage.gaps.extend([NO_READS.into()]));
            }
            // Only the run's first sandbox says this.
            if plan.supervises_connections() && spec.scratch.is_some() {
                notices.push(Notice::Warning(NO_SUPERVISOR.into()));
            }
        }
        let mut monitor = Self {
            spec,
            init,
            spawner,
            files,
            supervisor: None,
            listeners: fds.map(TcpListener::from).collect(),
            caller,
            watchdog,
            notices,

            flags,
        };
        if let Some(listener) = listener {
            monitor.supervise(listener, &plan, &stdio)?;
        }
        Ok(monitor)
    }

    fn supervise(&mut self, listener: OwnedFd, plan: &Plan, stdio: &[OwnedFd]) -> Result<()> {
        let shared = Shared {
            link: self.files.link.clone(),
            secrets: self.files.scanner.secrets.clone(),
            copies: self.copies(),
            caller: self.caller.clone(),
            notices: self.notices.clone(),
        };
        let supervisor = Supervisor::new(listener, plan, &self.spec, self.init, stdio, shared)?;
        self.files.take_changed();
        supervisor.protect(&self.files.scanner);
        self.supervisor = Some(supervisor.serve(self.files.mounts.as_ref().map(Mounts::namespace))?);
        Ok(())
    }

    fn copies(&self) -> Option<Arc<Copies>> {
        self.files.mounts.as_ref().map(|mounts| mounts.copies.clone())
    }

    fn endpoint_at(&self, address: SocketAddr) -> Endpoint {
        match address {
            SocketAddr::V4(address) if self.spec.services.forwards.contains(&address) => {
                Endpoint::Forward(address)
            }
            _ => Endpoint::Port(address.port()),
        }
    }

    /// Creates a socket in the sandbox's network namespace, from a thread that enters it.
    fn socket_inside(&self, v6: bool) -> Option<OwnedFd> {
        let network = sys::network_of(self.listeners.first()?).ok()?;
        let family = if v6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
        let make = move || {
            setns(network, CloneFlags::CLONE_NEWNET)?;
            socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)
        };
        std::thread::Builder::new().spawn(make).ok()?.join().ok()?.ok()
    }

    fn serve(&mut self, control: &Channel) -> std::io::Result<()> {
        let (mut next_tick, mut next_measure) = (Instant::now(), Instant::now());
        loop {
            let wait = next_tick.saturating_duration_since(Instant::now());
            let mut fds = vec![control.as_fd(), self.files.link.as_fd()];
            fds.extend(self.listeners.iter().map(AsFd::as_fd));
            fds.extend(self.files.scanner.events().filter(|_| wait.is_zero()));
            let measuring = self.watchdog.is_some() && self.flags.busy.is_raised();
            let until_measure = measuring.then(|| next_measure.saturating_duration_since(Instant::now()));
            // Nothing tells the monitor when a draft is closed.
            let until_drafts = self.files.has_open_drafts().then_some(TICK);
            let timeout = [until_measure, until_drafts, Some(wait).filter(|wait| !wait.is_zero())];
            let timeout = timeout.into_iter().flatten().min();
            let ready = sys::wait_readable(&fds, timeout)?;

            if let Some((work, asker)) = ready[1].then(|| self.files.link.next_request()).flatten() {
                let answer = work(&mut self.files);
                self.catch_up()?;
                let _ = asker.send(answer);
            } else if self.files.has_open_drafts() {
                self.files.settle(false);
                self.share_marks();
            }
            for (listener, _) in self.listeners.iter().zip(&ready[2..]).filter(|(_, ready)| **ready) {
                if let Ok((connection, _)) = listener.accept() {
                    self.caller.send(
                        &Event::Connection(self.endpoint_at(listener.local_addr()?)),
                        &[connection.as_fd()],
                    )?;
                }
            }
            if ready[0] {
                let done = match control.receive::<Request>()?.value {
                    Request::Rescan { suspect, busy, excused } => {
                        self.flags.busy.set(busy);
                        let done = self.files.rescan(suspect, busy, excused.as_deref());
                        self.files.scanner.report_usage(suspect, &self.files.link.take_replaced());
                        self.share_marks();
                        self.files.scanner.secrets.writes.end_call(busy);
                        done
                    }
                    Request::Socket { v6 } => {
                        control.send(&(), self.socket_inside(v6).as_ref().map(AsFd::as_fd).as_slice())?;
                        continue;
                    }
                    Request::Finish => return Ok(()),
                };
                control.send(&done.clone().map(|()| self.answer()), &[])?;
                done.map_err(std::io::Error::other)?;
            }
            if next_measure <= Instant::now() {
                self.measure();
                next_measure = Instant::now() + MEASURE_EVERY;
            }
            if wait.is_zero() && self.files.scanner.events().is_some_and(sys::is_readable) {
                self.catch_up()?;
                next_tick = Instant::now() + TICK;
            }
        }
    }

    fn measure(&mut self) {
        if let Some(limit) = self.watchdog.as_mut().and_then(Watchdog::exceeded) {
            self.notices.push(Notice::Exceeded(limit));
            self.kill_commands();
        }
    }

    /// The notices so far. With a watchdog the pending flag stays raised, because the caller must wake the monitor
    /// for each command.
    fn answer(&self) -> Vec<Notice> {
        self.notices.take(self.watchdog.is_some() || !self.files.is_settled())
    }

    fn catch_up(&mut self) -> std::io::Result<()> {
        self.flags.pending.set(true);
        let done = self.files.catch_up(self.flags.busy.is_raised());
        self.share_marks();
        done.map_err(std::io::Error::other)
    }

    fn share_marks(&mut self) {
        let has_changed = self.files.take_changed();
        if let Some(supervisor) = self.supervisor.as_ref().filter(|_| has_changed) {
            supervisor.protect(&self.files.scanner);
        }
    }

    /// Kills every command but spares the reapers, which must report how their commands ended.
    fn kill_commands(&self) {
        tree::kill_descendants(self.init, |parent| parent == self.init);
    }

    fn finish(&mut self) -> Result<Vec<Notice>> {
        let suspect = self.flags.busy.is_raised();
        let prepared = self.files.before_finish(suspect);
        if self.files.mounts.is_some() {
            // Killing the first process of a pid namespace kills all the others. The monitor holds the mount
            // namespace open, so init exits without waiting for its slow teardown.
            kill(self.init, Signal::SIGKILL).or_log("kill init");
            sys::reap(true).or_log("wait for init");
        } else {
            tree::kill_descendants(getpid(), |_| false);
            while let Ok(Some(_)) = sys::reap(false) {}
        }
        let rescanned = self.files.finish(suspect).and(prepared);
        self.files.scanner.report_usage(suspect, &self.files.link.take_replaced());
        drop(self.watchdog.take());
        for folder in self.spec.placeholders.iter().rev() {
            crate::scanner::remove_if_empty(folder);
        }
        self.supervisor.iter().for_each(|supervisor| supervisor.remove_segments());
        if let Some(scratch) = &self.spec.scratch {
            if self.files.mounts.is_none() {
                SharedTmp::of(&self.spec).clear();
            }
            remove_tree(scratch).step(format_args!("remove {}", scratch.display()))?;
        }
        rescanned.map(|()| self.answer())
    }
}

fn next(fds: &mut impl Iterator<Item = OwnedFd>) -> Result<OwnedFd> {
    fds.next().ok_or_else(|| Error::failed("a descriptor was lost while the sandbox started"))
}
