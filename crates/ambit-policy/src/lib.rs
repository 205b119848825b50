//! Sandbox policies: what a call may read, write, reach and see.
//!
//! This crate does no I/O and knows nothing of models. A [`Grant`] is the one evaluator: the sandbox
//! enforces its answers, and every report about a policy quotes them.

mod cursor;
mod glob;
mod grant;
mod host;
mod list;
mod path;
mod variables;

pub use cursor::{Cursor, Level};
pub use glob::Glob;
pub use grant::{Access, Answer, Env, Fs, Grant, Limits, Net};
pub use host::HostPattern;
pub use list::{Clause, List, Source, Sourced};
pub use path::{PathPattern, Segment};
pub use variables::Variables;
