//! What every transport must do. Each case runs once for each.

use std::time::Duration;

use ambit_protocol::{ErrorClass, Suspect, Usage};
use ambit_testkit::{KEY, Reply, json, sse};

use super::client::{Client, meaning};
use super::wires::{Turn, Wire};

const RETRY: ErrorClass = ErrorClass::Retry { after: None };

const MEANING: [&str; 4] =
    ["thinks Two files", "says Señor 日本 🦀", r#"read_file {"path":"ü\n"}"#, r#"read_file {"path":"b"}"#];

fn turn() -> Turn<'static> {
    let calls = vec![("read_file", json!({"path": "ü\n"})), ("read_file", json!({"path": "b"}))];
    Turn { thought: Some("Two files"), text: Some("Señor 日本 🦀"), calls }
}

fn stream(wire: Wire) -> Vec<u8> {
    wire.frame(&wire.events(&turn()))
}

/// The shortest whole reply.
fn empty(wire: Wire) -> Reply {
    Reply::stream(wire.frame(&[
        json!({"type": if wire == Wire::Messages { "message_stop" } else { "response.completed" }}),
    ]))
}

fn a_stream_split_at_every_byte_reads_the_same(wire: Wire) {
    let bytes = stream(wire);

    let server =
        wire.serve(move |request| Reply::stream(bytes.clone()).in_chunks_of(request.step + 1)).forgetful();
    let mut client = Client::new(wire, &server);
    // Chunks of one byte split it everywhere at once. Longer ones end an event in mid-chunk.
    for size in 1..=100 {
        let reply = client.sample().unwrap_or_else(|error| panic!("in chunks of {size}: {error}"));
        assert_eq!(meaning(&reply), MEANING, "in chunks of {size}");
        assert_eq!(client.shown, ("Señor 日本 🦀".into(), "Two files".into()));
        let usage =
            Usage { input_tokens: 100, cached_input_tokens: 60, output_tokens: 10, ..Usage::default() };
        assert_eq!(reply.usage, Some(usage));
    }
}

fn a_stream_cut_at_every_byte_is_retried_and_leaves_nothing_behind(wire: Wire) {
    let bytes = stream(wire);
    // The last event is whole once its first line break has come.
    let whole = bytes.len() - 1;
    // On a WebSocket, a connection that ends before any event is an idle one that lapsed.
    let start = if wire == Wire::WebSocket {
        bytes.windows(2).position(|pair| pair == b"\n\n").unwrap() + 1
    } else {
        0
    };
    let server = wire.serve(move |request| match request.step % 2 {
        0 => Reply::stream(&bytes[..start + request.step / 2]).cut(),
        _ => empty(wire),
    });
    let server = server.forgetful();
    let mut client = Client::new(wire, &server);
    for length in start..whole {
        assert_eq!(client.sample().expect_err("a cut stream").class, RETRY, "cut at {length}");
        assert_eq!(client.sample().unwrap().items, [], "after a cut at {length}");
    }
}

fn a_stalled_stream_is_retried(wire: Wire) {
    let bytes = stream(wire);
    for length in [0, 1, bytes.len() / 2, bytes.len() - 5] {
        let reply = Reply::stream(&bytes[..length]).stall();
        let server = wire.serve(move |_| reply.clone());
        let mut client =
            Client::with(wire, &server, |s| s["model_providers"]["p"]["stream_idle_timeout_ms"] = json!(300));
        let error = client.sample().unwrap_err();
        assert!(error.class == RETRY && error.message.contains("silent"), "{error}");
    }
}

fn a_stream_left_open_after_its_last_event_is_whole(wire: Wire) {
    let server = wire.serve(move |_| Reply::stream(stream(wire)).stall());
    assert_eq!(meaning(&Client::new(wire, &server).sample().unwrap()), MEANING);
}

fn a_malformed_event_never_yields_a_wrong_reply(wire: Wire) {
    let events = wire.events(&turn());
    let garbage: [&[u8]; 3] = [b"data: {\"type\":\n\n", b"data: <html>\n\n", b"data: \"\xFF\xFE\"\n\n"];
    for (place, garbage) in (0..events.len()).flat_map(|place| garbage.map(|garbage| (place, garbage))) {
        let bytes = [&sse(&events[..place]), garbage, &wire.frame(&events[place + 1..])].concat();
        let server = wire.serve(move |_| Reply::stream(bytes.clone()).cut());
        let mut client = Client::new(wire, &server);
        // A WebSocket that fails before its first event hands over to HTTP, which has its own tests.
        if wire == Wire::WebSocket && place == 0 && !garbage.is_ascii() {
            continue;
        }
        match client.sample() {
            Ok(reply) => assert_eq!(meaning(&reply), MEANING, "event {place}"),
            Err(error) => assert_eq!(error.class, RETRY, "event {place}: {error}"),
        }
    }
}

fn fields_of_any_type_cause_no_panic(wire: Wire) {
    fn pointers(value: &ambit_testkit::Value, at: String, all: &mut Vec<String>) {
        let fields = value.as_object().into_iter().flatten().map(|(name, inner)| (name.clone(), inner));
        let entries =
            value.as_array().into_iter().flatten().enumerate().map(|(n, inner)| (n.to_string(), inner));
        for (name, inner) in fields.chain(entries) {
            pointers(inner, format!("{at}/{name}"), all);
            all.push(format!("{at}/{name}"));
        }
    }
    let (events, mut places) = (json!(wire.events(&turn())), Vec::new());
    pointers(&events, String::new(), &mut places);
    let odd = [json!(null), json!(u64::MAX), json!([{}])];
    let cases = places.len() * odd.len();
    let server = wire.serve(move |request| {
        if request.step % 2 == 1 {
            return empty(wire).cut();
        }
        let (mut events, case) = (events.clone(), request.step / 2);
        *events.pointer_mut(&places[case / odd.len()]).unwrap() = odd[case % odd.len()].clone();
        Reply::stream(wire.frame(events.as_array().unwrap())).cut()
    });
    let mut client = Client::new(wire, &server);
    for _ in 0..cases {
        if let Ok(reply) = client.sample() {
            assert!(reply.items.iter().filter_map(|item| item.as_call()).all(|call| !call.id.is_empty()));
        }
        assert_eq!(client.sample().unwrap().items, []);
    }
}

