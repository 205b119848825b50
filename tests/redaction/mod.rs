//! Redaction: what is replaced on the way to the model, the journal and events, and what is left alone.

mod cuts;
mod history;
mod markers;
mod sources;

use std::sync::Arc;

use ambit_testkit::{Outcome, Request, Value, World, has};

const MARKER: &str = "[redacted secret]";
/// A password with no shape, which is known only from the file that holds it.
const PASSWORD: &str = "hunter2-prod-db";

/// Letters and digits with no pattern. Tokens are put together from these, so that the source holds none.
fn noise(seed: usize, length: usize) -> String {
    let alphabet: Vec<char> = ('a'..='z').chain('0'..='9').chain('A'..='Z').collect();
    (0..length).map(|at| alphabet[(seed * 7 + at * 23 + at * at / 3) % alphabet.len()]).collect()
}

fn token(seed: usize) -> String {
    format!("ghp_{}", noise(seed, 36))
}

fn private_key(body: &[String]) -> String {
    format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----\n", "PRIVATE KEY", body.join("\n"))
}

/// One turn in which the model made some calls.
struct Played {
    outcome: Outcome,
    last: Arc<Request>,
    outputs: Vec<String>,
    /// Every request, every event, and all that ambit has stored but for its copies of the workspace's files.
    everything: String,
}

impl Played {
    /// `arguments` follow `exec --json`.
    fn with(world: &World, config: &str, arguments: &[&str], calls: impl IntoIterator<Item = Value>) -> Self {
        let (outcome, server) = world.exec(config, &[&["--json"], arguments].concat(), calls);
        let outcome = outcome.success();
        let requests: String = server.requests().iter().map(|request| request.text()).collect();
        let everything = [requests, outcome.stdout.clone(), outcome.stderr.clone(), stored(world)].concat();
        Self { outcome, last: server.last(), outputs: server.last().outputs(), everything }
    }

    #[track_caller]
    fn assert_hides(&self, secret: &str) {
        has(&self.everything, "[redacted ");
        assert_no_part(&self.everything, secret);
    }
}

fn play(world: &World, calls: impl IntoIterator<Item = Value>) -> Played {
    Played::with(world, "", &["go"], calls)
}

fn stored(world: &World) -> String {
    world.sh("cd \"$AMBIT_HOME\"; find threads history-search -type f -exec cat {} +").stdout
}

#[track_caller]
fn assert_no_part(text: &str, secret: &str) {
    for part in secret.as_bytes().windows(8).map(|part| str::from_utf8(part).unwrap()) {
        let line = text.lines().find(|line| line.contains(part));
        assert!(
            line.is_none(),
            "{part} of {secret} is in: {}",
            &line.unwrap()[..line.unwrap().len().min(2000)]
        );
    }
}

/// The control: outside ambit, the script prints the secret.
#[track_caller]
fn assert_prints(world: &World, script: &str, secret: &str) {
    has(&world.sh(script).stdout, secret);
}
