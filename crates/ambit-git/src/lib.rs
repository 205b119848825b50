//! Reading git's own files without running git, which would run what they name. Internal to ambit.
//!
//! Invariants:
//! - Pure: the caller reads the bytes.
//! - There is one parser of git's config, and it is tested against git. `gix-config` would add 24 packages to the
//!   code that the sandbox rests on.
//! - A command may have written any of the input. Time is linear in it, and none of it causes a panic.
#![forbid(unsafe_code)]

pub mod config;
pub mod history;
mod index;
mod skip;
mod stat;
mod tree;

pub use index::{Index, blob_ids, content_id, hex, number, path_id};
pub use skip::{with_cached_sizes, with_skip_bits};
pub use stat::{Tracked, TrackedFile};
pub use tree::{TREE, TreeEntry};
