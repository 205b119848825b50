//! Which system calls go to the supervisor, and what it does with each. The filter is built from this too.

use libc::*;

use super::attributes::TimeUnit;
use super::notify::Call;
use super::resolve::Name::{At, Cwd, Fd};
use super::{Outcome, Supervisor};
use crate::Tier;
use crate::inside::{DRAFT_CALLS, DRAFT_FD, Opens, Plan, Rule, Test};

pub(super) type Handler = fn(&Supervisor, &Call) -> Outcome;

pub(super) struct Supervised {
    pub number: c_long,
    /// The call goes to the supervisor if it passes all of these.
    pub when: &'static [Test],
    /// Of the entries with the same number, the last one's handler is used.
    pub(super) handler: Handler,
}

const fn on(number: c_long, handler: Handler) -> Supervised {
    Supervised { number, when: &[], handler }
}

const fn on_some(number: c_long, when: &'static [Test], handler: Handler) -> Supervised {
    Supervised { number, when, handler }
}

const NOFOLLOW: c_int = AT_SYMLINK_NOFOLLOW;

/// An `O_PATH` descriptor gives no access, and the kernel lets no supervisor hand one over.
const FILES: &[Supervised] = &[
    on_some(SYS_openat, &[Test::lacks(2, O_PATH)], |s, c| s.open(c, At(0, 1), c.int(2), c.int(3))),
    on(SYS_mkdirat, |s, c| s.make_folder(c, At(0, 1), c.int(2))),
    on(SYS_mknodat, |s, c| s.make_node(c, At(0, 1), c.int(2))),
    on(SYS_symlinkat, |s, c| s.make_link(c, At(1, 2))),
    on(SYS_unlinkat, |s, c| s.remove(c, At(0, 1), c.int(2))),
    on(SYS_truncate, |s, c| s.truncate(c)),
];

/// Landlock sees no change of attributes, and its first ABI refuses to rename or link between folders.
const RENAMES_AND_ATTRIBUTES: &[Supervised] = &[
    on(SYS_renameat2, |s, c| s.rename(c, At(0, 1), At(2, 3), c.int(4))),
    on(SYS_linkat, |s, c| s.hard_link(c, At(0, 1), At(2, 3), c.int(4))),
    on(SYS_fchmod, |s, c| s.set_mode(c, Fd(0), 0, 1)),
    on(SYS_fchmodat, |s, c| s.set_mode(c, At(0, 1), 0, 2)),
    // `fchmodat2`, which has one number on every architecture.
    on(452, |s, c| s.set_mode(c, At(0, 1), c.int(3), 2)),
    on(SYS_fchown, |s, c| s.set_owner(c, Fd(0), 0, 1)),
    on(SYS_fchownat, |s, c| s.set_owner(c, At(0, 1), c.int(4), 2)),
    on(SYS_utimensat, |s, c| {
        s.set_times(c, if c.arguments[1] == 0 { Fd(0) } else { At(0, 1) }, c.int(3), 2, TimeUnit::Nanos)
    }),
    on(SYS_setxattr, |s, c| s.set_attribute(c, Cwd(0), 0)),
    on(SYS_lsetxattr, |s, c| s.set_attribute(c, Cwd(0), NOFOLLOW)),
    on(SYS_fsetxattr, |s, c| s.set_attribute(c, Fd(0), 0)),
    on(SYS_removexattr, |s, c| s.remove_attribute(c, Cwd(0), 0)),
    on(SYS_lremovexattr, |s, c| s.remove_attribute(c, Cwd(0), NOFOLLOW)),
    on(SYS_fremovexattr, |s, c| s.remove_attribute(c, Fd(0), 0)),
];

