//! Ollama.

use super::servers::{WINDOW, ollama};
use super::world_with;

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn completes_a_turn_over_each_format() {
    let server = ollama();
    super::completes_a_turn_over_each_format("ollama", server.port);

    let world = world_with("ollama", server.port, "");
    let listed = world.run(&["models", "--oss"]).success().stdout;
    assert!(listed.contains("smol:latest") && listed.contains(&format!("{WINDOW} tokens")), "{listed}");
    let missing = world.run(&["exec", "--model", "absent", "hello"]).exits(2).stderr;
    assert!(missing.contains("ambit models pull absent"), "{missing}");
}
