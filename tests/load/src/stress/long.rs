//! A thread of 10,000 steps holds as much at its end as it did after 1,000.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ambit_testkit::{Server, Value, World, call, json, patch, say, shell, wait_until};

use super::{TIERS, asks_for_summary};
use crate::Programs;
use crate::processes::{Watched, entries, is_alive, megabytes, mounts};

const STEPS: usize = 10_000;

/// `id` has a rule, so that it gets a sandbox of its own each time.
const POLICY: &str = "version = 1\nextends = [\"workspace\"]\n\
    [[rule]]\nname = \"own\"\nwhy = \"Stress\"\ncommand = [\"id\"]\nenv.pass = [\"ANY\"]\n";

#[derive(Debug)]
struct Held {
    processes: Vec<u32>,
    threads: usize,
    descriptors: usize,
    mounts: usize,
    heap_mb: f64,
}

fn held(process: &Watched) -> Held {
    // The last command's reaper may be on its way out.
    std::thread::sleep(Duration::from_millis(500));
    let processes = process.tree();
    let sum = |of: &dyn Fn(u32) -> usize| processes.iter().copied().map(of).sum();
    Held {
        threads: sum(&|pid| entries(pid, "task")),
        descriptors: sum(&|pid| entries(pid, "fd")),
        mounts: sum(&mounts),
        heap_mb: processes.iter().map(|&pid| megabytes(pid, "status", "RssAnon:")).sum(),
        processes,
    }
}

/// A call of each kind in turn, and what its output must hold.
fn work(step: usize) -> (Value, String) {
    let mark = format!("mark-{step}");
    let call = match step % 20 {
        3 => return (patch(&format!("*** Add File: note.txt\n+mark-{}", step + 1)), "note.txt".into()),
        4 => call("read_file", json!({"path": "note.txt"})),
        5 => return (call("search", json!({"pattern": "mark"})), format!("mark-{}", step - 1)),
        6 => shell(&format!("rm note.txt && mkdir -p d{step}/e && rm -r d{step} && echo {mark}")),
        7 => call("exec_command", json!({"cmd": format!("echo {mark}"), "tty": true})),
        8 => return (shell(&format!("cat .env # {step}")), "refused".into()),
        9 => shell(&format!("id && echo {mark}")),
        10 => shell(&format!("seq 20000; echo {mark}")),
        _ => shell(&format!("seq {step}01 {step}80; echo {mark}")),
    };
    (call, mark)
}

pub fn ten_thousand_steps(programs: &Programs) {
    for tier in TIERS {
        let (process, (samples, all_samples), (scratch, the_scratch)) =
            (Watched::default(), mpsc::channel(), mpsc::channel());
        let (watched, mut step, mut expected) = (process.clone(), 0, String::new());
        let server = Server::start(move |request| {
            if asks_for_summary(request) {
                return say("Going well.");
            }
            if step > 0 {
                let output = request.last_output();
                assert!(output.contains(&expected), "step {step} lacks {expected}: {output}");
                if step == 1 {
                    scratch.send(PathBuf::from(output.lines().last().unwrap())).unwrap();
                }
            }
            if step == STEPS / 10 || step == STEPS {
                samples.send(held(&watched)).unwrap();
            }
            let reply;
            (reply, expected) = match step {
                0 => (shell("dirname $TMPDIR"), "/ambit-".into()),
                STEPS => (say("done"), String::new()),
                _ => work(step),
            };
            step += 1;
            reply
        })
        .forgetful();
        let world = World::new(&programs.ambit);
        world
            .write(".env", "A=1")
            .write("policy.toml", POLICY)
            .serve(&server, "model_context_window = 32000");
        let mut command = world.ambit(&["exec", "--json", "--policy", "policy.toml", "--tier", tier, "go"]);
        let started = Instant::now();
        let output = process.spawn(command.stdout(Stdio::null())).wait_with_output().unwrap();
        let seconds = started.elapsed().as_secs();
        drop(server);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let (early, late) = (all_samples.recv().unwrap(), all_samples.recv().unwrap());
        println!(
            "{STEPS} steps on {tier} in {seconds} s\n  after 1,000: {early:.1?}\n  at the end:  {late:.1?}"
        );
        assert_eq!(late.processes, early.processes);
        assert_eq!((late.descriptors, late.mounts), (early.descriptors, early.mounts));
        // Threads for tools are pooled, and idle ones end by the clock.
        assert!(late.threads <= early.threads + 2 && late.heap_mb < early.heap_mb + 2.0);
        wait_until("every process has ended", || !late.processes.iter().copied().any(is_alive));
        assert!(!the_scratch.recv().unwrap().exists());
        world.run(&["log", "verify"]).success();
    }
}
