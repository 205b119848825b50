//! A collector, and the reading of what it got.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ambit_testkit::{Outcome, Reply, Server, Value, json};

use crate::source;

const PACKAGES: [&str; 2] = ["opentelemetry-proto==1.46.2", "opentelemetry-semantic-conventions==0.67b2"];

/// Where OpenTelemetry's own definitions are installed.
static DEFINITIONS: LazyLock<PathBuf> = LazyLock::new(|| {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = scratch.join("opentelemetry");
    if !folder.exists() {
        let draft = tempfile::tempdir_in(scratch).unwrap();
        let pip = ["-m", "pip", "install", "--quiet", "--target"];
        Outcome::of(Command::new("python3").args(pip).arg(draft.path()).args(PACKAGES)).success();
        // If this fails, another process has been quicker.
        let _ = std::fs::rename(draft.path(), &folder);
    }
    folder
});

pub fn collector() -> Server {
    Server::any_route(|_| Reply::json(json!({})))
}

/// The spans or log records that arrived at `path`, each as one flat object.
pub fn received(collector: &Server, path: &str) -> Vec<Value> {
    let requests = collector.requests().into_iter().filter(|request| request.path == path);
    let bodies = requests.map(|request| {
        assert_eq!(
            (request.method.as_str(), request.header("content-type")),
            ("POST", Some("application/json"))
        );
        format!("{}\n", request.text())
    });
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", &*DEFINITIONS).arg(source("tests/fleet/otlp.py"));
    Outcome::with_input(&mut python, bodies.collect::<String>()).success().events()
}
