//! The built-in tools. Internal to ambit.
//!
//! Invariants:
//! - Whatever a tool reads, writes or runs for a model, it does in a sandbox. File tools send a request to
//!   a [`helper`] there, so the kernel confines them just as it does a shell.
//! - Every call returns a result. A mistake in a call is an error that says what to correct.
//! - No output, however long, takes more than a fixed amount of memory, and no command can make a call wait
//!   for longer than the call asked.
#![forbid(unsafe_code)]

mod approvals;
mod arguments;
mod by_user;
mod capture;
mod change;
mod command;
mod exchange;
mod exec;
mod facts;
mod files;
mod helper;
mod invocation;
mod markers;
mod patch;
mod permission;
mod plan;
mod rule_check;
mod script;
mod specs;
mod tools;
mod used;

pub use approvals::{Approvals, Draft, Drafter, diff_of};
pub use arguments::arguments_of;
pub use by_user::UserCommand;
pub use change::patch_of;
pub use facts::facts_of;
pub use helper::helper;
pub use patch::recover_patches;
pub use permission::{widening_of, widenings};
pub use rule_check::ruled;
pub use script::scripts;
pub use used::{observed, provenance};
