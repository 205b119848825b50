//! What `cargo xtask bench` and `cargo xtask stress` run, in network and mount namespaces of their own.
//!
//! `ambit-load (bench | stress) AMBIT RIVALS [NAME...]`. Names pick some of the jobs. `ambit-load order AMBIT` is for
//! `cargo xtask order`.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a job fails")]

mod bench;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod order;
mod processes;
mod stress;

use std::path::PathBuf;
use std::process::ExitCode;

/// Where the programs are.
pub struct Programs {
    /// The binary under test.
    pub ambit: PathBuf,
    /// The `node_modules` that holds the other agents and sandboxes.
    pub rivals: PathBuf,
}

type Job = (&'static str, fn(&Programs));

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    if let [kind, ambit] = &words[..]
        && kind == "order"
    {
        order::main(ambit.as_ref());
        return ExitCode::SUCCESS;
    }
    let [kind, ambit, rivals, names @ ..] = &words[..] else { panic!("run this through `cargo xtask`") };
    let jobs = if kind == "bench" { bench::JOBS } else { stress::JOBS };
    let known: Vec<&str> = jobs.iter().map(|job| job.0).collect();
    if !names.iter().all(|name| known.contains(&name.as_str())) {
        eprintln!("the jobs are: {}", known.join(", "));
        return ExitCode::FAILURE;
    }
    let programs = Programs { ambit: ambit.into(), rivals: rivals.into() };
    let mut failed = Vec::new();
    for (name, job) in jobs.iter().filter(|job| names.is_empty() || names.iter().any(|name| name == job.0)) {
        if std::panic::catch_unwind(|| job(&programs)).is_err() {
            failed.push(*name);
        }
    }
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("failed: {}", failed.join(", "));
    ExitCode::FAILURE
}
