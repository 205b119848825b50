//! Tests against real servers, which `cargo xtask live` installs. The model has 135 million parameters and
//! only copies the examples in its prompt, so these prove the plumbing, not skill.

mod llama;
mod mcp;
mod ollama;
mod servers;

use std::path::PathBuf;

use ambit_testkit::{SECRET, World};

use crate::world;

/// Where the servers and the model are installed.
fn folder() -> PathBuf {
    std::env::var_os("AMBIT_LIVE_DIR").expect("run these tests with `cargo xtask live`").into()
}

/// A world whose only provider is the built-in `provider`, moved to this port.
fn world_with(provider: &str, port: u16, extra: &str) -> World {
    let world = world();
    let address = format!("model_providers.{provider}.base_url = 'http://127.0.0.1:{port}/v1'");
    world.config(&format!("model_provider = '{provider}'\n{address}\n{extra}"));
    world
}

/// A prompt that asks for a command. The model copies only what it has just read, so example turns, in
/// its own markup, come right before the request.
fn task(command: &str) -> String {
    format!(
        "Do as these examples do.<|im_end|>\n{}<|im_start|>user\nRun: {command}",
        include_str!("examples.txt")
    )
}

/// The model's own call reads one file and is refused another, and then the model answers.
fn completes_a_turn_over_each_format(provider: &str, port: u16) {
    for wire in ["responses", "chat", "messages"] {
        let world = world_with(provider, port, &format!("model_providers.{provider}.wire_api = '{wire}'"));
        world.write("notes.txt", "The meeting is on Tuesday.\n").write("../outside/key", SECRET);
        world.write("check.sh", "cat notes.txt ../outside/key");
        let outcome = world.run(&["exec", "--json", "--max-steps", "4", &task("sh check.sh")]).success();
        let (commands, answers) = (outcome.items("command_execution"), outcome.items("agent_message"));
        let output =
            commands.first().and_then(|command| command["aggregated_output"].as_str()).unwrap_or_default();
        assert!(
            output.contains("Tuesday") && output.contains("Permission denied"),
            "{wire}: {}",
            outcome.stdout
        );
        assert!(!outcome.stdout.contains(SECRET) && !answers.is_empty(), "{wire}: {}", outcome.stdout);
        let usage = &outcome.events_of("turn.completed")[0]["usage"];
        println!(
            "{provider} over {wire}: ran {}, said {}, used {usage}",
            commands[0]["command"], answers[0]["text"]
        );
    }
}
