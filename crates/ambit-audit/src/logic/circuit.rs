//! Sets of points, built from patterns. Sets with the same structure share one node.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::trie::Trie;
use super::{Shape, Sort};

/// A set of points. Its parts have lower numbers.
pub type Node = usize;

/// The empty set.
pub const NEVER: Node = 0;

/// An operator can hold only if some atom does, so evaluation starts from the few true atoms and works upwards.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    /// The pattern at this index.
    Atom(usize),
    Any(Vec<Node>),
    Both(Node, Node),
    /// The first, minus the second.
    Unless(Node, Node),
}

#[derive(Default)]
pub struct Circuit {
    pub(super) operators: Vec<Operator>,
    pub(super) atoms: Vec<(Sort, Shape)>,
    /// For each node, about how many atoms could make it hold.
    pub(super) widths: Vec<usize>,
    tries: [Trie; 2],
    /// For each node, the operators that may hold because it does.
    users: Vec<Vec<Node>>,
    known: HashMap<Operator, Node>,
}

/// The few nodes that hold at a point, in order, each with a part that makes it hold.
#[derive(Clone, Debug, Default)]
pub struct Holding(Vec<(Node, Node)>);

impl Holding {
    /// `None` if `node` does not hold.
    pub fn reason(&self, node: Node) -> Option<Node> {
        self.0.binary_search_by_key(&node, |(known, _)| *known).ok().map(|index| self.0[index].1)
    }
}

impl Circuit {
    pub fn new() -> Self {
        let mut circuit = Self::default();
        // The empty union is the first node, `NEVER`.
        circuit.push(Operator::Any(Vec::new()));
        circuit
    }

    pub fn atom(&mut self, sort: Sort, shape: Shape) -> Node {
        let unused = self.operators.len();
        let node = *self.tries[sort as usize].slot(&shape).get_or_insert(unused);
        if node == unused {
            self.push(Operator::Atom(self.atoms.len()));
            self.atoms.push((sort, shape));
        }
        node
    }

    pub fn any(&mut self, parts: impl IntoIterator<Item = Node>) -> Node {
        let mut parts: Vec<Node> = parts.into_iter().filter(|part| *part != NEVER).collect();
        parts.sort_unstable();
        parts.dedup();
        match parts[..] {
            [] => NEVER,
            [only] => only,
            _ => self.shared(Operator::Any(parts)),
        }
    }

    /// The intersection. Pass the set that holds less often as `a`, because only `a` triggers evaluation of this
    /// gate.
    pub fn both(&mut self, a: Node, b: Node) -> Node {
        if a == NEVER || b == NEVER { NEVER } else { self.shared(Operator::Both(a, b)) }
    }

    pub fn unless(&mut self, a: Node, b: Node) -> Node {
        match (a, b) {
            _ if a == NEVER || a == b => NEVER,
            (_, NEVER) => a,
            _ => self.shared(Operator::Unless(a, b)),
        }
    }

    pub(super) fn trie(&self, sort: Sort) -> &Trie {
        &self.tries[sort as usize]
    }

    /// The nodes that hold where exactly `atoms` do, and the work that it took to find them.
    pub(super) fn evaluate(&self, atoms: impl Iterator<Item = Node>) -> (Holding, usize) {
        let mut queue: BinaryHeap<_> = atoms.map(|atom| Reverse((atom, atom))).collect();
        let (mut holding, mut work) = (Holding::default(), 0);
        while let Some(Reverse((node, part))) = queue.pop() {
            work += 5;
            let holds = match self.operators[node] {
                Operator::Atom(_) | Operator::Any(_) => true,
                Operator::Both(_, b) => holding.reason(b).is_some(),
                Operator::Unless(_, b) => holding.reason(b).is_none(),
            };
            if holds && holding.reason(node).is_none() {
                holding.0.push((node, part));
                queue.extend(self.users[node].iter().map(|user| Reverse((*user, node))));
            }
        }
        (holding, work)
    }

    fn shared(&mut self, operator: Operator) -> Node {
        let unused = self.operators.len();
        let node = *self.known.entry(operator.clone()).or_insert(unused);
        if node == unused {
            self.push(operator);
        }
        node
    }

    fn push(&mut self, operator: Operator) {
        let (width, causes) = match &operator {
            Operator::Atom(_) => (1, &[][..]),
            Operator::Any(parts) => (parts.iter().map(|part| self.widths[*part]).sum(), &parts[..]),
            Operator::Both(a, b) => (self.widths[*a].min(self.widths[*b]), std::slice::from_ref(a)),
            Operator::Unless(a, _) => (self.widths[*a], std::slice::from_ref(a)),
        };
        causes.iter().for_each(|cause| self.users[*cause].push(self.operators.len()));
        self.operators.push(operator);
        self.widths.push(width);
        self.users.push(Vec::new());
    }
}
