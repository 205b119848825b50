//! Logs the errors that a caller discards on purpose, so that `AMBIT_LOG=debug` shows them. Internal to ambit.
#![forbid(unsafe_code)]

mod forward;

use std::fmt::Display;
use std::panic::Location;

pub use forward::forward_to;

/// Takes the place of `let _ =` and `.ok()` wherever the error could help someone who is debugging.
pub trait OrLog<T> {
    /// The value, or `None` after logging "cannot `action`" with the error and the caller's file and line.
    fn or_log(self, action: &str) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    #[track_caller]
    fn or_log(self, action: &str) -> Option<T> {
        let caller = Location::caller();
        self.map_err(|error| log(action, &error, caller)).ok()
    }
}

/// This is not generic, so the binary has one copy of it however many callers there are.
fn log(action: &str, error: &dyn Display, caller: &Location<'_>) {
    tracing::debug!("cannot {action}: {error} ({}:{})", caller.file(), caller.line());
}
