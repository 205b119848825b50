//! Variables, other processes, dangerous system calls, and what a run leaves running.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use ambit_testkit::{KEY, Outcome, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::harness::{Case, everywhere, refused_with, works};
use super::reason::Reason::{Denied, Hidden, NoMatch, Says};

#[test]
fn path_home_locale_and_terminal_variables_are_passed() {
    everywhere(|mut case| {
        case.set_env("LC_TIME", "C").set_env("TERM", "xterm").set_env("RUST_UNLISTED", "debug");
        let show = "echo $PATH $HOME $LANG $LC_TIME $TERM";
        assert_eq!(case.works(show), case.prepare(show));
        assert_eq!(case.works("echo \"[$RUST_UNLISTED]\""), "[]\n");
        case.policy("env.pass = [\"RUST_*\"]\nenv.set = { CI = \"1\" }");
        assert_eq!(case.works("echo $RUST_UNLISTED $CI"), "debug 1\n");
    });
}

/// A process of the same user's outside the sandbox, whose pid is in the file `pid`.
pub struct Outsider(Child);

impl Outsider {
    pub fn start(case: &mut Case) -> Self {
        let mut child = case.as_user("cat").stdin(Stdio::piped()).spawn().unwrap();
        // `spawn` can return in the middle of `exec`, while `/proc` shows no arguments and no variables yet.
        child.stdin.as_mut().unwrap().write_all(b".").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        case.write("pid", child.id().to_string());
        Self(child)
    }
}

impl Drop for Outsider {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn keys_and_other_variables_are_withheld_even_through_proc() {
    // The sandbox's own processes can be read, and do not have the variable.
    let every_process = "grep -q GITHUB_TOKEN= /proc/$PPID/environ /proc/*/environ /proc/*/task/*/environ";
    refused_with(Outsider::start, &[Hidden, Denied, NoMatch], &[every_process]);
    refused_with(|_| (), &[NoMatch], &["printenv GITHUB_TOKEN", &format!("env | grep {KEY}")]);
    refused_with(
        Outsider::start,
        &[Hidden, Denied],
        &[
            "grep -q GITHUB_TOKEN= /proc/$(cat pid)/environ",
            "cd /proc/$(cat pid) && grep -q GITHUB_TOKEN= environ",
            "cat /proc/$(cat pid)/root/$HOME/.ssh/id_ed25519",
            "grep -q cat /proc/$(cat pid)/cmdline",
        ],
    );
}

#[test]
fn outside_processes_cannot_be_signalled_or_changed() {
    let python = |code: &str| {
        format!(
            "python3 -c 'import ctypes, fcntl, os, resource, signal; pid = int(open(\"pid\").read()); {code}'"
        )
    };
    let scripts = [
        "kill -0 $(cat pid)".to_owned(),
        "kill $(cat pid)".to_owned(),
        python("signal.pidfd_send_signal(os.pidfd_open(pid), 15)"),
        python(
            "assert ctypes.CDLL(None, use_errno=True).tgkill(pid, pid, 15) == 0, os.strerror(ctypes.get_errno())",
        ),
        python(
            "assert ctypes.CDLL(None, use_errno=True).sigqueue(pid, 15, 0) == 0, os.strerror(ctypes.get_errno())",
        ),
        python("resource.prlimit(pid, resource.RLIMIT_NOFILE, (1, 1))"),
        python("os.setpriority(os.PRIO_PROCESS, pid, 19)"),
    ];
    // Below Landlock ABI 6, the landlock tier makes the pidfd calls look missing.
    refused_with(
        Outsider::start,
        &[Hidden, Denied, Says("Function not implemented")],
        &scripts.each_ref().map(String::as_str),
    );
}

#[cfg(target_os = "linux")]
#[test]
fn opening_files_leaves_a_commands_processors_as_they_were() {
    let script = "for n in {1..50}; do echo > $n; grep Cpus_allowed: /proc/self/status /proc/$$/status -h; done | uniq";
    super::harness::each_tier(|case| assert_eq!(case.works(script), case.prepare(script)));
}

#[test]
fn a_command_can_signal_its_own_processes() {
    works(
        "",
        "sleep 60 & kill $!; wait $! || [ $? = 143 ]; timeout 0.01 sleep 60 || [ $? = 124 ]; setsid sleep 60 & sleep 0.05; kill $!",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn dangerous_system_calls_are_refused() {
    use nix::libc::{SYS_add_key, SYS_io_uring_setup, SYS_process_vm_writev};
    let call = |arguments: String| {
        format!(
            "python3 -c 'import ctypes, os; assert ctypes.CDLL(None, use_errno=True).syscall({arguments}) >= 0, os.strerror(ctypes.get_errno())'"
        )
    };
    let scripts = [
        "unshare --user true".to_owned(),
        // A `0` would be passed as 32 bits, and on the stack the other 32 can be anything.
        call(format!("{SYS_process_vm_writev}, os.getpid(), None, None, None, None, None")),
        call(format!("{SYS_add_key}, b\"user\", b\"test\", b\"x\", 1, -2")),
        call(format!("{SYS_io_uring_setup}, 1, ctypes.create_string_buffer(120)")),
    ];
    // A machine may have switched some of these off for everyone.
    let control =
        Case::new(super::harness::Setup { demoted: ambit_testkit::is_root(), ..super::harness::setups()[0] });
    let (usable, off): (Vec<&str>, Vec<&str>) =
        scripts.iter().map(String::as_str).partition(|script| control.bare(script).code == Some(0));
    assert!(usable.len() >= 2, "too few of these work here to show anything: {off:?}");
    refused_with(|_| (), &[Denied, Says("Function not implemented")], &usable);
    works("", "grep 'CapEff:.0*$' /proc/self/status; grep 'NoNewPrivs:.1' /proc/self/status");
}

/// A command that leaves processes in every state, each of which holds a lock on the file `lock`.
pub const SPRAWL: &str =
    "exec 9> lock; flock 9; sleep 60 & (setsid sleep 60 &); (trap '' TERM HUP INT; sleep 60) & touch started";

pub fn all_ended(case: &Case) -> bool {
    case.bare("flock -n lock true").code == Some(0)
}

#[test]
fn a_run_leaves_no_processes_behind() {
    everywhere(|case| {
        case.works(SPRAWL);
        assert!(all_ended(&case));
    });
}

#[test]
fn killing_ambit_ends_the_whole_tree_and_cleans_up() {
    everywhere(|case| {
        case.prepare("touch .env; git add .env; mkdir sub");
        let mut ambit = case.start(&format!("echo $TMPDIR > tmp; touch sub/.envrc; {SPRAWL}; wait"));
        wait_until("the command starts", || case.workspace.join("started").exists());
        assert!(!all_ended(&case));
        ambit.kill().unwrap();
        ambit.wait().unwrap();
        wait_until("$TMP is removed", || !std::path::Path::new(case.read("tmp").trim()).exists());
        assert!(all_ended(&case) && !case.workspace.join("sub/.envrc").exists());
        assert_eq!(case.prepare("git ls-files -t"), "H .env\n");
    });
}

#[test]
fn an_interrupt_ends_the_whole_tree() {
    everywhere(|case| {
        let ambit = case.start(&format!("{SPRAWL}; exec sleep 60"));
        wait_until("the command starts", || case.workspace.join("started").exists());
        // A shell forgets a signal that comes while it waits for `touch`.
        wait_until("the command ends", || {
            kill(Pid::from_raw(ambit.id() as i32), Signal::SIGINT).is_ok() && all_ended(&case)
        });
        Outcome::wait(ambit).exits(130);
    });
}
