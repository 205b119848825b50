//! `exec_command`, `write_stdin` and `update_plan`.

use ambit_testkit::{Value, call, has, json, raw_call, shell};

use super::check;
use crate::tiered_world;

fn exec(arguments: Value) -> Value {
    call("exec_command", arguments)
}

fn write(chars: &str) -> Value {
    call("write_stdin", json!({ "session_id": 1, "chars": chars, "yield_time_ms": 20_000 }))
}

#[test]
fn output_has_the_form_that_models_know() {
    let turn = tiered_world().play([shell("echo out; echo err >&2; echo end; exit 3")]);
    let lines: Vec<&str> = turn.outputs[0].lines().collect();
    assert!(lines[0].strip_prefix("Chunk ID: ").is_some_and(|id| id.len() == 6), "{lines:?}");
    assert!(lines[1].starts_with("Wall time: ") && lines[1].ends_with(" seconds"), "{lines:?}");
    assert_eq!(
        lines[2..],
        ["Process exited with code 3", "Original token count: 3", "Output:", "out", "err", "end"]
    );
    let item = &turn.outcome.items("command_execution")[0];
    assert_eq!(item["command"], "bash -c 'echo out; echo err >&2; echo end; exit 3'");
    assert_eq!(
        [&item["aggregated_output"], &item["exit_code"], &item["status"]],
        [&json!("out\nerr\nend\n"), &json!(3), &json!("failed")]
    );
    assert_eq!(turn.refusals(), [""; 0]);
}

#[test]
fn a_reaper_serves_again_and_passes_nothing_on() {
    let state = "echo $PPID $PWD $({ : <&7; } 2>&- && echo open) $(umask) $(trap -p); yes | head -1";
    let turn = tiered_world().play([
        shell(state),
        exec(json!({"cmd": "umask 077; trap '' PIPE; exec 7< /dev/null", "workdir": "/usr", "tty": true})),
        shell(state),
        // What is left running keeps its reaper.
        shell("sleep 60 &"),
        shell(state),
    ]);
    let printed =
        |call: usize| turn.outputs[call].split_once("Output:\n").unwrap().1.split_once(' ').unwrap();
    assert_eq!(printed(0), printed(2));
    assert!(printed(4).0 != printed(0).0 && printed(4).1 == printed(0).1);
    assert!(printed(0).1.ends_with("\ny\n") && !printed(0).1.contains("PIPE"), "{:?}", printed(0));
}

#[test]
fn common_ways_to_ask_all_work() {
    let world = tiered_world();
    world.write("a b/é.txt", "inside");
    check(
        &world,
        [
            (exec(json!({ "cmd": "cat é.txt", "workdir": "a b" })), "Output:\ninside"),
            (exec(json!({ "cmd": ["bash", "-lc", "echo $((1 + 1))"], "workdir": null })), "Output:\n2"),
            (
                exec(json!({ "command": ["echo", "it's $HOME"], "yield_time_ms": "20000" })),
                "Output:\nit's $HOME",
            ),
            (shell("echo $TERM $NO_COLOR $PAGER $GIT_PAGER"), "Output:\ndumb 1 cat cat"),
            (shell("kill -9 $$"), "exited with code 137"),
        ],
    );
}

#[test]
fn a_mistake_is_answered_with_what_to_correct() {
    let plan = |status| json!({ "step": "s", "status": status });
    check(
        &tiered_world(),
        [
            (call("run_shell", json!({})), "run_shell"),
            (raw_call("exec_command", "{\"cmd\": \"ls"), "not valid JSON"),
            (raw_call("exec_command", "[]"), "one JSON object"),
            (exec(json!({})), "`cmd` is missing"),
            (exec(json!({ "cmd": 7 })), "`cmd` must be a string, not 7"),
            (shell("a\0b"), "NUL"),
            (shell(&format!("echo {}", "x".repeat(200_000))), "too long"),
            (exec(json!({ "cmd": "ls", "timeout_ms": -1 })), "`timeout_ms` must be a number"),
            (exec(json!({ "cmd": "ls", "workdir": "nowhere" })), "nowhere"),
            (write(""), "no session 1"),
            (call("update_plan", json!({ "plan": [plan("doing")] })), "in_progress"),
            (
                call("update_plan", json!({ "plan": [plan("in_progress"), plan("in_progress")] })),
                "At most one",
            ),
            (call("update_plan", json!({ "plan": [plan("completed"), plan("pending")] })), "Plan updated"),
        ],
    );
}

