//! The start of a turn: repairs what a crash left, and tells the model what has changed.

use ambit_compact::TooSmall;
use ambit_prompt::{Context, Window, item_tokens};
use ambit_protocol::{
    Body, Entry, Event, Item, Origin, Part, Prefix, Record, Role, ToolResult, ToolSpec, WebSearch,
};

use crate::{Effect, Turn, loss};

const UNKNOWN: &str = "ambit stopped before this call's result was recorded, so its outcome is unknown: it may \
    have run in full, in part or not at all. It was not run again. Check before you repeat it.";

/// All that is needed to begin a turn.
#[derive(Debug, Clone)]
pub struct Opening {
    /// What the user wants.
    pub task: Task,
    /// The prefix that a new thread would get now.
    pub prefix: Prefix,
    /// Whether to apply changed instructions and tools at once, and to send again what the provider has refused. Either
    /// invalidates the provider's cache.
    pub refresh: bool,
    /// An item that changes the thread's tools to the prefix's, if the model supports one.
    pub tool_update: Option<Item>,
    /// The policy, AGENTS.md and the environment.
    pub context: Context,
}

/// What a turn is for.
#[derive(Debug, Clone)]
pub enum Task {
    /// Answering this message.
    Message(Vec<Part>),
    /// Compacting the thread, and nothing else.
    Compact,
}

impl Opening {
    /// Checks that the window can hold what no compaction could remove. Do this before recording anything:
    /// a message that can never be sent should not enter the thread.
    pub fn check(&self, capacity: &ambit_compact::Capacity) -> Result<(), TooSmall> {
        let mut window = Window::default();
        window.set_prefix(self.prefix.clone());
        for (origin, item) in self.context.changes(&window) {
            window.push(Entry { id: 0, origin, item: item.into() });
        }
        let task = match &self.task {
            Task::Message(content) => item_tokens(&user(content.clone())),
            Task::Compact => 0,
        };
        capacity.check(window.fixed_tokens(), task)
    }
}

pub(super) fn user(content: Vec<Part>) -> Item {
    Body::Message { role: Role::User, content }.into()
}

impl Turn<'_> {
    pub(super) fn open(&mut self, opening: Opening) {
        while let Some(call) = self.thread.window.unanswered().front().cloned() {
            self.record_output(Origin::Tool, call, ToolResult::error(UNKNOWN), usize::MAX);
        }
        self.record(Record::TurnStarted);
        self.update_prefix(opening.refresh, opening.tool_update);
        if opening.refresh && !self.thread.window.omissions().is_empty() {
            let message = "what the provider refused is sent again".to_owned();
            self.record(Record::Omitted { omissions: Box::default(), message: message.clone() });
            self.emit(Event::CacheBroken { cause: message });
        }
        self.report_losses();
        for (origin, item) in opening.context.changes(&self.thread.window) {
            self.record_message(origin, item);
        }
        if let Task::Message(content) = opening.task {
            if !self.thread.lost_sessions.is_empty() {
                let sessions = self.thread.lost_sessions.join("\n");
                self.notify(&format!("These commands ended when ambit last exited:\n{sessions}"));
            }
            self.thread.undone.clone().iter().for_each(|message| self.notify(message));
            self.record_message(Origin::User, user(content));
        }
        self.emit(Event::TurnStarted);
    }

    fn report_losses(&mut self) {
        let end = std::mem::take(&mut self.thread.lost_end).then(|| loss::notice("its last record"));
        let notices: Vec<_> = self.thread.losses.notice().into_iter().chain(end).collect();
        notices.iter().for_each(|notice| self.notify(notice));
        if !notices.is_empty() {
            self.emit(Event::CacheBroken {
                cause: "part of the history was lost to damage in the journal".into(),
            });
        }
    }

    /// Applies a new model or output schema at once. New instructions and tools are deferred, to preserve the
    /// cache.
    fn update_prefix(&mut self, refresh: bool, tool_update: Option<Item>) {
        let (old, new) = (self.thread.window.prefix(), &self.wanted);
        let web_search = |tools: &[ToolSpec]| tools.iter().find_map(WebSearch::of);
        let new_tools = self.thread.tools() != new.tools;
        let new_instructions = old.instructions != new.instructions;
        let cause = if (&old.provider, &old.model) != (&new.provider, &new.model) {
            format!(
                "the model changed from {} ({}) to {} ({})",
                old.model, old.provider, new.model, new.provider
            )
        } else if old.output_schema != new.output_schema {
            "the output schema changed".to_owned()
        } else if web_search(&old.tools) != web_search(&new.tools) {
            // No sandbox would refuse a search, so one that the policy has withdrawn must go at once.
            "the web search changed".to_owned()
        } else if refresh && (new_tools || new_instructions) {
            format!("the {} changed", if new_tools { "tool list" } else { "instructions" })
        } else {
            let waits = |what| {
                format!("The {what} changed. The model is told at the next compaction, or with --refresh.")
            };
            if new_instructions {
                self.effects.push(Effect::Warn(waits("instructions")));
            }
            match tool_update.filter(|_| new_tools) {
                Some(item) => {
                    let (entry, tools) = (self.entry(Origin::Tools, item), self.wanted.tools.clone());
                    self.record(Record::Tools { entry, tools });
                }
                None if new_tools => self.effects.push(Effect::Warn(waits("tool list"))),
                None => {}
            }
            return;
        };
        let is_first = self.thread.window.entries().is_empty();
        let cause = if old.model.is_empty() {
            "no earlier request of this thread is on record".into()
        } else {
            cause
        };
        self.record(Record::Prefix(self.wanted.clone()));
        if !is_first {
            self.emit(Event::CacheBroken { cause });
        }
    }
}
