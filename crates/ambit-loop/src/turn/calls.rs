//! Schedules the calls of one reply, relays their approval questions, and records their outputs in order.

use std::collections::VecDeque;

use ambit_compact::first_error;
use ambit_protocol::{
    Answer, BYTES_PER_TOKEN, Body, Denial, Fact, Origin, Part, Question, Record, Terms, ToolCall, ToolOutput,
    ToolResult, clip, one_line, text_of,
};

use super::Phase;
use crate::{Effect, Input, SCRIPT_CALL, Turn};

/// About 1 MB.
const SCRIPT_OUTPUT_TOKENS: usize = 250_000;

/// The most calls that run at one time.
const MAX_OVERLAP: usize = 8;
/// The most uncut output that is kept beside one thread's journal.
const MAX_SPILLED_BYTES: u64 = 1 << 30;
/// The allowance, on top of a tool's budget, for its heading and truncation note.
const HEADING_BYTES: usize = 400;
/// The most refusals and warnings that one output repeats to the model.
const MAX_REMARKS: usize = 5;

const NOT_RUN: &str = "This call was not run, because the turn was stopped first.";
const CUT: &str =
    "This call was not run, because the limit on output tokens cut it off. Make it in smaller pieces.";
const STOPPED: &str = "The turn was stopped while this call ran.";

/// The calls that have no output on record yet.
pub(super) struct Calls {
    slots: VecDeque<(ToolCall, State)>,
    /// The index in the reply of the first slot.
    first: usize,
    max_output_tokens: usize,
    /// The first has been shown to the user, and the others are queued.
    questions: VecDeque<Open>,
    /// The call that the running script is making.
    of_script: Option<(ToolCall, State)>,
    /// The refusals and warnings of the script's calls, which the model gets whatever the script emits.
    remarks: Vec<Part>,
}

/// A question that has no answer yet.
struct Open {
    index: usize,
    call_id: String,
    question: Box<Question>,
}

enum State {
    Waiting,
    Running,
    Done(Box<ToolResult>),
}

impl Calls {
    fn running(&mut self, index: usize) -> Option<&mut (ToolCall, State)> {
        if index == SCRIPT_CALL {
            return self.of_script.as_mut();
        }
        self.slots
            .get_mut(index.checked_sub(self.first)?)
            .filter(|(_, state)| matches!(state, State::Running))
    }

    fn next_question(&self) -> Option<Effect> {
        let Open { call_id, question, .. } = self.questions.front()?;
        Some(Effect::Ask { call_id: call_id.clone(), question: question.clone() })
    }
}

