//! Installs real model servers, a small real model and real MCP servers, then runs the tests that use them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cargo, root, run};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MODEL_FILES: &[&str] = &[
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
];
const NPM_PACKAGES: &[&str] = &[
    "@modelcontextprotocol/conformance@0.1.16",
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
];

/// What the projects of `builds` need beyond the other tests.
const BUILD_TOOLS: &[(&str, &str)] = &[
    ("test -x /usr/bin/go", "golang-go"),
    ("test -d /usr/share/gocode/src/github.com/mattn/go-isatty", "golang-github-mattn-go-isatty-dev"),
    ("command -v javac", "default-jdk-headless"),
    ("test -x /usr/bin/mh_make", "maven-debian-helper"),
    ("test -d /usr/share/maven-repo/junit/junit/4.x", "junit4"),
];

/// Arguments pick tests by name: `llama`, `ollama`, `mcp`, `agents`, `projects`, `builds`.
/// Downloads stay in `$AMBIT_LIVE_DIR`.
pub fn main(filters: &[String]) -> Result<()> {
    // These tests install what they need by themselves.
    let installing = [
        ("agents", "http::agents::"),
        ("projects", "sandbox::secrets::projects::"),
        ("builds", "sandbox::projects::"),
    ];
    for (name, module) in installing {
        if filters.is_empty() || filters.iter().any(|filter| filter == name) {
            crate::programs::install(if name == "builds" { BUILD_TOOLS } else { &[] })?;
            run(ignored_tests().arg(module))?;
        }
    }
    if !filters.is_empty() && filters.iter().all(|filter| installing.iter().any(|(name, _)| filter == name)) {
        return Ok(());
    }
    let folder = std::env::var_os("AMBIT_LIVE_DIR").map_or_else(|| root().join("target/live"), PathBuf::from);
    std::fs::create_dir_all(&folder)?;
    let folder = folder.canonicalize()?;
    let is_mcp = |filter: &String| filter.starts_with("mcp");
    if filters.is_empty() || !filters.iter().all(is_mcp) {
        model_servers(&folder)?;
        eprintln!(
            "{MODEL} only copies the examples in its prompt: these tests prove the plumbing, not skill."
        );
    }
    if filters.is_empty() || filters.iter().any(is_mcp) {
        mcp_servers(&folder)?;
    }
    let mut tests = ignored_tests();
    tests.env("AMBIT_LIVE_DIR", &folder).args(["--nocapture", "--test-threads", "1"]);
    tests.args(filters.is_empty().then_some("live::"));
    run(tests.args(filters.iter().map(|filter| format!("live::{filter}"))))
}

/// The command that runs the ignored integration tests. Further arguments go to the test binary.
fn ignored_tests() -> Command {
    let mut tests = cargo();
    tests.args(["test", "--locked", "--package", "ambit", "--test", "integration", "--", "--ignored"]);
    tests
}

fn model_servers(folder: &Path) -> Result<()> {
    conda(folder, "llama-env", &["llama.cpp=*=cpu*"])?;
    // llama.cpp's tests need Ollama too: it converts the model to GGUF.
    conda(folder, "ollama-env", &["ollama=*=cpu*"])?;
    conda(folder, "hub", &["huggingface_hub"])?;
    once(folder, "smol", |to| {
        run(Command::new(folder.join("hub/bin/hf"))
            .args(["download", MODEL])
            .args(MODEL_FILES)
            .arg("--local-dir")
            .arg(to))
    })
}

fn mcp_servers(folder: &Path) -> Result<()> {
    conda(folder, "runtimes", &["nodejs>=22", "python>=3.11", "pip"])?;
    let bin = folder.join("runtimes/bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths([bin.clone()].into_iter().chain(std::env::split_paths(&path)))?;
    once(folder, "npm", |to| {
        let mut npm = Command::new(bin.join("npm"));
        npm.env("PATH", path).args(["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix"]);
        run(npm.arg(to).args(NPM_PACKAGES))
    })?;
    once(folder, "sdk", |_| {
        run(Command::new(bin.join("python")).args(["-m", "pip", "install", "--quiet", "mcp==2.4.1"]))
    })
}

pub fn conda(folder: &Path, name: &str, packages: &[&str]) -> Result<()> {
    once(folder, name, |to| {
        let mut create = Command::new("micromamba");
        create.args([
            "create",
            "--quiet",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        run(create.arg(to).args(packages))
            .context("this task installs from conda-forge, and needs micromamba on PATH")
    })
}

/// Runs `install` for the folder `name`, unless it has run to its end before.
pub fn once(folder: &Path, name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let mark = folder.join(format!("{name}.installed"));
    if !mark.exists() {
        eprintln!("installing {name} in {}", folder.display());
        install(&folder.join(name))?;
        std::fs::write(mark, "")?;
    }
    Ok(())
}
