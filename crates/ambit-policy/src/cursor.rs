//! Evaluates file access one path component at a time, so that a walk can skip folders in which the answer cannot
//! change.

use std::path::Path;
use std::sync::Arc;

use crate::path::names;
use crate::{Grant, PathPattern, Segment};

/// What a grant allows at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// No access.
    None,
    /// Reading and listing.
    Read,
    /// Reading and writing.
    Write,
}

/// What a clause does to the level of the paths that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LevelChange {
    /// Raises it to this, in one layer: the policy or one of its ceilings.
    Raise(Level, usize),
    /// Lowers it to at most this.
    Cap(Level),
}

#[derive(Debug)]
struct PatternRow {
    pattern: PathPattern,
    clause: usize,
    exception: bool,
    /// Whether it applies only to files that are known to hold a secret.
    for_secrets: bool,
}

#[derive(Debug, Default)]
struct Table {
    rows: Vec<PatternRow>,
    clauses: Vec<LevelChange>,
    layers: usize,
}

/// Whether a clause matches a path. A pattern covers everything beneath its match, so descending never lowers this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum MatchState {
    Unmatched,
    Covered,
    Excepted,
}

/// A [`Grant`] at one path. It agrees with [`Grant::check`].
#[derive(Clone, Debug)]
pub struct Cursor {
    table: Arc<Table>,
    clauses: Vec<MatchState>,
    /// The partly matched patterns, each as its row and the number of segments matched so far.
    live: Vec<(usize, usize)>,
}

impl Cursor {
    pub(crate) fn new(grant: &Grant) -> Self {
        let mut table = Table::default();
        for (layer, Grant { fs, .. }) in grant.layers().enumerate() {
            table.layers += 1;
            for (list, effect) in [
                (&fs.read, LevelChange::Raise(Level::Read, layer)),
                (&fs.write, LevelChange::Raise(Level::Write, layer)),
                (&fs.deny, LevelChange::Cap(Level::None)),
                (&fs.deny_write, LevelChange::Cap(Level::Read)),
            ] {
                for own in &list.clauses {
                    let clause = table.clauses.len();
                    table.clauses.push(effect);
                    for (entries, exception) in [(&own.include, false), (&own.except, true)] {
                        for pattern in entries.iter().map(|entry| entry.value.clone()) {
                            let for_secrets = pattern.is_for_secrets();
                            table.rows.push(PatternRow { pattern, clause, exception, for_secrets });
                        }
                    }
                }
            }
        }
        let clauses = vec![MatchState::Unmatched; table.clauses.len()];
        let mut root = Self { table: Arc::new(table), clauses, live: Vec::new() };
        (0..root.table.rows.len()).for_each(|row| root.reach(row, 0));
        root
    }

    /// The cursor at the entry `name` of this folder.
    pub fn child(&self, name: &[u8]) -> Self {
        let live = Vec::with_capacity(self.live.len());
        let mut child = Self { table: self.table.clone(), clauses: self.clauses.clone(), live };
        for &(row, step) in &self.live {
            match self.segment(row, step) {
                Segment::Any => child.reach(row, step),
                Segment::Name(glob) if glob.matches(name) => child.reach(row, step + 1),
                Segment::Name(_) => {}
            }
        }
        child.live.sort_unstable();
        child.live.dedup();
        child
    }

    /// The cursor at `path`, relative to this one.
    pub fn descend(&self, path: &Path) -> Self {
        names(path).fold(self.clone(), |cursor, name| cursor.child(name))
    }

    /// What is allowed here, once denies and ceilings have been applied.
    pub fn level(&self) -> Level {
        self.granted().min(self.cap())
    }

    /// Whether any pattern matches the entry `name`. If none does, the entry has this folder's level.
    pub fn notices(&self, name: &[u8]) -> bool {
        self.live.iter().any(|&(row, step)| match self.segment(row, step) {
            // The wildcard of `$SECRETS` matches every name, and changes the level of none.
            Segment::Name(glob) => {
                glob.matches(name) && (!self.table.rows[row].for_secrets || glob.as_literal().is_some())
            }
            Segment::Any => false,
        })
    }

