//! The loop's invariants, under random replies, faults, interrupts, crashes and resumes.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ambit_compact::Capacity;
use ambit_loop::{Effect, Input, Limits, Opening, Settings, Task, Thread, Turn};
use ambit_prompt::{Context, item_tokens};
use ambit_protocol::{
    Answer, Body, CallKind, Ending, ErrorClass, Event, Item, ModelError, Part, Permission, Prefix, Question,
    Record, Reply, Request, Role, StopReason, Suspect, ToolCall, ToolResult, ToolSpec, Usage,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const WINDOW: u64 = 4_000;

/// A request, kept for comparing with the next.
type Sent = (String, String, Vec<ToolSpec>, Vec<Arc<Item>>);

/// Everything outside the loop. Each choice is the next of the dice; when they run out, all goes well.
#[derive(Default)]
struct World {
    dice: VecDeque<u8>,
    journal: Vec<String>,
    last_sent: Option<Sent>,
    task: String,
    calls_made: usize,
    /// For each call, how many more times it may be started.
    runs_left: HashMap<String, u32>,
    running: Vec<(usize, ToolCall)>,
    asking: bool,
    /// The running calls that wait for an answer.
    waiting: Vec<usize>,
    cancelled: bool,
    /// A request was refused, and what the next ones left out is not on record.
    is_recovering: bool,
    model: u8,
    tools: u8,
    context: Context,
}

impl World {
    fn roll(&mut self, sides: u8) -> u8 {
        self.dice.pop_front().map_or(0, |die| die % sides)
    }

    fn one_in(&mut self, sides: u8) -> bool {
        self.roll(sides) == sides - 1
    }

    fn records(&self) -> impl Iterator<Item = Record> {
        self.journal.iter().map(|line| serde_json::from_str(line).unwrap())
    }

    fn rebuild(&self) -> Thread {
        let mut thread = Thread::default();
        self.records().for_each(|record| thread.apply(&record));
        thread
    }

    fn opening(&mut self) -> Opening {
        self.model += u8::from(self.one_in(8));
        self.tools += u8::from(self.one_in(4));
        self.context.environment.date = self.roll(2).to_string();
        self.task = format!("task {}", self.journal.len());
        let name = format!("tool{}", self.tools);
        let tool = ToolSpec { name, description: String::new(), parameters: 0.into(), grammar: None };
        Opening {
            task: if self.one_in(8) {
                Task::Compact
            } else {
                Task::Message(vec![Part::Text(self.task.clone())])
            },
            prefix: Prefix { model: format!("m{}", self.model), tools: vec![tool], ..Prefix::default() },
            refresh: self.one_in(4),
            tool_update: self.one_in(2).then(|| Item::from(Body::Other).with_opaque("p", "{}")),
            context: self.context.clone(),
        }
    }

    /// Plays one turn. Returns false if the process died in it.
    fn turn(&mut self, thread: &mut Thread) -> bool {
        let settings = Settings {
            capacity: Capacity { window: WINDOW, compact_at: None, tool_output: 10_000 },
            limits: Limits { steps: Some(30), repeats: Some(10), ..Limits::default() },
            prices: None,
            max_retries: 2,
            reviewed: self.one_in(3),
            only_reads: Box::new(|call| call.name == "read"),
        };
        let opening = self.opening();
        let (mut turn, mut effects) = Turn::begin(thread, settings, opening);
        (self.running, self.waiting, self.asking, self.cancelled) = Default::default();
        let mut review = None;
        loop {
            let (mut input, mut announced) = (None, true);
            for effect in effects {
                if self.one_in(120) {
                    // The event that goes with a new prefix may be what the crash prevented.
                    self.last_sent = self.last_sent.take().filter(|_| announced && !self.is_recovering);
                    return false;
                }
                match effect {
                    Effect::Record { record, .. } => {
                        announced &= !matches!(
                            record,
                            Record::Prefix(_) | Record::Compaction { .. } | Record::Omitted { .. }
                        );
                        self.is_recovering &= !matches!(record, Record::Omitted { .. });
                        self.journal.push(serde_json::to_string(&record).unwrap());
                    }
                    Effect::Emit(Event::CacheBroken { .. }) => self.last_sent = None,
                    Effect::Sample { shown, .. } => input = Some(self.sample(turn.request(), shown)),
                    Effect::CompactAtEndpoint { .. } => input = Some(self.endpoint(turn.request())),
                    Effect::Run { index, call, .. } => self.start(index, call),
                    Effect::Review { .. } => {
                        let result = ToolResult { is_error: self.one_in(2), ..ToolResult::text("not yet") };
                        review = Some(Input::Ran { index: 0, result: Box::new(result) });
                    }
                    Effect::Ask { .. } => {
                        assert!(!std::mem::replace(&mut self.asking, true), "two questions at once")
                    }
                    Effect::Tell { index, .. } => {
                        assert!(
                            self.journal.last().unwrap().contains("granted"),
                            "told before it was recorded"
                        );
                        self.waiting.remove(self.waiting.iter().position(|other| *other == index).unwrap());
                    }
                    Effect::Cancel => (self.asking, self.waiting, self.cancelled) = (false, Vec::new(), true),
                    Effect::Finish(_) => {
                        assert!(self.running.is_empty(), "a call outlived its turn");
                        return true;
                    }
                    Effect::Emit(_) | Effect::Warn(_) | Effect::Ended { .. } => {}
                }
            }
            if self.one_in(20) {
                assert!(turn.step(Input::Steer(vec![Part::Text("also this".into())])).is_empty());
            }
            effects = turn.step(if self.one_in(30) {
                Input::Stop { ending: Ending::Interrupted, partial: "x".repeat(self.roll(2).into()) }
            } else {
                input.or_else(|| review.take()).unwrap_or_else(|| self.finish_a_call())
            });
        }
    }

    fn sample(&mut self, request: Request<'_>, shown: bool) -> Input {
        assert_paired(request.items);
        if shown {
            assert!(request.items.iter().any(|item| item.text() == self.task), "the task is out of view");
            let sent = (
                request.model.into(),
                request.instructions.into(),
                request.tools.to_vec(),
                request.items.to_vec(),
            );
            if let Some(last) = &self.last_sent {
                assert_eq!(
                    (&last.0, &last.1, &last.2),
                    (&sent.0, &sent.1, &sent.2),
                    "the prefix changed unannounced"
                );
                assert!(sent.3.starts_with(&last.3), "the history changed unannounced");
            }
            self.last_sent = Some(sent);
        }
        let input_tokens = request.items.iter().map(|item| item_tokens(item)).sum();
        Input::Replied(match self.roll(40) {
            _ if input_tokens > WINDOW => Err(ModelError::overflow("too long", Some(WINDOW))),
            0 | 1 => Ok(Reply { items: vec![Item::message(Role::Assistant, "done")], ..Reply::default() }),
            2..=5 => Err(ModelError::retry("busy", None)),
            6 => Err(ModelError::overflow("too long", None)),
            7 => Err(ModelError::fatal("no")),
            10..=12 => {
                self.is_recovering = true;
                let suspect = [Suspect::Unknown, Suspect::Payloads, Suspect::Text][usize::from(self.roll(3))];
                Err(ModelError::new(ErrorClass::Refused(suspect), "refused"))
            }
            kind => {
                let items = (0..=self.roll(5)).map(|_| self.item()).collect();
                let stop = match kind {
                    8 => StopReason::Length,
                    9 => StopReason::Other("content_filter".into()),
                    13 => StopReason::Paused,
                    14 => StopReason::WindowFull,
                    15 => StopReason::Invalid("odd".into()),
                    _ => StopReason::Done,
                };
                let usage = (!self.one_in(4)).then_some(Usage { input_tokens, ..Usage::default() });
                Ok(Reply { items, usage, stop })
            }
        })
    }

    fn item(&mut self) -> Item {
        let body = match self.roll(8) {
            6 => Body::Reasoning { text: "hm".into() },
            7 => Item::message(Role::Assistant, "so ".repeat(self.roll(200).into())).body,
            kind => {
                self.calls_made += 1;
                // Servers do repeat ids, so the arguments are what tells calls apart here.
                let id = if self.one_in(6) { "same".into() } else { format!("c{}", self.calls_made) };
                let (name, arguments) =
                    (if kind < 3 { "read" } else { "write" }, self.calls_made.to_string());
                self.runs_left.insert(arguments.clone(), 1);
                Body::ToolCall(ToolCall { id, name: name.into(), arguments, form: CallKind::Function })
            }
        };
        Item::from(body).with_opaque("p", "{}")
    }

    fn endpoint(&mut self, request: Request<'_>) -> Input {
        assert_paired(request.items);
        let items = vec![Item::from(Body::Other).with_opaque("p", "{}")];
        match self.roll(4) {
            1 => Input::Replied(Ok(Reply { items, ..Reply::default() })),
            2 => Input::Replied(Err(ModelError::retry("busy", None))),
            _ => Input::NoEndpoint,
        }
    }

    fn start(&mut self, index: usize, call: ToolCall) {
        let left = self.runs_left.get_mut(&call.arguments).unwrap();
        *left = left.checked_sub(1).unwrap_or_else(|| panic!("{call:?} ran twice"));
        self.running.push((index, call));
        let only_reads = self.running.iter().all(|(_, call)| call.name == "read");
        assert!(self.running.len() == 1 || only_reads, "a write overlaps another call");
    }

    fn finish_a_call(&mut self) -> Input {
        let free: Vec<usize> =
            (0..self.running.len()).filter(|at| !self.waiting.contains(&self.running[*at].0)).collect();
        if self.asking && (free.is_empty() || self.one_in(2)) {
            self.asking = false;
            return Input::Decided(if self.one_in(2) { Answer::Thread } else { Answer::No("no".into()) });
        }
        assert!(!free.is_empty(), "the loop waits for nothing");
        let pick = free[usize::from(self.roll(free.len() as u8))];
        if !self.cancelled && self.one_in(8) {
            let index = self.running[pick].0;
            self.waiting.push(index);
            let permissions = vec![Permission {
                access: ambit_protocol::AccessKind::Run,
                target: "x".into(),
                reason: String::new(),
            }];
            return Input::Asked {
                index,
                question: Box::new(Question { permissions, ..Question::default() }),
            };
        }
        let (index, call) = self.running.remove(pick);
        let result =
            ToolResult::text(format!("{}:{}", call.arguments, "y".repeat(usize::from(self.roll(255)) * 12)));
        Input::Ran { index, result: Box::new(result) }
    }
}

/// Every call has one output, its own; outputs come in call order, straight after their reply.
fn assert_paired(items: &[Arc<Item>]) {
    let (mut open, mut answering) = (VecDeque::<&ToolCall>::new(), false);
    for item in items {
        if let Some(output) = item.as_output() {
            let call = open.pop_front().unwrap_or_else(|| panic!("{output:?} has no call"));
            assert_eq!(call.id, output.call_id);
            let (text, own) = (item.text(), format!("{}:", call.arguments));
            // Compaction may cut an output within its first few bytes.
            let is_cut_short = text.split_once('…').is_some_and(|(head, _)| own.starts_with(head));
            let is_omitted = call.arguments == "{}" || text.contains("is left out");
            assert!(
                output.is_error || text.starts_with(&own) || is_cut_short || is_omitted,
                "{call:?} got {text}"
            );
            assert!(!text.contains("damaged"), "a sound journal needed mending");
            answering = !open.is_empty();
        } else {
            let from_model = matches!(item.role(), None | Some(Role::Assistant));
            assert!(open.is_empty() || (from_model && !answering), "{item:?} parts a call from its output");
            assert!(item.as_call().is_none_or(|call| open.iter().all(|other| other.id != call.id)));
            open.extend(item.as_call());
        }
    }
    assert!(open.is_empty(), "{open:?} have no output");
}

/// Plays turns until the dice run out, and returns the journal.
fn play(dice: Vec<u8>) -> Vec<Record> {
    let mut world = World { dice: dice.into(), ..World::default() };
    let mut thread = Thread::default();
    loop {
        let is_last = world.dice.is_empty();
        let survived = world.turn(&mut thread);
        if survived {
            let rebuilt = world.rebuild();
            assert_eq!(
                rebuilt.request().items,
                thread.request().items,
                "the journal alone rebuilds the thread"
            );
            assert_eq!(rebuilt.approvals(), thread.approvals());
            assert_eq!(rebuilt.window().tokens(), thread.window().tokens());
        }
        if !survived || world.one_in(2) {
            thread = world.rebuild();
        }
        if is_last {
            break;
        }
    }
    let records: Vec<Record> = world.records().collect();
    let entries: Vec<_> = records.iter().flat_map(Record::entries).collect();
    assert!(entries.is_sorted_by(|a, b| a.id < b.id), "item numbers only rise");
    assert_paired(&entries.iter().map(|entry| Arc::clone(&entry.item)).collect::<Vec<_>>());
    records
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn one_output_per_call_and_a_stable_prefix(dice in prop::collection::vec(any::<u8>(), 0..1500)) {
        play(dice);
    }
}

/// Without this, a change to the dice could leave the property above testing little.
#[test]
fn the_dice_reach_every_path() {
    let mut state = 1_u32;
    let die = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    let journal = serde_json::to_string(&play((0..8_000).map(die).collect())).unwrap();
    for path in [
        r#""method":"endpoint""#,
        r#""method":"summary""#,
        r#""method":"cut""#,
        r#""granted":true"#,
        r#""granted":false"#,
        r#""how":"interrupted""#,
        r#""how":"failed""#,
        r#""type":"tools""#,
        r#""type":"omitted""#,
        "was discarded",
        "outcome is unknown",
        "was not run, because",
        "also this",
    ] {
        assert!(journal.contains(path), "no turn reached {path}");
    }
}
