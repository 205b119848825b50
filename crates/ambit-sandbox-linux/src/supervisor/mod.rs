//! The supervisor: carries out the system calls that Landlock cannot check.
//!
//! Invariants:
//! - It acts on its own copy of a call's arguments. It lets the kernel continue a call only if the check used
//!   registers alone, which cannot change afterwards, or if the mounts enforce the policy anyway. No such call can
//!   make or change a file.
//! - It acts on a path only in its canonical form, and has the kernel refuse every symlink in it.
//! - Its threads hold no capabilities.

mod attributes;
mod authorizer;
pub(crate) mod calls;
mod datagrams;
mod fifos;
mod files;
mod git;
mod hard_links;
mod masked_status;
mod net;
mod notify;
mod programs;
mod protected;
mod ptrace;
mod reads;
mod resolve;
mod shared_memory;
mod signals;
mod socket_files;
mod streams;
mod umask;
mod writes;

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use ambit_sandbox_common::secret_files::SecretFiles;
use nix::errno::Errno;
use nix::unistd::{Pid, fchdir, getpid};

use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::inside::{Copies, Plan, PrivateDir, mounts};
use crate::notices::Notices;
use crate::protected::Link;
use crate::scanner::Scanner;
use crate::shared_tmp::SharedTmp;
use crate::{Services, Spec, Tier, sys};
use authorizer::FileAuthorizer;
use notify::{Call, Listener, Reply};

type Outcome = nix::Result<Reply>;

pub(crate) struct Supervisor {
    listener: Listener,
    handlers: HashMap<libc::c_long, calls::Handler>,
    tier: Tier,
    monitor: Pid,
    init: Pid,
    authorizer: FileAuthorizer,
    reads: reads::Reads,
    records: bool,
    link: Arc<Link>,
    /// The file whose draft each git is writing.
    drafts: Mutex<HashMap<Pid, std::path::PathBuf>>,
    latest_umask: Mutex<Option<(Pid, u32)>>,
    /// The processes that have begun an `exec`, and whose program has not been checked since.
    unchecked: Mutex<HashSet<Pid>>,
    /// What each `cp` is to be told of the masked copy that it has just opened.
    masked_statuses: Mutex<HashMap<Pid, nix::sys::stat::FileStat>>,
    listing: Mutex<Option<hard_links::Listing>>,
    /// How often commands have moved a branch.
    moves: std::sync::atomic::AtomicUsize,
    secrets: Arc<SecretFiles>,
    /// The masked copies, where mounts show them.
    copies: Option<Arc<Copies>>,
    /// The run's own directory for `/dev/shm`, on the tier that cannot mount it.
    shm: Option<PrivateDir>,
    streams: streams::Streams,
    /// The terminals that commands have made, by number.
    terminals: Mutex<HashMap<u32, OwnedFd>>,
    servers: Mutex<net::Servers>,
    /// The inodes of the UDP sockets that commands have made.
    udp_sockets: Mutex<HashSet<u64>>,
    sends_datagrams: bool,
    segments: Mutex<shared_memory::Segments>,
    listen_ports: Vec<u16>,
    services: Services,
    /// The host's root directory, for reaching files that the sandbox's mounts cover.
    host_root: OwnedFd,
    caller: Arc<Channel>,
    notices: Notices,
}

/// What the supervisor shares with the rest of the monitor.
pub(crate) struct Shared {
    pub link: Arc<Link>,
    pub secrets: Arc<SecretFiles>,
    pub copies: Option<Arc<Copies>>,
    pub caller: Arc<Channel>,
    pub notices: Notices,
}

