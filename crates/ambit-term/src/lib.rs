//! What a person sees and types. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - It consumes events, and passes on what a person asks for. It decides nothing about a turn.
//! - Text from models, tools and files reaches a terminal only through [`harmless`] or a [`Line`].
//! - A key that was typed before a question appeared never answers it.
//! - A closed pipe is never a panic, and the terminal is restored however the process ends.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod chat;
mod input;
mod interactive;
mod json;
mod progress;
mod render;
mod text;
pub mod user_input;

use chat::command::Command;
use chat::inbox::{ScreenSender, channel};
use chat::link::{Backend, Message, Request, Update};
use chat::status::Status;
use chat::{Mode, run};
use input::complete::{is_image, mentions};
use input::menu::{Menu, Reply};
pub use interactive::{ChatEnd, Conversation, Wanted, converse};
pub use json::JsonLines;
pub use progress::{Progress, download_bar};
use render::diff::unified;
use render::line::Line;
use render::style;
use text::{count, harmless, usage_line};
