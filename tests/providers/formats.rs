//! What is particular to one wire format.

use std::sync::Arc;

use ambit_protocol::{Body, CallKind, ErrorClass, Item, Part, Role, StopReason, ToolCall, ToolOutput};
use ambit_testkit::{Reply, Server, Value, json, reasoning, say, shell, sse};

use super::client::{Client, meaning, tool};
use super::wires::{Turn, Wire, chunk};

fn answering(wire: Wire, reply: Reply) -> (Server, Client) {
    let server = wire.serve(move |_| reply.clone());
    let client = Client::new(wire, &server);
    (server, client)
}

/// A developer's note, a prompt, a patch as free text and a broken call, then an image and an error.
fn awkward_history() -> Vec<Arc<Item>> {
    let call = |id: &str, arguments: &str, form| ToolCall {
        id: id.into(),
        name: "t".into(),
        arguments: arguments.into(),
        form,
    };
    let output = |id: &str, form, part, is_error| ToolOutput {
        call_id: id.into(),
        form,
        content: vec![part],
        is_error,
    };
    let image = Part::Image { media_type: "image/png".into(), data: "AA==".into() };
    let items = [
        Item::message(Role::Developer, "note"),
        Item::message(Role::User, "go"),
        Body::ToolCall(call("a", "patch", CallKind::Custom)).into(),
        Body::ToolCall(call("b", "{", CallKind::Function)).into(),
        Body::ToolOutput(output("a", CallKind::Custom, image, false)).into(),
        Body::ToolOutput(output("b", CallKind::Function, Part::Text("bad".into()), true)).into(),
    ];
    items.map(Arc::new).into()
}

fn awkward_request(wire: Wire) -> Value {
    let server = Server::start(|_| say(""));
    let mut client =
        Client::with(wire, &server, |settings| settings["model_reasoning_effort"] = json!("high"));
    client.tools[0].grammar = Some("start: /.*/".into());
    (client.history, client.schema) = (awkward_history(), Some(json!({"type": "object"})));
    client.json()
}

#[test]
fn a_responses_request() {
    let message = |role, text| json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]});
    let format = json!({"type": "grammar", "syntax": "lark", "definition": "start: /.*/"});
    let image = json!({"type": "input_image", "image_url": "data:image/png;base64,AA=="});
    let expected = json!({
        "model": "gpt-5.5", "instructions": "Be brief.", "prompt_cache_key": "thread",
        "store": false, "stream": true, "parallel_tool_calls": true,
        "include": ["reasoning.encrypted_content"], "reasoning": {"effort": "high"},
        "text": {"format": {"type": "json_schema", "name": "answer", "strict": true, "schema": {"type": "object"}}},
        "tools": [{"type": "custom", "name": "read_file", "description": "A tool", "format": format}],
        "input": [
            message("developer", "note"),
            message("user", "go"),
            {"type": "custom_tool_call", "call_id": "a", "name": "t", "input": "patch"},
            {"type": "function_call", "call_id": "b", "name": "t", "arguments": r#"{"input":"{"}"#},
            {"type": "custom_tool_call_output", "call_id": "a", "output": [image]},
            {"type": "function_call_output", "call_id": "b", "output": "bad"},
        ],
    });
    assert_eq!(awkward_request(Wire::Responses), expected);
}

#[test]
fn a_chat_request() {
    let call = |id, arguments| json!({"id": id, "type": "function", "function": {"name": "t", "arguments": arguments}});
    let function = json!({"name": "read_file", "description": "A tool", "parameters": {"type": "object"}});
    let expected = json!({
        "model": "gpt-5.5", "prompt_cache_key": "thread", "reasoning_effort": "high",
        "stream": true, "stream_options": {"include_usage": true},
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "strict": true, "schema": {"type": "object"}}},
        "tools": [{"type": "function", "function": function}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "note\n\ngo"},
            {"role": "assistant", "content": "", "tool_calls": [call("a", r#"{"input":"patch"}"#), call("b", r#"{"input":"{"}"#)]},
            {"role": "tool", "tool_call_id": "a", "content": ""},
            {"role": "tool", "tool_call_id": "b", "content": "bad"},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
        ],
    });
    assert_eq!(awkward_request(Wire::Chat), expected);
}

#[test]
fn a_messages_request() {
    let call = |id, input| json!({"type": "tool_use", "id": id, "name": "t", "input": {"input": input}});
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}});
    let expected = json!({
        "model": "claude-sonnet-5-5", "max_tokens": 128000, "stream": true, "cache_control": {"type": "ephemeral"},
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": {"type": "object"}}},
        "tools": [{"name": "read_file", "description": "A tool", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "note"}, {"type": "text", "text": "go"}]},
            {"role": "assistant", "content": [call("a", "patch"), call("b", "{")]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [image]},
                {"type": "tool_result", "tool_use_id": "b", "content": "bad", "is_error": true},
            ]},
        ],
    });
    assert_eq!(awkward_request(Wire::Messages), expected);
}

