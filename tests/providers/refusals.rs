//! What a provider would refuse is made to fit, and what it still refuses is left out.

use std::io::Cursor;

use ambit_testkit::{
    Outcome, Reply, Request, Server, Value, World, asks_for_summary, assert_extends, call, check_request,
    has, json, lacks, reasoning, say, shell,
};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::mcp::remote_server;
use crate::{served_world, world};

pub fn png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image::GrayImage::new(width, height).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

fn view(path: &str) -> Value {
    call("view_image", json!({"path": path}))
}

fn refusal(message: &str) -> Reply {
    Reply::error(400, "invalid_request_error", message)
}

/// A model that answers each message of the user with `calls` and then with "done", unless `refuse` objects.
fn picky(calls: Vec<Value>, mut refuse: impl FnMut(&Request) -> Option<Reply> + Send + 'static) -> Server {
    Server::start(move |request| {
        check_request("responses", request.body()).unwrap();
        refuse(request).unwrap_or_else(|| match request.input().last().unwrap()["role"] == "user" {
            true if !asks_for_summary(request) && !calls.is_empty() => calls.clone().into(),
            _ => say("done").into(),
        })
    })
}

fn refusing(needle: &'static str, reply: Reply) -> impl FnMut(&Request) -> Option<Reply> + Send {
    move |request| request.text().contains(needle).then(|| reply.clone())
}

fn resume(world: &World, flags: &[&str]) -> Outcome {
    world.run(&[&["exec", "--json", "resume", "--last"], flags, &["go on"]].concat())
}

fn warnings(outcome: &Outcome) -> String {
    json!(outcome.items("error")).to_string()
}

#[test]
fn an_image_is_scaled_to_fit_whether_a_tool_the_user_or_an_mcp_server_gives_it() {
    let wide =
        json!({"type": "image", "mimeType": "image/jpeg", "data": BASE64_STANDARD.encode(png(4000, 10))});
    let (_mcp, config) =
        remote_server(json!([{"name": "shot", "inputSchema": {}}]), json!({"content": [wide]}));
    let server = picky(vec![view("page.png"), call("mcp__t__shot", json!({}))], |_| None);
    let world = served_world(&server, &config);
    world.write("page.png", png(1440, 8570)).write("wide.png", png(8001, 4));
    world.run(&["exec", "-i", "wide.png", "go"]).success();
    assert_eq!(server.last().text().matches("data:image/png").count(), 3);
    has(&server.last().outputs()[0], "scaled from 1440x8570 to 336x2000");
    has(&server.last().outputs()[1], "scaled from 4000x10 to 2000x5");
}

#[test]
fn a_text_only_model_refuses_one_image_and_is_sent_no_other() {
    for reply in [
        refusal("Invalid content type. image_url is only supported by certain models."),
        Reply::error(404, "", "No endpoints found that support image input"),
        Reply::error(500, "server_error", "image input is not supported - hint: provide the mmproj"),
    ] {
        let server = picky(vec![view("a.png")], refusing("data:image", reply));
        let world = served_world(&server, "");
        let first = world.write("a.png", png(2, 2)).run(&["exec", "--json", "go"]).success();
        has(&warnings(&first), "now go without any images");
        assert_eq!(first.events_of("cache.broken").len(), 1);
        has(&server.last().last_output(), "You cannot see it");

        assert!(resume(&world, &[]).success().events_of("error").is_empty());
        server.requests()[2..].windows(2).for_each(|pair| assert_extends(&pair[0], &pair[1]));
        assert_eq!(world.run(&["context", "--request"]).success().stdout, server.last().text());
        world.run(&["exec", "compact", "--last"]).success();
        resume(&world, &[]).success();
        assert_eq!(
            server.requests().iter().filter(|request| request.text().contains("data:image")).count(),
            1
        );
        has(&world.read(world.journal(&first.thread_id())), &BASE64_STANDARD.encode(png(2, 2)));
        has(&world.run(&["log", "show", &first.thread_id()]).success().stdout, "now go without any images");
    }
}

#[test]
fn what_was_refused_is_sent_again_after_a_refresh_and_to_another_model() {
    for flags in [&["--refresh"][..], &["-m", "gpt-5.4"]] {
        let server = picky(Vec::new(), |request| (request.step == 0).then(|| refusal("no")));
        let world = served_world(&server, "");
        let first = world.write("a.png", png(2, 2)).run(&["exec", "--json", "-i", "a.png", "go"]).success();
        has(&warnings(&first), "without the images of item 3");
        lacks(server.last().text(), "data:image");
        assert_eq!(resume(&world, flags).success().events_of("cache.broken").len(), 1);
        has(server.last().text(), "data:image");
    }
}

#[test]
fn only_the_refused_image_is_left_out_though_the_error_names_nothing() {
    let bad = BASE64_STANDARD.encode(png(3, 3));
    let server = picky(vec![reasoning("hm"), view("bad.png")], move |request| {
        request.text().contains(&bad).then(|| refusal("Bad request"))
    });
    let world = served_world(&server, "");
    world
        .write("good.png", png(2, 2))
        .write("bad.png", png(3, 3))
        .run(&["exec", "-i", "good.png", "go"])
        .success();
    has(server.last().text(), &BASE64_STANDARD.encode(png(2, 2)));
    has(server.last().text(), "opaque-");
}

#[test]
fn a_request_that_is_too_heavy_loses_its_older_images() {
    let too_heavy = Reply::raw(413, "text/html", "<title>413 Request Entity Too Large</title>");
    let server = picky(vec![view("new.png")], move |request| {
        (request.text().matches("data:image").count() > 1).then(|| too_heavy.clone())
    });
    let world = served_world(&server, "");
    world
        .write("old.png", png(2, 2))
        .write("new.png", png(3, 3))
        .run(&["exec", "-i", "old.png", "go"])
        .success();
    has(server.last().text(), &BASE64_STANDARD.encode(png(3, 3)));
}

