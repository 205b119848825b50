//! One turn, from the user's message to the model's answer.

mod calls;
mod compaction;
mod opening;
mod recovery;
mod reply;
mod review;
use std::sync::Arc;
use std::time::Duration;

use ambit_prompt::Window;
use ambit_protocol::{
    Ending, Entry, ErrorClass, Event, Guard, Item, ModelError, Origin, Part, Prefix, Record, Request, Role,
    Usage,
};

use self::calls::Calls;
use self::compaction::Compaction;
use self::opening::user;
pub use self::opening::{Opening, Task};
use self::recovery::Recovery;
use crate::guard::{LONGEST_WAIT, backoff};
use crate::repetition::{Repetition, Verdict, WARNING};
use crate::{Effect, Input, Limits, Settings, Thread};

/// A turn in progress. Dropping one is safe: as after a crash, the next turn repairs what it left.
pub struct Turn<'t> {
    thread: &'t mut Thread,
    settings: Settings,
    phase: Phase,
    effects: Vec<Effect>,
    /// The prefix to switch to at the next compaction, when the cache is lost anyway.
    wanted: Prefix,
    repetition: Repetition,
    /// How the turn will end once the running calls are recorded.
    ending: Option<Ending>,
    /// Failures in a row of the request in flight.
    retries: u32,
    /// Requests in a row that the server found too long.
    overflows: u32,
    /// Set while a refused request is being tried with less in it.
    recovery: Option<Recovery>,
    /// Replies in a row that were empty or discarded.
    useless: u32,
    /// Replies in a row that were cut off or paused.
    unfinished: u32,
    /// The usage so far, with estimates where the server gave no figures.
    spent: Usage,
    /// Whether the user has been warned that compaction is postponed.
    warned_of_floor: bool,
    /// How often a review has sent the model back to work.
    objections: u32,
    steps: u64,
    steering: Vec<Vec<Part>>,
    /// The instructions of the folders that the latest calls have reached.
    instructions: Vec<String>,
}

/// What the turn is waiting for.
enum Phase {
    Reply,
    Calls(Calls),
    Compaction(Compaction),
    Review,
    Nothing,
}

impl<'t> Turn<'t> {
    /// Begins a turn, and returns it with its first effects.
    pub fn begin(thread: &'t mut Thread, settings: Settings, opening: Opening) -> (Self, Vec<Effect>) {
        let mut turn = Self {
            thread,
            settings,
            phase: Phase::Nothing,
            effects: Vec::new(),
            wanted: opening.prefix.clone(),
            repetition: Repetition::default(),
            ending: None,
            retries: 0,
            overflows: 0,
            recovery: None,
            useless: 0,
            unfinished: 0,
            spent: Usage::default(),
            warned_of_floor: false,
            objections: 0,
            steps: 0,
            steering: Vec::new(),
            instructions: Vec::new(),
        };
        let only_compact = matches!(opening.task, Task::Compact);
        turn.open(opening);
        if only_compact {
            turn.ending = Some(Ending::Completed);
            turn.compact();
        } else {
            turn.next_step();
        }
        let effects = std::mem::take(&mut turn.effects);
        (turn, effects)
    }

    /// Takes one input, and returns what must be done about it.
    pub fn step(&mut self, input: Input) -> Vec<Effect> {
        match (std::mem::replace(&mut self.phase, Phase::Nothing), input) {
            (Phase::Nothing, _) => {}
            (phase, Input::Steer(content)) => {
                self.steering.push(content);
                self.phase = phase;
            }
            (Phase::Calls(calls), input) => self.continue_calls(calls, input),
            (Phase::Review, input) => self.continue_review(input),
            (Phase::Reply, Input::Replied(Ok(reply))) => self.replied(reply),
            (Phase::Reply, Input::Replied(Err(error))) => self.request_failed(error),
            (Phase::Reply, Input::Stop { ending, partial }) => {
                if !partial.is_empty() {
                    self.record_reply(vec![Item::message(Role::Assistant, partial)], None);
                }
                self.finish(ending);
            }
            (Phase::Compaction(compaction), Input::Replied(reply)) => {
                self.continue_compaction(compaction, reply)
            }
            (Phase::Compaction(_), Input::NoEndpoint) => self.ask_for_summary(),
            (Phase::Compaction(_), Input::Stop { ending, .. }) => self.finish(ending),
            (phase, _) => self.phase = phase,
        }
        std::mem::take(&mut self.effects)
    }

