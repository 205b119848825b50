//! The protocol, and servers that misbehave.

use ambit_testkit::{Outcome, Server, call, json, raw_call, say, shell, wait_until};

use super::{entry, with_server};

#[test]
fn tools_results_images_and_resources_reach_the_model_in_either_era() {
    for quirk in ["plain", "modern", "noisy"] {
        let calls = vec![
            call("mcp__t__sum", json!({"a": 2, "b": 3})),
            call("mcp__t__picture", json!({})),
            call("mcp__t__list_resources", json!({})),
            call("mcp__t__read_resource", json!({"uri": "note:1"})),
            call("mcp__t__read_other", json!({"path": "absent"})),
            raw_call("mcp__t__sum", "[1,"),
        ];
        let settings = format!(
            "args = ['server.js', '{quirk}']\ndisabled_tools = ['crash', 'hang', 'cancelled', 'grow']"
        );
        let turn = with_server().play_with(&entry("t", &settings), "", calls);
        turn.says(&[
            "Output:\n{\"sum\":5}\nas text",
            "Output:",
            "note:1",
            "Buy milk.",
            "ENOENT",
            "must be one JSON object",
        ]);
        let names = ["env", "list_resources", "picture", "read", "read_other", "read_resource", "sum"];
        assert_eq!(turn.mcp_tools(), names.map(|name| format!("mcp__t__{name}")));
        assert!(turn.server.last().body().to_string().contains("data:image/png;base64,iVBORw0KGgo="));
        let items = turn.outcome.items("mcp_tool_call");
        assert_eq!([&items[0]["server"], &items[0]["tool"], &items[0]["status"]], ["t", "sum", "completed"]);
        assert_eq!(items[0]["result"]["structured_content"], json!({"sum": 5}));
        assert_eq!([&items[4]["tool"], &items[4]["status"]], ["read.other", "failed"]);
    }
}

#[test]
fn a_script_gets_a_result_as_the_server_sent_it() {
    let source = "const sent = await tools.mcp__t__sum({ a: 2, b: 3 });
        text([sent.structuredContent.sum, sent.content[0].text, sent.isError]);
        text((await tools.mcp__t__read_other({ path: 'absent' })).isError);";
    let turn = with_server().play_with(&entry("t", ""), "", [call("exec", json!({ "input": source }))]);
    turn.says(&["[5,\"as text\",false]\ntrue\n"]);
}

#[test]
fn a_server_that_is_slow_dead_or_missing_costs_only_its_own_tools() {
    let config = [
        entry("good", ""),
        entry("slow", "args = ['server.js', 'silent']\nrequired = false\nstartup_timeout_sec = 600"),
        "[mcp_servers.dead]\ncommand = 'sh'\nargs = ['-c', 'echo out of cheese >&2']\n".to_owned(),
        "[mcp_servers.missing]\ncommand = 'no-such-program'".to_owned(),
    ];
    let turn =
        with_server().play_with(&config.concat(), "", vec![call("mcp__good__sum", json!({"a": 1, "b": 1}))]);
    assert!(turn.says(&["{\"sum\":2}"]).mcp_tools().iter().all(|tool| tool.starts_with("mcp__good__")));
    let warnings = turn.warnings();
    for words in [
        "`slow` is slow to start",
        "`dead` is left out",
        "out of cheese",
        "`missing` is left out",
        "no-such-program",
    ] {
        assert!(warnings.contains(words), "no {words:?} in {warnings}");
    }
}

#[test]
fn a_required_server_that_fails_stops_the_run() {
    for (settings, words) in [
        ("args = ['server.js', 'dies']", "out of cheese"),
        ("args = ['server.js', 'dies', 'lingers']", "out of cheese"),
        ("args = ['server.js', 'silent']\nstartup_timeout_sec = 0.2", "`startup_timeout_sec`"),
    ] {
        let (server, world) = (Server::start(|_| say("done")), with_server());
        let said = world.serve(&server, &entry("t", settings)).run(&["exec", "go"]).exits(1).stderr;
        assert!(said.contains("required MCP server `t`") && said.contains(words), "{said}");
        assert_eq!(server.connections(), 0);
    }
}

#[test]
fn a_call_that_times_out_is_cancelled_and_a_server_that_crashes_is_started_again() {
    let calls =
        ["hang", "cancelled", "crash", "cancelled"].map(|tool| call(&format!("mcp__t__{tool}"), json!({})));
    let turn = with_server().play_with(&entry("t", "tool_timeout_sec = 3"), "", calls);
    turn.says(&["timed out after 3s", "cancelled 1", "out of cheese", "cancelled 0"]);
}

#[test]
fn a_server_that_hangs_up_before_it_says_why_is_heard_out_and_started_again() {
    let calls = ["crash", "crash", "cancelled"].map(|tool| call(&format!("mcp__t__{tool}"), json!({})));
    let turn = with_server().play_with(&entry("t", "args = ['server.js', 'lingers']"), "", calls);
    turn.says(&["out of cheese", "out of cheese", "cancelled 0"]);
}

#[test]
fn a_changed_list_is_read_again() {
    let world = with_server();
    let state = world.state.clone();
    let server = Server::start(move |request| {
        if request.step == 0 {
            return call("mcp__t__grow", json!({}));
        }
        let is_recorded = |file: std::fs::DirEntry| {
            std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains("\"sprout\": {"))
        };
        wait_until("the new tool is seen", || {
            std::fs::read_dir(state.join("mcp")).unwrap().flatten().any(is_recorded)
        });
        say("done")
    });
    let said = world.serve(&server, &entry("t", "")).run(&["exec", "go"]).success().stderr;
    assert!(said.contains("`t` has new tools: `sprout`"), "{said}");
    // Within a turn the prefix stays as it is.
    assert_eq!(server.requests()[0].tools(), server.last().tools());
}

#[test]
fn an_interrupt_ends_the_call_and_even_a_stubborn_server() {
    let (server, world) = (Server::replies([shell("true"), call("mcp__t__hang", json!({}))]), with_server());
    let mark = world.root.to_str().unwrap();
    world.serve(&server, &entry("t", &format!("args = ['server.js', 'stubborn', '{mark}']")));
    let is_running = || world.sh(&format!("ps -eo args | grep -q '[s]tubborn {mark}'")).code == Some(0);
    let child = world.ambit(&["exec", "go"]).spawn().unwrap();
    wait_until("the call is made", || {
        world.sh("grep -q mcp__t__hang.*arguments \"$AMBIT_HOME\"/threads/*").code == Some(0)
            && server.requests().len() == 2
    });
    assert!(is_running());
    world.sh(&format!("kill -INT {}", child.id())).success();
    Outcome::wait(child).exits(130);
    assert!(!is_running());
}
