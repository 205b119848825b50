//! What a person sees and types. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - It consumes events, and passes on what a person asks for. It decides nothing about a turn.
//! - Text from models, tools and files reaches a terminal only through [`harmless`] or a [`Line`].
//! - A key that was typed before a question appeared never answers it.
//! - A closed pipe is never a panic, and the terminal is restored however the process ends.

mod chat;
mod input;
mod json;
mod progress;
mod render;
mod text;

pub use chat::command::Command;
pub use chat::inbox::{Inbox, Sender, channel};
pub use chat::link::{Backend, Message, Request, Update};
pub use chat::status::Status;
pub use chat::{Mode, run};
pub use input::complete::{is_image, mentions};
pub use input::menu::{Menu, Reply};
pub use json::JsonLines;
pub use progress::Progress;
pub use render::diff::unified;
pub use render::line::Line;
pub use render::style;
pub use text::{count, harmless, usage_line};
