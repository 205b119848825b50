//! What an MCP server can run into.

use ambit_testkit::{Outcome, Server, Value, call, has, json};

use super::{MIB, play};
use crate::world;

/// A turn with a required server, `s`, which lists `each` tools on each of its pages.
fn with_server(pages: usize, each: usize, more: &str, calls: Vec<Value>) -> (Outcome, Server) {
    let config = format!(
        "[mcp_servers.s]\ncommand = 'node'\nargs = ['mcp.js', '{pages}', '{each}']\nrequired = true\n{more}"
    );
    play(world().write("mcp.js", include_str!("mcp.js")), &config, calls)
}

#[test]
fn a_list_of_tools_is_bounded() {
    let (outcome, server) = with_server(1000, 2, "", Vec::new());
    outcome.success();
    assert_eq!(server.last().tools().iter().filter(|name| name.starts_with("mcp__s__")).count(), 2000);
    has(&with_server(1, 2001, "", Vec::new()).0.exits(1).stderr, "2001 tools, over the limit of 2000");
    has(&with_server(1001, 0, "", Vec::new()).0.exits(1).stderr, "1000 pages");
}

#[test]
fn long_names_and_descriptions_are_shortened() {
    let (outcome, server) = with_server(1, 3, "", Vec::new());
    outcome.success();
    let request = server.last();
    let long: Vec<_> = request.tools().into_iter().filter(|name| name.starts_with("mcp__s__n")).collect();
    assert!(long.len() == 2 && long.iter().all(|name| name.len() == 64), "{long:?}");
    assert_eq!(long.iter().filter(|name| name.ends_with("nnnnnnnnn")).count(), 1);
    let pad = request.body()["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "mcp__s__pad");
    let description = pad.unwrap()["description"].as_str().unwrap();
    assert!((15_900..16_100).contains(&description.len()) && description.contains("truncated"));
}

#[test]
fn a_huge_answer_fails_only_its_own_call() {
    let calls = [16 * MIB + 1, 0].map(|bytes| call("mcp__s__pad", json!({ "bytes": bytes })));
    let (outcome, server) = with_server(1, 1, "", calls.into());
    outcome.success();
    let outputs = server.last().outputs();
    has(&outputs[0], "16777216");
    has(&outputs[1], "answered");
}

#[test]
fn a_server_that_does_not_start_in_time_is_given_up_on() {
    let said = with_server(0, 0, "startup_timeout_sec = 0.2", Vec::new()).0.exits(1).stderr;
    has(&said, "within 200ms (`startup_timeout_sec`)");
}
