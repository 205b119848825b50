//! What a model's server can run into.

use ambit_testkit::{Reply, Server, has, json, say, sse};

use super::{MIB, play};
use crate::world;

#[test]
fn retries_end_at_their_count() {
    for (config, tries) in [("", 13), ("model_providers.scripted.request_max_retries = 1000", 101)] {
        let server = Server::start(|_| Reply::error(503, "busy", "busy").header("Retry-After", "0"));
        has(
            &world().serve(&server, config).run(&["exec", "go"]).exits(1).stderr,
            &format!("tried {tries} times"),
        );
        assert_eq!(server.requests().len(), tries);
    }
}

#[test]
fn a_silent_stream_is_retried() {
    let server = Server::start(|request| match request.step {
        0 => Reply::from(say("lost")).stall(),
        _ => say("done").into(),
    });
    let config = "model_providers.scripted.stream_idle_timeout_ms = 500";
    has(&world().serve(&server, config).run(&["exec", "go"]).success().stdout, "done");
}

#[test]
fn a_huge_event_on_a_websocket_is_not_asked_for_again() {
    let event = sse(&[json!({ "type": "padding", "text": "PAD" })]);
    let event = String::from_utf8(event).unwrap().replace("PAD", &"x".repeat(32 * MIB));
    let server = Server::replies([Reply::stream(event)]).with_websockets();
    let config = "model_providers.scripted.supports_websockets = true";
    has(&world().serve(&server, config).run(&["exec", "go"]).exits(1).stderr, "over the limit of 32 MiB");
    assert_eq!(server.last().method, "WS");
}

#[test]
fn a_websocket_that_does_not_open_gives_way_to_http() {
    let server = Server::any_route(|request| match (&*request.method, request.header("upgrade")) {
        (_, Some(_)) => Reply::hang_up().after(std::time::Duration::from_secs(600)),
        ("POST", _) => say("done").into(),
        _ => Reply::error(404, "not_found", "no such route"),
    });
    let config = "model_providers.scripted.supports_websockets = true\n\
                  model_providers.scripted.websocket_connect_timeout_ms = 200";
    has(&world().serve(&server, config).run(&["exec", "go"]).success().stdout, "done");
    assert!(server.requests().iter().any(|request| request.header("upgrade").is_some()));
}

#[test]
fn a_key_command_that_hangs_is_given_up_on() {
    let config = "model_providers.scripted.auth = { command = 'sleep', args = ['30'], timeout_ms = 100 }";
    has(&play(&world(), config, []).0.exits(1).stderr, "it took over 100ms; raise `auth.timeout_ms`");
}
