//! From history to request. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - Pure: no I/O, clock or async runtime. The same inputs give the same bytes.
//! - A [`Window`] only grows, except through [`Window::replace`] and [`Window::set_prefix`].
//! - In a window, every output follows its call, and nothing else comes between a reply and its outputs.
#![forbid(unsafe_code)]

mod context;
mod instructions;
mod tokens;
mod window;

pub use context::{AgentsFile, Context, Environment, Patterns, PolicyStatement, Skill, folder_instructions};
pub use instructions::instructions;
pub use tokens::{item_tokens, text_tokens, tools_tokens};
pub use window::Window;
