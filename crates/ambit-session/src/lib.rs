//! Runs ambit's coding agent inside another program. Start with [`Session::builder`]; `examples/embed.rs` is a
//! whole program.
//!
//! Invariants:
//! - Every session is under the machine's ceilings and managed settings, and uses only as much of a repository's
//!   `.ambit` folder as the user has trusted. No option turns these off.
//! - Without an approver, whatever the policy does not allow is refused.
//! - Nothing is printed. Progress and warnings reach the caller's [`Frontend`] as [`Event`]s.
//! - Sessions in one process share no policy, sandbox, proxy setting or secret.
//!
//! The items at the top level are the embedding API. The modules serve ambit's own subcommands, and may change in
//! any release.
#![forbid(unsafe_code)]

pub mod authority;
mod builder;
mod cleaner;
#[doc(hidden)]
pub mod commands;
mod detect;
mod discards;
mod error;
mod git_status;
#[doc(hidden)]
pub mod import;
mod latest;
pub mod paths;
mod place;
mod session;
mod stack;
mod start;
mod state_file;
#[doc(hidden)]
pub mod status;
pub mod threads;
pub mod undo;
pub mod worktrees;

use std::ffi::OsString;

pub use ambit_agent::{Control, Controls, Frontend, Limits, Opening, Start, Task, Thread};
pub use ambit_config::{Config, Overrides, SandboxMode};
pub use ambit_mcp::Status as McpStatus;
pub use ambit_protocol::{
    Activity, ActivityItem, Answer, CallContext, Denial, Ending, Event, Part, Question, ToolCall, ToolResult,
    ToolSpec, Toolbox,
};
pub use ambit_sandbox::Tier;
pub use ambit_telemetry::Exporter;
pub use ambit_transport::Model;
pub use builder::Builder;
pub use error::{Error, Result};
pub use session::{Session, TurnOutcome};
pub use stack::runtime;
pub use start::Prepared;

/// Must be the first call in `main`. A sandbox starts its own processes by running the current program again, and
/// in those processes this function does not return.
pub fn init() {
    init_with(ambit_tools::helper);
}

/// Like [`init`], for a program that runs functions of its own inside sandboxes. `helper` must pass the arguments
/// that it does not recognize on to [`ambit_tools::helper`], or the file tools will fail.
pub fn init_with(helper: fn(&[OsString]) -> i32) {
    ambit_sandbox::init(helper);
    cleaner::take_over();
}
