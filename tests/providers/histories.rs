//! Random threads, which move between providers that enforce their published rules and have quirks of their own.

use ambit_testkit::{Reply, Request, Server, Value, check_request, json};
use fastrand::Rng;

use super::refusals::png;
use super::wires::{Turn, Wire};
use crate::mcp::remote_server;
use crate::world;

/// What no published rule forbids: a mark in the request's text, and the words of a provider that refuses it.
const QUIRKS: [(&str, &str); 6] = [
    ("image/png", "This model does not support image input."),
    ("opaque-", "The encrypted content could not be verified."),
    ("FORBIDDEN", "The prompt triggered the content management policy."),
    (r#""patternProperties":"#, "Invalid schema for function 'mcp__t__patterns'."),
    (r#""name":"mcp__t__patterns""#, "Invalid 'tools'."),
    (r#""prompt_cache_key":"#, "Unknown parameter: 'prompt_cache_key'."),
];

fn odd_tools(rng: &mut Rng) -> Value {
    let schemas = [
        ("either", json!({"anyOf": [{"properties": {"a": {"type": "array"}}}, {"required": ["b"]}]})),
        ("all.of", json!({"allOf": [{"$ref": "#/$defs/x"}], "$defs": {"x": {"oneOf": [{"$ref": "#"}]}}})),
        ("名前", json!({"properties": {"$filter": {}, "ids[]": {}}, "required": ["$filter"], "not": {}})),
        ("old", json!({"properties": {"p": {"items": [{}], "required": true, "description": null}}})),
        ("patterns", json!({"type": "string", "patternProperties": {"^x": {}}})),
    ];
    let chosen = schemas.into_iter().filter(|_| rng.u8(..4) > 0);
    chosen.map(|(name, schema)| json!({"name": name, "inputSchema": schema})).collect()
}

fn odd_call(rng: &mut Rng) -> (&'static str, Value) {
    match rng.u8(..7) {
        0 | 1 => ("view_image", json!({"path": rng.choice(["small.png", "long.png"])})),
        2 => ("read_file", json!({"path": "notes"})),
        3 => ("mcp__t__either", json!({})),
        4 => ("update_plan", json!(["not", "an object"])),
        _ => (rng.choice(["", "repo.search", "functions/run it", "搜索"]).unwrap(), json!({})),
    }
}

/// Replaces each call's id, which is the same in every event of the call.
fn change_ids(value: &mut Value, style: u8) {
    match value {
        Value::String(id) if id.starts_with("call_") => {
            *id = match style {
                0 => "call_0".into(),
                1 => format!("functions.run:{id}|é"),
                2 => id.repeat(9),
                3 => String::new(),
                _ => return,
            }
        }
        Value::Array(all) => all.iter_mut().for_each(|inner| change_ids(inner, style)),
        Value::Object(all) => all.values_mut().for_each(|inner| change_ids(inner, style)),
        _ => {}
    }
}

/// A provider for one turn. A request that breaks a published rule fails the test, so recovery cannot hide it.
fn provider(wire: Wire, mut rng: Rng) -> Server {
    let quirks: Vec<_> = QUIRKS.into_iter().filter(|_| rng.u8(..4) == 0).collect();
    let (is_terse, id_style, mut steps) = (rng.bool(), rng.u8(..6), rng.u8(..4));
    let mut remembered = Vec::new();
    let mut script = move |request: &Request| {
        let mut body = request.body().clone();
        if body.get("previous_response_id").is_some() {
            body["input"] = [&remembered[..], request.input()].concat().into();
        }
        check_request(wire.api(), &body).unwrap_or_else(|why| panic!("{wire:?}: {why}"));
        let text = body.to_string();
        if let Some((_, words)) = quirks.iter().find(|(mark, _)| text.contains(mark)) {
            let is_said = !is_terse || words.contains("parameter");
            return Reply::error(400, "invalid_request_error", if is_said { words } else { "Bad request" });
        }
        let turn = match steps.checked_sub(1).filter(|_| !text.contains("about to be compacted")) {
            None => Turn { text: Some("done"), ..Turn::default() },
            Some(left) => {
                steps = left;
                let calls = (0..rng.u8(1..4)).map(|_| odd_call(&mut rng)).collect();
                Turn { thought: rng.bool().then_some("hm"), text: rng.choice([" ", "So."]), calls }
            }
        };
        let mut events = json!(wire.events(&turn));
        change_ids(&mut events, id_style);
        let events = events.as_array().unwrap();
        let sent = [&body["input"], &events.last().unwrap()["response"]["output"]];
        remembered = sent.into_iter().filter_map(Value::as_array).flatten().cloned().collect();
        Reply::stream(wire.frame(events))
    };
    Server::any_route(move |request| match request.path.ends_with("/compact") || request.method == "GET" {
        true => Reply::error(404, "not_found", "no such route"),
        false => script(request),
    })
    .with_websockets()
}

/// `AMBIT_TEST_CASES` sets how many threads are played.
#[test]
fn no_history_breaks_a_published_rule_or_strands_its_thread() {
    let cases = std::env::var("AMBIT_TEST_CASES").map_or(12, |cases| cases.parse().unwrap());
    let mut recoveries = 0;
    for seed in 0..cases {
        let (mut rng, world) = (Rng::with_seed(seed), world());
        world.write("small.png", png(2, 2)).write("long.png", png(2, 8570)).write("notes", "FORBIDDEN");
        let (_mcp, tools) = remote_server(odd_tools(&mut rng), json!({"content": [], "isError": true}));
        for turn in 0..5 {
            let wire = rng.choice(Wire::ALL).unwrap();
            let model = rng.choice(["gpt-5.5", "claude-sonnet-5-5", "devstral"]).unwrap();
            let server = provider(wire, rng.fork());
            world
                .serve(&server, &format!("model = '{model}'\ncheckpoints = false\n{}{tools}", wire.config()));
            let task: &[&str] = match (turn, rng.u8(..6)) {
                (0, _) => &["go"],
                (1..4, 0) => &["compact", "--last"],
                (_, 1) => &["resume", "--last", "-i", "long.png", "look"],
                _ => &["resume", "--last", "go on"],
            };
            println!("seed {seed}, turn {turn}: {model} over {wire:?}, {task:?}");
            let outcome = world.run(&[&["exec"], task].concat());
            drop(server);
            let outcome = outcome.success();
            assert_eq!(outcome.stdout, if task[0] == "compact" { "" } else { "done\n" });
            recoveries += outcome.stderr.matches("now go without").count();
        }
    }
    assert!(recoveries >= 10, "only {recoveries} requests needed a recovery");
}

/// Without this, the mock could pass everything.
#[test]
fn the_strict_mock_refuses_what_the_vendors_do() {
    let tool = json!({"type": "function", "name": "t", "parameters": {"type": "object", "anyOf": []}});
    let call = json!({"type": "tool_use", "id": "a:1", "name": "t", "input": {}});
    let user = json!({"role": "user", "content": [{"type": "text", "text": "go"}]});
    for (api, body, words) in [
        ("responses", json!({"tools": [tool]}), "top level"),
        (
            "responses",
            json!({"input": [{"type": "function_call", "call_id": "a", "name": "t"}]}),
            "no output",
        ),
        ("chat", json!({"messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]}), "no call"),
        (
            "messages",
            json!({"max_tokens": 1, "messages": [user, {"role": "assistant", "content": [call]}]}),
            "bad id",
        ),
    ] {
        ambit_testkit::has(&check_request(api, &body).unwrap_err(), words);
    }
}
