//! Traces of turns.

use std::io::Read;

use ambit_testkit::{KEY, Outcome, Reply, Server, call, has, json, say, shell, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::otlp::{collector, received};
use crate::world;

#[test]
fn a_turn_is_a_tree_of_spans_with_none_of_its_content() {
    let (mut world, collector) = (world(), collector());
    let model = Server::replies([
        Reply::from(shell("echo private-output; exit 3")).usage(100, 0),
        Reply::from(call("read_file", json!({"path": "../outside/private-folder/a"}))).usage(200, 80),
        Reply::from(say("private-answer")).usage(300, 160),
    ]);
    let (trace, parent) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
    world.set_env("TRACEPARENT", format!("00-{trace}-{parent}-01")).set_env("TENANT", "blue");
    world.set_env("OTEL_RESOURCE_ATTRIBUTES", "team=pay%20roll").write("../outside/private-folder/a", "A=1");
    let traces =
        format!("[traces]\nendpoint = '{}/'\nenv_http_headers.x-tenant = 'TENANT'", collector.origin());
    let outcome = world.serve(&model, &traces).run(&["exec", "--json", "private-prompt"]).success();

    let spans = received(&collector, "/v1/traces");
    let names: Vec<_> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    let chat = "chat gpt-5.5";
    assert_eq!(
        names,
        [chat, "execute_tool exec_command", chat, "execute_tool read_file", chat, "invoke_agent ambit"]
    );
    let (turn, steps) = spans.split_last().unwrap();
    assert!(steps.iter().all(|span| span["parent"] == turn["id"] && span["trace"] == trace));
    assert!(turn["parent"] == parent && turn["failed"] == false && turn["team"] == "pay roll", "{turn}");
    assert_eq!(turn["gen_ai.conversation.id"], outcome.events_of("thread.started")[0]["thread_id"]);
    assert_eq!(turn["gen_ai.usage.input_tokens"], 600);
    assert_eq!(steps[2]["gen_ai.usage.cache_read.input_tokens"], 80);
    assert_eq!(steps[1]["process.exit.code"], 3);
    assert!(steps[3]["failed"] == true && steps[3]["ambit.policy.refused"] == json!(["read"]));
    for request in collector.requests() {
        assert_eq!(request.header("x-tenant"), Some("blue"));
        for content in ["private", KEY, world.root.to_str().unwrap()] {
            assert!(!request.text().contains(content), "{content} is in {}", request.text());
        }
    }
}

#[test]
fn the_usual_variables_name_the_collector_or_switch_it_off() {
    let (model, collector) = (Server::start(|_| say("Hello.")), collector());
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.origin());
    let sent = |variables: &[(&str, String)]| {
        let (mut world, before) = (world(), collector.requests().len());
        world.env.extend(variables.iter().map(|(name, value)| (name.to_string(), value.into())));
        // A repository cannot name a collector until it is trusted.
        world.write(".ambit/config.toml", format!("traces.endpoint = '{}'", collector.origin()));
        let said = world.serve(&model, "").run(&["exec", "hi"]).success().stderr;
        (collector.requests().get(before).map(|request| request.path.clone()).unwrap_or_default(), said)
    };
    let with = |name, value: &str| sent(&[endpoint.clone(), (name, value.into())]);
    assert_eq!(sent(&[]).0, "");
    assert_eq!(with("OTEL_SDK_DISABLED", "true").0, "");
    assert_eq!(with("OTEL_TRACES_EXPORTER", "none").0, "");
    has(&with("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc").1, "no traces are sent: ambit has no gRPC");
    has(&with("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "collector:4318").1, "starts with http://");
    assert_eq!(collector.connections(), 0);
    assert_eq!(with("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &format!("{}/own", collector.origin())).0, "/own");
    assert_eq!(with("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc").0, "/v1/traces");
    assert_eq!(collector.last().header("authorization"), Some("Bearer abc"));
}

#[test]
fn a_collector_that_never_answers_holds_nothing_up() {
    // It takes connections, and reads nothing from them.
    let (world, silent) = (world(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let model = Server::replies([shell("true"), say("Done.")]);
    let config = format!("traces.endpoint = 'http://{}'", silent.local_addr().unwrap());
    let outcome = world.serve(&model, &config).run(&["exec", "go"]).success();
    has(&outcome.stderr, "4 spans did not reach the collector at http://127.0.0.1:");
}

#[test]
fn a_busy_collector_is_tried_again_and_a_failed_turn_is_marked() {
    let world = world();
    let collector = std::sync::Arc::new(Server::any_route(|request| match request.step {
        0 => Reply::error(503, "busy", "try later"),
        _ => Reply::json(json!({})),
    }));
    let watched = std::sync::Arc::clone(&collector);
    let model = Server::start(move |request| match request.step {
        0 => shell("true").into(),
        _ => {
            wait_until("the collector is asked again", || watched.requests().len() > 1);
            Reply::error(401, "invalid_api_key", "private-reason")
        }
    });
    let said =
        world.serve(&model, &format!("traces.endpoint = '{}'", collector.origin())).run(&["exec", "go"]);
    assert!(!said.exits(1).stderr.contains("did not reach"));
    assert_eq!(collector.requests()[0].raw, collector.requests()[1].raw);
    let turn = received(&collector, "/v1/traces").pop().unwrap();
    assert!(
        turn["failed"] == true && turn["error.type"] == "failed" && !turn.to_string().contains("private")
    );
}

#[test]
fn a_forced_exit_still_waits_for_the_collector_and_tells_of_losses() {
    let stuck = |arguments: &[&str]| {
        let (world, silent) = (world(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let model = Server::replies([shell("true"), say(&"word ".repeat(40_000))]);
        let config = format!("traces.endpoint = 'http://{}'", silent.local_addr().unwrap());
        let mut child = world.serve(&model, &config).ambit(arguments).spawn().unwrap();
        // The answer has begun, and the rest of it is more than a pipe holds.
        let mut stdout = child.stdout.take().unwrap();
        stdout.read_exact(&mut [0; 5000]).unwrap();
        kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM).unwrap();
        has(&Outcome::wait(child).exits(143).stderr, "spans did not reach the collector");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| stuck(&["exec", "--json", "go"]));
        stuck(&["go"]);
    });
}
