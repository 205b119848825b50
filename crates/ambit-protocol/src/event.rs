//! The events that front ends receive. Serialised one to a line, they are the output of `exec --json`.
//!
//! docs/reference/exec.md describes each field.
#![expect(missing_docs, reason = "fields are described once, in the manual")]

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Denial, FileChange, Usage};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Event {
    #[serde(rename = "thread.started")]
    ThreadStarted { thread_id: String },
    #[serde(rename = "turn.started")]
    TurnStarted,
    #[serde(rename = "item.started")]
    ItemStarted { item: ActivityItem },
    #[serde(rename = "item.updated")]
    ItemUpdated { item: ActivityItem },
    #[serde(rename = "item.completed")]
    ItemCompleted { item: ActivityItem },
    #[serde(rename = "turn.completed")]
    TurnCompleted {
        usage: Usage,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cost: Option<f64>,
    },
    #[serde(rename = "turn.failed")]
    TurnFailed {
        error: ErrorMessage,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        guard: Option<Guard>,
        usage: Usage,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cost: Option<f64>,
    },
    /// A request failed. It may yet be retried.
    #[serde(rename = "error")]
    Error { message: String },
    #[serde(rename = "policy.denied")]
    PolicyDenied(Denial),
    /// The next request does not extend the previous one.
    #[serde(rename = "cache.broken")]
    CacheBroken { cause: String },
    #[serde(rename = "context.compacted")]
    ContextCompacted { method: CompactionMethod, tokens_before: u64, tokens_after: u64 },
}

/// An [`Activity`] and the id that ties its events together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ActivityItem {
    pub id: String,
    #[serde(flatten)]
    pub activity: Activity,
}

/// Something that the agent says or does, as a person would follow it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Activity {
    AgentMessage {
        text: String,
    },
    Reasoning {
        text: String,
    },
    CommandExecution {
        command: String,
        aggregated_output: String,
        exit_code: Option<i32>,
        status: Status,
    },
    FileChange {
        changes: Vec<FileChange>,
        status: Status,
    },
    McpToolCall {
        server: String,
        tool: String,
        arguments: Value,
        /// Holds `content` and `structured_content`.
        result: Option<Value>,
        error: Option<ErrorMessage>,
        status: Status,
    },
    TodoList {
        items: Vec<Todo>,
    },
    /// A search that the provider ran.
    WebSearch {
        query: String,
    },
    /// A call that has no item type of its own, such as `read_file`. The driver makes these.
    ToolCall {
        tool: String,
        arguments: String,
        error: Option<ErrorMessage>,
        status: Status,
    },
    /// A warning.
    Error {
        message: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    InProgress,
    Completed,
    Failed,
    Declined,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Todo {
    pub text: String,
    pub completed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorMessage {
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    Steps,
    Tokens,
    Cost,
    Time,
    Repetition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompactionMethod {
    /// By the provider's own endpoint.
    Endpoint,
    Summary,
    /// By leaving it out.
    Cut,
}

/// The words that follow "compacted".
impl fmt::Display for CompactionMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Endpoint => "by the provider",
            Self::Summary => "with a summary",
            Self::Cut => "without a summary",
        })
    }
}