/// The older forms, which newer architectures lack.
#[cfg(target_arch = "x86_64")]
const OLDER: [&[Supervised]; 2] = [
    &[
        on_some(SYS_open, &[Test::lacks(1, O_PATH)], |s, c| s.open(c, Cwd(0), c.int(1), c.int(2))),
        on(SYS_creat, |s, c| s.open(c, Cwd(0), O_CREAT | O_WRONLY | O_TRUNC, c.int(1))),
        on(SYS_mkdir, |s, c| s.make_folder(c, Cwd(0), c.int(1))),
        on(SYS_mknod, |s, c| s.make_node(c, Cwd(0), c.int(1))),
        on(SYS_symlink, |s, c| s.make_link(c, Cwd(1))),
        on(SYS_unlink, |s, c| s.remove(c, Cwd(0), 0)),
        on(SYS_rmdir, |s, c| s.remove(c, Cwd(0), AT_REMOVEDIR)),
    ],
    &[
        on(SYS_rename, |s, c| s.rename(c, Cwd(0), Cwd(1), 0)),
        on(SYS_renameat, |s, c| s.rename(c, At(0, 1), At(2, 3), 0)),
        on(SYS_link, |s, c| s.hard_link(c, Cwd(0), Cwd(1), 0)),
        on(SYS_chmod, |s, c| s.set_mode(c, Cwd(0), 0, 1)),
        on(SYS_chown, |s, c| s.set_owner(c, Cwd(0), 0, 1)),
        on(SYS_lchown, |s, c| s.set_owner(c, Cwd(0), NOFOLLOW, 1)),
        on(SYS_utime, |s, c| s.set_times(c, Cwd(0), 0, 1, TimeUnit::Seconds)),
        on(SYS_utimes, |s, c| s.set_times(c, Cwd(0), 0, 1, TimeUnit::Micros)),
        on(SYS_futimesat, |s, c| {
            s.set_times(c, if c.arguments[1] == 0 { Fd(0) } else { At(0, 1) }, 0, 2, TimeUnit::Micros)
        }),
    ],
];

/// `renameat` is number 38 in the generic table, where it exists at all.
#[cfg(not(target_arch = "x86_64"))]
const RENAMEAT: c_long = 38;
#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = SYS_renameat;

#[cfg(not(target_arch = "x86_64"))]
const OLDER: [&[Supervised]; 2] = [&[], &[on(RENAMEAT, |s, c| s.rename(c, At(0, 1), At(2, 3), 0))]];

/// git names files from its working directory, whereas `rm -r` and its like name them from a descriptor. Leaving those
/// to the mounts keeps the removal of a large tree at full speed.
const FROM_CWD: &[Test] = &[Test::Is(0, AT_FDCWD as u32)];

const OPEN_AT: Handler = |s, c| s.open_for_writing(c, At(0, 1), c.int(2), c.int(3));
#[cfg(target_arch = "x86_64")]
const OPEN: Handler = |s, c| s.open_for_writing(c, Cwd(0), c.int(1), c.int(2));

/// The calls that create, write or remove a file, on the namespaces tier.
const WATCHED_FILES: &[Supervised] = &[
    on_some(SYS_openat, &[Test::has(2, O_CREAT)], OPEN_AT),
    on_some(SYS_openat, &[Test::has(2, O_TRUNC)], OPEN_AT),
    on_some(SYS_openat, &[Test::has(2, O_WRONLY)], OPEN_AT),
    on_some(SYS_openat, &[Test::has(2, O_RDWR)], OPEN_AT),
    on(SYS_truncate, |s, c| s.truncate(c)),
    on(SYS_symlinkat, |s, c| s.make_link(c, At(1, 2))),
    on(SYS_mknodat, |s, c| s.make_node(c, At(0, 1), c.int(2))),
    on_some(SYS_mkdirat, FROM_CWD, |s, c| {
        s.watch(c, At(0, 1), |path| s.divert_new_folder(c, path, c.int(2)))
    }),
    on_some(SYS_unlinkat, FROM_CWD, |s, c| s.watch(c, At(0, 1), |path| s.divert_removal(c, path, c.int(2)))),
    #[cfg(target_arch = "x86_64")]
    on_some(SYS_open, &[Test::has(1, O_CREAT)], OPEN),
    #[cfg(target_arch = "x86_64")]
    on_some(SYS_open, &[Test::has(1, O_TRUNC)], OPEN),
    #[cfg(target_arch = "x86_64")]
    on_some(SYS_open, &[Test::has(1, O_WRONLY)], OPEN),
    #[cfg(target_arch = "x86_64")]
    on_some(SYS_open, &[Test::has(1, O_RDWR)], OPEN),
    #[cfg(target_arch = "x86_64")]
    on(SYS_creat, |s, c| s.open(c, Cwd(0), O_CREAT | O_WRONLY | O_TRUNC, c.int(1))),
    #[cfg(target_arch = "x86_64")]
    on(SYS_symlink, |s, c| s.make_link(c, Cwd(1))),
    #[cfg(target_arch = "x86_64")]
    on(SYS_mknod, |s, c| s.make_node(c, Cwd(0), c.int(1))),
    #[cfg(target_arch = "x86_64")]
    on(SYS_mkdir, |s, c| s.watch(c, Cwd(0), |path| s.divert_new_folder(c, path, c.int(1)))),
    #[cfg(target_arch = "x86_64")]
    on(SYS_unlink, |s, c| s.watch(c, Cwd(0), |path| s.divert_removal(c, path, 0))),
    #[cfg(target_arch = "x86_64")]
    on(SYS_rmdir, |s, c| s.watch(c, Cwd(0), |path| s.divert_removal(c, path, AT_REMOVEDIR))),
];

