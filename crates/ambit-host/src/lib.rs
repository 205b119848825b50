//! Looks at the machine: its folders, repositories, registries and symlinks. Internal: use `ambit-sandbox`.
//!
//! Invariants:
//! - It changes no file and starts no sandbox.
//! - Every program that ambit runs unconfined gets its `Command` from [`Guard`].
#![forbid(unsafe_code)]

pub mod activity;
mod detect;
mod downloads;
mod error;
mod found_secrets;
mod git;
mod guard;
mod host;
mod links;
mod loader;
mod places;
mod private;
mod projects;
mod real_paths;
mod registry;
mod worktree;

pub use downloads::{CACHES, Cache, Fill, Manifest, Manifests, Part, files_beneath, gathered, locked_crates};
pub use error::Error;
pub use guard::{Guard, Unguarded, record_sandbox};
pub use host::Host;
pub use links::{Links, Resolved, real, resolve};
pub use loader::{read_policy, read_start};
pub use projects::Projects;
pub use real_paths::{add_real_paths, with_real_paths};
