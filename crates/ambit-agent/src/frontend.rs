//! The two-way link between a turn and whoever is watching it.

use std::time::Duration;

use ambit_protocol::{Answer, Delta, Ending, Event, Guard, Part, Question, Record, ToolCall};
use tokio::sync::mpsc::UnboundedReceiver;

/// Shows what an agent does. It holds no logic of the loop, and should not block.
pub trait Frontend {
    /// Receives an event. Whatever it reports is already in the journal.
    fn event(&mut self, event: &Event);

    /// Receives more of a streamed reply. An `error` event discards everything since the last completed item.
    fn delta(&mut self, _delta: Delta<'_>) {}

    /// A failed request is sent again after this long. It is called every second, and with zero when the wait is over.
    fn countdown(&mut self, _left: Duration) {}

    /// A running command has written this. Pieces are dropped when they come faster than they are taken.
    fn output(&mut self, _text: &str) {}

    /// The sub-task of a running call has begun, made a call or ended. The first line is the start of its task.
    fn subtask(&mut self, _call_id: &str, line: &str) {
        self.output(line);
    }

    /// This is now in the journal. Its events, if it has any, follow.
    fn recorded(&mut self, _record: &Record) {}

    /// A call of any tool begins to run.
    fn call_started(&mut self, _call: &ToolCall) {}

    /// A call needs a permission. Returns the answer, or `None` to send it later as [`Control::Answer`].
    /// One question is open at a time, and the end of the turn withdraws it.
    fn ask(&mut self, _call_id: &str, _question: &Question) -> Option<Answer> {
        Some(Answer::No(String::new()))
    }

    /// Whether the user can no longer be reached, as when a pipe has closed. The turn then stops.
    fn is_closed(&self) -> bool {
        false
    }
}

/// A closure is a front end that takes events only.
impl<F: FnMut(&Event)> Frontend for F {
    fn event(&mut self, event: &Event) {
        self(event);
    }
}

/// What a user can do to a turn that is under way.
#[derive(Debug)]
pub enum Control {
    /// Stop it, keeping what has been done.
    Interrupt,
    /// Add words, for the model's next step.
    Steer(Vec<Part>),
    /// Answer the open question.
    Answer(Answer),
}

/// Where a turn gets its [`Control`]s.
pub type Controls = UnboundedReceiver<Control>;

/// How a turn ended, in words for the user.
pub fn describe(ending: &Ending) -> &str {
    match ending {
        Ending::Completed => "completed",
        Ending::Failed { message } => message,
        Ending::Interrupted => "interrupted",
        Ending::Guarded { guard: Guard::Steps } => "stopped at the limit on steps (--max-steps)",
        Ending::Guarded { guard: Guard::Tokens } => "stopped at the limit on tokens (--max-tokens)",
        Ending::Guarded { guard: Guard::Cost } => "stopped at the limit on cost (--max-cost)",
        Ending::Guarded { guard: Guard::Time } => "stopped at the limit on time (--max-time)",
        Ending::Guarded { guard: Guard::Repetition } => {
            "stopped in a loop: the model kept repeating calls with the same result (--max-repeats)"
        }
    }
}
