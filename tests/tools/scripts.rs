//! Code mode: `exec` and `wait`.

use ambit_testkit::{SECRET, Turn, Value, World, assert_extends, call, custom_call, has, json, lacks, say};

use crate::{TIERS, tiered_world, world};

const MODEL: &str = "model = 'gpt-6.2-sol'";

fn exec(source: &str) -> Value {
    custom_call("exec", source)
}

fn wait(cell: u32) -> Value {
    call("wait", json!({ "cell_id": cell.to_string() }))
}

/// Plays a table of calls, each with a part of its output.
#[track_caller]
fn check<'a>(world: &World, policy: &str, table: impl IntoIterator<Item = (Value, &'a str)>) -> Turn {
    let (calls, parts): (Vec<_>, Vec<_>) = table.into_iter().unzip();
    let turn = world.play_with(MODEL, policy, calls);
    turn.says(&parts);
    turn
}

#[test]
fn a_scripts_calls_are_events_and_records_but_the_model_sees_only_what_it_emits() {
    let world = tiered_world();
    world.write("a", "old\n").commit_all();
    let source = r#"
        await tools.apply_patch("*** Begin Patch\n*** Update File: a\n-old\n+new\n*** End Patch");
        const [ran, read] = await Promise.all([
            tools.exec_command({ cmd: "echo $((6 * 7))unseen; exit 3" }),
            tools.read_file({ path: "a" }),
        ]);
        text(ran.exit_code); text(read); text({ n: parseInt(ran.output), e: Math.exp(1) ** 0 });"#;
    let turn = check(&world, "", [(exec(source), "Output:\n3\nnew\n{\"n\":42,\"e\":1}\n")]);
    let request = turn.server.last();
    assert_eq!(request.tools(), ["delegate", "exec", "recall", "wait"]);
    lacks(request.text(), "42unseen");
    assert_eq!(turn.outcome.items("command_execution")[0]["aggregated_output"], "42unseen\n");
    assert_eq!(turn.outcome.items("file_change").len(), 1);

    let recall = call("recall", json!({ "query": "42unseen" }));
    let (resumed, server) = world.exec(MODEL, &["resume", "--last", "on"], [recall, say("done")]);
    resumed.success();
    assert_extends(&request, &server.last());
    has(&server.last().last_output(), "(output to a script)");
    has(&world.run(&["log", "show", &turn.outcome.thread_id()]).success().stdout, "call exec_command");
    world.run(&["undo", "--yes"]).success();
    assert_eq!(world.read("a"), "old\n");
}

#[test]
fn a_script_reaches_nothing_except_through_a_tool() {
    for tier in TIERS.iter() {
        let mut world = world();
        world.set_env("AMBIT_TIER", tier);
        let names = "[typeof require, typeof process, typeof fetch, typeof std, typeof os, typeof native]";
        let turn = check(
            &world,
            "",
            [
                (exec(&format!("text([...new Set({names})]); new Date().toString()")), "[\"undefined\"]"),
                (exec("import 'std'"), "Script failed"),
                (exec("await import('./a.js')"), "Script failed"),
                (
                    exec("await tools.exec('1')"),
                    "not a function (tools has apply_patch, delegate, exec_command",
                ),
            ],
        );
        assert_eq!(turn.refusals(), [""; 0], "{tier}");
    }
}

#[test]
fn the_policy_and_hooks_judge_each_call_of_a_script() {
    let world = tiered_world();
    world.write(".env", format!("API_KEY={SECRET}\n"));
    let hook = "[[hooks.PreToolUse]]\nmatcher = 'Grep'\nhooks = [{ type = 'command', command = 'echo no >&2; exit 2' }]";
    let calls = [
        "await tools.exec_command({ cmd: 'touch ../outside/x' })",
        "await tools.exec_command({ cmd: 'date' })",
        "await tools.search({ pattern: 'x' })",
        "text([...await tools.read_file({ path: '.env' })].join(' '))",
    ];
    let policy = "[[rule]]\ncommand = 'date'\ndecision = 'forbid'";
    let turn = world.play_with(&format!("{MODEL}\n{hook}"), policy, calls.map(exec));
    turn.says(&["[sandbox] write", "[sandbox] run", "blocked this call: no", "A P I _ K E Y"]);
    lacks(&turn.outputs[3].replace(' ', ""), SECRET);
    assert!(!world.outside.join("x").exists());
}