/// The calls that give a command a file's content. These handlers take the place of any others for the same calls.
const READS: &[Supervised] = &[
    on_some(SYS_openat, &[Test::lacks(2, O_PATH)], |s, c| s.open_watched(c, At(0, 1), c.int(2), c.int(3))),
    #[cfg(target_arch = "x86_64")]
    on_some(SYS_open, &[Test::lacks(1, O_PATH)], |s, c| s.open_watched(c, Cwd(0), c.int(1), c.int(2))),
    on(SYS_execve, |s, c| s.watch_exec(c, Cwd(0), 0)),
    on(SYS_execveat, |s, c| s.watch_exec(c, At(0, 1), c.int(4))),
];

/// Whether a call may come right after a draft was closed, and must not overtake it. With `Some(true)` it is a rename,
/// by which git finishes a checkout.
pub(super) fn waits_for_drafts(call: &Call) -> Option<bool> {
    match call.number {
        libc::SYS_renameat2 | RENAMEAT => Some(true),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => Some(true),
        libc::SYS_openat if call.int(2) & O_CREAT != 0 => Some(false),
        _ => None,
    }
}

const ON_DRAFT: &[Test] = &[Test::Is(0, DRAFT_FD as u32)];
const DRAFTS: &[Supervised] = &[
    on_some(DRAFT_CALLS[0], ON_DRAFT, |s, c| s.finish_draft(c)),
    on_some(DRAFT_CALLS[1], ON_DRAFT, |s, c| s.finish_draft(c)),
    on_some(DRAFT_CALLS[2], ON_DRAFT, |s, c| s.finish_draft(c)),
];

const UMASK: &[Supervised] = &[on(SYS_umask, |s, _| s.forget_umask())];

/// The requests that start a trace. The kernel takes any other only from the tracer.
const TRACING: &[Supervised] = &[
    on_some(SYS_ptrace, &[Test::Is(0, PTRACE_TRACEME as _)], Supervisor::start_trace),
    on_some(SYS_ptrace, &[Test::Is(0, PTRACE_ATTACH as _)], Supervisor::start_trace),
    on_some(SYS_ptrace, &[Test::Is(0, PTRACE_SEIZE as _)], Supervisor::start_trace),
];

/// The calls by which a command could run or read a program that Landlock cannot refuse it.
const PROGRAMS: &[Supervised] = &[
    on(SYS_execve, |s, c| s.execute(c, Cwd(0), 0)),
    on(SYS_execveat, |s, c| s.execute(c, At(0, 1), c.int(4))),
    on(SYS_ptrace, Supervisor::trace),
];

/// Init and the reapers are dumpable, so the kernel would let a command read their memory.
const MEMORY_READS: &[Supervised] = &[on(SYS_process_vm_readv, |s, c| s.check_tracee(c, c.int(0)))];

const CONNECTIONS: &[Supervised] =
    &[on(SYS_connect, |s, c| s.connect(c)), on(SYS_listen, |s, c| s.listen(c))];

/// Landlock decides these calls by itself, but reports nothing. A connection to the Internet is told by the length of
/// its address, and is spared the round trip.
const NOT_INTERNET: &[Test] =
    &[Test::IsNot(2, size_of::<sockaddr_in>() as u32), Test::IsNot(2, size_of::<sockaddr_in6>() as u32)];
