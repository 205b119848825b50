//! The protocol's own TypeScript client, from npm, against the real binary.

use std::path::{Path, PathBuf};
use std::process::Command;

use ambit_testkit::{Outcome, Reply, Server, Value, call, has, json, patch, reasoning, say, shell};

use super::{NOTE, each_tier, outside};
use crate::AMBIT;

const PACKAGES: [&str; 3] = ["@agentclientprotocol/sdk@2.12.1", "zod@4", "ajv@8"];

/// Installs the packages under target/ once, and returns the client's script beside them.
fn client() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("acp-client");
    let stamp = folder.join("installed");
    if !std::fs::read_to_string(&stamp).is_ok_and(|list| list == PACKAGES.join(" ")) {
        std::fs::create_dir_all(&folder).unwrap();
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"])
            .arg(&folder)
            .args(PACKAGES);
        let output = npm.output().expect("npm is installed");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        std::fs::write(stamp, PACKAGES.join(" ")).unwrap();
    }
    std::fs::write(folder.join("client.mjs"), include_str!("client.mjs")).unwrap();
    folder.join("client.mjs")
}

#[test]
fn the_official_client_completes_a_turn_with_a_permission_request() {
    let client = client();
    each_tier(|world| {
        let plan = call("update_plan", json!({ "plan": [{ "step": "read", "status": "pending" }] }));
        let calls = vec![
            reasoning("hm"),
            plan,
            patch("*** Add File: a\n+b"),
            shell(&format!("cat {}", outside(world, "note"))),
        ];
        let server = Server::replies([Reply::items(calls), say("It is read.").into()]);
        world.serve(&server, "unknown_key = 1");
        let mut node = world.command("node");
        let outcome = Outcome::of(node.arg(&client).arg(AMBIT)).success();
        let seen: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!([&seen["stopReason"], &seen["text"]], ["end_turn", "It is read.It is read."]);
        assert_eq!((&seen["asked"], &seen["listed"], &seen["faults"]), (&json!(1), &json!(1), &json!([])));
        let kinds = "agent_message_chunk agent_thought_chunk available_commands_update notice plan tool_call \
                     tool_call_update usage_update user_message_chunk";
        assert_eq!(seen["kinds"], kinds);
        has(&server.last().last_output(), NOTE);
    });
}
