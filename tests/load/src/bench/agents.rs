//! Whole turns against a scripted model that answers at once.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Instant;

use ambit_testkit::{Outcome, Request, Server, World, say, shell};

use super::{Target, median, ms, row, settle, world};
use crate::Programs;
use crate::processes::Watched;

const ROUNDS: usize = 7;

#[derive(Clone, Copy)]
enum Agent {
    Ambit,
    Codex,
}

/// One request, as the server saw it.
struct Seen {
    arrived: Instant,
    answered: Instant,
    bytes: usize,
}

struct Turn {
    start_ms: f64,
    requests: Vec<Seen>,
    peak_mb: f64,
}

/// About 2 KB of output, with a mark that only a shell can have made.
fn script(step: usize) -> String {
    format!("seq {step}001 {step}400; echo ran-$(({step} + 1)).")
}

fn seen(request: &Request) -> Seen {
    Seen { arrived: request.arrived, answered: Instant::now(), bytes: request.raw.len() }
}

/// From each reply to the next request.
fn steps_ms(requests: &[Seen]) -> Vec<f64> {
    requests.windows(2).map(|pair| ms(pair[1].arrived - pair[0].answered)).collect()
}

/// The native binary, without the Node.js launcher around it.
pub fn codex(programs: &Programs) -> PathBuf {
    let inside =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let platforms =
        inside(programs.rivals.join("@openai")).flat_map(|package| inside(package.join("vendor")));
    platforms
        .map(|platform| platform.join("bin/codex"))
        .find(|path| path.exists())
        .expect("Codex is installed")
}

fn command(agent: Agent, programs: &Programs, world: &World, server: &Server) -> Command {
    let config = |extra: &str| {
        format!(
            "model = \"gpt-5.5\"\nmodel_provider = \"scripted\"\nmodel_context_window = 10000000\n\
             model_auto_compact_token_limit = 9000000\n{extra}\n\
             [model_providers.scripted]\nname = \"scripted\"\nbase_url = \"{}\"\nwire_api = \"responses\"\n",
            server.url()
        )
    };
    match agent {
        Agent::Ambit => world.config(&config("")).ambit(&["exec", "--json", "--policy", "workspace", "go"]),
        Agent::Codex => {
            let quiet = "check_for_update_on_startup = false\nanalytics.enabled = false\n\
                         features = { plugins = false, apps = false }";
            let mut codex =
                world.write(world.home.join(".codex/config.toml"), config(quiet)).command(codex(programs));
            codex.args(["exec", "--json", "--sandbox", "workspace-write", "go"]);
            codex
        }
    }
}

fn turn(agent: Agent, programs: &Programs, world: &World, steps: usize) -> Turn {
    let (process, (requests, all_requests), (peak, the_peak)) =
        (Watched::default(), mpsc::channel(), mpsc::channel());
    let watched = process.clone();
    let server = Server::start(move |request| {
        let reply = if request.step < steps {
            shell(&script(request.step))
        } else {
            peak.send(watched.peak_mb()).unwrap();
            let outputs = request.outputs();
            assert!(
                (0..steps).all(|step| outputs[step].contains(&format!("ran-{}.", step + 1))),
                "a step failed"
            );
            say("done")
        };
        requests.send(seen(request)).unwrap();
        reply
    })
    .forgetful();
    let mut command = command(agent, programs, world, &server);
    settle();
    let started = Instant::now();
    let output = process.spawn(command.stdout(Stdio::null())).wait_with_output().unwrap();
    drop(server);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let requests: Vec<Seen> = all_requests.try_iter().collect();
    Turn { start_ms: ms(requests[0].arrived - started), requests, peak_mb: the_peak.recv().unwrap() }
}

