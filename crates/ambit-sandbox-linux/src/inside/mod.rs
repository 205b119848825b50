//! The sandbox's first process: it confines itself, then forks reapers for commands.
#![allow(unsafe_code)]

mod copies;
mod launch;
pub(crate) mod mounts;
mod plan;
mod reaper;
pub(crate) mod ruleset;
mod seccomp;

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{chdir, dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::{Helper, Tier, sys};
pub(crate) use copies::Copies;
use mounts::Mounts;
pub(crate) use plan::{DRAFT_CALLS, DRAFT_FD, Opens, Plan, PrivateDir, Rule, Test};

/// Init's `main`.
pub(crate) fn main(tier: Tier, helper: Helper, monitor: Channel) -> i32 {
    let confined = confine(tier, &monitor);
    let fds: Vec<_> = confined.iter().flatten().map(AsFd::as_fd).collect();
    if monitor.send(&confined.as_ref().map(drop), &fds).is_err() || confined.is_err() {
        return 1;
    }
    drop(confined);
    i32::from(serve(&monitor, helper).is_err())
}

/// Returns the descriptors that the monitor takes over: the mounts', the supervisor's and the listeners.
fn confine(tier: Tier, monitor: &Channel) -> Result<Vec<OwnedFd>> {
    // SAFETY: the other descriptors belong to the monitor's frames, to which this process never returns.
    unsafe { sys::close_all_but(Some(monitor.as_fd())) }.step("close the monitor's descriptors")?;
    prctl::set_pdeathsig(Signal::SIGKILL).step("tie the sandbox to its monitor")?;
    prctl::set_name(c"ambit-init")
        .and_then(|()| setsid())
        .and_then(|_| chdir("/"))
        .step("leave the caller's session")?;
    let mounts = match tier {
        Tier::Namespaces => {
            Some(enter_network().and_then(|()| Mounts::prepare()).map_err(Error::unavailable)?)
        }
        Tier::Landlock => None,
    };

    let given = monitor.receive::<Plan>().step("read the sandbox's plan")?;
    let plan = given.value;
    let (mut handed, mut listeners) = (Vec::new(), Vec::new());
    if let Some(mut mounts) = mounts {
        mounts.build(&plan)?;
        handed.extend(mounts.into_fds().step("copy a descriptor")?);
        listeners = open_listeners(&plan)?;
        reopen_null().step("open /dev/null")?;
    }
    let ruleset = ruleset::build(&plan, &given.fds)?;
    plan.rlimits.apply()?;
    // The supervisor can read the arguments only of a dumpable process.
    prctl::set_dumpable(true).step("open this process to the supervisor")?;
    sys::drop_capabilities().and_then(|()| prctl::set_no_new_privs()).step("drop privileges")?;
    ruleset::enforce(ruleset)?;
    handed.extend(seccomp::install(&plan)?);
    handed.extend(listeners);
    Ok(handed)
}

fn enter_network() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).step("make a network namespace")?;
    sys::loopback_up().step("bring up the sandbox's loopback")
}

/// Replaces the standard streams, which lie on the host's mounts, where root could change their mode.
fn reopen_null() -> std::io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and_then(|()| dup2_stdout(&null)).and_then(|()| dup2_stderr(&null))?)
}

fn open_listeners(plan: &Plan) -> Result<Vec<OwnedFd>> {
    let mut listeners = Vec::new();
    for (index, &address) in plan.services.forwards.iter().enumerate() {
        let listen = || {
            let mut earlier = plan.services.forwards[..index].iter();
            if !address.ip().is_loopback() && earlier.all(|other| other.ip() != address.ip()) {
                sys::add_to_loopback(*address.ip(), index)?;
            }
            sys::listen_unpaced(address)
                .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        };
        listeners.push(listen().step(format_args!("listen on {address}"))?.into());
    }
    for &port in &plan.listen_ports {
        let v4 =
            sys::listen_unpaced((Ipv4Addr::LOCALHOST, port)).step(format_args!("listen on port {port}"))?;
        // The kernel may lack IPv6.
        for listener in std::iter::once(v4).chain(sys::listen_unpaced((Ipv6Addr::LOCALHOST, port))) {
            listener.set_nonblocking(true).step("prepare a listener")?;
            listeners.push(listener.into());
        }
    }
    Ok(listeners)
}

/// A descriptor that is readable when a child has ended. It works because the monitor blocked every signal before
/// forking init.
fn watch_children() -> nix::Result<SignalFd> {
    SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

/// Kills and collects every process. If one were collected later, init would mistake it for a killed reaper and
/// kill the next command.
fn end_all() {
    sys::wait_briefly(|| {
        // The pid namespace, or else the supervisor, limits this signal to the sandbox.
        let _ = sys::kill(-1, libc::SIGKILL);
        while let Ok(Some(_)) = sys::reap(false) {}
        sys::reap(false).is_err()
    });
}

fn serve(requests: &Channel, helper: Helper) -> std::io::Result<()> {
    prctl::set_child_subreaper(true)?;
    let children = watch_children()?;
    loop {
        let ready = sys::wait_readable(&[requests.as_fd(), children.as_fd()], None)?;
        if ready[1] {
            children.read_signal()?;
            while let Ok(Some((_, status))) = sys::reap(false) {
                if libc::WIFSIGNALED(status) {
                    // A command has killed its reaper. A timeout could no longer find its processes, so all of them
                    // are killed now.
                    end_all();
                }
            }
        }
        if ready[0]
            && let Some(caller) = requests.receive::<()>()?.fds.pop()
        {
            // A failed fork closes the caller's channel, which tells it so.
            // SAFETY: init never starts a thread.
            let _ = unsafe { sys::fork(CloneFlags::empty(), move || reaper::main(caller.into(), helper)) };
        }
    }
}