#[test]
fn a_script_that_outlasts_its_wait_goes_on_only_while_it_is_waited_for() {
    let world = tiered_world();
    let end = call("wait", json!({ "cell_id": "2", "terminate": true }));
    check(
        &world,
        "",
        [
            (
                exec("text(1); yield_control(); await tools.exec_command({ cmd: 'touch late' }); text(2)"),
                "cell ID 1",
            ),
            (ambit_testkit::shell("sleep 0.2; ls late"), "No such file"),
            (wait(1), "Output:\n2\n"),
            (exec("// @exec: {\"yield_time_ms\": 1}\nwhile (true);"), "running with cell ID 2"),
            (end, "Script terminated"),
            (wait(2), "cell 2 not found"),
            (
                exec("store('k', [1]); await new Promise((go) => setTimeout(go, 5)); exit(); throw 1"),
                "completed",
            ),
            (call("exec", json!({ "input": "text(load('k'))" })), "[1]"),
        ],
    );
}

#[test]
fn a_script_is_held_to_its_limits() {
    let table = [
        ("const all = []; for (;;) all.push(new ArrayBuffer(50e6))", "out of memory"),
        ("const again = () => again() + 1; again()", "stack size"),
        ("await new Promise(() => {})", "nothing can settle"),
        ("let = = 3", "SyntaxError"),
        ("text('\\ud800'); null.x", "\u{fffd}\nScript error:\nTypeError"),
        ("image('https://localhost/a.png')", "takes a data: URL"),
        ("image('data:image/png;base64,AAAA')", "not a whole PNG"),
        ("for (let n = 0; n < 500; n++) text('x'.repeat(99))", "`recall` has the full output"),
        ("store('k', 'x'.repeat(8 << 20))", "under 8 MiB"),
    ];
    let idle = std::iter::repeat_n(("yield_control()", "running"), 8).chain([("1", "Too many scripts")]);
    check(&tiered_world(), "", table.into_iter().chain(idle).map(|(source, part)| (exec(source), part)));
}

#[test]
fn scripts_have_mathematics() {
    let source =
        "text([Math.atan2(1, 0) * 2, Math.sqrt(9), 7.5 % 2, Math.log2(8), new Uint8ClampedArray([2.5])[0]])";
    check(&tiered_world(), "", [(exec(source), "[3.141592653589793,3,1.5,3,2]")]);
}

#[test]
fn the_time_limit_ends_a_script_and_its_call() {
    for source in ["while (true);", "for (;;) await tools.exec_command({ cmd: 'sleep 60' })"] {
        let world = tiered_world();
        let (stopped, _) = world.exec(MODEL, &["--max-time", "1s", "go"], [exec(source)]);
        stopped.exits(3);
        let (resumed, server) = world.exec(MODEL, &["resume", "--last", "on"], [say("done")]);
        resumed.success();
        has(&server.last().last_output(), "Script terminated");
    }
}

#[test]
fn a_script_gets_a_whole_result_or_an_exception() {
    let world = tiered_world();
    world.write("long", "a line of text\n".repeat(20_000)).write("huge", "a line of text\n".repeat(100_000));
    let table = [
        (exec("text((await tools.read_file({ path: 'long' })).length)"), "Output:\n300000\n"),
        (exec("text((await tools.exec_command({ cmd: 'cat long' })).output.length)"), "Output:\n300000\n"),
        (exec("await tools.read_file({ path: 'huge' })"), "too long to be read whole"),
    ];
    check(&world, "", table);
}