/// The same commands with no sandbox, and requests of the same sizes from a client that does nothing else.
fn floor_ms(world: &World, turn: &Turn) -> Vec<f64> {
    let (requests, all_requests) = mpsc::channel();
    let server = Server::start(move |request| {
        requests.send(seen(request)).unwrap();
        say("done")
    })
    .forgetful();
    let connection = TcpStream::connect(("127.0.0.1", server.port())).unwrap();
    connection.set_nodelay(true).unwrap();
    let mut replies = BufReader::new(&connection).lines();
    let body = vec![b' '; turn.requests.last().unwrap().bytes];
    for (step, Seen { bytes, .. }) in turn.requests.iter().enumerate() {
        let head = format!("POST /v1/responses HTTP/1.1\r\nContent-Length: {bytes}\r\n\r\n");
        [head.as_bytes(), &body[..*bytes]].iter().for_each(|part| (&connection).write_all(part).unwrap());
        // The last chunk is empty.
        replies.by_ref().map(Result::unwrap).skip_while(|line| line != "0").nth(1).unwrap();
        assert!(world.command("/bin/bash").args(["-c", &script(step)]).output().unwrap().status.success());
    }
    steps_ms(&all_requests.try_iter().collect::<Vec<_>>())
}

pub fn beside_codex(programs: &Programs) {
    let version = Outcome::of(world(&programs.ambit, 0).command(codex(programs)).arg("--version"));
    print!("{}", version.success().stdout);
    let (mut ours, mut theirs, mut floors) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let world = world(&programs.ambit, 100);
        let first = turn(Agent::Ambit, programs, &world, 100);
        floors.push(median(floor_ms(&world, &first)));
        ours.push(first);
        theirs.push(turn(Agent::Codex, programs, &world, 100));
    }
    let compare = |name, times, ours: f64, theirs: f64| {
        row(name, ours, ("Codex", theirs), theirs / ours, Some(Target::AtLeast(times)));
    };
    let figure = |name, times, of: fn(&Turn) -> f64| {
        compare(name, times, median(ours.iter().map(of)), median(theirs.iter().map(of)));
    };
    let step = |turn: &Turn| median(steps_ms(&turn.requests));
    figure("one step, ms", 20.0, step);
    let (own, floor) = (median(ours.iter().map(step)), median(floors));
    row("the same, against the floor", own, ("floor", floor), own / floor, None);
    figure("start to first request, ms", 20.0, |turn| turn.start_ms);
    figure("peak memory with helpers, MB", 8.0, |turn| turn.peak_mb);
    figure("first request, KB", 4.0, |turn| turn.requests[0].bytes as f64 / 1e3);
    let size = |path: PathBuf| path.metadata().unwrap().len() as f64 / 1e6;
    compare("binary, MB", 12.0, size(programs.ambit.clone()), size(codex(programs)));
}

pub fn long_thread(programs: &Programs) {
    let last_tenth = |steps: Vec<f64>| median(steps[900..].iter().copied());
    let rounds = [(); 3].map(|()| {
        let world = world(&programs.ambit, 100);
        let turn = turn(Agent::Ambit, programs, &world, 1000);
        (last_tenth(steps_ms(&turn.requests)), last_tenth(floor_ms(&world, &turn)))
    });
    let (own, floor) = (median(rounds.map(|round| round.0)), median(rounds.map(|round| round.1)));
    row("step in the last tenth of 1,000, ms", own, ("floor", floor), own / floor, Some(Target::AtMost(1.5)));
}

pub fn large_workspace(programs: &Programs) {
    let worlds = [100_000, 100].map(|files| world(&programs.ambit, files));
    let rounds =
        [(); ROUNDS].map(|()| worlds.each_ref().map(|world| turn(Agent::Ambit, programs, world, 100)));
    let figure = |name, target, of: fn(&Turn) -> f64| {
        let [large, small] = [0, 1].map(|side| median(rounds.iter().map(|round| of(&round[side]))));
        row(name, large, ("100 files", small), large / small, target);
    };
    figure("step with 100,000 files, ms", Some(Target::AtMost(1.5)), |turn| median(steps_ms(&turn.requests)));
    figure("start with 100,000 files, ms", None, |turn| turn.start_ms);
    figure("first step with 100,000 files, ms", None, |turn| steps_ms(&turn.requests)[0]);
    let [large, small] = rounds[0].each_ref().map(|turn| steps_ms(&turn.requests)[0]);
    row("the same, with no earlier checkpoint", large, ("100 files", small), large / small, None);
}
