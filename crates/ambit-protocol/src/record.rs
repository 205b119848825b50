//! What a journal holds. A thread's state is a fold over these, and over nothing else.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CompactionMethod, Fact, Guard, Item, Json, Omissions, Permission, Terms, ToolSpec, Usage};

/// One thing that happened in a thread. Each is stored whole or not at all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    /// The first record.
    Thread(Header),
    /// A process opened the thread. No command of an earlier process is still running.
    Opened {
        /// The folder that commands start in.
        cwd: String,
        /// The model's context window in tokens, if it is known.
        context_window: Option<u64>,
        /// The policy's name or path.
        policy: String,
        /// The base grant, which every call has.
        grant: Json,
        /// Absent if nothing was recorded of what the calls used.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        provenance: Option<Box<crate::Provenance>>,
    },
    /// The instructions and tools that precede the history in each request from here on.
    Prefix(Prefix),
    /// The tool list was changed by an item, which leaves the prefix as it was.
    Tools {
        /// The item that tells the model.
        entry: Entry,
        /// The whole new list.
        tools: Vec<ToolSpec>,
    },
    /// A turn began.
    TurnStarted,
    /// Words from the user or from ambit, or a call that a script makes.
    Message {
        /// The words.
        entry: Entry,
    },
    /// The model's answer to one request.
    Reply {
        /// Its items.
        entries: Vec<Entry>,
        /// The server's figures.
        usage: Option<Usage>,
    },
    /// A person's answer to a call's request for a permission.
    Approval {
        /// The call that asked.
        call_id: String,
        /// What it asked for.
        permission: Permission,
        /// The answer.
        granted: bool,
        /// To what, and for how long. Without this, it was for that call.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        terms: Option<Box<Terms>>,
    },
    /// The end of one call.
    Output {
        /// What the model was told.
        entry: Entry,
        /// What the call did, and what it was granted and refused.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        facts: Vec<Fact>,
        /// The size of the uncut output, if that is kept beside the journal.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        full_bytes: Option<u64>,
    },
    /// The history in view was replaced by a shorter one.
    Compaction {
        /// How.
        method: CompactionMethod,
        /// The new history, in order.
        view: Vec<Kept>,
        /// What asking for the summary cost.
        usage: Usage,
    },
    /// What requests leave out has changed. It holds until the model changes.
    Omitted {
        /// All that is left out from here on.
        omissions: Box<Omissions>,
        /// What the user was told.
        message: String,
    },
    /// A turn ended. A turn without this record was cut short by a crash.
    TurnEnded {
        /// How.
        ending: Ending,
    },
    /// Hooks looked at the model's answer before the turn could end.
    Review {
        /// What they were refused, and how they failed.
        facts: Vec<Fact>,
    },
    /// Background commands, or the user's own in the sandbox, used something between turns or after the last one.
    Between {
        /// What they used.
        facts: Vec<Fact>,
    },
    /// Between turns, the user took changes to files back, or brought them back again.
    Undone {
        /// What the model is told at its next turn.
        message: String,
    },
}

/// What identifies a thread.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// Also the journal's file name.
    pub id: String,
    /// The thread's own id, or for a fork its parent's key, so that the fork starts with a warm cache.
    pub cache_key: String,
    /// The workspace that it began in.
    pub workspace: String,
    /// The inode of that folder and when it was made, by which it is known after a rename.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace_id: Option<(u64, u64)>,
    /// The thread that it was forked from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The thread whose sub-task it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegated_by: Option<String>,
}

impl Header {
    /// The header of a thread that is not a fork.
    pub fn new(id: &str, workspace: &Path) -> Self {
        Self {
            id: id.into(),
            cache_key: id.into(),
            workspace: workspace.to_string_lossy().into(),
            workspace_id: None,
            parent: None,
            delegated_by: None,
        }
    }
}

/// The part of a request that is not history. Changing any of it empties the provider's cache.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    /// The provider's id in config.
    pub provider: String,
    /// The model's name.
    pub model: String,
    /// The base instructions.
    pub instructions: String,
    /// Sorted by name.
    pub tools: Vec<ToolSpec>,
    /// The JSON Schema of the final answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
}

/// An item with its place in the thread.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The number by which `recall` and `ambit log` know it. Numbers start at 1 and only rise.
    pub id: u64,
    /// Why it is there, which decides what compaction does with it.
    pub origin: Origin,
    /// The item.
    pub item: Arc<Item>,
}

/// Where an [`Entry`] came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The user's standing instructions from config.
    Developer,
    /// The statement of the policy.
    Policy,
    /// The list of skills.
    Skills,
    /// AGENTS.md files.
    Agents,
    /// The folder, shell and date.
    Environment,
    /// A change of the tool list.
    Tools,
    /// The user's own words.
    User,
    /// The model.
    Model,
    /// A tool.
    Tool,
    /// A script's call, or its output. The model is shown neither.
    Script,
    /// A remark by ambit, such as a guard's warning.
    Notice,
    /// The model's or the provider's summary of compacted history.
    Summary,
    /// The plan and the ledger, as of a compaction.
    Ledger,
}

impl Origin {
    /// The kinds of standing context, in prompt order. The latest entry of each replaces earlier ones.
    pub const CONTEXT: [Self; 5] =
        [Self::Developer, Self::Policy, Self::Skills, Self::Agents, Self::Environment];
}

/// One entry of the history after a compaction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Kept {
    /// The entry with this number, which was in view before.
    Old(u64),
    /// A new entry, or a shortened copy of an old one under the same number.
    New(Entry),
}

/// How a turn ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum Ending {
    /// The model answered.
    Completed,
    /// Something went wrong.
    Failed {
        /// The cause and the next step.
        message: String,
    },
    /// A guard stopped it.
    Guarded {
        /// Which.
        guard: Guard,
    },
    /// The user stopped it.
    Interrupted,
}

impl Record {
    /// The entries that this record brings into the thread.
    pub fn entries(&self) -> Vec<&Entry> {
        match self {
            Self::Tools { entry, .. } | Self::Message { entry } | Self::Output { entry, .. } => vec![entry],
            Self::Reply { entries, .. } => entries.iter().collect(),
            Self::Compaction { view, .. } => view
                .iter()
                .filter_map(|kept| match kept {
                    Kept::New(entry) if matches!(entry.origin, Origin::Summary | Origin::Ledger) => {
                        Some(entry)
                    }
                    _ => None,
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}

impl Entry {
    /// A few words on what this is: `user`, `call exec_command`, `output`.
    pub fn label(&self) -> String {
        match (self.origin, &self.item.body) {
            (_, crate::Body::ToolCall(call)) => return format!("call {}", call.name),
            (_, crate::Body::Reasoning { .. }) => "reasoning",
            (Origin::Developer, _) => "developer",
            (Origin::Policy, _) => "policy",
            (Origin::Skills, _) => "skills",
            (Origin::Agents, _) => "AGENTS.md",
            (Origin::Environment, _) => "environment",
            (Origin::Tools, _) => "tool list",
            (Origin::User, _) => "user",
            (Origin::Model, _) => "assistant",
            (Origin::Tool, _) => "output",
            (Origin::Script, _) => "output to a script",
            (Origin::Notice, _) => "notice",
            (Origin::Summary, _) => "summary",
            (Origin::Ledger, _) => "ledger",
        }
        .to_owned()
    }
}
