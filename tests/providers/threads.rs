//! Whole threads over each transport, through the real binary.

use ambit_testkit::{Server, call, json, say};

use super::wires::{Turn, Wire};
use crate::world;

fn settings(wire: Wire) -> String {
    let (api, websockets) = (wire.api(), wire == Wire::WebSocket);
    format!(
        "model_providers.scripted.wire_api = '{api}'\nmodel_providers.scripted.supports_websockets = {websockets}"
    )
}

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
        assert_eq!(world.serve(&server, &settings(wire)).run(arguments).success().stdout, "done\n");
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
        world.serve(&server, &settings(Wire::WebSocket)).run(&["exec", "go"]).success();
        let requests = server.requests();
        assert!(requests.len() == steps + 1 && requests.iter().all(|request| request.method == "WS"));
        requests.iter().map(|request| request.raw.len()).sum::<usize>()
    };
    let (hundred, thousand) = (bytes_for(100), bytes_for(1000));
    println!("100 steps: {hundred} bytes; 1,000 steps: {thousand} bytes");
    assert!(thousand <= 11 * hundred);
}
