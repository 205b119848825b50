//! The seccomp filter: what is refused outright, and what goes to the supervisor.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use libc::*;
use nix::errno::Errno;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::{DRAFT_CALLS, Opens, Plan, Rule, Test};
use crate::error::{Error, Result, Step};

use crate::{Tier, sys};

/// The number of `mseal`. Later calls, which include new ways to change attributes, fail with ENOSYS. So do the x32
/// calls, whose numbers have a high bit set.
const LAST_KNOWN: u32 = 462;

fn always(calls: &[c_long]) -> impl Iterator<Item = Rule> {
    calls.iter().map(|&call| (call, Vec::new()))
}

fn ioctls(requests: &[u32]) -> impl Iterator<Item = Rule> {
    requests.iter().map(|&request| (SYS_ioctl, vec![Test::Is(1, request)]))
}

/// Calls that look missing, so that programs fall back on others.
fn missing(plan: &Plan) -> Vec<Rule> {
    // The filter cannot see the flags of `clone3`, or what an io_uring does.
    let mut rules: Vec<Rule> =
        always(&[SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register]).collect();
    if plan.has_supervisor() {
        // The supervisor does not implement the resolve flags of `openat2`, and programs fall back on `openat`.
        rules.extend(always(&[SYS_openat2]));
    }
    if plan.tier == Tier::Landlock && plan.abi < 6 {
        // The target of a signal through a descriptor can change after a check.
        rules.extend(always(&[SYS_pidfd_open, SYS_pidfd_send_signal]));
    }
    rules
}

fn forbidden(plan: &Plan) -> Vec<Rule> {
    let mut rules = Vec::new();
    // These would reach another call's processes, and the channels that those hold.
    rules.extend(always(&[SYS_process_vm_writev, SYS_pidfd_getfd]));
    if !plan.has_supervisor() {
        rules.extend(always(&[SYS_ptrace]));
        if plan.supervises_connections() {
            // Nothing else could keep a Unix socket from connecting to the host's. A pair is connected already.
            rules.push((SYS_socket, vec![Test::Is(0, AF_UNIX as u32)]));
        }
    }
    // No build needs these, and they expose much of the kernel to attack.
    rules.extend(always(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_open_by_handle_at, SYS_syslog]));
    rules.extend(always(&[
        SYS_init_module,
        SYS_finit_module,
        SYS_delete_module,
        SYS_kexec_load,
        SYS_fanotify_init,
    ]));
    // These would read the user's keyrings.
    rules.extend(always(&[SYS_keyctl, SYS_add_key, SYS_request_key]));
    // These change a file through a descriptor that is open for reading, which need not be on the sandbox's mounts:
    // FS_IOC_SETFLAGS, FSSETXATTR, SETVERSION (and ext4's own), ENABLE_VERITY and SET_ENCRYPTION_POLICY.
    rules.extend(ioctls(&[0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4008_6604, 0x4080_6685, 0x800c_6613]));
    // These would type into the user's terminal.
    rules.extend(ioctls(&[TIOCSTI as u32, TIOCLINUX as u32]));
    // A new namespace would bring new capabilities, with which a command could move the mounts that hide files.
    rules.extend(always(&[
        SYS_setns,
        SYS_mount,
        SYS_umount2,
        SYS_pivot_root,
        SYS_mount_setattr,
        SYS_open_tree,
    ]));
    rules.extend(always(&[SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick]));
    rules.extend([SYS_clone, SYS_unshare].map(|call| (call, vec![Test::has(0, CLONE_NEWUSER)])));
    // A network namespace does not confine other address families, such as VSOCK.
    let other_family = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| Test::IsNot(0, family as u32));
    rules.extend([SYS_socket, SYS_socketpair].map(|call| (call, other_family.to_vec())));
    rules.push((SYS_socket, vec![Test::Is(0, AF_NETLINK as u32), Test::IsNot(2, NETLINK_ROUTE as u32)]));

    // If the monitor were killed, a command could otherwise install its own supervisor and let every call through.
    rules.push((SYS_seccomp, vec![Test::has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int)]));
    if plan.supervises_connections() {
        // A datagram can be sent to any named socket without `connect`. Unix sockets treat SOCK_RAW as SOCK_DGRAM.
        for (call, kind) in
            [SYS_socket, SYS_socketpair].into_iter().flat_map(|call| [(call, SOCK_DGRAM), (call, SOCK_RAW)])
        {
            rules.push((call, vec![Test::Is(0, AF_UNIX as u32), Test::Masked(1, 0xf, kind as u32)]));
        }
    }
    if plan.tier == Tier::Landlock {
        // TCP Fast Open connects without `connect`.
        rules.extend(
            [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)]
                .map(|(call, flags)| (call, vec![Test::has(flags, MSG_FASTOPEN)])),
        );
        // Without an IPC namespace these reach the user's other programs.
        rules.extend(always(&[SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl]));
        rules.extend(always(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink]));
        if plan.abi < 6 {
            // These name the receiver of SIGIO behind a pointer: FIOSETOWN, SIOCSPGRP and F_SETOWN_EX.
            rules.extend(ioctls(&[0x8901, 0x8902]));
            rules.push((SYS_fcntl, vec![Test::Is(1, 15)]));
        }
    }
    rules
}

/// Calls that report success and do nothing.
fn ignored(plan: &Plan) -> Vec<Rule> {
    // The supervisor could not read the arguments of a process that made itself undumpable.
    let undumpable = (SYS_prctl, vec![Test::Is(0, PR_SET_DUMPABLE as u32), Test::Is(1, 0)]);
    plan.has_supervisor().then_some(undumpable).into_iter().collect()
}