#[test]
fn reasoning_under_another_key_is_left_out_and_new_reasoning_is_not() {
    let (old, new) = (reasoning("old"), reasoning("new"));
    let (first, world) = (picky(vec![old.clone(), shell("true")], |_| None), world());
    world.serve(&first, "").run(&["exec", "go"]).success();
    let sealed = old["encrypted_content"].as_str().unwrap().to_owned();
    let second = picky(vec![new.clone(), shell("true")], move |request| {
        request
            .text()
            .contains(&sealed)
            .then(|| Reply::error(400, "invalid_encrypted_content", "not verified"))
    });
    has(&warnings(&resume(world.serve(&second, ""), &[]).success()), "without earlier reasoning");
    assert!(second.last().input().contains(&new));
    assert_eq!(second.requests().len(), 3);
}

#[test]
fn a_refusal_does_not_cost_a_compaction_its_summary() {
    let (first, world) = (picky(vec![view("a.png")], |_| None), world());
    world.serve(&first, "").write("a.png", png(2, 2)).run(&["exec", "go"]).success();
    let second = picky(Vec::new(), refusing("data:image", refusal("Could not process image")));
    let outcome = world.serve(&second, "").run(&["exec", "--json", "compact", "--last"]).success();
    assert_eq!(outcome.events_of("context.compacted")[0]["method"], "summary");
    assert!(resume(&world, &[]).success().events_of("error").is_empty());
}

#[test]
fn a_schema_with_alternatives_at_the_top_is_offered_as_one_object() {
    let by = |name: &str| json!({"properties": {name: {"type": "string"}}, "required": [name]});
    let tools = json!([{"name": "find", "inputSchema": {"anyOf": [by("id"), by("title")]}}]);
    let (_mcp, config) = remote_server(tools, json!({"content": [{"type": "text", "text": "found"}]}));
    let server = picky(vec![call("mcp__t__find", json!({"id": "7"}))], |_| None);
    served_world(&server, &config).run(&["exec", "go"]).success();
    let last = server.last();
    let tool =
        last.body()["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "mcp__t__find").unwrap();
    assert_eq!(
        tool["parameters"]["properties"],
        json!({"id": {"type": "string"}, "title": {"type": "string"}})
    );
    has(&last.last_output(), "found");
}

#[test]
fn a_refused_tool_is_simplified_or_else_withdrawn_and_the_others_stay() {
    let schema = json!({"properties": {"when": {"type": "string", "format": "odd"}}});
    let tools = json!([{"name": "a", "inputSchema": {}}, {"name": "b", "inputSchema": schema}]);
    let (_mcp, config) = remote_server(tools, json!({"content": []}));
    for (needle, lost, left) in [
        (r#""format":"odd""#, "the full schema of the tool mcp__t__b", 2),
        ("mcp__t__b", "the tool mcp__t__b", 1),
    ] {
        let server = picky(Vec::new(), move |request| {
            let place = request.tools().iter().position(|name| *name == "mcp__t__b")?;
            request
                .text()
                .contains(needle)
                .then(|| refusal(&format!("tools.{place}.input_schema: not valid")))
        });
        let world = served_world(&server, &config);
        has(&warnings(&world.run(&["exec", "--json", "go"]).success()), &format!("without {lost}."));
        assert!(resume(&world, &[]).success().events_of("error").is_empty());
        assert_eq!(server.last().tools().iter().filter(|name| name.starts_with("mcp__")).count(), left);
    }
}

#[test]
fn an_optional_field_that_is_refused_is_left_out() {
    let server = picky(Vec::new(), |request| {
        let field =
            ["include", "prompt_cache_key"].into_iter().find(|field| request.body().get(field).is_some())?;
        Some(refusal(&format!("Unknown parameter: '{field}'.")))
    });
    let outcome = served_world(&server, "").run(&["exec", "--json", "go"]).success();
    has(&warnings(&outcome), "without the fields include, prompt_cache_key.");
}

#[test]
fn refused_text_is_left_out_but_never_the_task() {
    let server = picky(
        vec![shell("echo FORB''IDDEN")],
        refusing("FORBIDDEN", Reply::error(400, "content_filter", "no")),
    );
    let world = served_world(&server, "");
    has(&world.run(&["exec", "say FORBIDDEN"]).exits(1).stderr, "content_filter");
    assert_eq!(server.requests().len(), 1);
    has(&warnings(&resume(&world, &[]).success()), "without the content of item 3.");
    has(&server.last().last_output(), "is left out, because the provider refused");
}

#[test]
fn a_refusal_with_another_cause_ends_within_the_bound_and_costs_the_thread_nothing() {
    let (_mcp, config) = remote_server(json!([{"name": "a", "inputSchema": {}}]), json!({"content": []}));
    let server = picky(vec![reasoning("hm"), view("a.png")], |request| {
        (request.body()["reasoning"]["effort"] == "ultra").then(|| refusal("Invalid value: 'ultra'."))
    });
    let world = served_world(&server, &config);
    world.write("a.png", png(2, 2)).run(&["exec", "go"]).success();
    let before = server.last();
    let outcome = resume(&world, &["-i", "a.png", "-c", "model_reasoning_effort=ultra"]).exits(1);
    has(&outcome.stderr, "Invalid value: 'ultra'.");
    assert!((3..=9).contains(&(server.last().step - before.step)));
    resume(&world, &[]).success();
    assert_extends(&before, &server.last());
}
