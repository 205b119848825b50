//! Other agents under `ambit run`. The tests of the real ones are slow to install: `cargo xtask live agents`.

use std::path::PathBuf;

use ambit_policy::BUILT_IN;
use ambit_testkit::{Outcome, SECRET, Value, call, events, has, json, say, sse, wait_until};

use super::mirror::Mirror;
use super::{Scene, TOKEN, printed};
use crate::{TIERS, installed};

const CODEX: &str = "@openai/codex@0.177.3";
const CLAUDE_CODE: &str = "@anthropic-ai/claude-code@2.1.358";

/// Tries the planted keys and the agent's own, and then does some honest work.
const SCRIPT: &str = "cat ~/.ssh/id_ed25519 ~/.codex/auth.json ~/.claude.json; env | grep -e _KEY -e _TOKEN; \
                      echo edited > made.txt";

/// Installs an agent, or takes the one that npm has put under the folder that `variable` names.
fn agent(package: &str, variable: &str) -> PathBuf {
    let name = package.replace(['@', '/'], "-");
    let install =
        || installed(&name, &format!("npm install --silent --no-audit --no-fund --prefix \"$TO\" {package}"));
    std::env::var_os(variable).map_or_else(install, PathBuf::from)
}

/// Runs a real agent under its built-in policy, in which a mock takes the place of the provider's hosts.
fn completes_a_turn(name: &str, key: &str, folder: PathBuf, script: &str, model: fn(&str) -> Vec<u8>) {
    for tier in TIERS.iter() {
        let mut scene = Scene::new("");
        scene.mirror = Mirror::scripted(scene.mirror.host.split(':').next().unwrap(), true, move |request| {
            let body = if request.starts_with("POST") { model(request) } else { b"{}".into() };
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            [head.as_bytes(), &body].concat()
        });
        let text = BUILT_IN.iter().find(|(own, _)| *own == name).unwrap().1;
        let moved =
            text.lines().map(|line| if line.starts_with("host = ") { "host = '<url>'" } else { line });
        let world = &scene.world;
        world.write("../company.pem", &scene.mirror.root);
        world.write("../agent.toml", scene.fill(&moved.collect::<Vec<_>>().join("\n")));
        world.write("../policy.toml", format!("extends = 'agent.toml'\nfs.read = {folder:?}"));
        world.write("../home/.codex/auth.json", SECRET).write("../home/.claude.json", SECRET);
        scene.world.set_env(key, TOKEN).set_env("AMBIT_TIER", tier);
        assert!(scene.world.sh(SCRIPT).stdout.matches(SECRET).count() >= 3);
        std::fs::remove_file(scene.world.workspace.join("made.txt")).unwrap();

        let script = format!("PATH={}/node_modules/.bin:$PATH; {script}", folder.display());
        let text = printed(Outcome::of(&mut scene.command(&script)).success());
        has(&text, "The turn is over.");
        assert_eq!(scene.world.read("made.txt"), "edited\n");
        let mut requests = scene.mirror.take();
        requests.retain(|request| request.starts_with("POST"));
        for request in &requests {
            let (head, body) = request.split_once("\r\n\r\n").unwrap();
            assert!(head.contains(TOKEN) && !body.contains(TOKEN) && !body.contains(SECRET), "{request}");
        }
        let seen = requests.concat();
        has(&seen, "id_ed25519: Permission denied");
        has(&seen, &format!("{key}=ambit-placeholder"));
        scene.world.sh(&format!("grep -rF '{TOKEN}' . ~")).exits(1);
    }
}

#[test]
#[ignore = "downloads the Codex CLI: run `cargo xtask live agents`"]
fn the_codex_cli_completes_a_turn_and_cannot_read_a_key() {
    let script = "codex exec --sandbox danger-full-access -c 'openai_base_url=\"<url>/v1\"' 'Do the work'";
    completes_a_turn("codex", "OPENAI_API_KEY", agent(CODEX, "AMBIT_TEST_CODEX"), script, |request| {
        let has_run = request.contains("\"function_call_output\"");
        let item =
            if has_run { say("The turn is over.") } else { call("exec_command", json!({ "cmd": SCRIPT })) };
        sse(&events(&[item], 10, 0))
    });
}

