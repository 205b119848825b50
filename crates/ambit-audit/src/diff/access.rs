//! Changes in files, hosts and variables.
//!
//! An access is newly allowed either because the old policy did not grant it, and then some grant of
//! the new one matches it, or because some deny of the old one matched it. So asking one question for
//! each new grant and each old deny misses nothing. Each exception that came or went gets a question
//! too, so that it is reported by its own line.

use std::collections::{HashMap, HashSet};

use ambit_policy::model::Pattern;

use super::{Cause, Comparison, Effect};
use crate::encode::{Encoder, Part, Right};
use crate::logic::{GaveUp, Node, Solver};
use crate::witness::describe;

impl Comparison<'_> {
    pub(super) fn right(&mut self, right: Right) -> Result<(), GaveUp> {
        let mut encoder = Encoder::new(None);
        let (old, new) = (encoder.side(self.old, right), encoder.side(self.new, right));
        if old.allowed == new.allowed {
            return Ok(());
        }
        let mut goals = vec![(encoder.calls(), true), (encoder.targets(right), true), (new.allowed, true)];
        goals.push((encoder.forbidden(self.new), false));
        if right == Right::Private {
            goals.push((encoder.side(self.new, Right::Connect).allowed, true));
        }
        let workspaces = self.workspaces.clone();
        Solver::new(&encoder.circuit, &workspaces).given(&goals, |solver| {
            solver.given(&[(old.granted, false)], |solver| {
                self.ask(solver, right, &new.grants, &old.grants, true)
            })?;
            solver.given(&[(old.allowed, false)], |solver| {
                self.ask(solver, right, &new.lifts, &old.lifts, true)?;
                self.ask(solver, right, &old.holes, &new.holes, false)
            })?;
            self.ask(solver, right, &old.denies, &new.denies, false)
        })
    }

    /// Looks for a witness in each entry of `parts`, for each command, unless `others` have the very same.
    fn ask(
        &mut self,
        solver: &mut Solver<'_>,
        right: Right,
        parts: &[Part<'_>],
        others: &[Part<'_>],
        in_new: bool,
    ) -> Result<(), GaveUp> {
        let mut by_command: HashMap<(Node, Node), Vec<usize>> = HashMap::new();
        let mut entries = HashSet::new();
        for (index, other) in others.iter().enumerate() {
            other
                .scope
                .each
                .iter()
                .for_each(|calls| by_command.entry((*calls, other.except)).or_default().push(index));
            entries.extend(other.entries.iter().map(|entry| (index, entry.node)));
        }
        for (part, &calls) in
            parts.iter().flat_map(|part| part.scope.each.iter().map(move |calls| (part, calls)))
        {
            let alike = by_command.get(&(calls, part.except)).map_or(&[][..], Vec::as_slice);
            let is_unchanged = |node| alike.iter().any(|index| entries.contains(&(*index, node)));
            solver.given(&[(calls, true), (part.except, false)], |solver| {
                for entry in part.entries.iter().filter(|entry| !is_unchanged(entry.node)) {
                    let found = solver.given(&[(entry.node, true)], |solver| {
                        solver.find()?.map(|point| describe(solver, point, Some(right))).transpose()
                    })?;
                    if let Some((call, target, _)) = found {
                        let cause = Cause::new(in_new, entry.source, entry.spelling(), part.scope.rule);
                        self.record(call, effect(right)(target), cause);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Changes in where a ceiling lets the workspace lie.
    pub(super) fn workspaces(&mut self) -> Result<(), GaveUp> {
        let Some(first) = self.old.workspaces().first() else { return Ok(()) };
        let mut encoder = Encoder::new(None);
        let [old, mut new] = [self.old, self.new].map(|policy| {
            let places = policy.workspaces().iter();
            places
                .map(|place| (encoder.pattern(&Pattern::Path(place.value.clone())), place))
                .collect::<Vec<_>>()
        });
        let in_new = !new.is_empty();
        if !in_new {
            // Any path with a name in it, as `/` is never a workspace.
            new.push((encoder.targets(Right::Env), first));
        }
        let goals =
            [(encoder.calls(), true), (encoder.circuit.any(old.iter().map(|(node, _)| *node)), false)];
        let mut solver = Solver::new(&encoder.circuit, &[]);
        for (node, place) in new {
            let found = solver.given(&[&goals[..], &[(node, true)]].concat(), |solver| {
                solver.find()?.map(|point| describe(solver, point, None)).transpose()
            })?;
            if let Some((call, target, _)) = found {
                let text = format!("ceiling.workspace = \"{}\"", place.value);
                self.record(call, Effect::Workspace(target), Cause::new(in_new, &place.source, text, None));
            }
        }
        Ok(())
    }
}

fn effect(right: Right) -> fn(crate::Target) -> Effect {
    match right {
        Right::Read => Effect::Read,
        Right::Write => Effect::Write,
        Right::Connect => Effect::Connect,
        Right::Private => Effect::ConnectPrivate,
        Right::Socket => Effect::Socket,
        Right::Env => Effect::Env,
    }
}
