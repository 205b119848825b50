//! Runs commands confined by the kernel to what a policy grants.
//!
//! A [`Run`] binds a policy to a [`Host`] and starts [`Call`]s under it. Calls with the base grant share
//! one sandbox, and with it `$TMP`, loopback and whatever they leave running. A call with another grant
//! gets a sandbox of its own, which ends with it. If the kernel cannot enforce a clause, nothing runs.
//!
//! Two limits are not the kernel's to enforce. [`Child::wait`] keeps `limits.timeout`; whoever waits in another
//! way must keep it, as whoever reads a call's streams must keep `limits.output`. See [`Child::limits`].
//!
//! The program starts itself again to set a sandbox up, so [`init`] must come first in `main`.
//!
//! Items that this documentation hides are internal to ambit, and may change in any release.
//!
//! ```no_run
#![doc = include_str!("../examples/confine.rs")]
//! ```
#![forbid(unsafe_code)]

// A module imports only from the groups below its own, and from its own group without a cycle.
mod helper_tasks;
mod run;

mod rules;
mod sandbox;

mod caches;
mod call;
mod diagnose;

mod git;
mod net;
mod secrets;

mod backend;
mod context;
mod error;
mod host;
mod program;
mod remedy;
mod report;
mod tier;
mod usage;
mod widening;

pub use ambit_host::{Guard, Unguarded, read_policy, real, with_real_paths};
#[doc(hidden)]
pub use ambit_sandbox_common::held;
#[doc(hidden)]
pub use ambit_sandbox_common::signals::is_ignored;
#[doc(hidden)]
pub use ambit_sandbox_common::sys::folder_id;
#[doc(hidden)]
pub use ambit_sandbox_common::usage::Paths;
pub use backend::{Exit, resize_terminal, terminal_size};
pub use call::Call;
pub use error::Error;
pub use helper_tasks::init;
pub use host::Host;
pub use net::ConnectApprover;
pub use program::{Program, Stdio};
pub use report::{Denial, DeniedAccess, Report};
pub use run::{Child, Options, Prospect, Run};
#[doc(hidden)]
pub use run::{HistorySearch, Job};
pub use secrets::{as_found, with_secret_files};
pub use tier::{Tier, warm_up};
#[doc(hidden)]
pub use usage::{Signature, Usage};
pub use widening::Widening;
