//! Rules, through the real binary and the real kernel. `AMBIT_TIER` picks the tier.

mod commands;
mod decisions;
mod registries;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ambit_testkit::{Outcome, Value, World, call, json};

use crate::tiered_world;

/// What `outside/note` holds. Only a rule's grant can read it.
const NOTE: &str = "only-for-the-rule";

struct Scene {
    world: World,
    policy: String,
}

impl Scene {
    /// A world whose policy is `workspace` and these lines, in which `OUTSIDE` stands for that folder.
    fn new(lines: &str) -> Self {
        let world = tiered_world();
        world.write(world.outside.join("note"), format!("{NOTE}\n"));
        let scene = Self { policy: world.root.join("policy.toml").display().to_string(), world };
        scene.world.write_policy(&scene.policy, &scene.fill(lines));
        scene
    }

    fn fill(&self, text: &str) -> String {
        text.replace("OUTSIDE", self.world.outside.to_str().unwrap())
    }

    fn program(&self, path: impl AsRef<Path>, script: &str) -> &Self {
        let path = self.world.workspace.join(path);
        self.world.write(&path, format!("#!/bin/sh\n{}\n", self.fill(script)));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// `ambit run` with these words.
    fn run(&self, words: &[&str]) -> Outcome {
        let words = words.iter().map(|word| self.fill(word));
        Outcome::of(self.world.ambit(&["run", "--policy", &self.policy, "--"]).args(words))
    }

    /// Has a model make these calls, and returns what it was told of each.
    fn calls(&self, calls: impl IntoIterator<Item = Value>) -> (Vec<String>, Outcome) {
        let (outcome, server) = self.world.exec("", &["--json", "--policy", &self.policy, "go"], calls);
        let outcome = outcome.success();
        (server.last().outputs(), outcome)
    }

    fn shell(&self, script: &str) -> Value {
        call("exec_command", json!({ "cmd": self.fill(script), "yield_time_ms": 120_000 }))
    }

    fn scripts(&self, scripts: &[&str]) -> Vec<String> {
        self.calls(scripts.iter().map(|script| self.shell(script))).0
    }

    /// Runs each script as a call of its own, and asserts that its output holds the part beside it.
    #[track_caller]
    fn check(&self, table: &[(&str, &str)]) -> Vec<String> {
        let outputs = self.scripts(&table.iter().map(|row| row.0).collect::<Vec<_>>());
        for ((script, part), output) in table.iter().zip(&outputs) {
            assert!(output.contains(&self.fill(part)), "{script}\nshould give {part:?}, but gave:\n{output}");
        }
        outputs
    }
}
