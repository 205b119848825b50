//! The fuzz targets. Each takes any bytes, and panics if a property of its parser does not hold.
//!
//! `cargo xtask fuzz` runs them under libFuzzer. They are an ordinary library so that every build checks that
//! they compile, and every test run checks that they pass their seeds.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a target fails")]

mod git_config;
mod journal;
mod known_hosts;
mod patch;
mod pattern;
mod policy;
mod proxy;
mod shell;
mod ssh_agent;
mod stream;

/// A target's name and its entry point. Its seeds are in the folder of that name under `seeds/`.
pub type Target = (&'static str, fn(&[u8]));

/// Every target.
pub const TARGETS: &[Target] = &[
    ("git_config", git_config::check),
    ("journal", journal::check),
    ("known_hosts", known_hosts::check),
    ("patch", patch::check),
    ("pattern", pattern::check),
    ("policy", policy::check),
    ("proxy", proxy::check),
    ("shell", shell::check),
    ("ssh_agent", ssh_agent::check),
    ("stream", stream::check),
];

/// The bytes before and after the first form feed, for a target that needs two inputs.
fn halves(bytes: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = bytes.splitn(2, |byte| *byte == 0x0c);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_target_passes_its_seeds() {
        for (name, check) in super::TARGETS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            let seeds: Vec<_> = entries.filter(|path| path.is_file()).collect();
            assert!(!seeds.is_empty(), "{name} has no seeds");
            for seed in seeds {
                println!("{}", seed.display());
                check(&fs::read(seed).unwrap());
            }
        }
    }
}