#[test]
fn nothing_that_a_command_does_holds_up_the_turn() {
    let chatty = "mkfifo go done; (read < go; echo late; echo alive > done) & echo started";
    check(
        &tiered_world(),
        [
            (shell("cat; read line; echo after"), "code 0\nOriginal token count: 2\nOutput:\nafter"),
            (shell(chatty), "exited with code 0"),
            // The child outlived its call, and writing to the pipe did not kill it.
            (shell("echo > go; cat done"), "Output:\nalive"),
            (
                exec(json!({ "cmd": "exec >&- 2>&-; sleep 600", "yield_time_ms": 250 })),
                "running with session ID 1",
            ),
            (shell("yes & echo $! > pid"), "exited with code 0"),
            (shell("kill $(cat pid)"), "exited with code"),
        ],
    );
}

#[test]
fn long_output_keeps_its_head_and_tail() {
    let turn = tiered_world().play([
        exec(json!({ "cmd": "seq 2000000", "max_output_tokens": 200, "yield_time_ms": 30_000 })),
        shell("echo first; head -c 300000 /dev/urandom; echo; echo last"),
        exec(json!({ "cmd": "yes", "timeout_ms": 300, "max_output_tokens": 1_000_000_000 })),
    ]);
    turn.says(&["2000000 lines in all)\n1\n2\n", "\nfirst\n", "code 124"]);
    has(&turn.outputs[0], "1999999\n2000000\n");
    has(&turn.outputs[0], " tokens truncated…");
    has(&turn.outputs[1], "last\n");
    assert!(turn.outputs[0].len() < 1200 && turn.outputs.iter().all(|output| output.len() < 41_000));
}

#[test]
fn a_long_command_is_continued_and_interrupted() {
    let slow = |cmd| exec(json!({ "cmd": cmd, "yield_time_ms": 250 }));
    let turn = check(
        &tiered_world(),
        [
            (shell("mkfifo go"), "code 0"),
            (slow("cat go; exit 5"), "running with session ID 1"),
            (write("text"), "\"tty\": true"),
            (shell("echo later > go"), "code 0"),
            (write(""), "exited with code 5\nOriginal token count: 2\nOutput:\nlater"),
            (write(""), "no session 1"),
            (slow("sleep 600"), "running with session ID 2"),
            (
                call("write_stdin", json!({ "session_id": 2, "chars": "\u{3}", "yield_time_ms": 20_000 })),
                "code 130",
            ),
        ],
    );
    assert!(turn.outcome.items("command_execution").iter().any(|item| item["exit_code"] == 5));
}

#[test]
fn a_terminal_takes_input() {
    let script = "test -t 0 && read name && echo \"hello $name\"";
    check(
        &tiered_world(),
        [
            (exec(json!({ "cmd": script, "tty": true, "yield_time_ms": 250 })), "running with session ID 1"),
            (write("日本\n"), "hello 日本"),
        ],
    );
}

#[test]
fn a_timeout_ends_the_whole_tree() {
    let script = "mkfifo pipe; setsid sleep 600 <>pipe & echo begun; sleep 600";
    // Opening a pipe for writing, without waiting, works only while it has a reader.
    let probe = "dd if=/dev/null of=pipe oflag=nonblock";
    check(
        &tiered_world(),
        [
            (
                exec(json!({ "cmd": script, "timeout_ms": 2000 })),
                "begun\n\n[Stopped after 2 s, as timeout_ms asked.]",
            ),
            (shell(probe), "code 1"),
            (shell(&format!("exec 3<>pipe; {probe}")), "code 0"),
        ],
    );
}

#[test]
fn the_limits_of_the_policy_bind_a_command() {
    let endless = exec(json!({ "cmd": "sleep 600", "timeout_ms": 600_000 }));
    tiered_world().play_with("", "limits.timeout = \"1s\"", [endless]).says(&["limits.timeout"]);
    let turn = tiered_world().play_with("", "limits.output = \"1KiB\"", [shell("yes"), shell("echo fine")]);
    turn.says(&["limits.output", "code 0"]);
    has(&turn.outputs[0], "Original token count: 256\n");
}

#[test]
fn asking_to_leave_the_sandbox_gains_nothing() {
    let world = tiered_world();
    let target = world.outside.join("x");
    let script = format!("echo x > {}", target.display());
    let turn = world.play([exec(json!({ "cmd": script, "sandbox_permissions": "require_escalated" }))]);
    turn.says(&["Nothing runs outside the sandbox"]);
    assert!(!target.exists());
    assert_eq!(turn.refusals(), [format!("write {}", target.display())]);
    world.sh(&script).success();
}
