//! MCP servers, through the real binary and the real sandbox.

mod commands;
mod confinement;
mod remote;
mod stdio;

use ambit_testkit::{Outcome, Server, Value, World, say};

use crate::world;

/// A world whose workspace holds the test server.
fn with_server() -> World {
    let world = world();
    world.write("server.js", include_str!("server.js"));
    world
}

/// Makes `$BROWSER` a program that follows redirects, as a person who agrees to everything would.
pub fn give_browser(world: &mut World) -> &mut World {
    let browser = world.home.join("browser");
    world.write(&browser, "#!/bin/sh\nexec node -e 'fetch(process.argv[1])' \"$1\"\n");
    world.sh("chmod +x ~/browser").success();
    world.set_env("BROWSER", browser)
}

/// The config of one instance of the test server. It is required, so that a slow machine waits for it.
fn entry(name: &str, more: &str) -> String {
    let args = if more.contains("args =") { "" } else { "args = ['server.js']" };
    let required = if more.contains("required =") { "" } else { "required = true" };
    format!("[mcp_servers.{name}]\ncommand = 'node'\n{args}\n{required}\n{more}\n")
}

/// What came of a turn in which the model makes these calls, one after another.
pub struct Turn {
    pub outcome: Outcome,
    pub outputs: Vec<String>,
    pub tools: Vec<String>,
    pub last_request: Value,
}

/// `policy` holds what the run's policy adds to the default one.
#[track_caller]
pub fn play(world: &World, config: &str, policy: &str, calls: Vec<Value>) -> Turn {
    let server = Server::replies(calls.into_iter().chain([say("done")]));
    let file = world.root.join("policy.toml");
    world.serve(&server, config).write(&file, format!("version = 1\nextends = ['workspace']\n{policy}"));
    let outcome = world.run(&["exec", "--json", "--policy", file.to_str().unwrap(), "go"]).success();
    let last = server.last();
    let tools = last.tools().into_iter().filter(|name| name.starts_with("mcp__")).map(Into::into).collect();
    Turn { outcome, outputs: last.outputs(), tools, last_request: last.body().clone() }
}

impl Turn {
    /// Every warning, as one text.
    pub fn warnings(&self) -> String {
        self.outcome
            .items("error")
            .iter()
            .map(|item| format!("{}\n", item["message"].as_str().unwrap()))
            .collect()
    }

    /// Asserts that each output holds the text at its place.
    #[track_caller]
    pub fn said(&self, expected: &[&str]) -> &Self {
        assert_eq!(self.outputs.len(), expected.len(), "{:#?}", self.outputs);
        for (output, text) in self.outputs.iter().zip(expected) {
            assert!(output.contains(text), "no {text:?} in {output:?}\nwarnings: {}", self.warnings());
        }
        self
    }
}
