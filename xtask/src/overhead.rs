//! What the sandbox costs: the same work bare and on each tier, in turn, on this machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{release_binary, run};

/// `None` is no sandbox.
const WAYS: [Option<&str>; 3] = [None, Some("namespaces"), Some("landlock")];

struct Stage {
    ambit: PathBuf,
    folder: tempfile::TempDir,
}

/// With arguments, measures only the rows whose names hold one of them.
pub fn main(arguments: &[String]) -> Result<()> {
    let (ambit, only) = release_binary(arguments)?;
    let stage = Stage { ambit, folder: tempfile::tempdir_in("/var/tmp")? };
    let wanted = |name: &str| only.is_empty() || only.iter().any(|word| name.contains(word));
    println!("{:36}{:>10}{:>22}{:>22}", "median, ms", "bare", "namespaces", "landlock");
    if wanted("true") {
        let small = stage.repository("small", 100)?;
        compare("ambit run -- true, 100 files", 300, |way| stage.whole(way, &small, &["true"]))?;
    }
    if wanted("git") {
        let large = stage.repository("large", 100_000)?;
        compare("ambit run -- true, 100,000 files", 11, |way| stage.whole(way, &large, &["true"]))?;
        compare("git status, 100,000 files", 21, |way| stage.inside(way, &large, "", "git status"))?;
        compare("the same, with ambit's start", 11, |way| stage.whole(way, &large, &["git", "status"]))?;
    }
    if wanted("search") {
        let tree = stage.repository("searched", 20_000)?;
        compare("search 20,000 files", 21, |way| stage.inside(way, &tree, "", "grep -rc x src"))?;
    }
    if wanted("create and delete") {
        let tree = stage.repository("churned", 100)?;
        let script = "mkdir new; for n in {1..10000}; do echo x > new/$n.txt; done; rm -r new";
        compare("create and delete 10,000 files", 11, |way| stage.inside(way, &tree, "", script))?;
    }
    if wanted("copy and delete") {
        let tree = stage.repository("copied", 6000)?;
        compare("copy and delete 6,000 files", 11, |way| {
            stage.inside(way, &tree, "", "cp -r src new; rm -r new")
        })?;
    }
    if wanted("cargo") {
        let project = stage.project()?;
        compare("cargo build, 30 crates, from clean", 5, |way| {
            stage.inside(way, &project, "rm -rf target", "cargo build -q --offline")
        })?;
    }
    Ok(())
}

fn compare(name: &str, rounds: usize, measure: impl Fn(Option<&str>) -> Result<f64>) -> Result<()> {
    let mut times = WAYS.map(|_| Vec::new());
    for _ in 0..rounds {
        for (way, times) in WAYS.iter().zip(&mut times) {
            times.push(measure(*way)?);
        }
    }
    let [bare, confined @ ..] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    });
    let cells =
        confined.map(|time| format!("{:>22}", format!("{time:.1} ({:+.0}%)", 100.0 * (time / bare - 1.0))));
    println!("{name:36}{bare:>10.1}{}", cells.concat());
    Ok(())
}

impl Stage {
    fn command(&self, way: Option<&str>, cwd: &Path, words: &[&str]) -> Command {
        let mut command = Command::new(way.map_or(Path::new(words[0]), |_| &self.ambit));
        match way {
            Some(tier) => command.args(["run", "--policy", "workspace", "--tier", tier, "--"]).args(words),
            None => command.args(&words[1..]),
        };
        let own = |name| self.folder.path().join(name);
        command
            .current_dir(cwd)
            // Only the bare build would see it, and would not start from clean.
            .env_remove("CARGO_TARGET_DIR")
            .env("AMBIT_HOME", own("state"))
            .env("XDG_CACHE_HOME", own("cache"))
            .stdin(Stdio::null());
        command
    }

    /// The time from start to exit.
    fn whole(&self, way: Option<&str>, cwd: &Path, words: &[&str]) -> Result<f64> {
        let started = Instant::now();
        run(self.command(way, cwd, words).stdout(Stdio::null()))?;
        let time = started.elapsed();
        // The kernel takes a sandbox down after ambit has exited. That must not slow the next one.
        std::thread::sleep(std::time::Duration::from_millis(30));
        Ok(1000.0 * time.as_secs_f64())
    }

    /// The time of `script` in a sandbox that is already there, as a tool call finds it.
    fn inside(&self, way: Option<&str>, cwd: &Path, before: &str, script: &str) -> Result<f64> {
        let timed = format!(
            "set -e\n{before}\nstart=${{EPOCHREALTIME/[.,]/}}; {script} > /dev/null; echo $((${{EPOCHREALTIME/[.,]/}} - start))"
        );
        let output = self.command(way, cwd, &["bash", "-c", &timed]).stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "`{script}` failed");
        Ok(String::from_utf8(output.stdout)?.trim().parse::<f64>().context("bash 5 is needed")? / 1000.0)
    }

    /// A committed tree with 20 files to a folder.
    fn repository(&self, name: &str, files: usize) -> Result<PathBuf> {
        let top = self.folder.path().join(name);
        for number in 0..files {
            let folder = top.join(format!("src/{}/{}", number / 2000, number / 20));
            fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(format!("{number}.txt")), "x"))?;
        }
        // git reads every file again that is as new as its index.
        std::thread::sleep(std::time::Duration::from_millis(1100));
        let commit = "git init -q && git add -A && git -c user.name=Test -c user.email=test@example.com -c gc.auto=0 commit -qm start";
        run(&mut self.command(None, &top, &["sh", "-c", commit])).map(|()| top)
    }

    /// Many small crates: little to compile for each file that is opened, which is the sandbox's worst case.
    fn project(&self) -> Result<PathBuf> {
        let top = self.folder.path().join("project");
        for number in 0..30 {
            let source = top.join(format!("crates/c{number}/src"));
            fs::create_dir_all(&source)?;
            fs::write(
                source.with_file_name("Cargo.toml"),
                format!("[package]\nname = \"c{number}\"\nedition = \"2024\"\n"),
            )?;
            let modules: String = (0..10).map(|module| format!("pub mod m{module};\n")).collect();
            fs::write(source.join("lib.rs"), modules)?;
            for module in 0..10 {
                let code = "#[derive(Debug, Clone)]\npub struct S(pub Vec<String>);\npub fn show(s: &S) -> String { format!(\"{:?}\", s.clone()) }\n";
                fs::write(source.join(format!("m{module}.rs")), code)?;
            }
        }
        fs::write(top.join("Cargo.toml"), "[workspace]\nresolver = \"3\"\nmembers = [\"crates/*\"]\n")?;
        Ok(top)
    }
}
