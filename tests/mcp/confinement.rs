//! What a stdio server can reach.

use ambit_testkit::{SECRET, World, call, json, shell};

use super::{entry, with_server};

fn a_server_reads_only_what_the_policy_grants(world: World) {
    let key = world.home.join(".ssh/id_ed25519");
    world.write("notes", "plain").write(".env", format!("KEY={SECRET}"));
    let request =
        json!({"id": 1, "method": "tools/call", "params": {"name": "read", "arguments": {"path": key}}});
    assert!(
        world.sh(&format!("echo '{request}' | node server.js")).stdout.contains(SECRET),
        "unconfined, it reads the key"
    );

    let calls =
        [json!("notes"), json!(".env"), json!(key)].map(|path| call("mcp__t__read", json!({"path": path})));
    let turn = world.play_with(&entry("t", ""), "", calls);
    turn.says(&["plain", "KEY=ambit-masked", "Output:\nE"]);
    assert!(!turn.server.last().body().to_string().contains(SECRET));
}

fn a_servers_variables_are_its_own(mut world: World) {
    world.set_env("PASSED", "passed-value");
    let config = entry("a", "env = { SET = 'set-value' }\nenv_vars = ['PASSED']") + &entry("b", "");
    let snoop = shell("cat /proc/[0-9]*/environ | tr '\\0' '\\n'");
    let turn = world.play_with(
        &config,
        "",
        vec![call("mcp__a__env", json!({})), call("mcp__b__env", json!({})), snoop],
    );
    turn.says(&["\"SET\":\"set-value\"", "\"PATH\"", "PATH="]);
    assert!(turn.outputs[0].contains("\"PASSED\":\"passed-value\""));
    assert!(!turn.outputs[1..].concat().contains("-value"), "{:?}", turn.outputs);
    assert!(!turn.outputs.concat().contains(SECRET) && !turn.outputs[0].contains("SCRIPTED_API_KEY"));
}

fn a_grant_for_one_tool_does_not_serve_the_servers_other_tools(world: World) {
    let data = world.outside.join("data");
    world.write(&data, "granted").write("notes", "plain");
    let policy =
        format!("[[rule]]\nname = 'data'\ntool = 'mcp__t__read'\nfs.read = ['{}']", world.outside.display());
    let read = |tool: &str, path: &std::path::Path| call(&format!("mcp__t__{tool}"), json!({"path": path}));
    let calls = vec![
        read("read", &data),
        read("read_other", &data),
        read("read_other", "notes".as_ref()),
        read("read", &data),
    ];
    let turn = world.play_with(&entry("t", ""), &policy, calls);
    turn.says(&["granted", "Output:\nE", "plain", "granted"]);
    let instance = |n: usize| turn.outputs[n].split("Output:\n").nth(1).unwrap().split(' ').next().unwrap();
    assert!(instance(0) == instance(3) && instance(0) != instance(2));
}

#[test]
fn rules_forbid_a_tool_or_a_whole_server_and_ask_is_a_refusal_in_exec() {
    let world = with_server();
    let rule = |name: &str, tool: &str, decision: &str| {
        format!("[[rule]]\nname = '{name}'\ntool = '{tool}'\ndecision = '{decision}'\n")
    };
    let policy = rule("no", "mcp__a__env", "forbid")
        + &rule("maybe", "mcp__a__sum", "ask")
        + &rule("off", "mcp__b__*", "forbid");
    let calls = ["env", "sum", "cancelled"].map(|tool| call(&format!("mcp__a__{tool}"), json!({})));
    let turn = world.play_with(&(entry("a", "") + &entry("b", "required = false")), &policy, calls);
    turn.says(&["the rule `no` forbids", "wants a person to approve", "cancelled 0"]);
    assert!(turn.warnings().contains("`b` is left out: the rule `off` forbids"), "{}", turn.warnings());
    let denied = turn.outcome.events_of("policy.denied");
    assert_eq!(
        [&denied[0]["access"], &denied[0]["target"], &denied[1]["target"]],
        ["run", "mcp__a__env", "mcp__a__sum"]
    );
}

#[test]
fn a_restriction_holds_in_either_spelling_and_a_rule_that_matches_nothing_is_reported() {
    let policy = "[[rule]]\nname = 'no'\ntool = 'mcp__t__read.other'\ndecision = 'forbid'\n\
                  [[rule]]\nname = 'slip'\ntool = 'mcp__t__raed'\ndecision = 'forbid'";
    let calls =
        vec![call("mcp__t__read_other", json!({"path": "server.js"})), call("mcp__t__env", json!({}))];
    let turn = with_server().play_with(&entry("t", "disabled_tools = ['mcp__t__env']"), policy, calls);
    let warnings = turn.says(&["the rule `no` forbids", "There is no tool"]).warnings();
    assert!(
        warnings.contains("has no tool `mcp__t__raed`") && !warnings.contains("read.other"),
        "{warnings}"
    );
}

#[test]
fn a_server_starts_without_grants_that_need_approval_and_says_what_it_lacks() {
    let world = with_server();
    let script = world.outside.join("server.js");
    world.write(&script, include_str!("server.js"));
    let config = entry("t", &format!("args = ['{}']", script.display()));
    let file = world.root.join("policy.toml");
    let starts_under = |rule: &str| {
        world.config(&config).write(&file, format!("version = 1\nextends = ['workspace']\n{rule}"));
        world.run(&["mcp", "list", "--tools", "--policy", file.to_str().unwrap()])
    };
    let rule =
        format!("[[rule]]\nname = 'code'\ntool = 'mcp__t__*'\nfs.read = ['{}']\n", world.outside.display());
    assert!(starts_under(&rule).success().stdout.contains("mcp__t__sum"));
    starts_under(&format!("{rule}decision = 'ask'")).fails(1, "EACCES");
    let said = starts_under("").exits(1).stdout;
    assert!(
        said.contains(&format!("fs.read = [\"{}\"]", script.display()))
            && said.contains("tool = \"mcp__t__*\""),
        "{said}"
    );
}

fn a_secret_made_while_a_server_runs_is_kept_from_its_next_call(world: World) {
    let secret = world.workspace.join(".env");
    let server = ambit_testkit::Server::start(move |request| match request.step {
        0 => call("mcp__t__sum", json!({"a": 1, "b": 1})),
        1 => {
            std::fs::write(&secret, format!("KEY={SECRET}")).unwrap();
            call("mcp__t__read", json!({"path": ".env"}))
        }
        _ => ambit_testkit::say("done"),
    });
    world.serve(&server, &entry("t", "")).run(&["exec", "go"]).success();
    assert!(server.last().last_output().contains("KEY=ambit-masked"), "{}", server.last().last_output());
}

/// Runs each case on the best tier that this machine has, and on the one that containers get.
macro_rules! on_each_tier {
    ($($case:ident)*) => {$(
        mod $case {
            #[test] fn best() { super::$case(super::with_server()) }

            #[test]
            #[cfg(target_os = "linux")]
            fn landlock() {
                let mut world = super::with_server();
                world.set_env("AMBIT_TIER", "landlock");
                super::$case(world);
            }
        }
    )*};
}

on_each_tier! {
    a_server_reads_only_what_the_policy_grants
    a_servers_variables_are_its_own
    a_grant_for_one_tool_does_not_serve_the_servers_other_tools
    a_secret_made_while_a_server_runs_is_kept_from_its_next_call
}
