//! The Linux back end of `ambit-sandbox`. Internal: use that crate instead.
//!
//! One sandbox is this tree of processes:
//!
//! ```text
//! caller           holds a `Sandbox`; may have threads
//! └─ monitor        unconfined; watches files, supervises system calls, cleans up after the caller
//!    └─ init       confines itself once and for all, then forks reapers
//!       └─ reaper  adopts the orphans of one command and reports how it ended
//!          └─ command
//! ```
//!
//! Invariants:
//! - The monitor is a fresh copy of the program with an empty environment, so that no key of the caller
//!   is in any memory that a command inherits.
//! - Everything from init down has the same rights. A command that subverts them gains nothing.
//! - Whatever the monitor does to a path that a command can influence, it does with links refused.
//! - A step of confinement that fails ends the sandbox.

#![cfg(target_os = "linux")]

mod client;
mod shared_flags;

mod inside;
mod jobs;
mod limits;
mod messages;
mod monitor;
mod notices;
mod own_program;
mod process;
mod protected;
mod respawn;
mod scanner;
mod shared_tmp;
mod sockets;
mod supervisor;
mod sys;
mod tree;

pub use ambit_sandbox_common::Helper;
pub use ambit_sandbox_common::channel::Channel;
pub use ambit_sandbox_common::sys::{resize_terminal, terminal_size};
pub use ambit_sandbox_common::types::{
    Command, EXTRA_FD, Endpoint, Exit, Limit, Notice, Services, SpawnError, Spec, Stdio,
};
use ambit_sandbox_common::{channel, error};
pub use client::{Loopback, Sandbox};
pub use error::{Error, ErrorKind};
pub use inside::ruleset::landlock_abi;
pub use jobs::Job;
pub use messages::Tier;
pub use own_program::OwnProgram;
pub use process::{Family, Process};
pub use respawn::{init, warm_up};
pub use sockets::is_listened_on;
