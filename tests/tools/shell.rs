//! The shell as a model needs it, with nobody at a terminal.

use ambit_testkit::{call, has, json, lacks, shell};

use super::check;
use crate::tiered_world;

#[test]
fn git_never_waits_in_the_users_editor() {
    let mut world = tiered_world();
    world.set_env("GIT_EDITOR", "false").set_env("MANPAGER", "false").write("file", "base\n").commit_all();
    let conflict = "git config --global core.editor false; git config sequence.editor false; git checkout -qb side; \
                    echo side > file; git commit -qam Side; git checkout -q main; echo main > file; git commit -qam Main";
    world.sh(conflict).success();
    let resolve = "git rebase side; echo both > file; git add file; git rebase --continue";
    world.sh(&format!("{resolve}; code=$?; git rebase --abort; exit $code")).fails(1, "editor");
    check(
        &world,
        [
            (shell(resolve), "Successfully rebased"),
            (
                shell("git commit -q --allow-empty --fixup @; git rebase -i --autosquash side"),
                "Successfully rebased",
            ),
            // What a command chooses for itself still counts.
            (
                shell("git -c core.editor='echo One >' commit -q --amend; git log -1 --format=%s"),
                "Output:\nOne",
            ),
            (shell("GIT_EDITOR='echo break >' git rebase -i side; git rebase --abort"), "Stopped at"),
            (shell("git -c sequence.editor='echo break >' rebase -i side; git rebase --abort"), "Stopped at"),
        ],
    );
    let passed = [shell("git commit -q --amend && echo $EDITOR $VISUAL $MANPAGER")];
    world.play_with("", "env.pass = ['GIT_EDITOR', 'MANPAGER']", passed).says(&["Output:\ntrue true cat"]);
}

#[test]
fn a_progress_bar_takes_one_line() {
    let bar = r"printf '\r\033[32m%6s of many, and so on and so on and so forth\033[0m' $(seq 5000)";
    let script = format!(r"{bar}; printf '\nerror: the one line\n'; {bar}; echo");
    let calls = [false, true].map(|tty| call("exec_command", json!({ "cmd": script, "tty": tty })));
    for output in tiered_world().play(calls).outputs {
        let last = "  5000 of many, and so on and so on and so forth\n";
        has(&output, &format!("Output:\n{last}error: the one line\n{last}\n[Shown as on a terminal"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn pgrep_does_not_find_the_calls_own_shell() {
    let world = tiered_world();
    // The name is this world's own, so that no other test's process has it.
    let name = format!("server-of-{}", world.root.file_name().unwrap().display());
    let look = format!("pgrep -cf {name}; env | grep -c {name}");
    assert_eq!(world.sh(&look).stdout, "1\n0\n");
    check(
        &world,
        [
            (shell(&look), "Output:\n0\n0\n"),
            (shell(&format!("(exec -a {name} sleep 600) & until pgrep -f {name}; do :; done")), "code 0"),
            (shell(&look), "Output:\n1\n0\n"),
        ],
    );
}

#[test]
fn an_unknown_argument_is_named() {
    let world = tiered_world();
    world.write("file", "text\n");
    let turn = check(
        &world,
        [
            (call("exec_command", json!({ "cmd": "true", "timeout": 5, "env": {} })), "`timeout`"),
            (call("read_file", json!({ "path": "file", "start_line": 2 })), "`start_line`. It takes "),
            (call("search", json!({ "pattern": "T", "ignore_case": true })), "`ignore_case`"),
            (call("recall", json!({ "query": "x", "limit": 1 })), "`limit`"),
            (call("exec_command", json!({ "command": "cat file", "cwd": ".", "login": null })), "text"),
            (call("search", json!({ "query": "t", "file_path": "file" })), "text"),
        ],
    );
    has(&turn.outputs[0], "`env`");
    turn.outputs[4..].iter().for_each(|output| lacks(output, "Ignored"));
}
