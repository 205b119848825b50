//! An exact solver for questions about patterns. It knows nothing of policies.
//!
//! A *point* is a call and a target, each a sequence of names. An *atom* is a pattern over one of them,
//! and a [`Circuit`] joins atoms by union, intersection and difference. The [`Solver`] looks for a point
//! at which given nodes hold or fail: it takes the most general point that fits what it has assumed
//! ([`search`]), sees which atoms would have to change, and tries each in turn.
//!
//! One automaton for a whole policy can take exponential space. Here only the few patterns that must match steer
//! the search, and all the others are tracked together in one [`trie`].
//!
//! This is written by hand because an exact diff needs the structure of each pattern, which glob and regex crates
//! hide.

mod circuit;
mod search;
mod solver;
mod trie;

use ambit_policy::Segment;

pub use circuit::{Circuit, NEVER, Node};
pub use search::Style;
pub use solver::{Point, Solver};

/// Stands for text that no pattern mentions. Policies cannot hold it, so only a wildcard matches it.
pub const FRESH: &str = "\u{1}";

/// The halves of a point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Call,
    Target,
}

/// A pattern. It matches every sequence that starts with a match of its steps.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The variable at whose value the steps begin, if not at the start.
    pub root: Option<&'static str>,
    /// No two `**` are next to each other, and none is last.
    pub steps: Vec<Segment>,
}

impl Shape {
    pub fn new(steps: impl Into<Vec<Segment>>) -> Self {
        Self { root: None, steps: steps.into() }
    }
}

/// A sequence of names, and the variables whose values are prefixes of it. All others lie elsewhere.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    pub names: Vec<String>,
    /// Each variable with the length of its value, shortest first.
    pub marks: Vec<(&'static str, usize)>,
}

/// The question needed more work than is allowed, so it has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "gave up: these patterns overlap in too many ways to be compared exactly\n  \
     help: use fewer wildcards in each pattern, or fewer `!` exceptions"
)]
pub struct GaveUp;

pub type Result<T, E = GaveUp> = std::result::Result<T, E>;

/// The remaining work, in units of roughly ten nanoseconds.
#[derive(Debug)]
struct Fuel(usize);

impl Fuel {
    fn spend(&mut self, work: usize) -> Result<(), GaveUp> {
        self.0 = self.0.checked_sub(work).ok_or(GaveUp)?;
        Ok(())
    }
}
