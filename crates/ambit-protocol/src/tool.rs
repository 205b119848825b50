//! Tools: what is offered, what is asked, and what came of it.

use std::fmt;
use std::sync::atomic::AtomicBool;

use ambit_secrets::Secrets;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AccessKind, Activity, Part, Permission, Person};

/// The tool that runs a sub-task.
pub const DELEGATE_TOOL: &str = "delegate";

/// A tool, as offered to a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// Matches `[A-Za-z0-9_-]{1,64}`.
    pub name: String,
    /// What the model is told about it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
    /// A Lark grammar for free-text input. A transport that knows custom tools to work offers the tool in
    /// that form; any other offers a function with `parameters`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grammar: Option<String>,
}

/// The kind of tools that a model was trained on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolFamily {
    /// `apply_patch` and `read_file`.
    Patch,
    /// `Edit`, `Write` and `Read`.
    Replace,
    /// `exec` and `wait`, whose scripts call the tools of `Patch`.
    Code,
}

/// How a call carries its input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    /// As a JSON object.
    #[default]
    Function,
    /// As free text.
    Custom,
}

/// A model's request to use a tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Pairs the call with its output.
    pub id: String,
    /// The tool, which may not exist.
    pub name: String,
    /// Exactly what the model wrote, which may not be valid.
    pub arguments: String,
    /// How to read `arguments`.
    pub form: CallKind,
}

impl ToolCall {
    /// The name by which rules and hooks know the tool. It is the same in every [`ToolFamily`].
    pub fn rule_name(&self) -> &str {
        match self.name.as_str() {
            "Edit" | "Write" => "apply_patch",
            "Read" => "read_file",
            name => name,
        }
    }
}

/// What the model is told of one call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolOutput {
    /// The id of the call.
    pub call_id: String,
    /// The form of the call.
    pub form: CallKind,
    /// Text and images.
    pub content: Vec<Part>,
    /// The tool could not do what was asked.
    pub is_error: bool,
}

/// All that came of running a call.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolResult {
    /// For the model. Refusals and warnings in `facts` are added to it by the caller.
    pub content: Vec<Part>,
    /// The tool could not do what was asked.
    pub is_error: bool,
    /// When `content` was shortened: the text before that, up to [`ToolResult::MAX_FULL_BYTES`].
    pub full: Option<String>,
    /// For the journal and the ledger.
    pub facts: Vec<Fact>,
    /// For the user and for `--json`.
    pub activity: Option<Activity>,
    /// Nothing ran, because this must be approved first. The rest of the result is used if it is refused.
    pub asks: Option<Permission>,
}

impl ToolResult {
    /// The most output that is kept of one call. Past it, a tool keeps the head and the tail.
    pub const MAX_FULL_BYTES: usize = 8 << 20;

    /// A success.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Part::Text(text.into())], ..Self::default() }
    }

    /// A failure; the text says what to correct.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }
}

/// Something that a call did, in a form that programs can use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub enum Fact {
    /// A command was started, polled or seen to end.
    Command {
        /// The script, also when the call only polled it.
        command: String,
        /// Set when the command outlived the call that started it, on that call and on each later one.
        session: Option<u64>,
        /// Absent while it runs.
        exit_code: Option<i32>,
    },
    /// The first line of a command's full output that reports an error. The loop adds this.
    FirstError {
        /// The line.
        line: String,
    },
    /// A file was changed.
    File(FileChange),
    /// The plan was replaced.
    Plan {
        /// The whole new plan.
        steps: Vec<PlanStep>,
    },
    /// The call ran with the base grant and the grants of these rules.
    Grant {
        /// The rules' names.
        rules: Vec<String>,
    },
    /// What the sandbox saw the call use.
    Used(Box<crate::Observed>),
    /// The policy refused something.
    Denied(Denial),
    /// Something that the user and the model should both know, such as a quarantined file.
    Warning {
        /// The words.
        message: String,
    },
    /// A sub-task ran in a thread of its own. What it used counts against the turn's limits.
    Delegated {
        /// That thread's id.
        thread: String,
        /// The name of its policy.
        policy: String,
        /// Its replies from the model.
        steps: u64,
        /// Its tokens.
        usage: crate::Usage,
        /// What they cost, if prices are known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cost: Option<serde_json::Number>,
    },
}

/// A change to one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    /// Absolute.
    pub path: String,
    /// What happened to it.
    pub kind: ChangeKind,
}

/// What happened to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum ChangeKind {
    Add,
    Delete,
    Update,
}

/// One line of the model's plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanStep {
    /// What is to be done.
    pub step: String,
    /// How far it has come.
    pub status: PlanStatus,
}

/// How far a [`PlanStep`] has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum PlanStatus {
    Pending,
    InProgress,
    Completed,
}

/// An access that the policy refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    /// What was tried.
    pub access: AccessKind,
    /// The path, host or command.
    pub target: String,
    /// `FILE:LINE`, or `default` when nothing grants it.
    pub source: String,
    /// The policy line that would allow it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// Read from a failed command's output and confirmed by the evaluator, not seen directly.
    #[serde(default)]
    pub inferred: bool,
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} is refused ", self.access.name(), self.target)?;
        match self.source.as_str() {
            "default" => write!(f, "because nothing in the policy grants it"),
            source => write!(f, "by {source}"),
        }
    }
}

impl ToolSpec {
    /// A tool that takes JSON arguments which fit the schema `parameters`.
    pub fn new(name: &str, description: &str, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters, grammar: None }
    }
}

/// The context that a running call receives.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    /// The most text that the result's `content` may hold, whatever the call asks for.
    pub max_output_tokens: usize,
    /// A person has agreed to the call, so that `ask` rules count as `allow`.
    pub approved: bool,
    /// What a person has let this call read, write or reach, beyond its grant.
    pub given: &'a [Permission],
    /// The way to ask the user for approval.
    pub person: Person<'a>,
    /// Once set, the call ends its processes and returns what output it has, within three seconds.
    pub cancelled: &'a AtomicBool,
    /// Whatever a call returns is redacted. A tool that cuts text must redact it first, or it could cut a secret.
    pub secrets: &'a Secrets,
    /// Takes a command's output as it arrives, for display.
    pub on_output: &'a (dyn Fn(&str) + Sync),
}

/// A set of tools. Calls block, and are made from threads that may block.
pub trait Toolbox: Send + Sync {
    /// The tools on offer, in any order.
    fn specs(&self) -> Vec<ToolSpec>;

    /// Whether the call changes nothing.
    fn only_reads(&self, _call: &ToolCall) -> bool {
        false
    }

    /// Whether the call may run at the same time as others that may.
    fn overlaps(&self, call: &ToolCall) -> bool {
        self.only_reads(call)
    }

    /// What to show while the call runs, if anything.
    fn preview(&self, _call: &ToolCall) -> Option<Activity> {
        None
    }

    /// Runs a call to one of [`Toolbox::specs`]. Every failure is a result that the model can act on.
    fn run(&self, call: &ToolCall, context: CallContext<'_>) -> ToolResult;
}
