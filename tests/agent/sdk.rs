//! The Codex SDK, from npm, against the real binary.

use ambit_testkit::{Outcome, Server, Value, has, json, say, shell};

use crate::{AMBIT, installed, world};

const INSTALL: &str = r#"npm install --ignore-scripts --no-audit --no-fund --omit=optional --prefix "$TO" @openai/codex-sdk@0.169.0"#;

#[test]
fn each_option_of_the_codex_sdk_works_or_is_refused_by_name() {
    let client = installed("codex-sdk", INSTALL).join("sdk.mjs");
    std::fs::write(&client, include_str!("sdk.mjs")).unwrap();
    let server = Server::start(|request| match request.input().last().unwrap()["role"] == "user" {
        true => shell("touch ../../outside/made && pwd"),
        false => say(&request.last_output()),
    });
    let world = world();
    world.write("sub/dot.gif", "GIF89a;");
    let options = json!({
        "workingDirectory": "sub", "additionalDirectories": [world.outside], "sandboxMode": "workspace-write",
        "skipGitRepoCheck": true, "modelReasoningEffort": "xhigh", "approvalPolicy": "never", "threadSource": "test",
        "networkAccessEnabled": false, "webSearchEnabled": false,
    });
    let input = json!([{"type": "text", "text": "look"}, {"type": "local_image", "path": "sub/dot.gif"}]);
    let cases = json!([
        {"options": options, "turn": {"outputSchema": {"type": "object"}}},
        {"options": {"workingDirectory": "sub", "sandboxMode": "read-only"}, "resume": true, "input": input},
        {"options": {"sandboxMode": "danger-full-access"}},
        {"options": {"networkAccessEnabled": true}},
        {"options": {"webSearchMode": "live"}},
        {"turn": {"cyberAccessProgram": "standard"}},
    ]);
    let mut node = world.command("node");
    let outcome = Outcome::of(node.arg(client).args([AMBIT, &server.url(), &cases.to_string()])).success();
    let results: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();

    has(&results[0].to_string(), "workspace/sub\\n");
    assert!(results[0]["usage"]["input_tokens"].as_u64() > Some(0) && world.outside.join("made").exists());
    let first = &server.requests()[0];
    assert_eq!(first.header("authorization"), Some("Bearer sdk-key-5a1c"));
    for part in ["From config", r#""effort":"xhigh""#, "json_schema"] {
        has(first.text(), part);
    }
    assert_eq!(results[1]["id"], results[0]["id"]);
    has(results[1]["finalResponse"].as_str().unwrap(), "exited with code 1");
    has(server.last().text(), "data:image/gif");
    let names =
        ["sandbox cannot be switched off", "network_access=true", "web_search", "--cyber-access-program"];
    for (result, name) in results[2..].iter().zip(names) {
        has(result["error"].as_str().unwrap_or_default(), name);
    }
    assert_eq!(server.requests().len(), 4);

    let policy = world.write_policy("../p.toml", "net.allow = ['example.com:443']");
    let off = "sandbox_workspace_write.network_access=false";
    world.run(&["exec", "--policy", &policy, "-c", off, "go"]).fails(2, "grants hosts");
}