impl Supervisor {
    pub fn new(
        listener: OwnedFd,
        plan: &Plan,
        spec: &Spec,
        init: Pid,
        stdio: &[OwnedFd],
        Shared { link, secrets, copies, caller, notices }: Shared,
    ) -> Result<Self> {
        Ok(Self {
            listener: Listener::new(listener),
            handlers: calls::supervised(plan).map(|call| (call.number, call.handler)).collect(),
            tier: plan.tier,
            monitor: getpid(),
            init,
            // The authorizer reads files from the host's view. Inside the mount namespace it would mistake each
            // masked copy for the real file.
            authorizer: FileAuthorizer::new(
                &spec.grant,
                link.kinds(),
                &spec.shm,
                plan.shares_tmp.then(|| SharedTmp::of(spec)),
                Some(secrets.clone()).filter(|_| plan.tier == Tier::Landlock),
            ),
            reads: reads::Reads::new(plan, spec),
            records: spec.records,
            link,
            secrets,
            copies,
            shm: plan.private.first().filter(|_| plan.tier == Tier::Landlock).cloned(),
            streams: streams::Streams::new(stdio),
            drafts: Mutex::default(),
            latest_umask: Mutex::default(),
            unchecked: Mutex::default(),
            masked_statuses: Mutex::default(),
            listing: Mutex::default(),
            moves: Default::default(),
            terminals: Mutex::default(),
            servers: Mutex::default(),
            udp_sockets: Mutex::default(),
            sends_datagrams: plan.supervises_datagrams(),
            segments: Mutex::default(),
            listen_ports: spec.listen_ports.clone(),
            services: spec.services.clone(),
            host_root: sys::handle("/".as_ref()).step("open /")?,
            caller,
            notices,
        })
    }

    /// Takes over the scanner's present marks.
    pub fn protect(&self, scanner: &Scanner) {
        self.authorizer.update(scanner.marks());
    }

    /// Starts the threads. They see the files as the mount namespace `view` shows them, if there is one.
    pub fn serve(self, view: Option<BorrowedFd<'_>>) -> Result<Arc<Self>> {
        let this = Arc::new(self);
        let view = view.map(|view| view.try_clone_to_owned()).transpose().step("copy a descriptor")?;
        let (report, reported) = mpsc::channel();
        let first = this.clone();
        let settle = move || {
            // Paths into the host's `/proc` are relative from here on: see `Proc::HERE`.
            let proc = sys::handle("/proc".as_ref()).step("open /proc")?;
            view.map_or(Ok(()), |view| mounts::enter(view.as_fd()))?;
            fchdir(proc).and_then(|()| sys::drop_capabilities()).step("prepare the supervisor")
        };
        let work = move || {
            let settled = settle();
            first.reads.find_roots();
            if report.send(settled.clone()).is_ok() && settled.is_ok() {
                first.work();
            }
        };
        thread::Builder::new().spawn(work).step("start the supervisor")?;
        reported.recv().unwrap_or_else(|_| Err(Error::failed("the supervisor did not start"))).map(|()| this)
    }

    fn work(self: Arc<Self>) {
        loop {
            let call = match self.listener.receive() {
                Ok(call) => call,
                // The caller was killed before its call was read, or was the last process under the filter.
                Err(Errno::ENOENT | Errno::EINTR) if !sys::hung_up(self.listener.as_fd()) => continue,
                Err(_) => return,
            };
            let waits =
                calls::waits_for_drafts(&call).filter(|_| self.link.is_unsettled.load(Ordering::SeqCst));
            match waits.map_or_else(|| self.handle(&call), |removals| Ok(after_drafts(call, removals))) {
                Ok(Reply::Later(action)) => {
                    let this = self.clone();
                    let later = move || this.listener.answer(&call, action(&this));
                    if thread::Builder::new().spawn(later).is_err() {
                        self.listener.answer(&call, Err(Errno::EAGAIN));
                    }
                }
                outcome => self.listener.answer(&call, outcome),
            }
        }
    }

    fn handle(&self, call: &Call) -> Outcome {
        self.check_own_program(call)?;
        self.handlers.get(&call.number).map_or(Err(Errno::ENOSYS), |handle| handle(self, call))
    }

    /// Fails unless the caller is still waiting. If it is, its pid cannot have been reused since the call was made.
    fn confirm(&self, call: &Call) -> nix::Result<()> {
        self.listener.confirm(call)
    }
}

fn after_drafts(call: Call, removals: bool) -> Reply {
    Reply::Later(Box::new(move |this| {
        this.link.ask(move |files| {
            files.settle(removals);
            Ok(None)
        })?;
        match this.handle(&call)? {
            Reply::Later(action) => action(this),
            reply => Ok(reply),
        }
    }))
}
