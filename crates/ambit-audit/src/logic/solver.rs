//! Finding a point at which given nodes hold or fail.

use super::circuit::{Holding, Operator};
use super::search::{NameSearch, Style, clash};
use super::{Circuit, Fuel, GaveUp, Node, Result, Sequence, Shape, Sort};

/// The work allowed for all queries to one solver, for any one query, and for simplifying a witness.
const TOTAL_WORK: usize = 1_000_000_000;
const QUESTION_WORK: usize = 30_000_000;
const SIMPLIFY_WORK: usize = 30_000;
const MAX_DEPTH: usize = 400;

/// Atoms of which one must change: the node of each, and its index among the atoms.
type Blamed = Vec<(Node, usize)>;

/// A call and a target, indexed by [`Sort`], and what holds there.
#[derive(Clone, Debug, Default)]
pub struct Point {
    sequences: [Sequence; 2],
    atoms: [Vec<Node>; 2],
    holding: Holding,
}

impl Point {
    pub fn sequence(&self, sort: Sort) -> &Sequence {
        &self.sequences[sort as usize]
    }

    pub fn holds(&self, node: Node) -> bool {
        self.holding.reason(node).is_some()
    }

    /// The patterns that match the target.
    pub fn target_atoms(&self) -> &[Node] {
        &self.atoms[Sort::Target as usize]
    }
}

pub struct Solver<'a> {
    circuit: &'a Circuit,
    /// If there are any, the workspace lies in one of them.
    workspaces: &'a [Shape],
    /// Nodes that must hold or fail.
    goals: Vec<(Node, bool)>,
    /// For each node, the value that it is assumed to have; `trail` has them in order.
    assumed: Vec<Option<bool>>,
    trail: Vec<Node>,
    /// The atoms that are assumed to hold.
    required: Vec<usize>,
    /// Whether a node is required both to hold and to fail.
    contradicted: bool,
    total: Fuel,
    style: Style,
}

impl<'a> Solver<'a> {
    pub fn new(circuit: &'a Circuit, workspaces: &'a [Shape]) -> Self {
        Self {
            circuit,
            workspaces,
            goals: Vec::new(),
            assumed: vec![None; circuit.operators.len()],
            trail: Vec::new(),
            required: Vec::new(),
            contradicted: false,
            total: Fuel(TOTAL_WORK),
            style: Style::Legal,
        }
    }

    /// Runs `ask` while each of `goals` must hold or fail.
    pub fn given<T>(&mut self, goals: &[(Node, bool)], ask: impl FnOnce(&mut Self) -> T) -> T {
        let before = (self.goals.len(), self.trail.len(), self.required.len(), self.contradicted);
        goals.iter().for_each(|&(node, value)| self.require(node, value));
        let answer = ask(self);
        self.goals.truncate(before.0);
        self.retract(before.1, before.2);
        self.contradicted = before.3;
        answer
    }

    /// A point that meets the goals with variables in this style, if there is one.
    pub fn solve(&mut self, style: Style) -> Result<Option<Point>> {
        self.solve_within(style, QUESTION_WORK)
    }

    /// A point that meets the goals for some legal values of the variables, simplified if that is cheap.
    pub fn find(&mut self) -> Result<Option<Point>> {
        let Some(point) = self.solve(Style::Legal)? else { return Ok(None) };
        if point.sequence(Sort::Target).marks.is_empty() || self.roots_agree(&point) {
            return Ok(Some(point));
        }
        let mut plainer = [Style::Apart, Style::OwnHome].into_iter();
        Ok(plainer.find_map(|style| self.solve_within(style, SIMPLIFY_WORK).ok().flatten()).or(Some(point)))
    }

    /// `point` with another name at `index`, if that meets the goals too.
    pub fn renamed(&self, point: &Point, sort: Sort, index: usize, name: String) -> Option<Point> {
        let mut sequence = point.sequence(sort).clone();
        sequence.names[index] = name;
        let (point, _) = self.moved(point, sort, sequence);
        self.goals.iter().all(|&(node, value)| point.holds(node) == value).then_some(point)
    }

