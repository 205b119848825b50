//! Commands that want far too much. Each stops by itself at a size that the machine survives.

use std::sync::mpsc;
use std::time::Instant;

use ambit_testkit::{Outcome, Server, World, call, json, say, shell};

use super::TIERS;
use crate::Programs;
use crate::processes::Watched;

fn patient(script: &str) -> ambit_testkit::Value {
    call("exec_command", json!({"cmd": script, "timeout_ms": 200_000}))
}

pub fn five_gigabytes_of_output(programs: &Programs) {
    let (process, (peak, the_peak)) = (Watched::default(), mpsc::channel());
    let watched = process.clone();
    let server = Server::start(move |request| {
        if request.step == 0 {
            return patient("echo first; yes 'a line of output' | head -c 5000000000; echo last");
        }
        peak.send(watched.peak_mb()).unwrap();
        say("done")
    });
    let world = World::new(&programs.ambit);
    let started = Instant::now();
    Outcome::wait(process.spawn(&mut world.serve(&server, "").ambit(&["exec", "--json", "go"]))).success();
    let (output, peak) = (server.last().last_output(), the_peak.recv().unwrap());
    println!("5 GB of output in {:.1} s, at a peak of {peak:.0} MB", started.elapsed().as_secs_f64());
    assert!(["(1250000003 tokens", "\nfirst\n", "last\n"].iter().all(|part| output.contains(part)));
    assert!(peak < 100.0);
}

/// Each ends by saying `survived`, unless it is stopped.
const RUNAWAYS: [(&str, &str); 3] = [
    // 2,047 shells and 1,024 sleepers at most.
    ("processes", "f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & wait; else sleep 5; fi; }; f 10"),
    ("memory", "python3 -c \"import time; held = [b'x' * (8 << 20) for _ in range(256)]; time.sleep(2)\""),
    (
        "memory",
        "for n in {1..16}; do python3 -c \"import time; held = b'x' * (100 << 20); time.sleep(3)\" & done; wait",
    ),
];

pub fn runaways(programs: &Programs) {
    let mut world = World::new(&programs.ambit);
    world.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
    let policy =
        "version = 1\nextends = [\"workspace\"]\nlimits = { processes = 200, memory = \"256MiB\" }\n";
    world.write("policy.toml", policy);
    for (limit, script) in RUNAWAYS {
        let script = format!("{script} && echo survived");
        assert_eq!(world.run(&["run", "--", "bash", "-c", &script]).success().stdout, "survived\n");
        for tier in TIERS {
            let (process, (left, those_left)) = (Watched::default(), mpsc::channel());
            let (watched, script) = (process.clone(), script.clone());
            let server = Server::start(move |request| {
                left.send((Instant::now(), watched.tree().len())).unwrap();
                [patient(&script), shell("echo still-$((1 + 1))"), say("done")][request.step].clone()
            });
            let words = ["exec", "--json", "--policy", "policy.toml", "--tier", tier, "go"];
            Outcome::wait(process.spawn(&mut world.serve(&server, "").ambit(&words))).success();
            let (outputs, left) = (server.last().outputs(), those_left.try_iter().collect::<Vec<_>>());
            let is_stopped =
                outputs[0].contains(&format!("limits.{limit}")) && !outputs[0].contains("survived");
            assert!(is_stopped && outputs[1].contains("still-2"), "{outputs:?}");
            assert!(left[2].1 < 8, "{} processes are left", left[2].1);
            println!(
                "limits.{limit} stopped a runaway on {tier} in {:.2} s",
                (left[1].0 - left[0].0).as_secs_f64()
            );
        }
    }
}
