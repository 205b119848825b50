//! llama.cpp's server.

use super::servers::llama;

#[test]
#[ignore = "needs real servers: cargo xtask live"]
fn completes_a_turn_over_each_format() {
    let server = llama();
    super::completes_a_turn_over_each_format("llamacpp", server.port);
}
