//! A collector, and the reading of what it got.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use ambit_testkit::{Outcome, Reply, Server, Value, json};

use crate::{installed, source};

const PACKAGES: &str = "opentelemetry-proto==1.46.2 opentelemetry-semantic-conventions==0.67b2";

/// Where OpenTelemetry's own definitions are installed.
static DEFINITIONS: LazyLock<PathBuf> = LazyLock::new(|| {
    installed("opentelemetry", &format!("python3 -m pip install --quiet --target \"$TO\" {PACKAGES}"))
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
    python.env("PYTHONPATH", &*DEFINITIONS).arg(source("tests/telemetry/otlp.py"));
    Outcome::with_input(&mut python, bodies.collect::<String>()).success().events()
}
