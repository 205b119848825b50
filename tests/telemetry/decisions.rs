//! The export of decisions.

use std::path::PathBuf;

use ambit_testkit::{KEY, Server, Value, call, has, json, say, shell};

use super::otlp::{collector, received};
use crate::managed::machine::{Machine, gateway};

const POLICY: &str = "version = 1\nextends = ['workspace']\n\
    [[rule]]\nname = 'notes'\ncommand = ['cat']\nfs.read = ['~/notes']\n\
    [[rule]]\ncommand = ['git push']\ndecision = 'forbid'\n\
    [[rule]]\ncommand = ['git tag']\ndecision = 'ask'\n";

/// The setting for a folder of decisions, and this user's file in it. In the test's namespace that is root.
fn folder(machine: &Machine) -> (String, PathBuf) {
    (format!("decisions.folder = '{}'\n", machine.outside.display()), machine.outside.join("0.jsonl"))
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn summary(decisions: &[Value]) -> Vec<String> {
    let words = |decision: &Value| {
        ["decision", "tool", "target"].map(|key| decision[key].as_str().unwrap()).join(" ")
    };
    decisions.iter().filter(|decision| decision["decision"] != "use").map(words).collect()
}

#[test]
fn each_decision_goes_out_with_the_real_user_and_the_policys_hash() {
    let Some(mut machine) = Machine::new() else { return };
    machine.set_env("USER", "someone-else").write("p.toml", POLICY).write(".env", "A=1");
    machine.write(machine.home.join("notes"), "a note");
    let model = Server::replies([
        shell("cat ~/notes"),
        call("read_file", json!({"path": "~/.ssh/id_ed25519"})),
        shell("git push"),
        shell("git tag v1"),
        shell(&format!("echo {KEY}")),
        shell(&format!("true {}", "x".repeat(20_000))),
        say("Done."),
    ]);
    let (collector, (setting, file)) = (collector(), folder(&machine));
    let more = format!(
        "model_providers.gateway.env_key = 'SCRIPTED_API_KEY'\n{setting}decisions.endpoint = '{}'",
        collector.origin()
    );
    machine.manage(gateway(&model, &more)).config("decisions.folder = 'elsewhere'");
    machine.run(&["exec", "--ephemeral", "--policy", "p.toml", "go"]).success();

    let decisions = lines(&machine.read(&file));
    let mut summary = summary(&decisions);
    assert!((4000..4200).contains(&summary.pop().unwrap().len()));
    let secret = format!("deny read_file {}/.ssh/id_ed25519", machine.home.display());
    let expected = [
        "allow exec_command cat ~/notes",
        &secret,
        "deny exec_command git push",
        "deny exec_command git tag v1",
        "allow exec_command echo [redacted API key]",
    ];
    assert_eq!(summary, expected);
    assert_eq!(decisions[0]["rules"], json!(["notes"]));
    let read = json!([{"path": machine.home.join("notes")}]);
    assert_eq!((&decisions[1]["decision"], &decisions[1]["reads"]), (&"use".into(), &read));
    has(decisions[3]["source"].as_str().unwrap(), "p.toml:");
    let hash = machine.run(&["policy", "hash", "p.toml"]).success().stdout;
    assert!(
        decisions.iter().all(|decision| decision["user"] == "root" && decision["policy_hash"] == hash.trim())
    );

    let frozen = lines(include_str!("samples/decision-v1.json")).remove(0);
    for (key, value) in frozen.as_object().unwrap() {
        assert_eq!(std::mem::discriminant(value), std::mem::discriminant(&decisions[2][key]), "{key}");
    }
    let records = received(&collector, "/v1/logs");
    assert_eq!(records.len(), decisions.len());
    for (record, decision) in records.iter().zip(&decisions) {
        assert_eq!(record["name"], "ambit.decision");
        decision
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(record[format!("ambit.{key}")], *value));
    }
}

#[test]
fn the_hash_follows_the_text_the_ceiling_and_added_folders_but_not_the_place() {
    let Some(machine) = Machine::new() else { return };
    let hash = |name: &str| machine.run(&["policy", "hash", name]).success().stdout;
    machine.write("a.toml", POLICY).write("b/b.toml", POLICY).write("c.toml", POLICY.replace("ask", "allow"));
    let plain = hash("a.toml");
    assert!(plain == hash("b/b.toml") && plain != hash("c.toml"));

    let (model, (setting, file)) = (Server::replies([shell("true"), say("Done.")]), folder(&machine));
    machine
        .manage(gateway(&model, &setting))
        .run(&["exec", "--policy", "a.toml", "--add-dir", "b", "go"])
        .success();
    assert_ne!(lines(&machine.read(file))[0]["policy_hash"], plain.trim());
    machine.write(machine.etc.join("ambit/ceiling.toml"), POLICY);
    assert_ne!(hash("a.toml"), plain);
}

#[test]
fn ambit_run_exports_too() {
    let Some(machine) = Machine::new() else { return };
    let (setting, file) = folder(&machine);
    machine.manage(setting).write("p.toml", POLICY).write(".env", "A=1");
    machine.run(&["run", "--policy", "p.toml", "--", "tee", ".env"]).fails(1, "the policy refuses to write");
    machine
        .run(&["run", "--policy", "p.toml", "--", "git", "push"])
        .fails(126, "The rule `git push` forbids it");
    let secret = format!("deny exec_command {}/.env", machine.workspace.display());
    assert_eq!(
        summary(&lines(&machine.read(file))),
        ["allow exec_command tee .env", &secret, "deny exec_command git push"]
    );
}

#[test]
fn nothing_runs_if_the_file_cannot_be_written() {
    let Some(machine) = Machine::new() else { return };
    let (model, (setting, file)) = (Server::start(|_| shell("touch made")), folder(&machine));
    machine.write("other", "");
    std::os::unix::fs::symlink(machine.workspace.join("other"), file).unwrap();
    for setting in [&setting, "decisions.folder = '/etc/ambit/missing'"] {
        machine.manage(gateway(&model, setting));
        has(&machine.run(&["exec", "go"]).exits(1).stderr, "cannot export decisions to /");
        has(&machine.run(&["run", "--", "touch", "made"]).exits(125).stderr, "cannot export decisions to /");
    }
    assert!(
        model.requests().is_empty()
            && !machine.workspace.join("made").exists()
            && machine.read("other").is_empty()
    );
}

#[test]
fn what_ambit_run_exports_is_redacted() {
    let Some(machine) = Machine::new() else { return };
    let ((setting, file), token) = (folder(&machine), format!("ghp_{}", "Zq8Lm3Tx5".repeat(4)));
    machine.manage(setting).write("p.toml", POLICY).write(".env", "DB_PASSWORD=hunter2-prod-db");
    has(&machine.run(&["run", "--", "echo", "hunter2-prod-db", &token]).success().stdout, &token);
    machine
        .run(&["run", "--policy", "p.toml", "--", "git", "push", &token])
        .fails(126, "The rule `git push` forbids it");
    assert_eq!(
        summary(&lines(&machine.read(file))),
        [
            "allow exec_command echo [redacted secret] [redacted secret]",
            "deny exec_command git push [redacted secret]"
        ]
    );
}
