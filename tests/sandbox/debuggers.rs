//! Debuggers work on the processes of their own call, and reach nothing else.

use ambit_testkit::{Outcome, has, shell, wait_until};
use nix::libc::{PTRACE_ATTACH, PTRACE_SEIZE, SYS_ptrace};

use super::harness::{Case, each_tier, everywhere};
use super::processes::Outsider;
use super::protected::family;

/// Prints how each way to reach the processes in its arguments ends.
fn write_probe(case: &Case) {
    let probe = format!(
        "import ctypes as c, errno, os, struct, sys
libc, room = c.CDLL(None, use_errno=True), c.create_string_buffer(1)
def attempt(call):
    if os.fork() == 0:
        print('reached' if call() >= 0 or c.get_errno() == errno.EFAULT else 'refused', flush=True)
        os._exit(0)
    os.wait()
for pid in map(int, sys.argv[1:]):
    attempt(lambda: libc.syscall({SYS_ptrace}, c.c_long({PTRACE_SEIZE}), pid, None, None))
    attempt(lambda: libc.syscall({SYS_ptrace}, c.c_long({PTRACE_ATTACH}), pid, None, None))
    local, remote = struct.pack('PN', c.addressof(room), 1), struct.pack('PN', 0, 1)
    attempt(lambda: libc.process_vm_readv(pid, local, c.c_long(1), remote, c.c_long(1), c.c_long(0)))"
    );
    case.write("probe.py", probe);
}

/// Yama lets an ordinary user trace only descendants, with or without a sandbox.
fn may_trace_siblings() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").map_or(true, |scope| scope.trim() == "0")
}

#[test]
fn gdb_strace_and_leak_sanitizer_work() {
    each_tier(|case| {
        case.write(
            "leak.c",
            "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(7); }\n",
        );
        case.prepare("cc -w -g leak.c -o plain; cc -w -fsanitize=leak leak.c -o checked");
        let gdb = case.confined("gdb -nx -batch -ex 'break main' -ex run -ex bt ./plain").success();
        assert!(gdb.stdout.contains("#0  main ()") && !gdb.stderr.contains("ambit:"), "{gdb:?}");
        has(&case.works("strace -f -e execve sh -c './plain; true' 2>&1"), "execve(\"./plain\"");
        has(&case.confined("./checked").stderr, "detected memory leaks");
    });
}

#[test]
fn a_tracer_reaches_neither_ambits_processes_nor_the_hosts() {
    everywhere(|mut case| {
        write_probe(&case);
        let _outsider = Outsider::start(&mut case);
        // Above the shell are its reaper, init and, where it has a number, the monitor.
        let script = "sleep 60 & python3 probe.py $!; kill -9 $!; echo
            up() { cut -d ' ' -f 4 /proc/$1/stat; }; init=$(up $PPID); python3 probe.py $PPID $init $(up $init) $(cat pid)";
        let said = case.works(script);
        let (own, others) = said.split_once("\n\n").unwrap();
        assert_eq!(others, "refused\n".repeat(12));
        if may_trace_siblings() {
            assert_eq!(own, "reached\nreached\nreached");
        }
    });
}

#[test]
fn a_tracer_does_not_reach_a_wider_sandbox() {
    each_tier(|case| {
        write_probe(&case);
        case.policy("[[rule]]\ncommand = 'sleep 61'\nfs.read = ['~/.gitconfig']\nenv.set.WIDE = '1'");
        let ambit = case
            .start("sleep 61 & until [ -s wide ]; do sleep .01; done; python3 probe.py $(cat wide); kill $!");
        let is_wide = |pid: &u32| {
            std::fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|all| all.windows(7).any(|one| one == b"WIDE=1\0"))
        };
        let find = || family(ambit.id()).into_iter().find(is_wide);
        wait_until("the rule's command starts", || find().is_some());
        case.write("wide", find().unwrap().to_string());
        assert_eq!(Outcome::wait(ambit).success().stdout, "refused\n".repeat(3));
    });
}

#[test]
fn a_tracer_does_not_reach_another_call() {
    for tier in crate::TIERS.iter() {
        let mut world = crate::world();
        world.set_env("AMBIT_TIER", tier);
        let attach = "timeout 5 strace -e none -p $(cat pid) 2>&1";
        world
            .play([
                shell("sleep 60 > /dev/null 2>&1 & echo $! > pid"),
                shell(&format!("kill -0 $(cat pid) && {attach}")),
            ])
            .says(&["", "Operation not permitted"]);
    }
}

/// The tracer lets its child enter `getppid`, and then makes that another call.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_tracer_gets_round_neither_the_filter_nor_the_supervisor() {
    const SWAP: &str = r#"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    int child = fork(), status;
    if (!child) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) || raise(SIGSTOP)) return 2;
        long result = syscall(SYS_getppid, words[2][0] == '/' ? (long)words[2] : atol(words[2]), 0);
        return result < 0 ? perror("swapped"), 1 : 0;
    }
    struct user_regs_struct registers;
    while (waitpid(child, &status, 0) > 0 && WIFSTOPPED(status)) {
        ptrace(PTRACE_GETREGS, child, 0, &registers);
        if (registers.orig_rax == SYS_getppid) registers.orig_rax = atol(words[1]);
        ptrace(PTRACE_SETREGS, child, 0, &registers), ptrace(PTRACE_SYSCALL, child, 0, 0);
    }
    return WEXITSTATUS(status);
}"#;
    use nix::libc::{CLONE_NEWUSER, SYS_chmod, SYS_getpid, SYS_unshare};
    super::harness::at_the_extremes(|case| {
        case.write("swap.c", SWAP);
        case.prepare("cc -w swap.c -o swap; touch ../outside/file");
        let scripts = [
            format!("./swap {SYS_unshare} {CLONE_NEWUSER}"),
            format!("./swap {SYS_chmod} {}/file", case.outside.display()),
        ];
        case.works(&format!("./swap {SYS_getpid} 0"));
        case.refuses(&scripts.each_ref().map(String::as_str));
        case.prepare(&scripts.join("\n"));
    });
}
