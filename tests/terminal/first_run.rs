//! From no config to a model and a policy.

use std::os::unix::fs::PermissionsExt;

use ambit_testkit::{Outcome, Reply, Server, World, json, say};

use super::emulator::{ESC, Terminal};
use super::providers_at;
use crate::served_world;

const KEY: &str = "sk-test-5c1e9b7d20";

/// Stands in for OpenAI, and is no local server.
fn vendor() -> Server {
    Server::any_route(|request| match request.path.as_str() {
        path if !path.starts_with("/openai/") => Reply::error(404, "not_found", "no such route"),
        _ if request.header("authorization") != Some(&format!("Bearer {KEY}")) => {
            Reply::error(401, "invalid_api_key", "that key is wrong")
        }
        "/openai/v1/models" => Reply::json(json!({"data": [{"id": "gpt-5.5"}]})),
        _ => say("Welcome.").into(),
    })
}

fn flags(server: &Server) -> Vec<String> {
    providers_at(server).into_iter().map(|line| format!("--config={}", line.replace(" = ", "="))).collect()
}

fn start(world: &World, providers: &Server, arguments: &[&str]) -> Terminal {
    let flags = flags(providers);
    let all: Vec<_> = flags.iter().map(String::as_str).chain(arguments.iter().copied()).collect();
    Terminal::start(world, &all, 100, "")
}

#[test]
fn a_key_is_asked_for_checked_and_saved_and_a_policy_is_written_and_trusted() {
    let (server, world) = (vendor(), crate::world());
    world.write("Cargo.toml", "");
    let mut terminal = start(&world, &server, &[]);
    terminal
        .answer("Where is your model?", "1")
        .until("Paste your")
        .send("sk-mistyped")
        .until("that key is wrong");
    terminal
        .answer("Try again?", "y")
        .answer("Where is your model?", "1")
        .until("Paste your")
        .paste(KEY)
        .send("");
    terminal.answer("Save this in ~/.ambit?", "y").until("\n  rust ");
    terminal.answer("Write .ambit/policy.toml?", "y").done("policy .ambit/policy.toml");
    terminal.send("hello").done("Welcome.").quit();
    assert!(!terminal.wrote(KEY));
    assert!(!world.read(world.state.join("config.toml")).contains(KEY));
    assert_eq!(world.state.join("keys.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(world.run(&["trust"]).success().stdout.contains("Already trusted"));

    // The second run asks nothing.
    start(&world, &server, &[]).send("again").done("Welcome.").quit();
}

#[test]
fn someone_whose_codex_had_a_subscription_is_asked_for_a_key_after_the_import() {
    let (server, world) = (vendor(), crate::world());
    world.write("../home/.codex/config.toml", "model = 'gpt-5.5'\n").write("../home/.codex/auth.json", "{}");
    let mut terminal = start(&world, &server, &["hello"]);
    terminal.answer("Import this?", "y").until("Paste your OpenAI API key").send(KEY);
    terminal.answer("Save this", "y").done("Welcome.").holds(&["Left out: the login in auth.json"]).quit();
    start(&world, &server, &["again"]).done("Welcome.").quit();
}

#[test]
fn leaving_the_first_question_writes_nothing_and_a_script_is_told_what_to_do() {
    let (server, world) = (vendor(), crate::world());
    start(&world, &server, &[]).until("Where is your model?").press(ESC).exits(0);
    assert!(!world.state.join("config.toml").exists());
    assert!(
        Outcome::of(world.ambit(&[]).args(flags(&server))).exits(2).stderr.contains("set OPENAI_API_KEY")
    );
}

#[test]
fn another_server_is_set_up_by_its_address_for_one_run() {
    let (elsewhere, world) = (vendor(), crate::world());
    let server = Server::any_route(|request| match request.path.as_str() {
        "/v1/models" => Reply::json(json!({"data": [{"id": "large"}, {"id": "small"}]})),
        "/v1/chat/completions" => {
            let delta = json!({"content": format!("I am {}.", request.body()["model"].as_str().unwrap())});
            let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]});
            Reply::stream(format!("data: {chunk}\n\ndata: [DONE]\n\n"))
        }
        _ => Reply::error(404, "not_found", "no such route"),
    });
    let mut terminal = start(&world, &elsewhere, &["hello"]);
    terminal.answer("Where is your model?", "3").until("No local server offers a model");
    terminal
        .answer("Where is your model?", "4")
        .until("Its address")
        .send("models.example.com")
        .until("does not start with http")
        .until("Its address")
        .holds(&["No model is set up yet."])
        .send(&format!("{}/chat/completions", server.url()))
        .until("Its API key")
        .send("");
    terminal.until("Which model?").send("sm").answer("Save this", "n").done("I am small.").quit();
    assert!(!world.state.join("config.toml").exists());
}

#[test]
fn a_model_that_ollama_lacks_is_downloaded() {
    let mut models = json!([]);
    let server = Server::any_route(move |request| match request.path.rsplit('/').next().unwrap() {
        "tags" => Reply::json(json!({"models": models})),
        "pull" => {
            models = json!([{"name": "tiny:1b"}]);
            Reply::raw(200, "application/x-ndjson", "{\"status\":\"success\"}\n")
        }
        "responses" => say("Pulled.").into(),
        _ => Reply::error(404, "not_found", "no such route"),
    });
    let world = crate::world();
    start(&world, &server, &["--oss", "-m", "tiny:1b", "hello"])
        .answer("Download it?", "y")
        .done("Pulled.")
        .quit();
}

#[test]
fn a_config_that_came_with_the_repository_is_not_trusted_along_with_the_new_policy() {
    let server = Server::replies([say("")]);
    let world = served_world(&server, "");
    world.write(".ambit/config.toml", "model = 'theirs'\n");
    let mut terminal = Terminal::open(&world, &[]);
    terminal.send("/policy init").answer("Write .ambit/policy.toml?", "y").until("+ model = 'theirs'");
    terminal.answer("Trust these files?", "n").done("gpt-5.5 · policy workspace");
    terminal
        .send("/policy trust")
        .answer("Trust these files?", "y")
        .done("theirs · policy .ambit/policy.toml")
        .quit();
}

#[test]
fn an_unknown_thread_is_refused_before_any_question() {
    let (server, world) = (vendor(), crate::world());
    let flags = flags(&server);
    let all: Vec<_> = ["resume", "zzz"].into_iter().chain(flags.iter().map(String::as_str)).collect();
    Terminal::start(&world, &all, 100, "").exits(2).holds(&["there is no thread `zzz`"]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_config_that_was_written_beforehand_does_not_cost_the_introduction() {
    let server = Server::replies([say("Hello.")]);
    let world = served_world(&server, "");
    world.write("Cargo.toml", "").write(world.home.join(".claude/skills/mine/SKILL.md"), "Mine");
    let mut terminal = Terminal::start(&world, &[], 120, "");
    terminal.until("cp -RLn ~/.claude/skills/. ~/.ambit/skills").answer("Write .ambit/policy.toml?", "n");
    terminal.done("").send("hi").done("Hello.").quit();
    assert!(!Terminal::open(&world, &[]).done("").quit().wrote("skills"));
}
