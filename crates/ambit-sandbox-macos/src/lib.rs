//! The macOS back end of `ambit-sandbox`. Internal: use that crate instead.
//!
//! Invariants:
//! - A [`Profile`] is a pure function of a grant, and is built and tested on every system.
//! - No path is ever part of a profile's text: each is a parameter, so no name can change its meaning.
//! - Where Seatbelt cannot say exactly what the grant says, the profile allows less.

mod filter;
mod profile;

pub use profile::{Profile, Surroundings};
