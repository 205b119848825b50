//! What only the WebSocket transport does: chain responses, and fall back.

use std::sync::Arc;

use ambit_protocol::{Item, Role};
use ambit_testkit::{KEY, Reply, Server, events, json, say, shell, sse};

use super::client::{Client, tool};
use super::wires::Wire;

/// A call, in a response whose id tells the step.
fn numbered(step: usize) -> Reply {
    let mut events = events(&[shell("true")], 100, 0);
    events.last_mut().unwrap()["response"]["id"] = json!(format!("r{step}"));
    Reply::stream(sse(&events))
}

/// For each request: how it came, the response that it follows, and how many items it holds.
fn trace(server: &Server) -> Vec<String> {
    let line = |request: &Arc<ambit_testkit::Request>| {
        let previous = request.body()["previous_response_id"].as_str().unwrap_or("-");
        format!("{} {previous} {}", request.method, request.input().len())
    };
    server.requests().iter().map(line).collect()
}

#[test]
fn only_new_items_are_sent_until_the_history_or_the_tools_change() {
    let server = Wire::WebSocket.serve(|request| numbered(request.step));
    let mut client = Client::new(Wire::WebSocket, &server);
    client.step();
    client.step();
    client.tools.push(tool("search"));
    client.step();
    client.step();
    client.history[0] = Arc::new(Item::message(Role::User, "a summary"));
    client.step();
    assert_eq!(trace(&server), ["WS - 1", "WS r0 1", "WS - 5", "WS r2 1", "WS - 9"]);
    let request = &server.requests()[1];
    assert_eq!(request.header("authorization"), Some(format!("Bearer {KEY}").as_str()));
    let body = request.body();
    assert_eq!([&body["type"], &body["instructions"]], ["response.create", "Be brief."]);
    assert!(body.get("stream").is_none());
    assert_eq!(server.connections(), 1);
}

#[test]
fn a_server_that_lost_the_state_gets_everything_again() {
    for (loss, connections) in [
        (Reply::error(400, "previous_response_not_found", "gone"), 1),
        (Reply::error(400, "websocket_connection_limit_reached", "an hour has passed"), 2),
        (Reply::hang_up(), 2),
    ] {
        let server = Wire::WebSocket
            .serve(move |request| if request.step == 1 { loss.clone() } else { numbered(request.step) });
        let mut client = Client::new(Wire::WebSocket, &server);
        (0..3).for_each(|_| drop(client.step()));
        assert_eq!(trace(&server), ["WS - 1", "WS r0 1", "WS - 3", "WS r2 1"]);
        assert_eq!(server.connections(), connections);
    }
}

#[test]
fn a_refused_upgrade_falls_back_to_http_for_good() {
    let server = Server::any_route(|request| match request.method.as_str() {
        "GET" => Reply::error(426, "upgrade_required", "no"),
        _ => say("hello").into(),
    });
    let mut client = Client::new(Wire::WebSocket, &server);
    (0..2).for_each(|_| drop(client.step()));
    assert_eq!(
        server.requests().iter().map(|request| &request.method).collect::<Vec<_>>(),
        ["GET", "POST", "POST"]
    );
}

#[test]
fn sockets_that_keep_breaking_give_way_to_http() {
    let script = |request: &ambit_testkit::Request| match request.method.as_str() {
        "WS" => Reply::from(say("hello")).cut(),
        _ => say("hello").into(),
    };
    let server = Server::start(script).with_websockets();
    let mut client = Client::new(Wire::WebSocket, &server);
    assert_eq!([(); 4].map(|()| client.sample().is_ok()), [false, false, false, true]);
}
