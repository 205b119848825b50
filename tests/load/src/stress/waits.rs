//! Timeouts, sat out at their real length.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ambit_testkit::{Outcome, Reply, Server, World, json, say, shell, wait_until};

use crate::Programs;

/// How many seconds a server on loopback has to say what it is.
const PROBING: u64 = 3;

pub fn side_by_side(programs: &Programs) {
    thread::scope(|scope| {
        for wait in [
            a_model_server_that_takes_no_connection_is_given_up_on,
            a_local_server_that_answers_no_question_is_still_used,
            a_host_that_takes_no_connection_is_given_up_on,
            a_silent_client_of_the_proxy_is_dropped,
            a_store_that_stays_locked_is_given_up_on,
            a_collector_is_tried_five_times,
        ] {
            scope.spawn(move || wait(&World::new(&programs.ambit)));
        }
    });
}

/// Checks that `run` lasts about this many seconds, and prints `words`.
#[track_caller]
fn lasts(seconds: u64, words: &str, run: impl FnOnce() -> Outcome) {
    let (started, outcome) = (Instant::now(), run());
    let took = started.elapsed().as_secs();
    assert!(outcome.stdout.contains(words) || outcome.stderr.contains(words), "no {words:?} in {outcome:#?}");
    println!("\"{words}\" after {took} s");
    assert!((seconds..seconds + 10).contains(&took));
}

/// A port whose queue is full, so that the kernel answers no further connection while these are held.
fn unresponsive() -> (SocketAddr, (TcpListener, Vec<TcpStream>)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let queue = std::iter::from_fn(|| TcpStream::connect_timeout(&address, Duration::from_millis(500)).ok());
    (address, (listener, queue.collect()))
}

pub fn a_model_server_that_takes_no_connection_is_given_up_on(world: &World) {
    let (address, _held) = unresponsive();
    world.config(&format!(
        "model = 'm'\nmodel_provider = 'p'\n[model_providers.p]\nbase_url = 'http://{address}/v1'\nrequest_max_retries = 0"
    ));
    lasts(PROBING + 15, &address.to_string(), || world.run(&["exec", "go"]).exits(1));
}

pub fn a_local_server_that_answers_no_question_is_still_used(world: &World) {
    let server = Server::any_route(|request| match &*request.method {
        "GET" => Reply::stream("").stall(),
        _ => say("answered").into(),
    });
    world.config(&format!(
        "model = 'm'\nmodel_provider = 'p'\nmodel_providers.p.base_url = '{}'",
        server.url()
    ));
    lasts(PROBING, "answered", || world.run(&["exec", "go"]).success());
}

pub fn a_host_that_takes_no_connection_is_given_up_on(world: &World) {
    let (address, _held) = unresponsive();
    let host = format!("localhost:{}", address.port());
    world.write("policy.toml", format!("extends = 'workspace'\nnet.allow = '{host}'"));
    let script = format!("curl -s --noproxy '' -x \"$HTTP_PROXY\" http://{host}/");
    lasts(10, "cannot be reached", || {
        world.run(&["run", "--policy", "policy.toml", "--", "sh", "-c", &script])
    });
}

pub fn a_silent_client_of_the_proxy_is_dropped(world: &World) {
    let script = "cat < /dev/tcp/127.0.0.1/${HTTP_PROXY##*:} && echo closed";
    lasts(60, "closed", || world.run(&["run", "--", "bash", "-c", script]));
}

pub fn a_store_that_stays_locked_is_given_up_on(world: &World) {
    let server = Server::replies([shell("touch new"), say("done")]);
    world.serve(&server, "").run(&["exec", "go"]).success();
    let store = fs::read_dir(world.state.join("checkpoints")).unwrap().next().unwrap().unwrap();
    let head = File::open(store.path().join("head.json")).unwrap();
    head.lock().unwrap();
    lasts(120, "another ambit process is still using", || world.run(&["undo", "--yes"]));
    assert!(world.workspace.join("new").exists());
}

pub fn a_collector_is_tried_five_times(world: &World) {
    let collector = Arc::new(Server::any_route(|request| match request.step {
        0 => Reply::hang_up().after(Duration::from_secs(600)),
        1..5 => Reply::error(503, "busy", "try later"),
        _ => Reply::json(json!({})),
    }));
    let watched = Arc::clone(&collector);
    let model = Server::start(move |request| match request.step {
        0 => shell("true"),
        _ => {
            wait_until("the fifth try", || watched.requests().len() >= 5);
            say("done")
        }
    });
    world.serve(&model, &format!("traces.endpoint = '{}'", collector.origin()));
    lasts(14, "did not reach the collector", || world.run(&["exec", "go"]).success());
    let requests = collector.requests();
    assert_eq!(requests.iter().filter(|request| request.raw == requests[0].raw).count(), 5);
}