const WATCHED_CONNECTIONS: &[Supervised] = &[on_some(SYS_connect, NOT_INTERNET, |s, c| s.watch_connect(c))];
const WATCHED_BINDS: &[Supervised] = &[on(SYS_bind, |s, c| s.watch_bind(c))];

/// The calls that may carry a UDP address. Landlock refuses it in any that these leave out.
const DATAGRAMS: &[Supervised] = &[
    on_some(SYS_sendto, &[Test::IsNot(5, 0)], |s, c| s.send_to(c)),
    // Init's own messages have this flag, and its first comes before the supervisor runs.
    on_some(SYS_sendmsg, &[Test::lacks(2, MSG_EOR)], |s, c| s.send_message(c)),
];

/// The calls that network, IPC and pid namespaces confine. On the landlock tier the supervisor must check them.
const SOCKETS_AND_PROCESSES: &[Supervised] = &[
    on_some(SYS_socket, &[Test::IsNot(0, AF_UNIX as u32), Test::IsNot(0, AF_NETLINK as u32)], |s, c| {
        s.socket(c)
    }),
    on(SYS_shmget, |s, c| s.get_segment(c)),
    on(SYS_shmat, |s, c| s.attach_segment(c)),
    on(SYS_shmctl, |s, c| s.control_segment(c)),
    on(SYS_kill, |s, c| s.kill(c)),
    on_some(SYS_prlimit64, &[Test::IsNot(0, 0)], |s, c| s.check_target(c.int(0))),
    on_some(SYS_sched_setaffinity, &[Test::IsNot(0, 0)], |s, c| s.check_target(c.int(0))),
    on_some(SYS_sched_setscheduler, &[Test::IsNot(0, 0)], |s, c| s.check_target(c.int(0))),
    on_some(SYS_sched_setparam, &[Test::IsNot(0, 0)], |s, c| s.check_target(c.int(0))),
    on_some(SYS_sched_setattr, &[Test::IsNot(0, 0)], |s, c| s.check_target(c.int(0))),
    // The first argument says whether the second is a process, a group or a user.
    on(SYS_setpriority, |s, c| if c.int(0) == 0 { s.check_target(c.int(1)) } else { Err(nix::Error::EPERM) }),
    on(SYS_ioprio_set, |s, c| if c.int(0) == 1 { s.check_target(c.int(1)) } else { Err(nix::Error::EPERM) }),
];

/// What Landlock confines by itself from ABI 6 on.
const SIGNALS: &[Supervised] = &[
    on(SYS_tkill, |s, c| s.check_target(c.int(0))),
    on(SYS_tgkill, |s, c| s.check_target(c.int(0))),
    on(SYS_rt_sigqueueinfo, |s, c| s.check_target(c.int(0))),
    on(SYS_rt_tgsigqueueinfo, |s, c| s.check_target(c.int(0))),
    on_some(SYS_fcntl, &[Test::Is(1, F_SETOWN as u32)], |s, c| s.check_target(c.int(2))),
];

/// The seccomp rules that send those calls to the supervisor.
pub(crate) fn rules(plan: &Plan) -> Vec<Rule> {
    supervised(plan).map(|call| (call.number, call.when.to_vec())).collect()
}

pub(super) fn supervised(plan: &Plan) -> impl Iterator<Item = &'static Supervised> {
    let bare = plan.tier == Tier::Landlock;
    let groups = [
        (bare, FILES),
        (bare, OLDER[0]),
        (true, RENAMES_AND_ATTRIBUTES),
        (true, OLDER[1]),
        (!bare, WATCHED_FILES),
        (true, DRAFTS),
        (true, UMASK),
        (bare, PROGRAMS),
        (plan.opens != Opens::Unseen, READS),
        (!bare, TRACING),
        (true, MEMORY_READS),
        (plan.supervises_connections(), CONNECTIONS),
        (!plan.supervises_connections(), WATCHED_CONNECTIONS),
        (bare, WATCHED_BINDS),
        (bare, SOCKETS_AND_PROCESSES),
        (plan.supervises_datagrams(), DATAGRAMS),
        (bare && plan.abi < 6, SIGNALS),
    ];
    groups.into_iter().filter(|(wanted, _)| *wanted).flat_map(|(_, calls)| calls)
}
