//! The driver, which carries out the loop's effects. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - It decides nothing about a turn. The loop does; this crate waits, sends, runs and writes.
//! - Nothing is reported or run until its record is in the journal. If a record cannot be written, the
//!   turn stops there.
//! - It needs only a current-thread runtime. Tools block, and run on threads of their own.
//! - What it reads for the model from the workspace, it reads only if the policy lets the model.
#![forbid(unsafe_code)]

mod agent;
mod agents_md;
mod arguments;
mod custom_commands;
mod driver;
mod event_mapper;
mod exposure;
mod extensions;
mod folders;
mod front_matter;
mod frontend;
mod imports;
mod prose;
mod reached;
mod recall;
mod redaction;
mod runner;
mod setup;
mod skills;
mod statement;
mod tools;

pub use agent::{Agent, Start};
pub use ambit_loop::{Limits, Opening, Task, Thread};
pub use custom_commands::CustomCommand;
pub use event_mapper::warn;
pub use extensions::{Approver, Reviewer, SharedTurnInfo, TurnExtensions, TurnInfo};
pub use folders::Folders;
pub use frontend::{Control, Controls, Frontend, describe};
pub use prose::decode_text;
pub use redaction::stored_grant;
pub use setup::{Setup, capacity, prices};
pub use skills::OwnSkills;
pub use statement::patterns;

/// Why a turn could not begin, or could not be recorded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The journal could not be read or written.
    #[error(transparent)]
    Journal(#[from] ambit_journal::Error),
    /// A record could not be written in mid-turn.
    #[error(
        "{cause}; the turn was stopped there. Once that is put right, go on with `ambit exec resume {id} PROMPT`"
    )]
    Unrecorded {
        /// The thread.
        id: String,
        /// Why.
        cause: Box<Error>,
    },
    /// The machine's settings ask for decisions to be exported, and they cannot be.
    #[error(transparent)]
    Export(#[from] ambit_telemetry::Error),
    /// A setting cannot be used.
    #[error(transparent)]
    Config(#[from] ambit_config::ConfigError),
    /// The agent was used again after a turn that could not be recorded, or whose future was dropped.
    #[error("the thread has got ahead of its journal; resume it")]
    Stale,
    /// The window cannot hold the fixed prefix and the task.
    #[error(transparent)]
    TooSmall(#[from] ambit_compact::TooSmall),
    /// A limit on cost cannot be kept without prices.
    #[error(
        "--max-cost needs the model's prices; set `input` and `output` under [prices.{0:?}] in config.toml"
    )]
    NoPrices(String),
    /// The message has an image that the model would not see.
    #[error(
        "{0} cannot see images; choose another model, or set `images = true` under [models.{0:?}] in config.toml"
    )]
    NoImages(String),
}
