//! What each model is sent, by the catalogue and through gateways.

use ambit_testkit::{KEY, Reply, Server, Value, has, json};

use super::client::Client;
use super::wires::Wire;
use crate::world;

/// The window, and the body of a request, for a model on this wire with these further settings.
fn sent(wire: Wire, model: &str, more: Value) -> (Option<u64>, Value) {
    let server = Server::any_route(|_| Reply::error(404, "not_found", "no such route"));
    let mut client = Client::with(wire, &server, |settings| {
        settings["model"] = json!(model);
        more.as_object().unwrap().iter().for_each(|(key, value)| settings[key] = value.clone());
    });
    assert_eq!(server.connections(), 0, "a known model needs no question");
    (client.model.context_window, client.json())
}

#[test]
fn claude_gets_its_real_limits_and_shows_its_reasoning() {
    let shown = |display| json!({"type": "adaptive", "display": display});
    let high = json!({"model_reasoning_effort": "high"});
    for (model, more, window, output, thinking) in [
        ("claude-sonnet-5-5", json!({}), 1_000_000, 128_000, shown("summarized")),
        ("us.anthropic.claude-opus-5-5-v1:0", json!({}), 1_000_000, 128_000, shown("summarized")),
        ("claude-opus-5-5", json!({"model_reasoning_summary": "none"}), 1_000_000, 128_000, shown("omitted")),
        ("claude-opus-5-5", json!({"model_context_window": 30_000}), 30_000, 10_000, shown("summarized")),
        ("claude-haiku-4-5", json!({}), 200_000, 64_000, Value::Null),
        (
            "claude-haiku-4-5",
            high.clone(),
            200_000,
            64_000,
            json!({"type": "enabled", "budget_tokens": 32_000}),
        ),
        ("claude-3-5-haiku-latest", high, 200_000, 8192, Value::Null),
    ] {
        let (found, body) = sent(Wire::Messages, model, more);
        assert_eq!(
            (found, &body["max_tokens"], &body["thinking"]),
            (Some(window), &json!(output), &thinking),
            "{model}"
        );
    }
}

#[test]
fn claude_behind_a_gateway_gets_cache_marks_and_no_other_model_does() {
    let mark = json!({"type": "ephemeral"});
    for wire in [Wire::Chat, Wire::Responses] {
        assert_eq!(sent(wire, "anthropic/claude-sonnet-5.5", json!({})).1["cache_control"], mark);
        assert!(!sent(wire, "openai/gpt-5.5", json!({})).1.to_string().contains("cache_control"));
    }
    let (_, body) = sent(Wire::Chat, "anthropic/claude-sonnet-5.5", json!({}));
    assert_eq!(
        body["messages"][0]["content"],
        json!([{"type": "text", "text": "Be brief.", "cache_control": mark}])
    );
}

#[test]
fn the_provider_is_asked_for_the_limits_of_an_unknown_model() {
    let server = Server::any_route(|request| match request.path.as_str() {
        "/v1/models/claude-next" => {
            Reply::json(json!({"max_input_tokens": 2_000_000, "max_tokens": 256_000}))
        }
        "/v1/models" => {
            Reply::json(json!({"data": [{"id": "other"}, {"id": "lab/big", "context_length": 300_000}]}))
        }
        _ => Reply::error(404, "not_found", "no such route"),
    });
    let connect =
        |wire, model: &str| Client::with(wire, &server, |settings| settings["model"] = json!(model));
    let mut claude = connect(Wire::Messages, "claude-next");
    assert_eq!(
        (claude.model.context_window, &claude.json()["max_tokens"]),
        (Some(2_000_000), &json!(256_000))
    );
    assert_eq!(connect(Wire::Chat, "lab/big").model.context_window, Some(300_000));
    assert_eq!(connect(Wire::Chat, "unlisted").model.context_window, None);
}

#[test]
fn a_gateway_that_wants_a_bearer_token_gets_one() {
    let server = Wire::Messages.serve(|request| match request.header("authorization") {
        Some(_) => Wire::Messages.say("hello"),
        None => Reply::error(401, "authentication_error", "no bearer token"),
    });
    let config = Wire::Messages.config() + "model = 'claude-sonnet-5-5'";
    assert_eq!(world().serve(&server, &config).run(&["exec", "go"]).success().stdout, "hello\n");
    let headers = ["authorization", "x-api-key"].map(|name| server.last().header(name).map(String::from));
    assert_eq!(headers, [Some(format!("Bearer {KEY}")), None]);
}

#[test]
fn a_mistake_about_a_model_stops_the_run_before_any_request() {
    let (server, world) = (Server::start(|_| Reply::hang_up()), world());
    let said =
        world.serve(&server, "model = 'own'\nmodels.own.like = 'gtp-5'").run(&["exec", "go"]).exits(2).stderr;
    has(&said, "`models.\"own\".like` names \"gtp-5\"");
    world.write("dot.gif", "GIF89a;").serve(&server, "model = 'gpt-oss-120b'");
    world.run(&["exec", "-i", "dot.gif", "go"]).fails(2, "cannot see images");
    assert!(server.requests().is_empty());
}
