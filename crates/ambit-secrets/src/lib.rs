//! Telling secrets from other text. Internal to ambit.
//!
//! Invariants:
//! - Pure: nothing is read or run.
//! - Time is linear in the input, and no input causes a panic.

mod placeholder;
mod shapes;

pub use placeholder::{is_distinctive, is_placeholder};
pub use shapes::{find_secrets, url_credentials};
