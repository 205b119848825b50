//! What the back ends of `ambit-sandbox` share. Internal: use that crate instead.
//!
//! Invariants:
//! - It builds on Linux and on macOS, and confines nothing itself.
//! - Each back end offers the same `Sandbox` and `Process` over these types, so its caller has no cases.

pub mod channel;
pub mod error;
pub mod git_dirs;
pub mod held;
mod os_text;
pub mod periods;
pub mod secret_files;
pub mod signals;
pub mod sys;
pub mod types;
pub mod usage;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Code of the calling program that runs inside a sandbox, given arguments and returning an exit code.
pub type Helper = fn(&[std::ffi::OsString]) -> i32;

/// Locks a mutex, even if a thread panicked while it held it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
