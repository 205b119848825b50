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

mod aliases;
mod amend;
mod anchor;
mod call;
mod cell;
mod chores;
mod doors;
mod environment;
mod error;
mod explain;
mod git_secrets;
mod hidden_files;
mod hidden_values;
mod history;
mod host;
mod http_rules;
mod links;
mod loader;
mod notices;
mod originals;
mod report;
mod rules;
mod run;
mod scratch;
mod secrets;
mod seed;
mod services;
mod setting;
mod ticket;
mod tier;
mod unconfined;
mod widening;
mod withheld;

#[cfg(target_os = "linux")]
use ambit_sandbox_linux as backend;
#[cfg(target_os = "macos")]
use ambit_sandbox_macos as backend;

pub use backend::{Exit, resize_terminal};
pub use call::{Call, Child, Program, Stdio};
pub use error::Error;
pub use host::Host;
pub use report::{Denial, DeniedAccess, Report};
pub use run::{Options, Run};
pub use tier::Tier;

#[doc(hidden)]
pub use self::{
    anchor::with_real_paths,
    backend::terminal_size,
    hidden_files::{as_found, with_secret_files},
    history::HistorySearch,
    host::real,
    loader::read_policy,
    ticket::Ticket,
    unconfined::{Guard, Unguarded},
    widening::{Prospect, Widening},
};

/// Must be the first thing that `main` does. `helper` is what a [`Program::Helper`] runs.
pub fn init(helper: fn(&[std::ffi::OsString]) -> i32) {
    rules::stub::take_over();
    backend::init(chores::with_helper(helper));
}

/// Begins to set a sandbox up in the background, so that the next [`Run::start`] takes less time.
///
/// `tier` is what [`Options::tier`] will be.
#[doc(hidden)]
pub fn warm_up(tier: Option<Tier>) {
    let tier = tier.or_else(|| std::env::var("AMBIT_TIER").ok()?.parse().ok()).unwrap_or(Tier::ALL[0]);
    #[cfg(target_os = "linux")]
    backend::warm_up(tier.backend());
    #[cfg(not(target_os = "linux"))]
    let _ = tier;
}