fn comments_unknown_events_and_crlf_are_passed_over(wire: Wire) {
    let mut events = wire.events(&turn());
    events.insert(2, json!({"type": "something.new", "delta": {"a": 1}}));
    let text = String::from_utf8(wire.frame(&events))
        .unwrap()
        .replace("\n\n", "\n\n: still here\n\n")
        .replace('\n', "\r\n");
    let server = wire.serve(move |_| Reply::stream(text.clone()));
    assert_eq!(meaning(&Client::new(wire, &server).sample().unwrap()), MEANING);
}

fn errors_fall_into_the_same_classes(wire: Wire) {
    let in_stream =
        |code| Reply::stream(sse(&[wire.events(&turn()).remove(0), wire.error_event(code, "no")]));
    let wait = ErrorClass::Retry { after: Some(Duration::from_secs(7)) };
    for (reply, class) in [
        (Reply::error(429, "rate_limit_exceeded", "no").header("Retry-After", "7"), wait),
        (Reply::error(429, "insufficient_quota", "no"), ErrorClass::Fatal),
        (Reply::error(500, "server_error", "no"), RETRY),
        (Reply::error(529, "overloaded_error", "no"), RETRY),
        (Reply::raw(502, "text/html", "<html><title>Bad Gateway</title>"), RETRY),
        (Reply::error(400, "invalid_request_error", "no"), ErrorClass::Refused(Suspect::Unknown)),
        (Reply::error(400, "context_length_exceeded", "no"), ErrorClass::Overflow { window: None }),
        (Reply::error(401, "invalid_api_key", &format!("wrong key {KEY}")), ErrorClass::Fatal),
        (in_stream("server_error"), RETRY),
        (in_stream("insufficient_quota"), ErrorClass::Fatal),
        (in_stream("context_length_exceeded"), ErrorClass::Overflow { window: None }),
    ] {
        let server = wire.serve(move |_| reply.clone());
        let error = Client::new(wire, &server).sample().unwrap_err();
        assert_eq!(error.class, class, "{error}");
        assert!(error.message.starts_with("p: ") && !error.message.contains(KEY), "{error}");
        assert_eq!(server.requests().len(), 1);
    }
}

fn each_request_extends_the_last_on_one_connection(wire: Wire) {
    let server = wire.serve(move |_| wire.reply(&turn()));
    let mut client = Client::new(wire, &server);
    let mut last = client.body();
    for steps in 1..=3 {
        client.step();
        let body = client.body();
        assert!(body.starts_with(&last[..last.len() - "]}".len()]));
        // A resumed thread starts with nothing kept from earlier requests.
        let mut resumed = Client::new(wire, &server);
        resumed.history.clone_from(&client.history);
        assert_eq!(resumed.body(), body);
        let text = String::from_utf8_lossy(&body);
        assert_eq!(
            (text.matches("Two files").count(), text.matches("output of").count()),
            (steps, 2 * steps)
        );
        last = body;
    }
    assert_eq!(server.connections(), 1);
}

fn a_thread_moves_to_any_other_provider_without_its_payloads(wire: Wire) {
    let server = wire.serve(move |_| wire.reply(&turn()));
    let mut first = Client::new(wire, &server);
    first.step();
    for other in Wire::ALL {
        let mut second = Client::with(other, &server, |settings| {
            settings["model_providers"]["q"] = settings["model_providers"]["p"].take();
            settings["model_providers"].as_object_mut().unwrap().remove("p");
            settings["model_provider"] = json!("q");
        });
        second.history.clone_from(&first.history);
        let body = second.json().to_string();
        assert!(body.contains("Señor") && !body.contains("opaque") && !body.contains("Two files"), "{body}");
        for call in first.history.iter().filter_map(|item| item.as_call()) {
            assert_eq!(body.matches(&format!("\"{}\"", call.id)).count(), 2, "a call and its output: {body}");
        }
    }
}

macro_rules! for_each_transport {
    ($($case:ident)*) => {$(
        mod $case {
            use super::Wire;
            #[test] fn responses() { super::$case(Wire::Responses) }
            #[test] fn websocket() { super::$case(Wire::WebSocket) }
            #[test] fn chat() { super::$case(Wire::Chat) }
            #[test] fn messages() { super::$case(Wire::Messages) }
        }
    )*};
}

for_each_transport! {
    a_stream_split_at_every_byte_reads_the_same
    a_stream_cut_at_every_byte_is_retried_and_leaves_nothing_behind
    a_stalled_stream_is_retried
    a_stream_left_open_after_its_last_event_is_whole
    a_malformed_event_never_yields_a_wrong_reply
    fields_of_any_type_cause_no_panic
    comments_unknown_events_and_crlf_are_passed_over
    errors_fall_into_the_same_classes
    each_request_extends_the_last_on_one_connection
    a_thread_moves_to_any_other_provider_without_its_payloads
}
