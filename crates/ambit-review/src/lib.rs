//! Writes, tests and replays policies, and describes stored threads. Internal to ambit: no stability is promised.
//!
//! This is the logic of `policy init`, `learn`, `test` and `tighten`, and of `audit`, `replay`, `doctor`, `context` and
//! `log show`.
//! It parses no flags and does not use the terminal: reports are returned, or go to a writer that the caller gives.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

pub mod audit;
pub mod context;
pub mod doctor;
mod grants;
pub mod history;
pub mod init;
pub mod learn;
mod policy_file;
pub mod replay;
pub mod repository;
pub mod revision;
pub mod subject;
pub mod test;
pub mod tighten;
pub mod transcript;
