//! The agent loop: inputs in, effects out. Internal to ambit: no stability is promised.
//!
//! A [`Turn`] samples the model, has the calls run, records their outputs and samples again, until the
//! model answers without a call. Start reading in `turn/mod.rs`.
//!
//! Invariants:
//! - Pure: no I/O, clock or async runtime. Waiting, running and asking are [`Effect`]s.
//! - A [`Thread`] changes only by applying a record, so the journal alone rebuilds it.
//! - Every call gets exactly one output, in call order, and is started once.
//! - A call receives the answer to its question only after that answer is in the journal.
//! - Each request extends the one before, unless a `cache.broken` event says why not.
//! - A turn completes only on a message that the model itself ended.
//! - A record comes before the effects that report it or depend on it.
#![forbid(unsafe_code)]

mod answer;
mod effect;
mod guard;
mod loss;
mod repetition;
mod thread;
mod turn;

pub use answer::LatestMessage;
pub use effect::{Effect, Input, SCRIPT_CALL};
pub use guard::{Limits, Prices, Settings};
pub use thread::Thread;
pub use turn::{Opening, Task, Turn};
