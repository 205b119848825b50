//! The table in docs/performance.md. Rivals take turns, so that a machine's drift touches all alike.

mod agents;
mod commands;

use std::fs;
use std::path::Path;
use std::time::Duration;

use ambit_testkit::World;

use crate::Job;

pub const JOBS: &[Job] = &[
    ("turn", agents::beside_codex),
    ("long", agents::long_thread),
    ("large", agents::large_workspace),
    ("start", commands::start),
    ("download", commands::download),
    ("worktree", commands::worktree),
];

enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Prints two figures and their ratio. A miss is shown, and fails nothing.
fn row(name: &str, ours: f64, (whose, other): (&str, f64), ratio: f64, target: Option<Target>) {
    let verdict =
        |words, bound: f64, is_met| format!("{words} {bound}: {}", if is_met { "met" } else { "MISSED" });
    let verdict = match target {
        Some(Target::AtLeast(bound)) => verdict("at least", bound, ratio >= bound),
        Some(Target::AtMost(bound)) => verdict("at most", bound, ratio <= bound),
        None => String::new(),
    };
    println!("{name:44} ambit {ours:8.2}  {whose:>15} {other:8.2}  ratio {ratio:6.2}  {verdict}");
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// The kernel takes a sandbox down after its program has exited. That must not slow the next one.
fn settle() {
    std::thread::sleep(Duration::from_millis(50));
}

/// A repository of empty files, 20 to a folder.
fn world(ambit: &Path, files: usize) -> World {
    let mut world = World::new(ambit);
    world.set_env("PATH", "/usr/bin:/bin");
    for number in 0..files {
        let folder = world.workspace.join(format!("src/{}/{}", number / 2000, number / 20));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{number}.txt")), "").unwrap();
    }
    world
}