    /// The only entries at or beneath which the level can differ from this one; `None` if any can.
    pub fn names_that_matter(&self) -> Option<Vec<&str>> {
        let (granted, cap) = (self.granted(), self.cap());
        let matters = |&&(row, _): &&(usize, usize)| {
            let PatternRow { clause, exception, .. } = self.table.rows[row];
            match (self.table.clauses[clause], self.clauses[clause], exception) {
                (LevelChange::Raise(to, layer), MatchState::Unmatched, false) => {
                    to.min(cap) > self.granted_in(layer)
                }
                (LevelChange::Raise(..), MatchState::Covered, true) => granted.min(cap) > Level::None,
                (LevelChange::Cap(to), MatchState::Unmatched, false) => to < granted.min(cap),
                (LevelChange::Cap(to), MatchState::Covered, true) => {
                    to < granted || self.may_be_granted_more()
                }
                _ => false,
            }
        };
        let steps = self.live.iter().filter(matters).map(|&(row, step)| self.segment(row, step));
        let mut names: Vec<&str> = steps.map(Segment::as_literal).collect::<Option<_>>()?;
        names.sort_unstable();
        names.dedup();
        Some(names)
    }

    /// Whether a deny names this entry as an intermediate folder, as `**/.git/config` names `.git`.
    ///
    /// A symlink or a file in its place could redirect a program to settings that no deny covers.
    pub fn leads_to_denied(&self) -> bool {
        self.live.iter().any(|&(row, step)| {
            let PatternRow { clause, exception, .. } = self.table.rows[row];
            matches!(self.table.clauses[clause], LevelChange::Cap(_))
                && !exception
                && !self.table.rows[row].for_secrets
                && self.clauses[clause] != MatchState::Excepted
                && *self.segment(row, step) != Segment::Any
                && step.checked_sub(1).is_some_and(|last| self.segment(row, last).as_literal().is_some())
        })
    }

    fn segment(&self, row: usize, step: usize) -> &Segment {
        &self.table.rows[row].pattern.segments()[step]
    }

    /// Notes that the first `step` segments of a row match this path.
    fn reach(&mut self, row: usize, step: usize) {
        let PatternRow { pattern, clause, exception, .. } = &self.table.rows[row];
        match pattern.segments().get(step) {
            Some(Segment::Name(_)) => self.live.push((row, step)),
            Some(Segment::Any) => {
                self.live.push((row, step));
                self.reach(row, step + 1);
            }
            None => {
                let state = if *exception { MatchState::Excepted } else { MatchState::Covered };
                self.clauses[*clause] = self.clauses[*clause].max(state);
            }
        }
    }

    fn effects(&self) -> impl Iterator<Item = LevelChange> {
        let clauses = self.table.clauses.iter().zip(&self.clauses);
        clauses.filter(|(_, state)| **state == MatchState::Covered).map(|(effect, _)| *effect)
    }

    fn granted_in(&self, layer: usize) -> Level {
        let raised = |effect| match effect {
            LevelChange::Raise(to, own) if own == layer => to,
            _ => Level::None,
        };
        self.effects().map(raised).max().unwrap_or(Level::None)
    }

    fn granted(&self) -> Level {
        (0..self.table.layers).map(|layer| self.granted_in(layer)).min().unwrap_or(Level::None)
    }

    fn may_be_granted_more(&self) -> bool {
        self.live.iter().any(|&(row, _)| {
            let PatternRow { clause, exception, .. } = self.table.rows[row];
            !exception && matches!(self.table.clauses[clause], LevelChange::Raise(..))
        })
    }

    fn cap(&self) -> Level {
        let cap = |effect| if let LevelChange::Cap(to) = effect { to } else { Level::Write };
        self.effects().map(cap).min().unwrap_or(Level::Write)
    }
}
