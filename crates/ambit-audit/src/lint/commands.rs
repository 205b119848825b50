//! Lints on a rule's commands.

use std::collections::BTreeMap;

use ambit_policy::model::{Command, Rule, Template};
use ambit_policy::{Glob, List, SHELL_TOOL, Segment};

use super::Linter;
use crate::command_line;
use crate::encode::Encoder;
use crate::logic::{GaveUp, Node, Solver};
use crate::witness::{Witness, witness};

/// Programs that run whatever their arguments or input say.
pub const INTERPRETERS: &[&str] = &[
    "sh",
    "bash",
    "dash",
    "zsh",
    "fish",
    "ksh",
    "pwsh",
    "busybox",
    "python",
    "python2",
    "python3",
    "python3.*",
    "node",
    "deno",
    "bun",
    "ruby",
    "perl",
    "php",
    "lua",
    "java",
    "Rscript",
    "awk",
    "gawk",
    "env",
    "xargs",
    "find",
    "timeout",
    "nohup",
    "nice",
    "sudo",
    "npx",
    "bunx",
    "uvx",
];

/// Programs, and those of their subcommands (all, if none is listed) that run code from the workspace.
const RUNNERS: &[(&str, &[&str])] = &[
    (
        "npm",
        &[
            "install", "i", "ci", "add", "update", "rebuild", "run", "exec", "test", "start", "publish",
            "pack",
        ],
    ),
    ("pnpm", &[]),
    ("yarn", &[]),
    ("pip", &["install", "download", "wheel"]),
    ("pip3", &["install", "download", "wheel"]),
    ("uv", &["sync", "run", "add", "lock", "pip", "build"]),
    ("poetry", &["install", "run", "add", "lock", "update", "build"]),
    ("cargo", &["build", "check", "test", "run", "bench", "clippy", "doc", "install", "publish"]),
    ("go", &["run", "test", "generate", "tool"]),
    ("git", &["commit", "push", "pull", "merge", "rebase", "checkout", "switch", "am"]),
    ("make", &[]),
    ("cmake", &[]),
    ("ninja", &[]),
    ("just", &[]),
    ("gradle", &[]),
    ("mvn", &[]),
    ("bundle", &[]),
    ("rake", &[]),
    ("composer", &[]),
    ("pytest", &[]),
    ("tox", &[]),
    ("pre-commit", &[]),
];

impl Linter<'_> {
    pub(super) fn rule(&mut self, rule: &Rule) {
        let name = &rule.name;
        if rule.why.is_none() {
            let message = format!("the rule `{name}` has no `why`");
            self.report("missing-why", &rule.source, Some(rule), message, "say why it is needed");
        }
        let is_shell = rule.tool.matches(SHELL_TOOL.as_bytes());
        let commands: Vec<_> = rule.commands.iter().flat_map(List::entries).collect();
        if rule.commands.is_some() && (commands.is_empty() || !is_shell) {
            let fix =
                format!("`command` needs an entry without `!`, and applies only to the tool `{SHELL_TOOL}`");
            let message = format!("the rule `{name}` matches no call");
            self.report("dead-entry", &rule.source, Some(rule), message, &fix);
        }
        if !is_shell || rule.permissions.grants().next().is_none() {
            return;
        }
        if rule.commands.is_none() {
            let message = format!("the rule `{name}` grants to the shell, and so to every command");
            self.report("interpreter-grant", &rule.source, Some(rule), message, "give it a `command`");
        }
        for entry in commands {
            let command = &entry.value;
            if INTERPRETERS.iter().any(|known| names(command, known)) {
                let message = format!("`{command}` can run any code with this rule's grants");
                let fix = "grant to the program that needs it";
                self.report("interpreter-grant", &entry.source, Some(rule), message, fix);
            } else if runs_workspace_code(command) {
                let message =
                    format!("`{command}` runs code from the workspace, which gets this rule's grants");
                let fix = "grant no more than you would to every command";
                self.report("runs-workspace-code", &entry.source, Some(rule), message, fix);
            }
        }
    }

    /// Finds a call for which two rules set one variable to different values.
    pub(super) fn clashes(&mut self) -> Result<(), GaveUp> {
        let mut encoder = Encoder::new(None);
        let mut earlier = BTreeMap::new();
        let mut questions = Vec::new();
        for rule in self.policy.rules() {
            for (name, value) in &rule.permissions.set {
                let own = encoder.scope(Some(rule), true).node;
                let others: &mut Vec<(&Template, Node)> = earlier.entry(name).or_default();
                let differing = others.iter().filter(|(other, _)| **other != value.value);
                let conflicting = encoder.circuit.any(differing.map(|(_, node)| *node));
                questions.push(([(own, true), (conflicting, true)], rule, name, &value.source));
                others.push((&value.value, own));
            }
        }
        let mut solver = Solver::new(&encoder.circuit, &[]);
        for (goals, rule, name, source) in questions {
            if let Some(Witness { call, .. }) = witness(&mut solver, &goals, None)? {
                let call = if call.words.is_empty() { call.tool } else { command_line(&call.words) };
                let message = format!("`{call}` also matches an earlier rule that sets `{name}` otherwise");
                let fix = "keep their commands apart with `!`";
                self.report("clashing-values", source, Some(rule), message, fix);
            }
        }
        Ok(())
    }
}

fn names(command: &Command, known: &str) -> bool {
    command.program.matches(known.as_bytes())
        || command.program.as_literal().is_some_and(|own| Glob::new(known).matches(own.as_bytes()))
}

fn runs_workspace_code(command: &Command) -> bool {
    // An option before the subcommand hides which one it is.
    let could_be = |subcommand: &&str| match command.arguments.first() {
        Some(Segment::Name(first)) if !first.pieces()[0].starts_with('-') => {
            first.matches(subcommand.as_bytes())
        }
        _ => true,
    };
    command.folder.as_ref().is_some_and(|folder| folder.root == Some("WORKSPACE"))
        || RUNNERS.iter().any(|(known, subcommands)| {
            names(command, known) && (subcommands.is_empty() || subcommands.iter().any(could_be))
        })
}
