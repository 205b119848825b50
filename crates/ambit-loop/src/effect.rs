//! The loop's inputs and effects.

use std::time::Duration;

use ambit_protocol::{
    Activity, Answer, Ending, Event, Fact, ModelError, Part, Question, Record, Reply, ToolCall, ToolResult,
};

/// The index of the call that a running script is making. There is one such call at a time.
pub const SCRIPT_CALL: usize = usize::MAX;

/// Something that happened outside the loop. An input that nothing is waiting for is ignored.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Input {
    /// The answer to [`Effect::Sample`] or [`Effect::CompactAtEndpoint`].
    Replied(Result<Reply, ModelError>),
    /// The answer to [`Effect::CompactAtEndpoint`] from a provider that has no such endpoint.
    NoEndpoint,
    /// The answer to [`Effect::Run`] or [`Effect::Review`]. Here and elsewhere, `index` is a call's place in its reply.
    Ran { index: usize, result: Box<ToolResult> },
    /// A running call has a question, and waits for [`Effect::Tell`] or [`Effect::Cancel`].
    Asked { index: usize, question: Box<Question> },
    /// A running script makes a call, which the loop gives an id and runs as [`SCRIPT_CALL`].
    Called(ToolCall),
    /// The answer to [`Effect::Ask`].
    Decided(Answer),
    /// The user has added a message, which the model sees at its next step.
    Steer(Vec<Part>),
    /// The turn must end. Any request in flight has been dropped, and `partial` is the text that it had sent.
    Stop { ending: Ending, partial: String },
}

/// Something that the driver must do. Effects are carried out in order, and none runs after a record fails to be
/// written.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Effect {
    /// Append to the journal. `full` is the uncut output to store beside the record.
    Record {
        record: Record,
        full: Option<String>,
    },
    Emit(Event),
    Warn(String),
    /// Wait, then send [`Turn::request`](crate::Turn::request) to the model. The reply is `shown` unless it is a summary.
    Sample {
        after: Duration,
        shown: bool,
    },
    /// Wait, then send the same request to the provider's compaction endpoint.
    CompactAtEndpoint {
        after: Duration,
    },
    /// Start a call. Several may be running at once.
    Run {
        index: usize,
        call: ToolCall,
        max_output_tokens: usize,
    },
    /// Have the model's answer reviewed. A result that is an error sends the model back to work. `again` is set
    /// if that has already happened in this turn.
    Review {
        answer: String,
        again: bool,
    },
    /// Put a question to the user. There is one question at a time.
    Ask {
        call_id: String,
        question: Box<Question>,
    },
    /// Hand the answer to the call that waits for it.
    Tell {
        index: usize,
        answer: Answer,
    },
    /// Stop the running calls, and drop any open question. Each call must still be answered.
    Cancel,
    /// Tell the front end that a call's output has been recorded. `error` is the output of a call that failed.
    Ended {
        call: ToolCall,
        activity: Option<Activity>,
        facts: Vec<Fact>,
        error: Option<String>,
    },
    /// The turn is over. This is its last effect.
    Finish(Ending),
}
