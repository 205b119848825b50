//! Finds the shortest sequence that some patterns match and others do not.
//!
//! This is a breadth-first walk of a product automaton. It need try only the most general names, those
//! with [`FRESH`] wherever the required patterns leave a choice: a pattern that matches such a name
//! matches every name that it stands for. A variable is given a value by marking a place in the
//! sequence, and only where a required pattern starts at it, since a mark can only add matches.

use std::collections::{BTreeSet, HashSet};

use ambit_policy::{Glob, SINGLE_PATH_VARIABLES, Segment};

use super::trie::{States, Trie};
use super::{FRESH, Fuel, GaveUp, Node, Sequence, Shape};

/// Which values variables may take. The first two are restrictions that give a more readable witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// No variable lies within another, or within a path that a pattern spells out.
    Apart,
    /// The home folder has a name that no pattern mentions.
    OwnHome,
    /// Anything but `/`, with the workspace neither at nor above the home folder.
    Legal,
}

pub struct NameSearch<'a> {
    pub trie: &'a Trie,
    pub required: Vec<&'a Shape>,
    /// The index in `required` of a pattern that must match the workspace itself.
    pub workspace_in: Option<usize>,
    pub is_refused: &'a dyn Fn(Node) -> bool,
    pub style: Style,
}

/// How far each required pattern has got; `None` until its variable is marked.
type Positions = Vec<Option<usize>>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct SearchState {
    progress: Positions,
    others: States,
    /// Whether the sequence so far may be the value of `$WORKSPACE`, and of `$HOME`.
    may_be_workspace: bool,
    may_be_home: bool,
    at_start: bool,
}

enum Move {
    Name(String),
    Mark(&'static str),
}

impl NameSearch<'_> {
    pub fn run(&self, budget: &mut Fuel) -> Result<Option<Sequence>, GaveUp> {
        let roots = self.required.iter().filter(|shape| shape.root.is_some() || !shape.steps.is_empty());
        if self.style == Style::Apart && roots.map(|shape| shape.root).collect::<HashSet<_>>().len() > 1 {
            return Ok(None);
        }
        let start = SearchState {
            progress: self.required.iter().map(|shape| shape.root.is_none().then_some(0)).collect(),
            others: self.trie.enter(Vec::new(), None),
            may_be_workspace: false,
            may_be_home: false,
            at_start: true,
        };
        let mut seen = HashSet::from([start.clone()]);
        let mut queue: Vec<(SearchState, Option<(usize, Move)>)> = vec![(start, None)];
        for at in 0.. {
            let Some((state, _)) = queue.get(at) else { break };
            // A pattern covers all beneath it, so nothing that follows can undo a match.
            if self.trie.ending(&state.others).any(self.is_refused) {
                continue;
            }
            if (0..self.required.len()).all(|index| self.is_done(state, index)) {
                return Ok(Some(retrace(&queue, at)));
            }
            for (next, step) in self.marks(state).into_iter().chain(self.names(state, budget)?) {
                budget.spend(60 + next.others.len())?;
                if seen.insert(next.clone()) {
                    queue.push((next, Some((at, step))));
                }
            }
        }
        Ok(None)
    }

    fn is_done(&self, state: &SearchState, index: usize) -> bool {
        state.progress[index] == Some(self.required[index].steps.len())
    }

    /// The moves that make the sequence so far the value of a variable.
    fn marks(&self, state: &SearchState) -> Vec<(SearchState, Move)> {
        let shapes = || self.required.iter().zip(&state.progress);
        let is_marked = |name| shapes().any(|(shape, at)| shape.root == Some(name) && at.is_some());
        let mut moves = Vec::new();
        for (index, (shape, at)) in shapes().enumerate() {
            let Some(variable) = shape.root.filter(|_| at.is_none() && !state.at_start) else { continue };
            let is_legal = match variable {
                "HOME" => state.may_be_home && !is_marked("WORKSPACE"),
                "WORKSPACE" => {
                    state.may_be_workspace && self.workspace_in.is_none_or(|at| self.is_done(state, at))
                }
                _ => true,
            };
            if !is_legal {
                continue;
            }
            let mut next = state.clone();
            let has_one_value = SINGLE_PATH_VARIABLES.contains(&variable);
            for (other, at) in next.progress.iter_mut().enumerate() {
                if other == index || (has_one_value && self.required[other].root == Some(variable)) {
                    *at = Some(0);
                }
            }
            next.others = self.trie.enter(next.others, Some(variable));
            next.may_be_workspace &= variable != "HOME";
            moves.push((next, Move::Mark(variable)));
        }
        moves
    }