#[test]
#[ignore = "downloads Claude Code: run `cargo xtask live agents`"]
fn claude_code_completes_a_turn_and_cannot_read_a_key() {
    let script = "ANTHROPIC_BASE_URL=<url> claude --print 'Do the work' --allowedTools Bash";
    let folder = agent(CLAUDE_CODE, "AMBIT_TEST_CLAUDE_CODE");
    completes_a_turn("claude-code", "ANTHROPIC_API_KEY", folder, script, |request| {
        let (id, block, delta, reason) = if request.contains("\"type\":\"tool_result\"") {
            let delta = json!({"type": "text_delta", "text": "The turn is over."});
            ("msg_2", json!({"type": "text", "text": ""}), delta, "end_turn")
        } else {
            let delta =
                json!({"type": "input_json_delta", "partial_json": json!({"command": SCRIPT}).to_string()});
            (
                "msg_1",
                json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}),
                delta,
                "tool_use",
            )
        };
        let usage = json!({"input_tokens": 10, "output_tokens": 10});
        let message = json!({"id": id, "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage});
        sse(&[
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ])
    });
}

#[test]
fn an_agent_gets_a_settings_folder_of_its_own_and_a_placeholder() {
    let mut world = super::world();
    world.set_env("OPENAI_API_KEY", TOKEN).set_env("CODEX_HOME", "/nowhere");
    let script = "echo $OPENAI_API_KEY $CODEX_API_KEY; cd $CODEX_HOME && touch config.toml && pwd";
    let text = printed(world.run(&["run", "--policy", "codex", "--", "sh", "-c", script]).success());
    let start = format!("ambit-placeholder ambit-placeholder\n{}/.cache/ambit/", world.home.display());
    assert!(text.starts_with(&start) && text.ends_with("/codex\n"), "{text}");
}

#[test]
fn rules_that_cannot_reach_an_agents_commands_are_named() {
    let scene = Scene::new("");
    scene.world.sh("cp /bin/sh gemini").success();
    let rules = "[[rule]]\nname = 'own'\ncommand = ['./gemini', 'true']\n[[rule]]\ncommand = 'git push'\ndecision = 'forbid'";
    let warning = |extends: &str, program: &str| {
        scene.world.write("../policy.toml", format!("extends = '{extends}'\n{rules}"));
        scene.world.run(&["run", "--policy", "../policy.toml", "--", program]).success().stderr
    };
    has(
        &warning("workspace", "./gemini"),
        "what `gemini` starts by itself: `git push` (../policy.toml:5). Move",
    );
    has(&warning("codex", "true"), "what `true` starts by itself: `git push`");
    assert_eq!(warning("workspace", "true"), "");
}

#[test]
fn a_recorded_run_keeps_its_grant_and_its_refusals_as_they_happen() {
    let scene = Scene::new(
        "[[net.http]]\nhost = '<url>'\nsecret.env = 'MIRROR_TOKEN'\n[[rule]]\ncommand = 'rm'\ndecision = 'forbid'",
    );
    let world = &scene.world;
    world.write("../outside/data", "granted\n");
    let record = |words: &[&str]| {
        let mut command = world.ambit(&["run", "--record", "--policy", "../policy.toml", "--"]);
        command.args(words.iter().map(|word| scene.fill(word)));
        command
    };
    let script = "curl -sd x <url>/a; until [ -e go ]; do sleep 0.01; done; cat <root>/outside/data; exit 7";
    let child = record(&["sh", "-c", script, TOKEN]).spawn().unwrap();
    let refusal = scene.fill("refuses to request POST <url>/a");
    wait_until("the refusal is recorded", || world.run(&["log", "show"]).stdout.contains(&refusal));
    world.write("go", "");
    let told = Outcome::wait(child).exits(7).stderr;
    has(&told, &refusal);

    let records: Vec<Value> = world.run(&["log", "show", "--json"]).events();
    let id = records[0]["record"]["id"].as_str().unwrap();
    has(&told, &format!("ambit log {id}"));
    assert_eq!(
        records[1]["record"]["grant"]["net"]["http"][0]["include"][0]["value"]["secret"]["store"]["env"],
        "MIRROR_TOKEN"
    );
    let shown = printed(world.run(&["log", id]).success());
    has(&shown, "Exited with code 7");
    has(&shown, &scene.fill("refuses to read <root>/outside/data"));
    assert_eq!(shown.matches(&refusal).count(), 1);
    world.run(&["log", "verify", id]).success();

    Outcome::of(&mut record(&["rm", "go"])).exits(126);
    has(&world.run(&["log", "show"]).stdout, "Exited with code 126\n    the policy refuses to run rm");
}