    /// Whether exactly one variable has a value, and that value is unconstrained.
    fn roots_agree(&self, point: &Point) -> bool {
        let target = point.sequence(Sort::Target);
        matches!(target.marks[..], [(_, 1)]) && target.names[0] == super::FRESH
    }

    /// Adds a goal, and assumes at once all that follows from it without a choice.
    fn require(&mut self, node: Node, value: bool) {
        match (&self.circuit.operators[node], value) {
            (&Operator::Both(a, b), true) => [a, b].into_iter().for_each(|part| self.require(part, true)),
            (&Operator::Unless(a, b), true) => {
                [(a, true), (b, false)].into_iter().for_each(|(n, v)| self.require(n, v))
            }
            _ => {
                self.goals.push((node, value));
                self.assume(node, value);
            }
        }
    }

    fn assume(&mut self, node: Node, value: bool) {
        if let Some(known) = self.assumed[node] {
            self.contradicted |= known != value;
            return;
        }
        self.assumed[node] = Some(value);
        self.trail.push(node);
        match (&self.circuit.operators[node], value) {
            (&Operator::Atom(atom), true) => self.required.push(atom),
            (Operator::Any(parts), false) => parts.iter().for_each(|part| self.assume(*part, false)),
            _ => {}
        }
    }

    fn retract(&mut self, trail: usize, required: usize) {
        self.trail.drain(trail..).for_each(|node| self.assumed[node] = None);
        self.required.truncate(required);
    }

    fn solve_within(&mut self, style: Style, work: usize) -> Result<Option<Point>> {
        if self.contradicted {
            return Ok(None);
        }
        let allowed = work.min(self.total.0);
        let mut budget = Fuel(allowed);
        self.style = style;
        let mut attempt = || {
            let Some(call) = self.realize(&Point::default(), Sort::Call, &mut budget)? else {
                return Ok(None);
            };
            let Some(point) = self.realize(&call, Sort::Target, &mut budget)? else { return Ok(None) };
            self.improve(point, &mut budget, 0)
        };
        let answer = attempt();
        self.total.spend(allowed - budget.0)?;
        answer
    }

    /// Goes from a point that fits what is assumed of the atoms to one that meets every goal.
    fn improve(&mut self, point: Point, budget: &mut Fuel, depth: usize) -> Result<Option<Point>> {
        let unmet = self.goals.iter().filter(|&&(node, value)| point.holds(node) != value);
        let Some(&(goal, _)) = unmet.min_by_key(|(node, _)| self.cost(*node, &point)) else {
            return Ok(Some(point));
        };
        if depth == MAX_DEPTH {
            return Err(GaveUp);
        }
        let mut blamed = Vec::new();
        self.blame_parts(goal, &point, &mut blamed, budget)?;

        // To keep the witness simple, try the patterns that need no new variable first, then those in the
        // workspace.
        let roots: Vec<_> = self.shapes(Sort::Target).filter_map(|shape| shape.root).collect();
        let atoms = &self.circuit.atoms;
        let distance = |atom: usize| match atoms[atom].1.root.filter(|root| !roots.contains(root)) {
            None => 0,
            Some("WORKSPACE") => 1,
            Some(_) => 2,
        };
        let blamed = (0..3).flat_map(|rank| blamed.iter().filter(move |(_, atom)| distance(*atom) == rank));

        let before = (self.trail.len(), self.required.len());
        let mut answer = Ok(None);
        for &(node, atom) in blamed {
            let (sort, shape) = &self.circuit.atoms[atom];
            let was = point.holds(node);
            if self.assumed[node].is_some() || (!was && self.shapes(*sort).any(|other| clash(shape, other))) {
                continue;
            }
            let branch = (self.trail.len(), self.required.len());
            self.assume(node, !was);
            answer = match self.realize(&point, *sort, budget) {
                Ok(Some(next)) => self.improve(next, budget, depth + 1),
                other => other,
            };
            if !matches!(answer, Ok(None)) {
                break;
            }
            // Every point at which this atom differs has now been ruled out.
            self.retract(branch.0, branch.1);
            self.assume(node, was);
        }
        self.retract(before.0, before.1);
        answer
    }

