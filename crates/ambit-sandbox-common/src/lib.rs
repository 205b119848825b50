//! What the back ends of `ambit-sandbox` share. Internal: use that crate instead.
//!
//! Invariants:
//! - It builds on Linux and on macOS, and confines nothing itself.
//! - Each back end offers the same `Sandbox` and `Process` over these types, so its caller has no cases.

#![allow(unsafe_code)]

pub mod channel;
pub mod error;
mod os_text;
pub mod sys;
pub mod terms;

/// Code of the calling program that runs inside a sandbox, given arguments and returning an exit code.
pub type Helper = fn(&[std::ffi::OsString]) -> i32;
