//! The state of a conversation: a fold over its records.

use ambit_compact::Ledger;
use ambit_prompt::Window;
use ambit_protocol::{Fact, Origin, Permission, Record, Request, Terms, ToolSpec, Usage};

use crate::LatestMessage;
use crate::loss::Losses;

/// The loop's state between turns. It holds only what is in the context window, so it stays small however long the
/// journal grows.
#[derive(Debug, Clone, Default)]
pub struct Thread {
    pub(crate) window: Window,
    pub(crate) ledger: Ledger,
    pub(crate) latest: LatestMessage,
    /// The number of the message that began the latest task.
    pub(crate) task: u64,
    /// Commands that died with an earlier process, but that the model believes are still running.
    pub(crate) lost_sessions: Vec<String>,
    /// What the user has undone, which the model has yet to be told.
    pub(crate) undone: Vec<String>,
    pub(crate) spilled_bytes: u64,
    pub(crate) losses: Losses,
    /// The journal's last record was lost, which leaves no gap to find.
    pub(crate) lost_end: bool,
    approvals: Vec<(Permission, Terms)>,
    cache_key: String,
    /// The tool list, when an item has changed it since the prefix.
    appended_tools: Option<Vec<ToolSpec>>,
    awaits_task: bool,
    last_id: u64,
    usage: Usage,
}

impl Thread {
    /// Applies the next record.
    pub fn apply(&mut self, record: &Record) {
        for entry in record.entries() {
            self.losses.note(self.last_id, entry);
            self.last_id = self.last_id.max(entry.id);
        }
        self.latest.apply(record);
        match record {
            Record::Thread(header) => self.cache_key.clone_from(&header.cache_key),
            Record::Opened { .. } => self.lost_sessions.extend(self.ledger.end_sessions()),
            Record::Prefix(prefix) => {
                self.window.set_prefix(prefix.clone());
                if self.window.latest(Origin::Tools).is_none() {
                    self.appended_tools = None;
                }
            }
            Record::Tools { entry, tools } => {
                self.window.push(entry.clone());
                self.appended_tools = Some(tools.clone());
            }
            Record::TurnStarted => self.awaits_task = true,
            Record::Message { entry } => {
                if entry.origin == Origin::User && std::mem::take(&mut self.awaits_task) {
                    self.task = entry.id;
                    self.lost_sessions.clear();
                    self.undone.clear();
                }
                self.window.push(entry.clone());
            }
            Record::Reply { entries, usage } => {
                self.window.push_reply(entries, *usage);
                self.usage += usage.unwrap_or_default();
            }
            Record::Output { entry, facts, full_bytes } => {
                self.ledger.note(entry.id, facts);
                for fact in facts {
                    if let Fact::Delegated { usage, .. } = fact {
                        self.usage += *usage;
                    }
                }
                self.window.push(entry.clone());
                self.spilled_bytes = self.spilled_bytes.saturating_add(full_bytes.unwrap_or(0));
            }
            Record::Compaction { view, usage, .. } => {
                self.window.replace(view);
                self.appended_tools = None;
                self.usage += *usage;
            }
            Record::Omitted { omissions, .. } => self.window.omit((**omissions).clone()),
            Record::Undone { message } => self.undone.push(message.clone()),
            Record::Approval { permission, terms: Some(terms), .. } if terms.answer.lasts() => {
                self.approvals.push((permission.clone(), Terms::clone(terms)));
            }
            Record::Approval { .. }
            | Record::Review { .. }
            | Record::Between { .. }
            | Record::TurnEnded { .. } => {}
        }
    }

    /// Makes the next turn tell the model that the journal's last record could not be read.
    pub fn note_lost_end(&mut self) {
        self.lost_end = true;
    }

    /// What is in the model's context window.
    pub fn window(&self) -> &Window {
        &self.window
    }

    /// The request that would show the model the thread as it stands.
    pub fn request(&self) -> Request<'_> {
        self.window.request(&self.cache_key)
    }

    /// The model's last message. After a completed turn, this is its answer.
    pub fn answer(&self) -> &str {
        self.latest.text()
    }

    /// The tools that the model has been told of.
    pub fn tools(&self) -> &[ToolSpec] {
        self.appended_tools.as_deref().unwrap_or(&self.window.prefix().tools)
    }

    /// The permissions that were given for the whole thread.
    pub fn approvals(&self) -> &[(Permission, Terms)] {
        &self.approvals
    }

    /// The tokens used by all turns so far.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.saturating_add(1)
    }
}
