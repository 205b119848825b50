//! A server that fails a third of its replies, in every way that deserves a retry.

use std::time::Instant;

use ambit_testkit::{Reply, Server, World, say, shell};

use crate::Programs;

const STEPS: usize = 150;

pub fn a_third_of_replies_fail(programs: &Programs) {
    let (mut seed, mut in_a_row) = (8_u64, 0);
    let server = Server::start(move |request| {
        let done = request.outputs().len();
        let item = if done < STEPS { shell(&format!("echo {done} | tee -a ran")) } else { say("done") };
        let sound = Reply::from(item);
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let lot = (seed >> 33) % 21;
        // Each failure in a row doubles the wait, so a long run of them would only slow the job.
        in_a_row = if lot < 7 && in_a_row < 4 { in_a_row + 1 } else { 0 };
        match lot {
            _ if in_a_row == 0 => sound,
            0 => Reply::error(500, "server_error", "failed"),
            1 => Reply::error(429, "rate_limit_exceeded", "slow down").header("Retry-After", "0"),
            2 => Reply::raw(502, "text/html", "<h1>Bad Gateway</h1>"),
            3 => Reply::hang_up(),
            4 => Reply::stream("data: {\"type\":\"response.outp\n\n"),
            // These two carry the whole call, which must not be run.
            5 => sound.cut(),
            _ => sound.stall(),
        }
    });
    let world = World::new(&programs.ambit);
    world.serve(&server, "model_providers.scripted.stream_idle_timeout_ms = 500");
    let started = Instant::now();
    let outcome = world.run(&["exec", "--json", "go"]).success();
    let (requests, retries) = (server.requests().len(), outcome.events_of("error").len());
    println!(
        "{retries} of {requests} replies failed; {STEPS} calls ran once each, in {} s",
        started.elapsed().as_secs()
    );
    assert!(requests == STEPS + 1 + retries && retries * 4 > requests);
    assert_eq!(world.read("ran"), (0..STEPS).map(|step| format!("{step}\n")).collect::<String>());
    world.run(&["log", "verify"]).success();
}
