//! One turn of `ambit exec`, in which a scripted model makes a fixed list of calls.

use serde_json::Value;

use crate::{Outcome, Server, World, say};

impl World {
    /// Runs `ambit exec` with these arguments. The model makes the calls one at a time, and then says "done".
    #[track_caller]
    pub fn exec(
        &self,
        config: &str,
        arguments: &[&str],
        calls: impl IntoIterator<Item = Value>,
    ) -> (Outcome, Server) {
        let server = Server::replies(calls.into_iter().chain([say("done")]));
        (self.serve(&server, config).run(&[&["exec"], arguments].concat()), server)
    }

    /// Plays a turn that must succeed, under the `workspace` policy.
    #[track_caller]
    pub fn play(&self, calls: impl IntoIterator<Item = Value>) -> Turn {
        self.play_with("", "", calls)
    }

    /// The same, with more lines of config and of policy.
    #[track_caller]
    pub fn play_with(&self, config: &str, policy: &str, calls: impl IntoIterator<Item = Value>) -> Turn {
        let policy = self.write_policy(self.root.join("policy.toml"), policy);
        let (outcome, server) = self.exec(config, &["--json", "--policy", &policy, "go"], calls);
        Turn { outcome: outcome.success(), outputs: server.last().outputs(), server }
    }
}

/// A turn that has succeeded.
pub struct Turn {
    /// The output of each call, as the model received it.
    pub outputs: Vec<String>,
    /// What ambit printed.
    pub outcome: Outcome,
    /// The model's server, with every request.
    pub server: Server,
}

impl Turn {
    /// Asserts that there is one output for each part, and that it contains that part.
    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> &Self {
        assert_eq!(self.outputs.len(), parts.len(), "{:#?}", self.outputs);
        for (output, part) in self.outputs.iter().zip(parts) {
            assert!(
                output.contains(part),
                "{part:?} is not in:\n{output:.6000}\nwarnings: {}",
                self.warnings()
            );
        }
        self
    }

    /// Each refusal as `ACCESS TARGET`.
    pub fn refusals(&self) -> Vec<String> {
        let words = |event: &Value| {
            format!("{} {}", event["access"].as_str().unwrap(), event["target"].as_str().unwrap())
        };
        self.outcome.events_of("policy.denied").iter().map(words).collect()
    }

    /// Every warning, one on each line.
    pub fn warnings(&self) -> String {
        let warnings = self.outcome.items("error");
        warnings.iter().map(|item| format!("{}\n", item["message"].as_str().unwrap())).collect()
    }

    /// The MCP tools that the last request offered to the model.
    pub fn mcp_tools(&self) -> Vec<String> {
        let last = self.server.last();
        last.tools().into_iter().filter(|name| name.starts_with("mcp__")).map(Into::into).collect()
    }
}
