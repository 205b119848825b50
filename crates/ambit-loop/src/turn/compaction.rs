//! Runs a compaction. It tries the provider's endpoint, then a summary, and finally just drops history.
//!
//! It cannot loop forever: the last method always succeeds, a request always follows, and consecutive overflows are
//! limited.

use std::sync::Arc;
use std::time::Duration;

use ambit_compact::{Budget, Summary, can_shorten, select, summary_request};
use ambit_prompt::item_tokens;
use ambit_protocol::{
    CompactionMethod, Ending, ErrorClass, Event, Item, ModelError, Record, Reply, Role, StopReason, Usage,
};

use super::Phase;
use crate::{Effect, Turn};

/// Each overflow after the first halves what is kept, so a few are enough to know that nothing will fit.
const MAX_OVERFLOWS: u32 = 4;
/// Retry only once, because there is another method to fall back on. A busy server is outwaited for a summary, since
/// the request after a cut would have to wait just as long.
const MAX_RETRIES: u32 = 1;

/// The method that is being tried.
pub(super) enum Compaction {
    Endpoint,
    /// Holds the items of the request.
    Summary(Vec<Arc<Item>>),
}

impl Turn<'_> {
    pub(super) fn should_compact(&mut self) -> bool {
        let (tokens, threshold) = (self.thread.window.tokens(), self.settings.capacity.threshold());
        if tokens < threshold {
            return false;
        }
        let floor = self.settings.capacity.floor(&self.thread.window, self.task_tokens());
        if floor > threshold && !std::mem::replace(&mut self.warned_of_floor, true) {
            self.effects.push(Effect::Warn(format!(
                "Compacting at {threshold} tokens would free too little, so it waits until {floor}. Raise \
                 `model_auto_compact_token_limit` or the window, or shorten the prompt, AGENTS.md or the tool list."
            )));
        }
        tokens >= floor && can_shorten(&self.thread.window, self.thread.task, &self.budget())
    }

    pub(super) fn compact(&mut self) {
        // The endpoint is sent the whole history, while a request for a summary is trimmed to fit.
        if self.thread.window.tokens() > self.settings.capacity.window {
            return self.ask_for_summary();
        }
        self.retries = 0;
        self.phase = Phase::Compaction(Compaction::Endpoint);
        self.effects.push(Effect::CompactAtEndpoint { after: Duration::ZERO });
    }

    pub(super) fn recover_from_overflow(&mut self, window: Option<u64>, error: &ModelError) {
        self.abandon_recovery();
        self.overflows += 1;
        self.settings.capacity = self.settings.capacity.after_overflow(window, &self.thread.window);
        if let Err(too_small) =
            self.settings.capacity.check(self.thread.window.fixed_tokens(), self.task_tokens())
        {
            return self.finish(Ending::Failed { message: format!("{error}: {too_small}") });
        }
        let has_history = self.thread.next_id() > self.thread.task + 1
            || can_shorten(&self.thread.window, self.thread.task, &self.budget())
            || self.thread.window.entries().iter().any(|entry| entry.item.as_output().is_some());
        if self.overflows > MAX_OVERFLOWS || !has_history {
            let advice = "no compaction can make the request fit the context window: shorten the prompt or \
                          AGENTS.md, or use a model with a larger window";
            return self.finish(Ending::Failed { message: format!("{error}: {advice}") });
        }
        self.effects.push(Effect::Warn(format!("{error} (compacting, then trying again)")));
        if self.overflows == 1 { self.compact() } else { self.apply_compaction(Summary::None, None) }
    }

    pub(super) fn ask_for_summary(&mut self) {
        let (budget, window) = (self.budget(), self.window());
        // After an overflow, our token count is known to be too low, but not by how much.
        let room = if self.overflows > 0 { window.tokens() / 4 * 3 } else { u64::MAX };
        let room = room.min(self.settings.capacity.window.saturating_sub(window.scale(budget.summary) + 200));
        self.phase = Phase::Compaction(Compaction::Summary(summary_request(window, &budget, room)));
        self.retries = 0;
        self.effects.push(Effect::Sample { after: Duration::ZERO, shown: false });
    }

    pub(super) fn continue_compaction(&mut self, method: Compaction, reply: Result<Reply, ModelError>) {
        let is_summary = matches!(method, Compaction::Summary(_));
        if let Err(error) = &reply {
            let is_outwaited = is_summary && error.is_busy;
            let most = self.settings.max_retries.min(if is_outwaited { u32::MAX } else { MAX_RETRIES });
            if let Some(after) = self.retry(error, most) {
                self.effects.push(match method {
                    Compaction::Endpoint => Effect::CompactAtEndpoint { after },
                    Compaction::Summary(_) => Effect::Sample { after, shown: false },
                });
                self.phase = Phase::Compaction(method);
                return;
            }
            match error.class {
                _ if is_outwaited => return self.give_up(error),
                ErrorClass::Refused(suspect) if is_summary && self.omit_more(suspect, error, true) => {
                    return self.ask_for_summary();
                }
                _ => self.abandon_recovery(),
            }
        }
        self.keep_omissions();
        let usage = reply.as_ref().ok().and_then(|reply| reply.usage);
        self.spent += usage.unwrap_or_default();
        let reply = reply.map_err(|error| error.message);
        match method {
            Compaction::Endpoint => match reply.and_then(|reply| self.endpoint_items(reply)) {
                Ok(items) => self.apply_compaction(Summary::Items(items), usage),
                Err(why) => {
                    self.effects.push(Effect::Warn(format!("The compaction endpoint failed: {why}")));
                    self.ask_for_summary();
                }
            },
            Compaction::Summary(_) => match reply.and_then(summary_text) {
                Ok(text) => self.apply_compaction(Summary::Text(text), usage),
                Err(why) => {
                    self.effects.push(Effect::Warn(format!("Compacting without a summary: {why}")));
                    self.apply_compaction(Summary::None, usage);
                }
            },
        }
    }

    fn endpoint_items(&self, reply: Reply) -> Result<Vec<Item>, String> {
        let opaque = reply.items.iter().filter(|item| item.role().is_none());
        let size: u64 = opaque.map(item_tokens).sum();
        if reply.items.is_empty() {
            Err("it returned nothing".into())
        } else if size > self.settings.capacity.threshold() / 3 {
            Err("what it returned is too long".into())
        } else {
            Ok(reply.items)
        }
    }

    fn apply_compaction(&mut self, summary: Summary, usage: Option<Usage>) {
        let method = match summary {
            Summary::Items(_) => CompactionMethod::Endpoint,
            Summary::Text(_) => CompactionMethod::Summary,
            Summary::None => CompactionMethod::Cut,
        };
        let thread = &self.thread;
        let tokens_before = thread.window.tokens();
        let view =
            select(&thread.window, &thread.ledger, thread.task, summary, &self.budget(), thread.next_id());
        self.record(Record::Compaction { method, view, usage: usage.unwrap_or_default() });
        if *self.thread.window.prefix() != self.wanted {
            self.record(Record::Prefix(self.wanted.clone()));
        }
        self.emit(Event::CacheBroken { cause: "the history was compacted".into() });
        self.emit(Event::ContextCompacted {
            method,
            tokens_before,
            tokens_after: self.thread.window.tokens(),
        });
        self.sample();
    }

    fn task_tokens(&self) -> u64 {
        let task = self.thread.window.entries().iter().find(|entry| entry.id == self.thread.task);
        task.map_or(0, |entry| item_tokens(&entry.item))
    }

    fn budget(&self) -> Budget {
        self.settings.capacity.budget(&self.thread.window, self.task_tokens(), self.overflows)
    }
}

/// The summary in a reply. A reply with a tool call has none, because the model went on with the task instead.
fn summary_text(reply: Reply) -> Result<String, String> {
    let said = reply.items.iter().filter(|item| item.role() == Some(Role::Assistant));
    let text = said.map(Item::text).collect::<Vec<_>>().join("\n");
    match reply.stop {
        StopReason::Other(reason) | StopReason::Invalid(reason) => {
            Err(format!("the provider stopped it: {reason}"))
        }
        _ if text.trim().is_empty() || reply.items.iter().any(|item| item.as_call().is_some()) => {
            Err("the model wrote none".into())
        }
        _ => Ok(text),
    }
}
