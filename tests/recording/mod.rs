//! What the journal records of each call's use, and how private data closes the network.

mod private;
mod random;
mod usage;

use ambit_testkit::{Reply, Server, Value, World};

use crate::TIERS;

fn on_each_tier(test: impl Fn(World)) {
    for tier in TIERS.iter() {
        let mut world = crate::world();
        world.set_env("AMBIT_TIER", tier);
        eprintln!("on the {tier} tier");
        test(world);
    }
}

/// A server that takes anything, and its `HOST:PORT`.
fn sink() -> (Server, String) {
    let server = Server::any_route(|_| Reply::raw(200, "text/plain", "taken"));
    let port = server.url().rsplit(':').next().unwrap().split('/').next().unwrap().to_owned();
    (server, format!("localhost:{port}"))
}

fn records(world: &World, thread: &str) -> Vec<Value> {
    let lines = world.read(world.journal(thread));
    lines.lines().map(|line| line.parse::<Value>().unwrap()["record"].take()).collect()
}

/// What each call of a thread used. It is null for a call that used nothing.
fn used(world: &World, thread: &str) -> Vec<Value> {
    let of = |record: &Value| {
        let mut facts = record["facts"].as_array().into_iter().flatten();
        facts.find(|fact| fact["fact"] == "used").cloned().unwrap_or_default()
    };
    records(world, thread).iter().filter(|record| record["type"] == "output").map(of).collect()
}

/// The entries of a list of paths, sorted, each as its path from the world's root after its kind or its flag.
fn paths(world: &World, list: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        let path = entry["path"].as_str().or(entry["target"].as_str()).or(entry.as_str()).unwrap();
        let flag = ["masked", "private"].into_iter().find(|flag| entry[flag] == true);
        let label = entry["kind"].as_str().or(flag).map(|label| format!("{label} ")).unwrap_or_default();
        label + path.strip_prefix(&format!("{}/", world.root.display())).unwrap_or(path)
    };
    let mut lines: Vec<_> = list.as_array().into_iter().flatten().map(line).collect();
    lines.sort();
    lines
}
