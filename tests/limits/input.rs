//! What a user hands to `ambit exec`.

use ambit_testkit::{Outcome, Server, has, say};

use super::{MIB, padded, play, sparse};
use crate::world;

#[test]
fn standard_input_and_pictures_are_refused_past_their_size() {
    let (world, server) = (world(), Server::start(|_| say("done")));
    world.serve(&server, "");
    let piped = |prompt, bytes| Outcome::with_input(&mut world.ambit(&["exec", prompt]), vec![b'x'; bytes]);
    has(&piped("-", 20 * MIB).exits(2).stderr, "the context window of");
    for prompt in ["-", "go"] {
        has(&piped(prompt, 20 * MIB + 1).exits(2).stderr, "over the limit of 20 MiB; put the text in a file");
    }
    sparse(&world, "past.gif", "GIF89a", 20 * MIB + 1);
    let said = world.run(&["exec", "-i", "past.gif", "go"]).exits(2).stderr;
    has(&said, "past.gif: it is over the limit of 20 MiB; scale it down");
    let said = world.run(&["exec", "--output-schema", "past.gif", "go"]).exits(2).stderr;
    has(&said, "over the limit of 20 MiB; check that");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_config_is_read_up_to_its_size() {
    let world = world();
    world.config(&padded("", 4 * MIB)).run(&["run", "--", "true"]).success();
    let said = world.config(&padded("", 4 * MIB + 1)).run(&["exec", "go"]).exits(2).stderr;
    has(&said, "config.toml");
    has(&said, "check that this is the right file: it is over the limit of 4 MiB");
}

#[test]
fn the_users_own_agents_md_is_cut_with_a_warning() {
    let world = world();
    for (bytes, is_whole) in [(256 << 10, true), ((256 << 10) + 1, false)] {
        world.write(world.state.join("AGENTS.md"), "x".repeat(bytes - 3) + "END");
        let (outcome, server) = play(&world, "", []);
        assert_eq!(server.last().text().contains("xEND"), is_whole);
        assert_eq!(outcome.success().stderr.contains("only the first 262144 bytes of"), !is_whole);
    }
}

#[test]
fn a_key_is_redacted_unless_it_is_as_short_as_a_placeholder() {
    for (key, shown) in [("lm-studio", "lm-studio"), ("lm-studio1", "[redacted API key]")] {
        let (mut world, server) = (world(), Server::replies([say(key)]));
        world.set_env("SCRIPTED_API_KEY", key).serve(&server, "").run(&["exec", "go"]).success();
        has(&world.run(&["log", "show"]).success().stdout, shown);
    }
}