impl Turn<'_> {
    /// Starts the calls of the latest reply. One that `is_last_cut` may look whole and still lack arguments.
    pub(super) fn begin_calls(&mut self, is_last_cut: bool) {
        let calls = self.thread.window.unanswered();
        let max_output_tokens = self.settings.capacity.output_tokens(calls.len());
        let mut slots: VecDeque<_> = calls.iter().map(|call| (call.clone(), State::Waiting)).collect();
        if let Some((_, state)) = slots.back_mut().filter(|_| is_last_cut) {
            *state = State::Done(Box::new(ToolResult::error(CUT)));
        }
        let (questions, of_script, remarks) = Default::default();
        self.advance(Calls { slots, first: 0, max_output_tokens, questions, of_script, remarks });
    }

    pub(super) fn continue_calls(&mut self, mut calls: Calls, input: Input) {
        match input {
            Input::Called(call) if self.ending.is_none() && calls.of_script.is_none() => {
                let call = ToolCall { id: format!("script_{}", self.thread.next_id()), ..call };
                self.record_message(Origin::Script, Body::ToolCall(call.clone()).into());
                calls.of_script = Some((call.clone(), State::Running));
                self.effects.push(Effect::Run {
                    index: SCRIPT_CALL,
                    call,
                    // The result goes to the script and not to the model, so the model's budget would only lose data.
                    max_output_tokens: SCRIPT_OUTPUT_TOKENS,
                });
            }
            Input::Ran { index: SCRIPT_CALL, result } => self.script_call_ended(&mut calls, *result),
            Input::Ran { index, mut result } => {
                // A script ends before its call only if the driver has given up on both.
                self.script_call_ended(&mut calls, ToolResult::error(STOPPED));
                result.content.append(&mut calls.remarks);
                if let Some((_, state)) = calls.running(index) {
                    if self.ending.is_some() {
                        result.content.push(Part::Text(STOPPED.into()));
                    }
                    *state = State::Done(result);
                }
            }
            Input::Asked { index, question } if self.ending.is_none() => {
                if let Some(call_id) = calls.running(index).map(|(call, _)| call.id.clone()) {
                    calls.questions.push_back(Open { index, call_id, question });
                    if calls.questions.len() == 1 {
                        self.effects.extend(calls.next_question());
                    }
                }
            }
            Input::Decided(answer) => self.decided(&mut calls, answer),
            Input::Stop { ending, .. } if self.ending.is_none() => {
                self.ending = Some(ending);
                calls.questions.clear();
                self.effects.push(Effect::Cancel);
            }
            _ => {}
        }
        self.advance(calls);
    }

    fn script_call_ended(&mut self, calls: &mut Calls, result: ToolResult) {
        let Some((call, _)) = calls.of_script.take() else { return };
        self.repetition.note(&call, &result);
        calls.remarks.extend(result.facts.iter().filter_map(remark).map(Part::Text));
        calls.remarks.dedup();
        calls.remarks.truncate(MAX_REMARKS);
        self.record_output(Origin::Script, call, result, calls.max_output_tokens);
    }

    fn decided(&mut self, calls: &mut Calls, answer: Answer) {
        let Some(Open { index, call_id, question }) = calls.questions.pop_front() else { return };
        let answer = question.admit(answer);
        for permission in question.permissions {
            let terms = Some(Box::new(Terms { subject: question.subject.clone(), answer: answer.clone() }));
            let (call_id, granted) = (call_id.clone(), answer.is_yes());
            self.record(Record::Approval { call_id, permission, granted, terms });
        }
        self.effects.push(Effect::Tell { index, answer });
        self.effects.extend(calls.next_question());
    }

    /// Records the outputs that are next in line, then starts whatever may start.
    fn advance(&mut self, mut calls: Calls) {
        let stopping = self.ending.is_some();
        while let Some((call, state)) = calls.slots.pop_front() {
            let result = match state {
                State::Done(result) => {
                    self.repetition.note(&call, &result);
                    *result
                }
                State::Waiting if stopping => ToolResult::error(NOT_RUN),
                state => {
                    calls.slots.push_front((call, state));
                    break;
                }
            };
            self.record_output(Origin::Tool, call, result, calls.max_output_tokens);
            calls.first += 1;
        }
        if calls.slots.is_empty() {
            return self.calls_ended();
        }
        for (at, (call, state)) in calls.slots.iter_mut().enumerate().take(MAX_OVERLAP) {
            let reads = (self.settings.only_reads)(call);
            if matches!(state, State::Waiting) && !stopping && (reads || at == 0) {
                *state = State::Running;
                let (index, max_output_tokens) = (calls.first + at, calls.max_output_tokens);
                self.effects.push(Effect::Run { index, call: call.clone(), max_output_tokens });
            }
            if !reads {
                break;
            }
        }
        self.phase = Phase::Calls(calls);
    }

    /// Fits a result to its budget, adds what the model should know about it, and records it.
    pub(super) fn record_output(
        &mut self,
        origin: Origin,
        call: ToolCall,
        result: ToolResult,
        max_tokens: usize,
    ) {
        let ToolResult { mut content, is_error, mut full, mut facts, activity, .. } = result;
        for fact in &facts {
            if let Fact::Delegated { steps, usage, .. } = fact {
                self.steps += steps;
                self.spent += *usage;
            }
        }
        let mut text = text_of(&content).into_owned();
        facts.extend(first_error(&facts, full.as_ref().unwrap_or(&text)));
        let max_bytes = max_tokens.saturating_mul(BYTES_PER_TOKEN);
        if text.len() > max_bytes.saturating_add(HEADING_BYTES) {
            full = full.or_else(|| Some(clip(&text, ToolResult::MAX_FULL_BYTES).into_owned()));
            text = clip(&text, max_bytes).into_owned();
        }
        let error = is_error.then(|| text.clone());
        if let Some(whole) = &full {
            let is_kept = self.thread.spilled_bytes < MAX_SPILLED_BYTES;
            text += &note_of_cut(whole, is_kept.then(|| self.thread.next_id()));
            full = full.filter(|_| is_kept);
        }
        for remark in facts.iter().filter_map(remark).take(MAX_REMARKS) {
            text.extend(["\n", &remark]);
        }
        content.retain(|part| matches!(part, Part::Image { .. }));
        if !text.is_empty() || content.is_empty() {
            content.insert(0, Part::Text(text));
        }
        let output = ToolOutput { call_id: call.id.clone(), form: call.form, content, is_error };
        let entry = self.entry(origin, Body::ToolOutput(output).into());
        let full_bytes = full.as_ref().map(|full| full.len() as u64);
        self.record_with(Record::Output { entry, facts: facts.clone(), full_bytes }, full);
        self.effects.push(Effect::Ended { call, activity, facts, error });
    }
}

/// Tells the model where the rest of a cut output is. `item` is its number, if it is kept.
fn note_of_cut(full: &str, item: Option<u64>) -> String {
    match item {
        None => "\n[Cut. The thread's store of full output is used up, so `recall` has only this.]".into(),
        Some(item) if lacks_its_middle(full) => {
            let most = ToolResult::MAX_FULL_BYTES >> 20;
            format!(
                "\n[Cut. It was over {most} MiB, so `recall` has only its head and tail, as item {item}.]"
            )
        }
        Some(item) => format!("\n[Cut. `recall` has the full output as item {item}.]"),
    }
}

/// Whether even the full output was truncated. Binary output can shrink to a third of the cap, hence the low bound.
fn lacks_its_middle(full: &str) -> bool {
    full.len() > ToolResult::MAX_FULL_BYTES / 4 && full.contains(" tokens truncated…")
}

/// A note for the model about a fact that the tool's own output does not explain.
fn remark(fact: &Fact) -> Option<String> {
    match fact {
        Fact::Denied(denial @ Denial { remedy, .. }) => {
            let remedy = remedy.iter().map(|remedy| format!(" The user can allow it with: {remedy}"));
            Some(one_line(&format!("[sandbox] {denial}.{}", remedy.collect::<String>()), 600))
        }
        Fact::Warning { message } => Some(format!("[sandbox] {}", one_line(message, 600))),
        _ => None,
    }
}