    /// The moves that append one name.
    fn names(&self, state: &SearchState, budget: &mut Fuel) -> Result<Vec<(SearchState, Move)>, GaveUp> {
        let mut choices: Vec<(Positions, Vec<&Glob>)> = vec![(state.progress.clone(), Vec::new())];
        for (index, shape) in self.required.iter().enumerate() {
            let Some(at) = state.progress[index] else { continue };
            let (glob, taken, may_stay) = match &shape.steps[at..] {
                [Segment::Name(glob), ..] => (glob, 1, false),
                [Segment::Any, Segment::Name(glob), ..] => (glob, 2, true),
                _ => continue,
            };
            budget.spend(10 * choices.len())?;
            let staying = if may_stay { choices.clone() } else { Vec::new() };
            for (progress, globs) in &mut choices {
                progress[index] = Some(at + taken);
                globs.push(glob);
            }
            choices.extend(staying);
        }
        let mut moves = Vec::new();
        for (progress, globs) in choices {
            for name in general_names(&globs, budget)? {
                let (others, work) = self.trie.step(&state.others, &name);
                budget.spend(work)?;
                let may_be_home = self.style == Style::Legal || name == FRESH;
                let progress = progress.clone();
                let next =
                    SearchState { progress, others, may_be_workspace: true, may_be_home, at_start: false };
                moves.push((next, Move::Name(name)));
            }
        }
        Ok(moves)
    }
}

fn retrace(queue: &[(SearchState, Option<(usize, Move)>)], mut at: usize) -> Sequence {
    let mut moves = Vec::new();
    while let Some((from, step)) = &queue[at].1 {
        moves.push(step);
        at = *from;
    }
    let mut sequence = Sequence::default();
    for step in moves.into_iter().rev() {
        match step {
            Move::Name(name) => sequence.names.push(name.clone()),
            Move::Mark(variable) => sequence.marks.push((variable, sequence.names.len())),
        }
    }
    sequence
}

/// One name for each way to align `globs`, with [`FRESH`] wherever all of them are at a star.
fn general_names(globs: &[&Glob], budget: &mut Fuel) -> Result<BTreeSet<String>, GaveUp> {
    if let Some(name) = globs.iter().find_map(|glob| glob.as_literal()) {
        let fits = globs.iter().all(|glob| glob.matches(name.as_bytes()));
        return Ok(fits.then(|| name.to_owned()).into_iter().collect());
    }
    let spelled: Vec<String> = globs.iter().map(|glob| glob.pieces().join(FRESH)).collect();
    if globs.len() < 2 {
        return Ok(BTreeSet::from([spelled.first().map_or(FRESH, String::as_str).to_owned()]));
    }
    let mut names = BTreeSet::new();
    let mut seen = HashSet::new();
    let mut open = vec![(spelled.iter().map(String::as_str).collect::<Vec<_>>(), String::new())];
    while let Some((rests, mut name)) = open.pop() {
        budget.spend(30 + name.len())?;
        let is_at_star = |rest: &&str| rest.starts_with(FRESH);
        if rests.iter().all(is_at_star) {
            name.push_str(FRESH);
        } else if rests.iter().all(|rest| rest.is_empty()) {
            names.insert(name);
            continue;
        }
        if !seen.insert((rests.clone(), name.clone())) {
            continue;
        }
        // One glob's star ends here.
        for index in (0..rests.len()).filter(|index| is_at_star(&rests[*index])) {
            let mut rests = rests.clone();
            rests[index] = &rests[index][FRESH.len()..];
            open.push((rests, name.clone()));
        }
        // Or the stars consume the character that all the other globs need next.
        if let Some(wanted) = rests.iter().find(|rest| !is_at_star(rest)).and_then(|rest| rest.chars().next())
        {
            let after = rests
                .iter()
                .map(|rest| if is_at_star(rest) { Some(*rest) } else { rest.strip_prefix(wanted) });
            open.extend(after.collect::<Option<Vec<_>>>().map(|rests| (rests, format!("{name}{wanted}"))));
        }
    }
    Ok(names)
}

/// A quick test that no sequence matches both. `false` means that it could not tell.
pub fn clash(a: &Shape, b: &Shape) -> bool {
    let start_together = a.root == b.root && a.root.is_none_or(|root| SINGLE_PATH_VARIABLES.contains(&root));
    let mut fixed = a.steps.iter().zip(&b.steps).map_while(|steps| match steps {
        (Segment::Name(a), Segment::Name(b)) => Some((a, b)),
        _ => None,
    });
    start_together
        && fixed.any(|(a, b)| match (a.pieces(), b.pieces()) {
            ([name], _) => !b.matches(name.as_bytes()),
            (_, [name]) => !a.matches(name.as_bytes()),
            ([.., a], [.., b]) => !a.ends_with(b.as_str()) && !b.ends_with(a.as_str()),
            _ => false,
        })
}
