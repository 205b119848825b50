//! Whole threads over each transport, through the real binary.

use ambit_testkit::{Server, call, json, say};

use super::wires::{Turn, Wire};
use crate::world;

#[test]
fn one_thread_runs_a_tool_over_each_transport_in_turn() {
    let world = world();
    for (n, wire) in Wire::ALL.into_iter().enumerate() {
        let server = wire.serve(move |request| {
            let calls = vec![("exec_command", json!({"cmd": format!("echo ran-$((100 + {n}))")}))];
            wire.reply(&match request.step {
                0 => Turn { thought: Some("hm"), calls, ..Turn::default() },
                _ => Turn { text: Some("done"), ..Turn::default() },
            })
        });
        let arguments: &[&str] =
            if n == 0 { &["exec", "go"] } else { &["exec", "resume", "--last", "again"] };
        assert_eq!(world.serve(&server, &wire.config()).run(arguments).success().stdout, "done\n");
        let sent = server.requests().iter().map(|request| request.text()).collect::<String>();
        assert!((0..=n).all(|earlier| sent.contains(&format!("ran-10{earlier}"))), "{wire:?}: {sent}");
    }
}

#[test]
fn over_websocket_ten_times_the_steps_send_at_most_eleven_times_the_bytes() {
    let bytes_for = |steps: usize| {
        let script = move |request: &ambit_testkit::Request| match request.step {
            step if step < steps => {
                call("update_plan", json!({"plan": [{"step": format!("{step:04}"), "status": "pending"}]}))
            }
            _ => say("done"),
        };
        let (server, world) = (Server::start(script).with_websockets(), world());
        world.serve(&server, &Wire::WebSocket.config()).run(&["exec", "go"]).success();
        let requests = server.requests();
        assert!(requests.len() == steps + 1 && requests.iter().all(|request| request.method == "WS"));
        requests.iter().map(|request| request.raw.len()).sum::<usize>()
    };
    let (hundred, thousand) = (bytes_for(100), bytes_for(1000));
    println!("100 steps: {hundred} bytes; 1,000 steps: {thousand} bytes");
    assert!(thousand <= 11 * hundred);
}

#[test]
fn a_messages_phase_goes_back_also_after_a_compaction_and_to_another_model() {
    let server = Server::start(|_| {
        let mut message = say("done");
        message["phase"] = json!("final_answer");
        message
    });
    let world = world();
    world.serve(&server, "").run(&["exec", "go"]).success();
    for task in [
        &["resume", "--last", "on"][..],
        &["compact", "--last"],
        &["resume", "--last", "-m", "gpt-5.4", "on"],
    ] {
        world.run(&[&["exec"], task].concat()).success();
        let last = server.last();
        let phases: Vec<_> = last.input().iter().filter(|item| item["role"] == "assistant").collect();
        assert!(!phases.is_empty() && phases.iter().all(|item| item["phase"] == "final_answer"), "{task:?}");
    }
}

#[test]
fn a_value_that_only_the_provider_must_understand_is_passed_on() {
    let config =
        "model_reasoning_effort = 'ultra'\nmodel_reasoning_summary = 'brief'\nmodel_verbosity = 'terse'";
    let last = world().play_with(config, "", []).server.last();
    assert_eq!(last.body()["reasoning"], json!({"effort": "ultra", "summary": "brief"}));
    assert_eq!(last.body()["text"]["verbosity"], "terse");
}
