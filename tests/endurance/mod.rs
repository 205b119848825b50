//! Threads that run long or die often.

use std::collections::HashSet;
use std::time::Duration;

use ambit_testkit::{
    Live, Outcome, Reply, Server, asks_for_summary, assert_well_formed, call, has, json, say, shell,
};
use nix::sys::signal::Signal;

use crate::served_world;

#[test]
fn two_thousand_steps_fit_a_small_window_and_forget_nothing() {
    const STEPS: usize = 2_000;
    const FACTS: usize = 20;
    const CONSTRAINT: &str = "Never edit the folder legacy/.";
    let secret = |fact: usize| format!("fact-{fact}-is-{}", (fact + 1) * 7919);
    let (mut step, mut found) = (0, 0);
    let server = Server::start(move |request| {
        assert!(request.raw.len() / 4 <= 16_000, "request {} has {} bytes", request.step, request.raw.len());
        assert_well_formed(request);
        has(request.text(), CONSTRAINT);
        if asks_for_summary(request) {
            // A summary that helps with nothing, and sometimes none at all.
            return if step % 3 == 0 {
                Reply::error(400, "invalid_prompt", "no")
            } else {
                say("Going well.").into()
            };
        }
        if step > STEPS {
            has(&request.last_output(), &secret(found));
            found += 1;
        }
        step += 1;
        Reply::from(match step - 1 {
            // Every other fact lies in the part of its output that is cut at once.
            fact @ ..FACTS => {
                let padding = fact % 2 * 5_000;
                shell(&format!("seq {padding}; echo fact-{fact}-is-$(({} * 7919)); seq {padding}", fact + 1))
            }
            step @ ..STEPS => shell(&format!("echo {{{step}01..{step}80}}")),
            _ if found == FACTS => say(&format!("recalled {found}")),
            _ => {
                assert!(!request.text().contains(&secret(found)), "the fact was in view anyway");
                call("recall", json!({"query": format!("fact-{found}-is")}))
            }
        })
    })
    .forgetful();
    let world = served_world(&server, "model_context_window = 16000");
    let mut command = world.ambit(&["exec", "--json", &format!("Count. {CONSTRAINT}")]);
    // On a busy machine this outlasts the patience of `World::run`.
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    drop(server);
    let outcome = Outcome { code: output.status.code(), stdout, stderr }.success();

    assert_eq!(outcome.items("command_execution").len(), STEPS);
    assert_eq!(outcome.items("agent_message")[0]["text"], format!("recalled {FACTS}"));
    let compactions = outcome.events_of("context.compacted").len();
    assert!((20..STEPS / 10).contains(&compactions), "{compactions}");
    world.run(&["log", "verify"]).success();
}

#[test]
fn two_hundred_kills_lose_nothing_that_was_reported() {
    let server = Server::start(|request| {
        assert_well_formed(request);
        let n = request.step;
        match request.messages("user").last().unwrap().as_str() {
            "check" => vec![say("checked")],
            _ => vec![
                say(&format!("said-{n}.")),
                shell(&format!("echo {n} >> ran; echo printed-$(({n} + 0)).")),
            ],
        }
    });
    let world = served_world(&server, "");
    let mut seed = 5_u64;
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    };
    let (mut id, mut reported, mut in_flight) = (String::new(), Vec::new(), 0);
    for kill in 0..200 {
        if kill % 10 == 0 {
            id = world.run(&["exec", "--json", "check"]).success().thread_id();
            reported.clear();
        }
        let prompt = format!("work-{kill}.");
        let mut live = Live::start(world.ambit(&["exec", "--json", "resume", &id, &prompt]));
        // Counting events spreads the kills over the turn at any speed; the pause spreads them between events.
        let events = random(9);
        (0..events).for_each(|_| drop(live.next_event()));
        std::thread::sleep(Duration::from_micros(random(if events == 0 { 40_000 } else { 5_000 })));
        for event in live.end_with(Signal::SIGKILL).events() {
            let item = &event["item"];
            let text = match (event["type"].as_str().unwrap(), item["type"].as_str()) {
                ("turn.started", _) => &prompt,
                (_, Some("agent_message")) => item["text"].as_str().unwrap(),
                ("item.started", _) => item["command"].as_str().unwrap().split("echo ").nth(1).unwrap(),
                (_, Some("command_execution")) => item["aggregated_output"].as_str().unwrap().trim(),
                _ => continue,
            };
            reported.push(text.to_owned());
        }

        world.run(&["exec", "resume", &id, "check"]).success();
        // A request from the killed process may reach the server late.
        let requests = server.requests();
        let resumed =
            requests.iter().rfind(|request| request.messages("user").last().unwrap() == "check").unwrap();
        reported.iter().for_each(|text| has(resumed.text(), text));
        in_flight +=
            usize::from(resumed.outputs().last().is_some_and(|text| text.contains("outcome is unknown")));
    }
    assert!(in_flight > 10, "only {in_flight} kills fell in a call");
    let ran = world.read("ran");
    assert_eq!(ran.lines().count(), ran.lines().collect::<HashSet<_>>().len(), "a call ran twice");
}