#[test]
fn a_body_grown_item_by_item_equals_one_written_at_once() {
    for wire in Wire::ALL {
        let (server, mut grown) = answering(wire, Reply::hang_up());
        let history = [awkward_history(), awkward_history()].concat();
        for length in (1..=history.len()).chain([3, 7]) {
            let mut fresh = Client::new(wire, &server);
            (grown.history, fresh.history) = (history[..length].into(), history[..length].into());
            assert_eq!(grown.json(), fresh.json(), "{wire:?} at {length}");
        }
    }
}

#[test]
fn responses_items_go_back_byte_for_byte() {
    let items = [
        r#"{"type":"reasoning","z":1.50,"summary":[],"encrypted_content":"\u00e9"}"#,
        r#"{"type":"new_kind"}"#,
    ];
    let done =
        items.map(|item| format!("data: {{\"type\":\"response.output_item.done\",\"item\":{item}}}\n\n"));
    let stream = format!("{}data: {{\"type\":\"response.completed\"}}", done.concat());
    let (_server, mut client) = answering(Wire::Responses, Reply::stream(stream));
    assert_eq!(client.step().usage, None);
    assert!(client.body().ends_with(format!("{}]}}", items.join(",")).as_bytes()));
}

#[test]
fn reasoning_that_ran_into_the_limit_is_not_sent_back() {
    let response =
        json!({"output": [reasoning("hm")], "incomplete_details": {"reason": "max_output_tokens"}});
    let stream = sse(&[json!({"type": "response.incomplete", "response": response})]);
    let (_server, mut client) = answering(Wire::Responses, Reply::stream(stream));
    assert_eq!(client.step().stop, StopReason::Length);
    assert_eq!(client.json()["input"].as_array().unwrap().len(), 1);
}

