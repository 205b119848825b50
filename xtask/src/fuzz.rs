//! `cargo xtask fuzz`: runs each target in tests/fuzz under libFuzzer. It needs a C++ compiler, and no nightly Rust.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, root, run};

/// Edge counters and comparison tracing. The parsers have no `unsafe`, so no sanitizer is needed.
const FLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

pub fn main(arguments: &[String]) -> Result<()> {
    let (seconds, names) = match arguments {
        [flag, seconds, names @ ..] if flag == "--seconds" => {
            (seconds.parse().context("--seconds takes a number")?, names)
        }
        names => (300_u32, names),
    };
    let (source, out) = (root().join("tests/fuzz"), root().join("target/fuzz"));
    let mut targets = Vec::new();
    for entry in fs::read_dir(source.join("seeds"))? {
        targets.push(entry?.file_name().to_string_lossy().into_owned());
    }
    targets.sort();
    ensure!(names.iter().all(|name| targets.contains(name)), "the targets are {}", targets.join(", "));
    targets.retain(|target| names.is_empty() || names.contains(target));

    // The workspace's versions are the ones to fuzz.
    fs::copy(root().join("Cargo.lock"), source.join("driver/Cargo.lock"))?;
    // Naming the platform keeps the flags away from build scripts, which cannot link with them.
    let platform = String::from_utf8(Command::new("rustc").args(["--print", "host-tuple"]).output()?.stdout)?;
    let mut build = cargo();
    build
        .current_dir(source.join("driver"))
        .env("RUSTFLAGS", FLAGS)
        .args(["build", "--target", platform.trim(), "--target-dir"])
        .arg(&out);
    run(&mut build)?;

    for target in targets {
        let corpus = out.join("corpus").join(&target);
        fs::create_dir_all(&corpus)?;
        let longest = if matches!(target.as_str(), "journal" | "stream") { 32768 } else { 4096 };
        let mut fuzzer = Command::new(out.join(platform.trim()).join("debug/driver"));
        // An input that fails is saved in the current folder.
        fuzzer.current_dir(&out).env("AMBIT_FUZZ_TARGET", &target);
        fuzzer.arg(corpus).arg(source.join("seeds").join(&target).canonicalize()?);
        run(fuzzer.arg(format!("-max_total_time={seconds}")).args([
            &format!("-max_len={longest}"),
            "-timeout=120",
            "-print_final_stats=1",
        ]))?;
    }
    Ok(())
}
