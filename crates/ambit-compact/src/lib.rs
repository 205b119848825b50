//! When to compact, and what to keep. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - Pure: no I/O, clock or async runtime.
//! - The standing context, the current task, the plan and the ledger survive by construction, whatever a
//!   summary says or leaves out.
//! - A call is never separated from its output.
//! - Whatever is shortened or left out says that `recall` has the rest.
#![forbid(unsafe_code)]

mod budget;
mod ledger;
mod select;

pub use budget::{Budget, Capacity, TooSmall};
pub use ledger::{Ledger, first_error};
pub use select::{Summary, can_shorten, select, summary_request};