/// seccompiler gives a filter one action and cannot notify, and loading a filter is slow. So each group is
/// compiled with these stand-ins, which are then rewritten to join the groups into one program.
const MATCH: SeccompAction = SeccompAction::Trace(1);
const NO_MATCH: SeccompAction = SeccompAction::Trace(2);

const fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn compile(rules: Vec<Rule>, action: u32) -> std::result::Result<BpfProgram, BackendError> {
    let mut by_call: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    for (call, tests) in rules {
        let alternatives = by_call.entry(call).or_default();
        if !tests.is_empty() {
            alternatives.push(SeccompRule::new(
                tests.into_iter().map(condition).collect::<std::result::Result<_, _>>()?,
            )?);
        }
    }
    let mut program: BpfProgram =
        SeccompFilter::new(by_call, NO_MATCH, MATCH, std::env::consts::ARCH.try_into()?)?.try_into()?;
    let length = program.len();
    for (index, step) in
        program.iter_mut().enumerate().filter(|(_, step)| u32::from(step.code) == BPF_RET | BPF_K)
    {
        if step.k == u32::from(MATCH) {
            step.k = action;
        } else if step.k == u32::from(NO_MATCH) {
            *step = instruction(BPF_JMP | BPF_JA, (length - index - 1) as u32);
        }
    }
    Ok(program)
}

/// The kernel reads each of these arguments as 32 bits, so the upper half must not count.
fn condition(test: Test) -> std::result::Result<SeccompCondition, BackendError> {
    let (argument, comparison, value) = match test {
        Test::Is(argument, value) => (argument, SeccompCmpOp::Eq, value),
        Test::IsNot(argument, value) => (argument, SeccompCmpOp::Ne, value),
        Test::Masked(argument, mask, value) => (argument, SeccompCmpOp::MaskedEq(mask.into()), value),
    };
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value.into())
}

fn program(plan: &Plan) -> std::result::Result<BpfProgram, BackendError> {
    let fail = |errno: c_int| SECCOMP_RET_ERRNO | errno as u32;
    let mut program = vec![
        instruction(BPF_LD | BPF_W | BPF_ABS, 0),
        sock_filter { jf: 1, ..instruction(BPF_JMP | BPF_JGT | BPF_K, LAST_KNOWN) },
        instruction(BPF_RET | BPF_K, fail(ENOSYS)),
    ];

    // These calls are frequent, so they are decided first.
    let frequent = [&DRAFT_CALLS[..], &[SYS_openat, SYS_unlinkat]].concat();
    let (first, supervised) = plan.supervised.iter().cloned().partition(|(call, _)| frequent.contains(call));
    let groups = [
        (first, SECCOMP_RET_USER_NOTIF),
        (always(&frequent).collect(), SECCOMP_RET_ALLOW),
        (missing(plan), fail(ENOSYS)),
        (forbidden(plan), fail(EPERM)),
        (ignored(plan), fail(0)),
        (supervised, SECCOMP_RET_USER_NOTIF),
    ];
    for (rules, action) in groups.into_iter().filter(|(rules, _)| !rules.is_empty()) {
        program.extend(compile(rules, action)?);
    }
    program.push(instruction(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    Ok(program)
}

/// Installs the filter. Returns the supervisor's end, unless another supervisor is there already.
pub(super) fn install(plan: &Plan) -> Result<Option<OwnedFd>> {
    let mut program =
        program(plan).map_err(|error| Error::failed(format!("cannot build the seccomp filter: {error}")))?;
    let described = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    let load = |flags: c_ulong| {
        // SAFETY: the kernel copies the program, whose instructions have the layout of its own.
        Errno::result(unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &described) })
    };
    if !plan.has_supervisor() {
        return load(0).map(|_| None).step("install the seccomp filter");
    }
    // From Linux 5.19, this flag keeps a signal from interrupting a call that the supervisor is already carrying
    // out.
    let listener = match load(SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::EINVAL) => load(SECCOMP_FILTER_FLAG_NEW_LISTENER),
        // The filter then refuses what only a supervisor could allow. Protected files cannot change, and a secret that
        // a command makes is masked like the user's.
        Err(Errno::EBUSY | Errno::EPERM)
            if plan.tier == Tier::Namespaces && !plan.grants_host_sockets() && !plan.has_private_paths =>
        {
            // `/proc/1/exe` leads to the binary on a writable mount, and only a supervisor could refuse that path.
            nix::sys::prctl::set_dumpable(false).step("close this process to its children")?;
            return install(&Plan { opens: Opens::Unseen, supervised: Vec::new(), ..plan.clone() });
        }
        Err(Errno::EBUSY | Errno::EPERM) => {
            let needy = match plan.tier {
                Tier::Namespaces if plan.has_private_paths => "`private.paths`",
                Tier::Namespaces => "`net.sockets` or `[ssh]`",
                Tier::Landlock => "the `landlock` tier",
            };
            return Err(Error::failed(format!(
                "cannot supervise system calls for {needy}, because another sandbox around this process already does: \
                run ambit outside it, or on WSL2 turn mirrored networking off"
            )));
        }
        other => other,
    };
    // SAFETY: with that flag the call returns a new descriptor.
    listener.and_then(|fd| unsafe { sys::new_fd(fd) }).map(Some).step("install the seccomp filter")
}
