//! Decides what follows a reply. A turn completes only on a message that the model itself ended.

use std::collections::HashSet;

use ambit_protocol::{Body, Ending, Event, Item, ModelError, Reply, Role, StopReason, Usage};

use crate::answer::CONTINUE;
use crate::{Effect, Turn};

/// The most replies in a row that may be empty or discarded.
const MAX_USELESS: u32 = 3;
/// The most replies in a row that may be cut off or paused.
const MAX_UNFINISHED: u32 = 10;

const EMPTY: &str = "Your reply was empty. Go on with the task, or give your final answer if it is done.";
const DISCARDED: &str = "Your reply was not valid, so it was discarded and none of its calls ran. Try again.";
const SHORTER: &str = "Your reply reached a limit on its length before it was whole. Give a shorter one.";

impl Turn<'_> {
    pub(super) fn replied(&mut self, Reply { items, usage, stop }: Reply) {
        self.keep_omissions();
        let is_discarded = matches!(stop, StopReason::Invalid(_) | StopReason::WindowFull);
        let ends_in_call = items.last().is_some_and(|item| item.as_call().is_some());
        let items = if is_discarded { Vec::new() } else { repair(items, self.thread.latest.is_cut()) };
        let has_words = items.iter().any(|item| item.role() == Some(Role::Assistant));
        self.count_reply(items, usage);
        let has_calls = !self.thread.window.unanswered().is_empty();
        if stop != StopReason::WindowFull {
            self.overflows = 0;
        }
        if has_words || has_calls {
            self.useless = 0;
        }
        match stop {
            StopReason::WindowFull => {
                let error = ModelError::overflow("the reply filled the context window", None);
                self.emit(Event::Error { message: format!("{error}, and was discarded") });
                self.recover_from_overflow(None, &error);
            }
            StopReason::Invalid(reason) => {
                self.ask_again(&format!("the provider ended the reply with `{reason}`"), DISCARDED);
            }
            StopReason::Other(reason) => {
                // With an ending set, each call is answered without being run.
                let message = format!("the provider stopped the reply early: {reason}");
                self.ending = Some(Ending::Failed { message });
                self.begin_calls(false);
            }
            _ if has_calls => {
                self.unfinished = 0;
                self.begin_calls(stop == StopReason::Length && ends_in_call);
            }
            StopReason::Paused => self.go_on("the model paused", None),
            StopReason::Length if has_words => {
                // A provider holds each reply to the output schema, so it could not send the rest of one.
                let can_continue = self.thread.window.prefix().output_schema.is_none();
                let why = "the reply was cut off at the limit on output tokens";
                self.go_on(why, Some(if can_continue { CONTINUE } else { SHORTER }));
            }
            StopReason::Length => {
                self.ask_again(
                    "the model reached the limit on output tokens before it said anything",
                    SHORTER,
                );
            }
            StopReason::Done if has_words => self.answered(),
            StopReason::Done => self.ask_again("the model's reply was empty", EMPTY),
        }
    }

    fn count_reply(&mut self, items: Vec<Item>, usage: Option<Usage>) {
        self.steps += 1;
        let before = self.thread.window.tokens();
        self.record_reply(items, usage);
        let output_tokens = self.thread.window.tokens().saturating_sub(before);
        self.spent += usage.unwrap_or(Usage { input_tokens: before, output_tokens, ..Usage::default() });
    }

    fn answered(&mut self) {
        self.unfinished = 0;
        if !self.steering.is_empty() {
            self.next_step();
        } else if self.settings.reviewed {
            self.begin_review();
        } else {
            self.finish(Ending::Completed);
        }
    }

    /// Follows a reply of which nothing can be used. The same request would often get the same reply, hence `notice`.
    fn ask_again(&mut self, why: &str, notice: &str) {
        self.useless += 1;
        if self.useless == MAX_USELESS {
            let message =
                format!("{why} (tried {MAX_USELESS} times); resume the thread, or use another model");
            return self.finish(Ending::Failed { message });
        }
        self.emit(Event::Error { message: format!("{why} (asking again)") });
        self.notify(if self.thread.latest.is_cut() { CONTINUE } else { notice });
        self.next_step();
    }

    /// Follows a reply that is sound, but is not the model's last word.
    fn go_on(&mut self, why: &str, notice: Option<&str>) {
        self.unfinished += 1;
        if self.unfinished == MAX_UNFINISHED {
            let message =
                format!("{why}, {MAX_UNFINISHED} times in a row; resume the thread to let it go on");
            return self.finish(Ending::Failed { message });
        }
        if let Some(notice) = notice {
            self.effects.push(Effect::Warn(format!("{why} (going on)")));
            self.notify(notice);
        }
        self.next_step();
    }
}

/// Repairs what would make every later request invalid: a tool output that the model wrote itself, a blank message,
/// reasoning with nothing after it, and two calls with one id. The rest of a cut message may be only a line break.
fn repair(mut items: Vec<Item>, continues: bool) -> Vec<Item> {
    let is_blank = |text: &str| if continues { text.is_empty() } else { text.trim().is_empty() };
    items.retain(|item| item.as_output().is_none() && !(item.role().is_some() && is_blank(&item.text())));
    while items.pop_if(|item| matches!(item.body, Body::Reasoning { .. })).is_some() {}
    let mut ids = HashSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        while let Body::ToolCall(call) = &mut item.body
            && !ids.insert(call.id.clone())
        {
            call.id = format!("{}_{index}", call.id);
            item.opaque = None;
        }
    }
    items
}
