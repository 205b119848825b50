//! What a reviewer asks of a policy: what changed, what is risky, and why an access is decided as it is.
//! Internal to ambit.
//!
//! Invariants:
//! - Pure: policies go in, reports come out. No path that a policy names needs to exist.
//! - A comparison is exact, or it fails with [`GaveUp`]. It never answers from a sample.
//! - Every change in what a policy allows has a witness: a call and an access on which the two policies really differ.
//! - Text from a policy stays text in every format.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod diff;
mod encode;
mod explain;
mod lint;
mod logic;
mod propose;
pub mod report;
mod right;
mod risk;
mod runnable;
mod safeguards;
mod show;
mod witness;

pub use diff::{Cause, Change, Effect, Setting, diff, exceeds, widenings};
pub use explain::{Explanation, check, explain};
pub use lint::{
    Concern, Context, Finding, LINTS, PROVIDER_TOOL, is_well_known_secret, lint, lint_in, looks_secret,
};
pub use logic::GaveUp;
pub use propose::{Proposal, add_rule, is_shared_folder, leading_words, quote};
pub use right::Right;
pub use risk::Risk;
pub use runnable::runs_no_program;
pub use safeguards::{lost_tests, stretched_waivers};
pub use show::show;
pub use witness::{Call, Target, command_line};
