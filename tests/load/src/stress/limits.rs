//! Limits that take too much work to reach in an ordinary test.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use ambit_testkit::{Server, World, call, json, say, shell};

use crate::Programs;

pub fn a_reply_that_never_ends_is_stopped(programs: &Programs) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let event = format!("data: {}\n\n", json!({ "type": "padding", "text": "x".repeat(4000) }));
        let mut streams = listener.incoming().flatten();
        let is_post =
            |stream: &_| BufReader::new(stream).fill_buf().is_ok_and(|start| start.starts_with(b"POST"));
        let mut stream = streams.find(|stream: &std::net::TcpStream| is_post(stream)).unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").unwrap();
        (0..).take_while(|_| stream.write_all(event.as_bytes()).is_ok()).count() * event.len()
    });
    let world = World::new(&programs.ambit);
    world.config(&format!(
        "model = 'm'\nmodel_provider = 'p'\nmodel_providers.p.base_url = 'http://{address}/v1'"
    ));
    let said = world.run(&["exec", "go"]).exits(1).stderr;
    assert!(said.contains("over the limit of 256 MiB"), "{said}");
    let sent = server.join().unwrap() >> 20;
    println!("an endless reply was stopped after {sent} MiB had been sent");
    assert!((256..320).contains(&sent));
}

pub fn sixty_four_sessions_run_and_no_more(programs: &Programs) {
    let start = |n| call("exec_command", json!({ "cmd": format!("sleep 600 #{n}"), "yield_time_ms": 0 }));
    let end = call("write_stdin", json!({ "session_id": 1, "chars": "\u{3}", "yield_time_ms": 60_000 }));
    let server = Server::replies((0..65).map(start).chain([end, shell("echo room"), say("done")]));
    World::new(&programs.ambit).serve(&server, "").run(&["exec", "go"]).success();
    let outputs = server.last().outputs();
    assert!(outputs[63].contains("session ID 64"), "{}", outputs[63]);
    assert!(outputs[64].contains("64 commands are still running"), "{}", outputs[64]);
    assert!(outputs[66].ends_with("room\n"), "{}", outputs[66]);
    println!("64 sessions ran, and one more was refused until one ended");
}

pub fn sixty_four_ruled_commands_run_and_no_more(programs: &Programs) {
    let world = World::new(&programs.ambit);
    let rule = format!("[[rule]]\ncommand = 'tail'\nfs.read = '{}'", world.outside.display());
    world.write("policy.toml", format!("extends = 'workspace'\n{rule}")).write("line", "up\n");
    let script = "for n in {1..64}; do tail -f line >> started & done
        until [ $(wc -l < started) = 64 ]; do sleep 0.1; done; tail line";
    let said = world
        .write("started", "")
        .run(&["run", "--policy", "policy.toml", "--", "bash", "-c", script])
        .exits(126)
        .stderr;
    assert!(said.contains("at most 64 commands that have rules can run at once"), "{said}");
    println!("64 ruled commands ran at once, and one more was refused");
}
