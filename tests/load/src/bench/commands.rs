//! Single commands, most of them under `ambit run`.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Instant;

use ambit_testkit::{Outcome, Server, say};

use super::{Target, agents, median, ms, row, settle, world};
use crate::Programs;

/// From start to exit. `Outcome` polls, which would round the time.
fn time(command: &mut Command) -> f64 {
    settle();
    let started = Instant::now();
    let output = command.output().unwrap();
    let time = ms(started.elapsed());
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    time
}

pub fn start(programs: &Programs) {
    let mut world = world(&programs.ambit, 100);
    // sandbox-runtime needs Node.js, wherever that is.
    world.set_env("PATH", std::env::var_os("PATH").unwrap());
    let mut ambit = world.ambit(&["run", "--policy", "workspace", "--", "true"]);
    // The same namespaces and a writable workspace; no filter, no Landlock and no denied files.
    let mut bubblewrap = world.command("bwrap");
    bubblewrap
        .args("--unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp".split(' '))
        .arg("--bind")
        .args([&world.workspace; 2])
        .arg("true");
    let mut codex = world.command(agents::codex(programs));
    codex.args(["sandbox", "-P", ":workspace", "--", "true"]);
    let mut runtime = world.command(programs.rivals.join(".bin/srt"));
    runtime.arg("true");
    for (name, rival, rounds, target) in [
        ("bubblewrap", &mut bubblewrap, 151, Some(Target::AtLeast(1.0))),
        ("Codex", &mut codex, 21, None),
        ("sandbox-runtime", &mut runtime, 11, None),
    ] {
        let (ours, theirs): (Vec<f64>, Vec<f64>) =
            (0..rounds).map(|_| (time(&mut ambit), time(rival))).unzip();
        let (ours, theirs) = (median(ours), median(theirs));
        row("`run -- true`, ms", ours, (name, theirs), theirs / ours, target);
    }
}

/// From the start of `exec --worktree` to its first request, which includes the sandbox's scan of the new tree.
pub fn worktree(programs: &Programs) {
    let world = world(&programs.ambit, 0);
    for number in 0..100_000 {
        let text = format!("export const value{number} = {number};\n").repeat(30);
        world.write(format!("src/{}/{}/{number}.js", number / 2000, number / 20), text);
    }
    world.git(&["config", "gc.auto", "0"]);
    world.commit_all().git(&["gc", "-q"]);
    let (asked, requests) = std::sync::mpsc::channel();
    let server = Server::start(move |_| asked.send(Instant::now()).map(|()| say("done")).unwrap());
    world.serve(&server, "");
    // Nothing is removed between rounds, because ext4 is slow to reuse the inodes of files that it has just deleted.
    let rounds = [0, 1, 2, 3, 4].map(|round| {
        world.sh("sync").success();
        let started = Instant::now();
        world.run(&["exec", "--worktree", "go"]).success();
        let ours = ms(requests.recv().unwrap() - started);
        world.sh("sync").success();
        (ours, time(world.command("git").args(["worktree", "add", "-q", &format!("../outside/{round}")])))
    });
    let (ours, git) = (median(rounds.map(|round| round.0)), median(rounds.map(|round| round.1)));
    row(
        "worktree of 100,000 files, ms",
        ours,
        ("git worktree add", git),
        ours / git,
        Some(Target::AtMost(1.5)),
    );
}

const DOWNLOAD_MIB: usize = 2048;

fn send_zeros(mut client: TcpStream, mebibyte: &[u8]) -> io::Result<()> {
    BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
    write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", DOWNLOAD_MIB << 20)?;
    (0..DOWNLOAD_MIB).try_for_each(|_| client.write_all(mebibyte))
}

/// With the machine's own congestion control at the server, and with one that does not pace it. Pacing slows a
/// direct download, which flatters the proxy.
pub fn download(programs: &Programs) {
    // The setting is that of the benchmark's own network namespace.
    let setting = "/proc/sys/net/ipv4/tcp_congestion_control";
    let own = fs::read_to_string(setting).unwrap();
    for algorithm in ["reno", own.trim()] {
        fs::write(setting, algorithm).unwrap();
        download_with(programs, algorithm);
    }
}

fn download_with(programs: &Programs, algorithm: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mebibyte = vec![0; 1 << 20];
        listener.incoming().flatten().for_each(|client| drop(send_zeros(client, &mebibyte)));
    });
    let world = world(&programs.ambit, 0);
    let policy = format!("version = 1\nextends = [\"workspace\"]\nnet.allow = [\"localhost:{port}\"]\n");
    world.write("policy.toml", policy);
    let curl = |options: &str| {
        format!(
            "curl -fsS -o /dev/null -w '%{{size_download}} %{{time_total}}' {options} http://127.0.0.1:{port}/"
        )
    };
    let speed = |outcome: Outcome| {
        let figures: Vec<f64> =
            outcome.success().stdout.split(' ').map(|word| word.parse().unwrap()).collect();
        assert_eq!(figures[0], (DOWNLOAD_MIB << 20) as f64);
        figures[0] / figures[1] / 1e6
    };
    // A tunnel, as for HTTPS.
    let proxied = curl("--noproxy '' --proxytunnel --proxy \"${http_proxy:?}\"");
    let rounds = [(); 9].map(|()| {
        (
            speed(world.run(&["run", "--policy", "policy.toml", "--", "sh", "-c", &proxied])),
            speed(world.sh(&curl(""))),
        )
    });
    let (own, direct) = (median(rounds.map(|round| round.0)), median(rounds.map(|round| round.1)));
    row(
        &format!("download through the proxy ({algorithm}), MB/s"),
        own,
        ("direct", direct),
        own / direct,
        Some(Target::AtLeast(0.8)),
    );
}
