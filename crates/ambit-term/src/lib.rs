//! What a person sees. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - It only consumes events; nothing here steers a turn.
//! - Text from models, tools and files reaches a terminal only through [`harmless`].
//! - A closed pipe is never a panic.

mod json;
mod progress;
mod text;

pub use json::JsonLines;
pub use progress::Progress;
pub use text::{count, harmless, usage_line};
