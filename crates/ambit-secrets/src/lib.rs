//! Telling secrets from other text. Internal to ambit.
//!
//! Invariants:
//! - Pure: nothing is read or run.
//! - Time is linear in the input, and no input causes a panic.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod files;
mod placeholder;
mod redaction;
mod shapes;

pub use files::{
    Kind, MASK, Masked, has_secret_name, is_dotenv_text, is_example_name, is_shared_dotenv_name, mask, values,
};
pub use placeholder::{is_distinctive, is_placeholder, may_be_password};
pub use redaction::{KEY_MARKER, MARKER, Secrets, Stream};
pub use shapes::{find_secrets, url_credentials};
