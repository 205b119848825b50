//! `ambit run` and `ambit doctor` as commands: streams, terminals, signals, exit codes and tiers.

use std::fs::File;
use std::io::{Read, Write};

use ambit_testkit::{Outcome, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::harness::{Case, each_tier, everywhere, setups};
use super::reason::Reason::{Denied, Hidden};

#[test]
fn exit_codes_are_the_commands_own_or_say_why_it_did_not_run() {
    each_tier(|case| {
        case.confined("exit 7").exits(7);
        case.confined("kill -TERM $$").exits(143);
        assert!(case.run(&["run", "--", "no-such-program"]).exits(127).stderr.contains("no-such-program"));
        case.write("plain", "")
            .run(&["run", "--", "./plain"])
            .fails(126, "cannot run ./plain: Permission denied");
        case.run(&["run", "--policy", "missing.toml", "--", "true"])
            .fails(125, "cannot read the policy `missing.toml`");
    });
}

#[test]
fn streams_and_arguments_pass_through() {
    each_tier(|case| {
        let outcome = Outcome::with_input(
            &mut case.ambit("run", &["--", "sh", "-c", "cat; echo \"$1\" >&2", "sh", "--a b*"]),
            "input",
        );
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("input", "--a b*\n"));
        case.prepare("../ambit run -- sh -c 'echo 1; echo 2 >&2; echo 3' > ../outside/both 2>&1; ../ambit run -- sh -c 'echo 4 >> /dev/stdout' >> ../outside/both");
        assert_eq!(case.read("../outside/both"), "1\n2\n3\n4\n");
        assert_eq!(case.prepare("../ambit run -- yes 2>&1 | head -1"), "y\n");
    });
}

#[test]
fn descriptors_of_the_caller_are_not_inherited() {
    each_tier(|case| {
        case.prepare("exec 7< ~/.ssh/id_ed25519; bash -c 'cat <&7'; ! ../ambit run -- bash -c 'cat <&7'");
    });
}

#[test]
fn signals_are_passed_on() {
    each_tier(|case| {
        let ambit = case.start("trap 'exit 9' TERM; touch started; while :; do sleep 0.05; done");
        wait_until("the command starts", || case.workspace.join("started").exists());
        kill(Pid::from_raw(ambit.id() as i32), Signal::SIGTERM).unwrap();
        Outcome::wait(ambit).exits(9);
    });
}

#[test]
fn the_command_gets_a_terminal_with_its_size_and_its_interrupt_key() {
    everywhere(|case| {
        let size = nix::pty::Winsize { ws_row: 11, ws_col: 47, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = nix::pty::openpty(&size, None).unwrap();
        let script = "stty size; echo own > /dev/tty; read -p 'name? ' name; trap 'exit 5' INT; echo \"hello $name\"; while :; do sleep 0.05; done";
        let mut command = case.as_user("setsid");
        command.args(["--ctty", "--wait", "../ambit", "run", "--", "bash", "-c", script]);
        let end = || terminal.slave.try_clone().unwrap();
        let mut ambit = case.spawn(command.stdin(end()).stdout(end()).stderr(end()));
        let before = nix::sys::termios::tcgetattr(&terminal.slave).unwrap().local_flags;
        drop((command, terminal.slave));

        let (mut master, mut screen) = (File::from(terminal.master), String::new());
        for (shown, typed) in [("11 47\r\nown\r\nname? ", "you\r"), ("hello you", "\x03")] {
            while !screen.contains(shown) {
                let mut bytes = [0; 256];
                let count = master.read(&mut bytes).unwrap_or_else(|_| panic!("the screen shows {screen:?}"));
                screen += &String::from_utf8_lossy(&bytes[..count]);
            }
            master.write_all(typed.as_bytes()).unwrap();
        }
        assert_eq!(ambit.wait().unwrap().code(), Some(5));
        let after = nix::sys::termios::tcgetattr(&master).unwrap().local_flags;
        assert!(after.contains(before | nix::sys::termios::LocalFlags::ICANON), "the terminal was left raw");
    });
}

#[test]
fn the_users_other_terminals_cannot_be_written() {
    let terminal = |case: &mut Case| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let path = nix::unistd::ttyname(&terminal.slave).unwrap();
        case.hand_over(&path);
        case.write("terminal", path.to_str().unwrap());
        terminal
    };
    super::harness::refused_with(
        terminal,
        &[Hidden, Denied],
        &["echo x > $(cat terminal)", "chmod 666 $(cat terminal)"],
    );
}

#[test]
fn the_home_folder_is_no_workspace() {
    each_tier(|case| {
        let error = case.bare("cd; ../ambit run -- true").exits(125).stderr;
        assert!(error.contains("holds the whole home folder"), "{error}");
        // Nor does a repository of dot files make it one.
        case.prepare("cd; git init -q; mkdir project; cd project; ../../ambit run -- sh -c 'touch here && ! touch ../there'");
    });
}

#[test]
fn a_write_glob_that_the_kernel_cannot_express_stops_the_run() {
    each_tier(|case| {
        case.policy("fs.write = [\"~/logs/*.log\"]");
        let error = case.confined("touch ran").exits(125).stderr;
        assert!(
            error.contains("cannot enforce `fs.write")
                && error.contains("policy.toml:3")
                && error.contains("Grant the folder"),
            "{error}"
        );
        assert!(!case.workspace.join("ran").exists());
    });
}

#[test]
fn doctor_names_the_tier_and_passes_its_self_test() {
    everywhere(|case| {
        let report = Outcome::wait(case.spawn(&mut case.ambit("doctor", &[]))).success().stdout;
        assert!(
            report.contains(&format!("tier      {}", case.setup.tier)) && report.contains("ok  "),
            "{report}"
        );
        assert!(!report.contains("FAILED") && !report.contains("not tested"), "{report}");
        assert_eq!(
            report.contains("namespaces: cannot make a user namespace"),
            case.setup.docker,
            "{report}"
        );
    });
}

#[test]
fn a_forced_tier_that_does_not_work_stops_the_run() {
    for case in setups().into_iter().filter(|setup| setup.docker).map(Case::new) {
        let outcome = Outcome::wait(
            case.spawn(&mut case.ambit("run", &["--tier", "namespaces", "--", "touch", "ran"])),
        );
        assert!(outcome.exits(125).stderr.contains("the namespaces tier does not work here"));
        assert!(!case.workspace.join("ran").exists());
    }
}
