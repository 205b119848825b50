//! Lists of patterns with exceptions, and where each came from.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A place in a policy file. Shown as `FILE:LINE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    /// The file's name, as a person would look for it.
    pub file: Arc<str>,
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1, in characters. It is 0 for the deny that hides the file of a secret.
    pub column: u32,
}

impl Source {
    /// Whether this is the source of the deny that hides a secret's file, which cannot be lifted. That deny is
    /// implied by a line but not written in it, so its column is 0.
    pub fn hides_secret(&self) -> bool {
        self.column == 0
    }

    /// Whether this is the source of the deny that protects a policy's own file. No real entry can start in column
    /// 1.
    pub fn protects_policy(&self) -> bool {
        (self.line, self.column) == (1, 1)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A value and the place that states it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sourced<T> {
    /// What the policy says.
    pub value: T,
    /// Where it says so.
    pub source: Source,
}

impl<T> Sourced<T> {
    /// Another value from the same place.
    pub(crate) fn with<U>(&self, value: U) -> Sourced<U> {
        Sourced { value, source: self.source.clone() }
    }
}

/// Replaces each entry with any number of values, which keep its source.
pub(crate) fn expand<'a, P, I: IntoIterator>(
    entries: &'a [Sourced<P>],
    values: impl Fn(&'a Sourced<P>) -> I,
) -> Vec<Sourced<I::Item>> {
    entries.iter().flat_map(|entry| values(entry).into_iter().map(|value| entry.with(value))).collect()
}

/// Patterns that share their exceptions. The clause covers what `include` covers, except what `except` covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Clause<P> {
    /// The patterns.
    pub include: Vec<Sourced<P>>,
    /// The `!patterns` that apply to them.
    pub except: Vec<Sourced<P>>,
}

impl<P> Clause<P> {
    /// Replaces each pattern with any number of others, which keep its source.
    #[doc(hidden)]
    pub fn map<'a, I: IntoIterator>(&'a self, values: impl Fn(&'a P) -> I) -> Clause<I::Item> {
        let map = |entries| expand(entries, |entry| values(&entry.value));
        Clause { include: map(&self.include), except: map(&self.except) }
    }
}

/// The union of some clauses.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct List<P> {
    /// The clauses, whose order has no meaning.
    pub clauses: Vec<Clause<P>>,
}

impl<P> Default for List<P> {
    fn default() -> Self {
        Self { clauses: Vec::new() }
    }
}

impl<P> List<P> {
    /// The entry that puts something in this list, given a test of whether a pattern covers it.
    pub fn find(&self, covers: impl Fn(&P) -> bool) -> Option<&Sourced<P>> {
        self.clauses.iter().find_map(|clause| {
            let entry = clause.include.iter().find(|entry| covers(&entry.value))?;
            (!clause.except.iter().any(|exception| covers(&exception.value))).then_some(entry)
        })
    }

    /// Whether it has no pattern.
    pub fn is_empty(&self) -> bool {
        self.entries().next().is_none()
    }

    /// Every pattern but the exceptions.
    pub fn entries(&self) -> impl Iterator<Item = &Sourced<P>> {
        self.clauses.iter().flat_map(|clause| &clause.include)
    }

    /// Adds a pattern to which no exception applies.
    pub fn push(&mut self, value: P, source: Source) {
        self.clauses.push(Clause { include: vec![Sourced { value, source }], except: Vec::new() });
    }
}