#[test]
fn a_call_announced_twice_is_one_call() {
    let (first, second) = (shell("a"), shell("b"));
    let done = |item: &Value| json!({"type": "response.output_item.done", "item": item});
    let stream = sse(&[done(&first), done(&second), done(&first), json!({"type": "response.completed"})]);
    let (_server, mut client) = answering(Wire::Responses, Reply::stream(stream));
    assert_eq!(meaning(&client.step()), [r#"exec_command {"cmd":"a"}"#, r#"exec_command {"cmd":"b"}"#]);
}

#[test]
fn compaction_is_used_where_it_exists_and_asked_for_once_where_not() {
    let item = json!({"type": "compaction", "encrypted_content": "x"});
    let reply = Reply::json(json!({"output": [{"role": "user", "content": "go"}, item]}));
    let server = Server::any_route(move |_| reply.clone());
    let mut client = Client::new(Wire::Responses, &server);
    client.history = client.compact().unwrap().unwrap().items.into_iter().map(Arc::new).collect();
    assert_eq!(server.last().path, "/v1/responses/compact");
    assert!(server.last().body().get("stream").is_none());
    assert_eq!((client.history[0].role(), &client.json()["input"][1]), (Some(Role::User), &item));

    let server = Server::any_route(|_| Reply::raw(404, "text/plain", "404 page not found"));
    let mut client = Client::new(Wire::Responses, &server);
    assert_eq!((client.compact(), client.compact(), server.requests().len()), (Ok(None), Ok(None), 1));
}

#[test]
fn newer_models_take_added_tools_in_mid_thread() {
    let server = Server::start(|_| say(""));
    let update = |model: &str, old: &[_], new: &[_]| {
        let client = Client::with(Wire::Responses, &server, |settings| settings["model"] = json!(model));
        client.model.transport.tool_update(old, new)
    };
    let (one, two) = ([tool("a")], [tool("a"), tool("b")]);
    let item: Value =
        serde_json::from_str(&update("gpt-6.3-astra", &one, &two).unwrap().opaque.unwrap().json).unwrap();
    assert_eq!([&item["type"], &item["tools"][0]["name"]], ["additional_tools", "b"]);
    assert_eq!((update("gpt-5.5", &one, &two), update("gpt-6.3-astra", &two, &one)), (None, None));
}

#[test]
fn chat_calls_survive_every_known_sloppiness() {
    let part = |index: Option<u64>, id: &str, name: &str, arguments: Value| {
        chunk(
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
        )
    };
    let (one, two) = (|| json!(r#"{"n":1}"#), || json!(r#"{"n":2}"#));
    for (case, chunks) in [
        ("no ids", vec![part(Some(0), "", "t", one()), part(Some(1), "", "t", two())]),
        ("one id twice", vec![part(Some(0), "x", "t", one()), part(Some(1), "x", "t", two())]),
        ("one index twice", vec![part(Some(0), "x", "t", one()), part(Some(0), "y", "t", two())]),
        (
            "no index",
            vec![
                part(None, "x", "t", json!("{\"n\"")),
                part(None, "", "", json!(":1}")),
                part(None, "y", "t", two()),
            ],
        ),
        ("neither", vec![part(None, "", "t", one()), part(None, "", "t", two())]),
        ("objects", vec![part(Some(0), "x", "t", json!({"n": 1})), part(Some(1), "y", "t", json!({"n": 2}))]),
        (
            "repeats",
            vec![
                part(Some(0), "x", "t", json!("{\"n\"")),
                part(Some(0), "x", "t", json!(":1}")),
                part(Some(1), "y", "t", two()),
            ],
        ),
    ] {
        // No `[DONE]`, and `stop` in spite of the calls.
        let end = json!({"choices": [{"delta": {"reasoning": "hm"}, "finish_reason": "stop"}]});
        let (_server, mut client) = answering(Wire::Chat, Reply::stream(sse(&[chunks, vec![end]].concat())));
        let reply = client.step();
        assert_eq!(meaning(&reply), ["thinks hm", r#"t {"n":1}"#, r#"t {"n":2}"#], "{case}");
        let ids: Vec<_> = reply.items.iter().filter_map(Item::as_call).map(|call| &call.id).collect();
        assert!(ids[0] != ids[1] && !ids[0].is_empty(), "{case}");
        assert_eq!(client.json()["messages"][2]["reasoning"], "hm");
    }
}

#[test]
fn thinking_goes_back_signed_until_what_came_before_it_changes() {
    let turn = Turn { thought: Some("hm"), calls: vec![("read_file", json!({}))], ..Turn::default() };
    let (_server, mut client) = answering(Wire::Messages, Wire::Messages.reply(&turn));
    client.step();
    let first_block = |client: &mut Client| client.json()["messages"][1]["content"][0].take();
    assert_eq!(
        first_block(&mut client),
        json!({"type": "thinking", "thinking": "hm", "signature": "opaque-sig"})
    );
    client.history[0] = Arc::new(Item::message(Role::User, "a summary"));
    assert_eq!(first_block(&mut client)["type"], "tool_use");
}

#[test]
fn what_is_not_an_api_is_named_for_what_it_is() {
    for (reply, words) in [
        (
            Reply::raw(200, "text/html", "<!doctype html>\n<TITLE>Sign in</TITLE>"),
            "an HTML page titled \"Sign in\"; check `base_url`",
        ),
        (
            Reply::raw(404, "text/html", "<h1>Not Found</h1>"),
            "an HTML page (HTTP 404); check the model's name",
        ),
        (Reply::json(json!({"ok": true})), "JSON in place of a stream"),
        (
            Reply::stream([&b"data: "[..], &vec![b'x'; 33 << 20]].concat()).stall().in_chunks_of(1 << 16),
            "over the limit of 32 MiB",
        ),
    ] {
        let error = answering(Wire::Responses, reply).1.sample().unwrap_err();
        assert!(error.class == ErrorClass::Fatal && error.message.contains(words), "{error}");
    }
}

fn chat_step(deltas: &[Value]) -> (Vec<String>, Value) {
    let chunks: Vec<_> = deltas.iter().cloned().map(chunk).collect();
    let (_server, mut client) = answering(Wire::Chat, Reply::stream(Wire::Chat.frame(&chunks)));
    (meaning(&client.step()), client.json()["messages"][2].take())
}

#[test]
fn reasoning_details_go_back_in_whole_blocks() {
    let piece = |field: &str, text: &str| json!({"type": "reasoning.text", "index": 0, field: text});
    let sealed = json!({"type": "reasoning.encrypted", "index": 0, "data": "x"});
    let (_, sent) = chat_step(&[
        json!({"reasoning": "a", "reasoning_details": [piece("text", "a")]}),
        json!({"reasoning": "b", "reasoning_details": [piece("text", "b"), piece("signature", "s")]}),
        json!({"content": "so", "reasoning_details": [sealed, sealed]}),
    ]);
    let block = json!({"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"});
    assert_eq!(
        (&sent["reasoning"], &sent["reasoning_details"]),
        (&json!("ab"), &json!([block, sealed, sealed]))
    );
    let (_, sent) = chat_step(&[json!({"content": "so", "reasoning_details": [sealed]})]);
    assert_eq!(sent, json!({"role": "assistant", "content": "so", "reasoning_details": [sealed]}));
}

#[test]
fn chat_content_in_parts_and_the_older_form_of_a_call_are_read() {
    let text = |text: &str| json!({"type": "text", "text": text});
    let (meaning, _) = chat_step(&[
        json!({"content": [{"type": "thinking", "thinking": [text("hm")]}, text("so")]}),
        json!({"function_call": {"name": "t", "arguments": "{\"n\""}}),
        json!({"function_call": {"arguments": ":1}"}}),
    ]);
    assert_eq!(meaning, ["thinks hm", "says so", r#"t {"n":1}"#]);
}

#[test]
fn a_block_that_ambit_does_not_know_goes_back_to_its_provider() {
    let mut events =
        Wire::Messages.events(&Turn { calls: vec![("search", json!({"q": 1}))], ..Turn::default() });
    events[2]["content_block"]["type"] = json!("server_tool_use");
    let (_server, mut client) = answering(Wire::Messages, Reply::stream(sse(&events)));
    client.step();
    let block = json!({"type": "server_tool_use", "id": events[2]["content_block"]["id"], "name": "search", "input": {"q": 1}});
    assert_eq!(client.json()["messages"][1], json!({"role": "assistant", "content": [block]}));
}
