//! All the patterns of one sort, as one nondeterministic automaton with shared prefixes.

use std::collections::{BTreeSet, HashMap};

use ambit_policy::{Glob, Segment};

use super::{Node, Sequence, Shape};

/// A set of states, sorted.
pub type States = Vec<usize>;

#[derive(Default)]
pub struct Trie {
    roots: HashMap<Option<&'static str>, usize>,
    states: Vec<TrieState>,
}

#[derive(Default)]
struct TrieState {
    literals: HashMap<String, usize>,
    /// Indexed by their longest literal piece, which every name that they match must contain.
    globs: HashMap<Vec<u8>, Vec<(Glob, usize)>>,
    piece_lengths: BTreeSet<usize>,
    /// Where a `**` leads.
    any: Option<usize>,
    /// Whether a `**` led here, so that any name can be skipped.
    loops: bool,
    /// The pattern that ends here.
    atom: Option<Node>,
}

impl Trie {
    /// The place for the atom of `shape`. Equal shapes share it.
    pub fn slot(&mut self, shape: &Shape) -> &mut Option<Node> {
        let unused = self.states.len();
        let mut at = *self.roots.entry(shape.root).or_insert(unused);
        self.grow(at, false);
        for step in &shape.steps {
            let unused = self.states.len();
            at = self.states[at].edge(step, unused);
            self.grow(at, *step == Segment::Any);
        }
        &mut self.states[at].atom
    }

    fn grow(&mut self, state: usize, loops: bool) {
        if state == self.states.len() {
            self.states.push(TrieState { loops, ..TrieState::default() });
        }
    }

    /// `states` and the start of the patterns that begin at `root`.
    pub fn enter(&self, mut states: States, root: Option<&'static str>) -> States {
        states.extend(self.roots.get(&root));
        self.close(states)
    }

    /// The states after one more name, and the work that it took to find them.
    pub fn step(&self, states: &States, name: &str) -> (States, usize) {
        let (mut next, mut work) = (Vec::new(), 0);
        for &at in states {
            let state = &self.states[at];
            next.extend(state.loops.then_some(at));
            next.extend(state.literals.get(name));
            for &length in state.piece_lengths.range(..=name.len()) {
                let starts = 0..=if length == 0 { 0 } else { name.len() - length };
                let filed =
                    starts.filter_map(|start| state.globs.get(&name.as_bytes()[start..start + length]));
                for (glob, to) in filed.flatten() {
                    next.extend(glob.matches(name.as_bytes()).then_some(to));
                    work += 1;
                }
                work += name.len();
            }
            work += 2;
        }
        (self.close(next), work)
    }

    pub fn ending<'a>(&'a self, states: &'a States) -> impl Iterator<Item = Node> + 'a {
        states.iter().filter_map(|&at| self.states[at].atom)
    }

    pub fn matching(&self, sequence: &Sequence) -> Vec<Node> {
        let mut states = self.enter(Vec::new(), None);
        let mut atoms: Vec<Node> = self.ending(&states).collect();
        for (index, name) in sequence.names.iter().enumerate() {
            states = self.step(&states, name).0;
            for (variable, _) in sequence.marks.iter().filter(|(_, length)| *length == index + 1) {
                states = self.enter(states, Some(variable));
            }
            atoms.extend(self.ending(&states));
        }
        atoms
    }

    /// Adds the states behind each `**`, which may match nothing.
    fn close(&self, mut states: States) -> States {
        states.extend(Vec::from_iter(states.iter().filter_map(|&at| self.states[at].any)));
        states.sort_unstable();
        states.dedup();
        states
    }
}

impl TrieState {
    /// Where `step` leads; to `unused` if it is new.
    fn edge(&mut self, step: &Segment, unused: usize) -> usize {
        let Segment::Name(glob) = step else { return *self.any.get_or_insert(unused) };
        if let Some(name) = glob.as_literal() {
            return *self.literals.entry(name.to_owned()).or_insert(unused);
        }
        let piece = glob.pieces().iter().max_by_key(|piece| piece.len()).map_or("", String::as_str);
        self.piece_lengths.insert(piece.len());
        let filed = self.globs.entry(piece.into()).or_default();
        filed.iter().find(|(known, _)| known == glob).map(|(_, to)| *to).unwrap_or_else(|| {
            filed.push((glob.clone(), unused));
            unused
        })
    }
}
