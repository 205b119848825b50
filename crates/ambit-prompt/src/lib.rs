//! From history to request. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - Pure: no I/O, clock or async runtime. The same inputs give the same bytes.
//! - A [`Window`] only grows, except through [`Window::replace`], [`Window::set_prefix`] and [`Window::omit`].
//! - In a window, every output follows its call, and nothing else comes between a reply and its outputs.
#![forbid(unsafe_code)]

mod code_mode;
mod context;
mod instructions;
mod offer;
mod tokens;
mod view;
mod window;

pub use context::{
    AgentsFile, Context, Environment, GitStatus, Patterns, PolicyStatement, Skill, folder_instructions,
};
pub use instructions::instructions;
pub use offer::offer;
pub use tokens::{item_tokens, text_tokens, tools_tokens};
pub use window::Window;
