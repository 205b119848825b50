//! Gives a worktree copies of its linked packages before a package manager runs there.
//!
//! npm takes a linked package for a project of its own, and pip tries to delete files through the link. Both then fail.

use std::sync::{Arc, Mutex};

use ambit_policy::SHELL_TOOL;
use ambit_protocol::{CallContext, Fact, Middleware, ToolCall, ToolResult, Toolbox, lock};
use ambit_sandbox::Run;

const MANAGERS: &str = "npm pnpm yarn bun pip pip3 uv poetry pdm pipenv patch-package";
const VERBS: &str = "install i add update up upgrade uninstall remove rm dedupe prune rebuild sync ls fix";

pub struct BeforeInstall {
    run: Arc<Run>,
    is_done: Mutex<bool>,
}

impl BeforeInstall {
    /// `None` unless the run is in a worktree.
    pub fn new(run: &Arc<Run>) -> Option<Self> {
        run.host().variables().worktree.as_ref().map(|_| Self { run: Arc::clone(run), is_done: false.into() })
    }
}

/// Whether a script seems to change what is installed. A wrong yes only costs a copy.
fn installs(script: &str) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    script.split([';', '&', '|', '\n', '(', ')']).any(|command| {
        let mut words =
            command.split(|c: char| c.is_whitespace() || "/'\"".contains(c)).filter(|it| !it.is_empty());
        match words.find(|word| is_in(MANAGERS, word)) {
            // `uv run` first brings the environment up to date, and `yarn` alone installs.
            Some("uv" | "patch-package") => true,
            Some("yarn") if words.clone().all(|word| word.starts_with('-')) => true,
            Some(_) => words.any(|word| is_in(VERBS, word)),
            None => false,
        }
    })
}

impl Middleware for BeforeInstall {
    fn run(&self, inner: &dyn Toolbox, call: &ToolCall, context: CallContext<'_>) -> ToolResult {
        let (host, mut failure) = (self.run.host(), None);
        let is_install = |arguments: serde_json::Value| arguments["cmd"].as_str().is_some_and(installs);
        if let Some(worktree) = host.variables().worktree.as_ref().filter(|_| call.name == SHELL_TOOL)
            && serde_json::from_str(&call.arguments).is_ok_and(is_install)
            && let is_done @ false = &mut *lock(&self.is_done)
        {
            failure =
                ambit_worktree::copy_packages(host.workspace(), &worktree.shared, context.cancelled).err();
            *is_done = failure.is_none();
        }
        let mut result = inner.run(call, context);
        let message = failure.map(|error| format!("some packages are still read-only links: {error}"));
        result.facts.extend(message.map(|message| Fact::Warning { message }));
        result
    }
}
