//! The built-in tools, called by a scripted model through the real binary and the real sandbox.
#![cfg(test)]

mod commands;
mod demo;
mod files;
mod node_project;
mod patches;

use ambit_testkit::{Outcome, Server, Value, World, say};

fn world() -> World {
    let mut world = World::new(env!("CARGO_BIN_EXE_ambit"));
    if let Some(tier) = std::env::var_os("AMBIT_TIER") {
        world.set_env("AMBIT_TIER", tier);
    }
    world
}

/// A finished turn.
struct Turn {
    /// What the model was told of each call.
    outputs: Vec<String>,
    outcome: Outcome,
    server: Server,
}

/// Plays the calls one after the other under the default policy.
fn play(world: &World, calls: impl IntoIterator<Item = Value>) -> Turn {
    play_under(world, "", calls)
}

/// The same, with these lines added to the default policy.
fn play_under(world: &World, policy: &str, calls: impl IntoIterator<Item = Value>) -> Turn {
    let server = Server::replies(calls.into_iter().chain([say("done")]));
    let path = world.root.join("policy.toml");
    world.write(&path, format!("version = 1\nextends = [\"workspace\"]\n{policy}\n")).serve(&server, "");
    let outcome = world.run(&["exec", "--json", "--policy", path.to_str().unwrap(), "go"]).success();
    Turn { outputs: server.last().outputs(), outcome, server }
}

impl Turn {
    /// Asserts that each output holds its expected part.
    #[track_caller]
    fn says(&self, parts: &[&str]) -> &Self {
        assert_eq!(self.outputs.len(), parts.len(), "{:#?}", self.outputs);
        self.outputs.iter().zip(parts).for_each(|(output, part)| has(output, part));
        self
    }

    /// Each refusal as `ACCESS TARGET`.
    fn refusals(&self) -> Vec<String> {
        let words = |event: &Value| {
            format!("{} {}", event["access"].as_str().unwrap(), event["target"].as_str().unwrap())
        };
        self.outcome.events_of("policy.denied").iter().map(words).collect()
    }
}

/// Plays a table of calls, each with a part of its output.
#[track_caller]
fn check<'a>(world: &World, table: impl IntoIterator<Item = (Value, &'a str)>) -> Turn {
    let (calls, parts): (Vec<_>, Vec<_>) = table.into_iter().unzip();
    let turn = play(world, calls);
    turn.says(&parts);
    turn
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.2000}");
}