    /// What [`Effect::Sample`] and [`Effect::CompactAtEndpoint`] are to send.
    pub fn request(&self) -> Request<'_> {
        let request = self.window().request(self.thread.request().cache_key);
        match &self.phase {
            Phase::Compaction(Compaction::Summary(items)) => Request { items, ..request },
            _ => request,
        }
    }

    /// Appends a folder's instructions before the next request, unless the model still has them in view.
    pub fn add_instructions(&mut self, text: String) {
        self.instructions.push(text);
    }

    /// The tokens that this turn has used.
    pub fn usage(&self) -> Usage {
        self.spent
    }

    /// What they cost, if prices are known.
    pub fn cost(&self) -> Option<f64> {
        self.settings.prices.map(|prices| prices.cost(self.spent))
    }

    /// What remains of its limits.
    pub fn left(&self) -> Limits {
        let Limits { steps, tokens, cost, repeats } = self.settings.limits;
        Limits {
            steps: steps.map(|most| most.saturating_sub(self.steps)),
            tokens: tokens.map(|most| most.saturating_sub(self.spent.total())),
            cost: cost.map(|most| (most - self.cost().unwrap_or(0.0)).max(0.0)),
            repeats,
        }
    }

    /// The window that the next request shows.
    fn window(&self) -> &Window {
        self.recovery.as_ref().map_or(&self.thread.window, |recovery| &recovery.window)
    }

    fn next_step(&mut self) {
        self.take_steering();
        if self.settings.reached(self.steps, self.spent).is_none() && self.should_compact() {
            self.compact();
        } else {
            self.sample();
        }
    }

    /// Asks the model for its next reply, unless the turn must end.
    fn sample(&mut self) {
        let guarded = self.settings.reached(self.steps, self.spent).map(|guard| Ending::Guarded { guard });
        if let Some(ending) = self.ending.take().or(guarded) {
            return self.finish(ending);
        }
        self.take_instructions();
        self.retries = 0;
        self.phase = Phase::Reply;
        self.effects.push(Effect::Sample { after: Duration::ZERO, shown: true });
    }

    /// Goes on once every call of a reply has its output.
    fn calls_ended(&mut self) {
        if let Some(ending) = self.ending.take() {
            return self.finish(ending);
        }
        match self.settings.limits.repeats.map(|limit| self.repetition.judge(limit)) {
            Some(Verdict::Stop) => return self.finish(Ending::Guarded { guard: Guard::Repetition }),
            Some(Verdict::Warn) => {
                self.notify(WARNING);
                self.effects
                    .push(Effect::Warn("The model is repeating itself, and has been told so.".into()));
            }
            Some(Verdict::Fine) | None => {}
        }
        self.next_step();
    }

    fn request_failed(&mut self, error: ModelError) {
        match error.class {
            ErrorClass::Overflow { window } => return self.recover_from_overflow(window, &error),
            ErrorClass::Refused(suspect) if self.omit_more(suspect, &error, false) => return self.sample(),
            _ => {}
        }
        match self.retry(&error, self.settings.max_retries) {
            Some(after) => {
                self.phase = Phase::Reply;
                self.effects.push(Effect::Sample { after, shown: true });
            }
            None => self.give_up(&error),
        }
    }

    fn give_up(&mut self, error: &ModelError) {
        let message = match (error.class, self.retries) {
            (ErrorClass::Retry { after: Some(wait) }, _) if wait > LONGEST_WAIT => {
                format!(
                    "{error} (the server asks for a wait of {} s; resume the thread then)",
                    wait.as_secs()
                )
            }
            (ErrorClass::Retry { .. }, 1..) => format!("{error} (tried {} times)", self.retries + 1),
            _ => error.to_string(),
        };
        self.finish(Ending::Failed { message });
    }

    /// Announces another attempt and returns the wait before it, if the error is retryable.
    fn retry(&mut self, error: &ModelError, most: u32) -> Option<Duration> {
        let ErrorClass::Retry { after } = error.class else { return None };
        let wait = after.unwrap_or_else(|| backoff(self.retries));
        if self.retries >= most || wait > LONGEST_WAIT {
            return None;
        }
        self.retries += 1;
        let message = format!("{error} (retry {} of {most} in {:.1} s)", self.retries, wait.as_secs_f64());
        self.emit(Event::Error { message });
        Some(wait)
    }

    fn finish(&mut self, ending: Ending) {
        self.abandon_recovery();
        self.take_steering();
        if ending == Ending::Interrupted {
            self.notify("This turn was interrupted, by the user or by a signal.");
        }
        self.record(Record::TurnEnded { ending: ending.clone() });
        self.effects.push(Effect::Finish(ending));
    }

    fn take_steering(&mut self) {
        for content in std::mem::take(&mut self.steering) {
            self.record_message(Origin::User, user(content));
            self.repetition = Repetition::default();
        }
    }

    /// This comes after any compaction, which may have dropped an earlier copy and must not drop this one.
    fn take_instructions(&mut self) {
        for text in std::mem::take(&mut self.instructions) {
            let is_same = |entry: &Entry| entry.origin == Origin::Notice && entry.item.text() == text;
            if !self.thread.window.entries().iter().any(is_same) {
                self.record_message(Origin::Notice, Item::message(Role::User, text));
            }
        }
    }

    fn record_reply(&mut self, items: Vec<Item>, usage: Option<Usage>) {
        let entry = |(id, item)| Entry { id, origin: Origin::Model, item: Arc::new(item) };
        let entries = (self.thread.next_id()..).zip(items).map(entry).collect();
        self.record(Record::Reply { entries, usage });
    }

    fn notify(&mut self, text: &str) {
        self.record_message(Origin::Notice, Item::message(Role::Developer, text));
    }

    fn record_message(&mut self, origin: Origin, item: Item) {
        self.record(Record::Message { entry: self.entry(origin, item) });
    }

    fn entry(&self, origin: Origin, item: Item) -> Entry {
        Entry { id: self.thread.next_id(), origin, item: Arc::new(item) }
    }

    fn record(&mut self, record: Record) {
        self.record_with(record, None);
    }

    /// The only way in which a turn changes its thread.
    fn record_with(&mut self, record: Record, full: Option<String>) {
        self.thread.apply(&record);
        self.effects.push(Effect::Record { record, full });
    }

    fn emit(&mut self, event: Event) {
        self.effects.push(Effect::Emit(event));
    }
}
