//! What the loop is told, and what it asks for.

use std::time::Duration;

use ambit_protocol::{
    Activity, Answer, Ending, Event, Fact, ModelError, Part, Question, Record, Reply, ToolCall, ToolResult,
};

/// Something that happened outside the loop. An input that nothing is waiting for is ignored.
#[derive(Debug)]
pub enum Input {
    /// The answer to [`Effect::Sample`] or [`Effect::CompactAtEndpoint`].
    Replied(Result<Reply, ModelError>),
    /// The answer to [`Effect::CompactAtEndpoint`] from a provider that has no such endpoint.
    NoEndpoint,
    /// The answer to [`Effect::Run`] or [`Effect::Review`].
    Ran {
        /// As given in the effect.
        index: usize,
        /// What came of it.
        result: Box<ToolResult>,
    },
    /// A running call has a question, and waits for [`Effect::Tell`] or [`Effect::Cancel`].
    Asked {
        /// The call's place in the reply.
        index: usize,
        /// The question.
        question: Box<Question>,
    },
    /// The answer to [`Effect::Ask`].
    Decided(Answer),
    /// The user adds words, which the model sees at its next step.
    Steer(Vec<Part>),
    /// The turn must end. Any request in flight has been dropped.
    Stop {
        /// Why.
        ending: Ending,
        /// The text that had arrived of the dropped reply.
        partial: String,
    },
}

/// Something that the driver must do. Effects are carried out in order, and none after a failed record.
#[derive(Debug)]
pub enum Effect {
    /// Append to the journal.
    Record {
        /// The record.
        record: Record,
        /// Uncut output to keep beside it.
        full: Option<String>,
    },
    /// Tell the front end.
    Emit(Event),
    /// Tell the front end of something that is no failure.
    Warn(String),
    /// Wait, then send [`Turn::request`](crate::Turn::request) to the model.
    Sample {
        /// How long to wait first.
        after: Duration,
        /// Whether the reply is meant for the user. A summary is not.
        shown: bool,
    },
    /// Wait, then send the same request to the provider's compaction endpoint.
    CompactAtEndpoint {
        /// How long to wait first.
        after: Duration,
    },
    /// Start a call. Several may be running at once.
    Run {
        /// Its place in the reply.
        index: usize,
        /// The call.
        call: ToolCall,
        /// The most text that its result may hold.
        max_output_tokens: usize,
    },
    /// Have the model's answer reviewed. A result that is an error sends the model back to work.
    Review {
        /// The model's last message.
        answer: String,
        /// An earlier answer of this turn was objected to.
        again: bool,
    },
    /// Put a question to the user. There is one question at a time.
    Ask {
        /// The id of the call that waits.
        call_id: String,
        /// The question.
        question: Box<Question>,
    },
    /// Hand the answer to the call that waits for it.
    Tell {
        /// The call's place in the reply.
        index: usize,
        /// The answer.
        answer: Answer,
    },
    /// Stop the running calls, and drop any open question. Each call must still be answered.
    Cancel,
    /// Tell the front end that a call's output is on record.
    Ended {
        /// The call.
        call: ToolCall,
        /// What to show of it.
        activity: Option<Activity>,
        /// What it did.
        facts: Vec<Fact>,
        /// What the model was told, if the call failed.
        error: Option<String>,
    },
    /// The turn is over. This is its last effect.
    Finish(Ending),
}
