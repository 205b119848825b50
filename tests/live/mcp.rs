//! Real MCP servers, and the protocol's own conformance suite.

use std::path::PathBuf;

use ambit_testkit::{Outcome, SECRET, Server, World, call, json, say};

use super::folder;
use crate::mcp::give_browser;
use crate::{AMBIT, world};

/// The scenarios that ambit does not pass. docs/reference/mcp.md gives the reasons.
const MISSES: &[&str] = &[
    "elicitation-sep1034-client-defaults",
    "auth/2025-03-26-oauth-metadata-backcompat",
    "auth/client-credentials-jwt",
    "auth/client-credentials-basic",
    "auth/cross-app-access-complete-flow",
];

fn package(name: &str) -> PathBuf {
    folder().join(format!("npm/node_modules/@modelcontextprotocol/{name}/dist/index.js"))
}

/// The config of the server `s`, and a policy that lets it read its own code and `also`.
fn server(runtime: &str, arguments: &[PathBuf], also: &[&PathBuf]) -> (String, String) {
    let command = folder().join("runtimes/bin").join(runtime);
    let config = format!(
        "[mcp_servers.s]\nrequired = true\ncommand = {}\nargs = {}",
        json!(command),
        json!(arguments)
    );
    let code = folder();
    (
        config,
        format!("[[rule]]\nname = 's'\ntool = 'mcp__s__*'\nfs.read = {}", json!([&[&code], also].concat())),
    )
}

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn server_everything() {
    let (config, policy) = server("node", &[package("server-everything")], &[]);
    let calls = vec![
        call("mcp__s__get-sum", json!({"a": 2, "b": 3})),
        call("mcp__s__get-tiny-image", json!({})),
        call("mcp__s__get-structured-content", json!({"location": "Chicago"})),
        call("mcp__s__trigger-long-running-operation", json!({"duration": 1, "steps": 2})),
        call("mcp__s__list_resources", json!({})),
        call("mcp__s__get-env", json!({})),
    ];
    let turn = world().play_with(&config, &policy, calls);
    turn.says(&["is 5", "image", "\"temperature\"", "completed", "demo://", "PATH"]);
    let sent = turn.server.last().body().to_string();
    assert!(sent.contains("data:image/png;base64,") && !sent.contains(SECRET));
    println!("{} tools", turn.mcp_tools().len());
}

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn server_filesystem_pointed_at_the_home_folder_cannot_read_a_key() {
    let world = world();
    let (notes, key) = (world.home.join("notes.txt"), world.home.join(".ssh/id_ed25519"));
    world.write(&notes, "Buy milk.");
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read_text_file", "arguments": {"path": key}}});
    let mut bare = world.command(folder().join("runtimes/bin/node"));
    bare.arg(package("server-filesystem")).arg(&world.home);
    assert!(
        Outcome::with_input(&mut bare, format!("{request}\n")).stdout.contains(SECRET),
        "unconfined, it reads the key"
    );

    // Even a rule that grants the whole home folder leaves the keys denied.
    let (config, policy) =
        server("node", &[package("server-filesystem"), world.home.clone()], &[&world.home]);
    let calls = [&notes, &key].map(|path| call("mcp__s__read_text_file", json!({"path": path})));
    let turn = world.play_with(&config, &policy, calls);
    assert!(!turn.says(&["Buy milk.", "EACCES"]).server.last().body().to_string().contains(SECRET));
}

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn a_server_on_the_python_sdk() {
    let world = world();
    world.write("server.py", include_str!("sdk_server.py")).write(".env", SECRET);
    let (config, policy) = server("python", &["server.py".into()], &[]);
    let calls =
        vec![call("mcp__s__add", json!({"a": 2, "b": 3})), call("mcp__s__read", json!({"path": ".env"}))];
    world.play_with(&config, &policy, calls).says(&["{\"result\":5}", "Permission denied"]);
}

fn suite(world: &World, arguments: &[&str]) -> Outcome {
    Outcome::of(world.command(folder().join("runtimes/bin/node")).arg(package("conformance")).args(arguments))
}

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn conformance() {
    // The model calls every MCP tool that it is offered, once.
    let model = Server::start(|request| {
        let tools = request
            .tools()
            .into_iter()
            .filter(|name| name.starts_with("mcp__") && request.outputs().is_empty());
        let calls: Vec<_> = tools.map(|name| call(name, json!({"a": 2, "b": 3}))).collect();
        if calls.is_empty() { vec![say("done")] } else { calls }
    });
    let listed = suite(&world(), &["list", "--client"]).success().stdout;
    let scenarios: Vec<_> =
        listed.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split(' ').next()).collect();
    let mut missed = Vec::new();
    for scenario in &scenarios {
        let mut world = world();
        world.serve(&model, "").write("client.sh", include_str!("conformance_client.sh"));
        give_browser(&mut world).set_env("AMBIT", AMBIT);
        let outcome = suite(
            &world,
            &["client", "--command", "sh client.sh", "--scenario", scenario, "--timeout", "60000"],
        );
        let passed = outcome.code == Some(0);
        println!("{} {scenario}", if passed { "pass" } else { "MISS" });
        if !passed && !MISSES.contains(scenario) {
            println!("{}{}", outcome.stdout, outcome.stderr);
        }
        missed.extend((!passed).then_some(*scenario));
    }
    println!("{} of {} scenarios pass", scenarios.len() - missed.len(), scenarios.len());
    assert_eq!(missed, MISSES);
}