    /// Collects atoms of which one must change for `node` to change, unless it is assumed to stay.
    fn blame(&self, node: Node, point: &Point, out: &mut Blamed, budget: &mut Fuel) -> Result<()> {
        budget.spend(1)?;
        if self.is_settled(node, point) { Ok(()) } else { self.blame_parts(node, point, out, budget) }
    }

    fn blame_parts(&self, node: Node, point: &Point, out: &mut Blamed, budget: &mut Fuel) -> Result<()> {
        match (&self.circuit.operators[node], point.holding.reason(node)) {
            (&Operator::Atom(atom), _) => out.push((node, atom)),
            (Operator::Any(_), Some(part)) => self.blame(part, point, out, budget)?,
            (Operator::Any(parts), None) => {
                parts.iter().try_for_each(|part| self.blame(*part, point, out, budget))?
            }
            (&(Operator::Both(a, b) | Operator::Unless(a, b)), Some(_)) => {
                [a, b].into_iter().try_for_each(|part| self.blame(part, point, out, budget))?;
            }
            (_, None) => self.blame(self.obstacle(node, point), point, out, budget)?,
        }
        Ok(())
    }

    fn is_settled(&self, node: Node, point: &Point) -> bool {
        self.assumed[node].is_some_and(|value| value == point.holds(node))
    }

    /// Of the parts that keep an intersection or a difference from holding, the one with fewer ways to change.
    fn obstacle(&self, node: Node, point: &Point) -> Node {
        let parts = match self.circuit.operators[node] {
            Operator::Both(a, b) => [(b, true), (a, true)],
            Operator::Unless(a, b) => [(b, false), (a, true)],
            _ => return node,
        };
        let wrong = parts.into_iter().filter(|&(part, wanted)| point.holds(part) != wanted);
        wrong.map(|(part, _)| part).min_by_key(|part| self.cost(*part, point)).unwrap_or(node)
    }

    /// About how many atoms `blame` would collect.
    fn cost(&self, node: Node, point: &Point) -> usize {
        match (&self.circuit.operators[node], point.holding.reason(node)) {
            _ if self.is_settled(node, point) => 0,
            (Operator::Atom(_), _) | (Operator::Any(_), None) => self.circuit.widths[node],
            (Operator::Any(_), Some(part)) => self.cost(part, point),
            (&(Operator::Both(a, b) | Operator::Unless(a, b)), Some(_)) => {
                self.cost(a, point) + self.cost(b, point)
            }
            (_, None) => self.cost(self.obstacle(node, point), point),
        }
    }

    fn shapes(&self, sort: Sort) -> impl Iterator<Item = &'a Shape> {
        let atoms = self.required.iter().map(|atom| &self.circuit.atoms[*atom]);
        atoms.filter(move |(own, _)| *own == sort).map(|(_, shape)| shape)
    }

    /// `point` with the half of this sort replaced by one that fits what is assumed of the atoms.
    fn realize(&self, point: &Point, sort: Sort, budget: &mut Fuel) -> Result<Option<Point>> {
        let required: Vec<&Shape> = self.shapes(sort).collect();
        let is_placed =
            !self.workspaces.is_empty() && required.iter().any(|shape| shape.root == Some("WORKSPACE"));
        let places: Vec<_> = if is_placed { self.workspaces.iter().map(Some).collect() } else { vec![None] };
        for place in places {
            let search = NameSearch {
                trie: self.circuit.trie(sort),
                required: required.iter().copied().chain(place).collect(),
                workspace_in: place.map(|_| required.len()),
                is_refused: &|atom| self.assumed[atom] == Some(false),
                style: self.style,
            };
            if let Some(sequence) = search.run(budget)? {
                let (point, work) = self.moved(point, sort, sequence);
                budget.spend(work)?;
                return Ok(Some(point));
            }
        }
        Ok(None)
    }

    fn moved(&self, point: &Point, sort: Sort, sequence: Sequence) -> (Point, usize) {
        let (mut sequences, mut atoms) = (point.sequences.clone(), point.atoms.clone());
        atoms[sort as usize] = self.circuit.trie(sort).matching(&sequence);
        sequences[sort as usize] = sequence;
        let (holding, work) = self.circuit.evaluate(atoms.iter().flatten().copied());
        (Point { sequences, atoms, holding }, work + 100)
    }
}
