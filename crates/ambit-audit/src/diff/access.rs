//! Changes in files, hosts, requests and names.
//!
//! If an access is newly allowed, then either a new grant matches it, or an old deny matched it. So one solver
//! query for each new grant and each old deny misses nothing. Each added or removed exception gets a query too, so
//! that it is reported at its own line.

use std::collections::{HashMap, HashSet};

use ambit_policy::model::{Key, PathExpr, Pattern};
use ambit_policy::{HttpPattern, Policy};

use super::{Cause, Change, Comparison, Effect};
use crate::Target;
use crate::encode::{Encoder, Term, Terms, secret_name};
use crate::logic::{GaveUp, Node, Point, Solver, Sort};
use crate::right::Right;
use crate::witness::{Witness, witness};

/// The entries of one part that may cause a change, for one of the part's commands.
struct Candidates<'p, 'a> {
    part: &'p Terms<'a>,
    calls: Node,
    entries: Vec<&'p Term<'a>>,
}

/// The entries of `parts`, without those that `others` also have for the same command and exceptions.
fn without<'p, 'a>(parts: &'p [Terms<'a>], others: &[Terms<'a>]) -> Vec<Candidates<'p, 'a>> {
    let mut by_command: HashMap<(Node, Node), Vec<usize>> = HashMap::new();
    let mut known = HashSet::new();
    for (index, other) in others.iter().enumerate() {
        for calls in &other.scope.each {
            by_command.entry((*calls, other.except)).or_default().push(index);
        }
        known.extend(other.entries.iter().map(|entry| (index, entry.node)));
    }
    let each = parts.iter().flat_map(|part| part.scope.each.iter().map(move |calls| (part, *calls)));
    let candidates = each.map(|(part, calls)| {
        let alike = by_command.get(&(calls, part.except)).map_or(&[][..], Vec::as_slice);
        let is_changed = |entry: &&Term<'_>| !alike.iter().any(|index| known.contains(&(*index, entry.node)));
        Candidates { part, calls, entries: part.entries.iter().filter(is_changed).collect() }
    });
    candidates.filter(|candidates| !candidates.entries.is_empty()).collect()
}

impl Comparison<'_> {
    pub(super) fn right(&mut self, right: Right) -> Result<(), GaveUp> {
        if matches!(right, Right::Request | Right::Secret) && requests(self.new).next().is_none() {
            return Ok(());
        }
        if right == Right::ReadMasked && self.new.entries(Key::Mask).next().is_none() {
            return Ok(());
        }
        // A policy that marks nothing never closes the network, and so already lets any data reach any host.
        let marks = |policy: &Policy| {
            policy.entries(Key::PrivatePaths).chain(policy.entries(Key::PrivateTools)).count()
        };
        if right == Right::SendPrivate && marks(self.old) == 0 {
            return Ok(());
        }
        let mut encoder = Encoder::new(None);
        let (old, new) = (encoder.side(self.old, right), encoder.side(self.new, right));
        if old.allowed == new.allowed {
            return Ok(());
        }
        let mut goals = vec![(encoder.calls(), true), (encoder.targets(right), true), (new.allowed, true)];
        goals.push((encoder.forbidden(self.new), false));
        match right {
            Right::Private => goals.push((encoder.side(self.new, Right::Request).allowed, true)),
            // A file that can be read whole is reported as that, and not again for its masked copy.
            Right::ReadMasked => goals.push((encoder.side(self.new, Right::Read).allowed, false)),
            Right::ReadPublic | Right::ReadUnrecorded => {
                goals.push((encoder.side(self.new, Right::ReadMasked).allowed, true));
            }
            // A whole host is reported as that, and not again for its requests.
            Right::Request => goals.push((encoder.side(self.new, Right::Connect).allowed, false)),
            _ => {}
        }
        let reached = (right == Right::Private).then(|| encoder.side(self.old, Right::Request).allowed);
        let workspaces = self.workspaces.clone();
        let first = self.changes.len();
        let lifts = without(&new.lifts, &old.lifts);
        Solver::new(&encoder.circuit, &workspaces).given(&goals, |solver| {
            let mut ask = |solver: &mut Solver<'_>, parts, others, in_new| {
                self.ask(solver, right, without(parts, others), in_new, &lifts, reached)
            };
            solver.given(&[(old.granted, false)], |solver| ask(solver, &new.grants, &old.grants, true))?;
            solver.given(&[(old.allowed, false)], |solver| {
                ask(solver, &new.lifts, &old.lifts, true)?;
                ask(solver, &old.holes, &new.holes, false)
            })?;
            ask(solver, &old.denies, &new.denies, false)
        })?;
        self.drop_unlikely(first);
        Ok(())
    }

    /// Looks for a witness for each of the `candidates`. One of the new `lifts` may be what allows it. For private
    /// addresses, `reached` is the set of hosts that the old policy allows.
    fn ask(
        &mut self,
        solver: &mut Solver<'_>,
        right: Right,
        candidates: Vec<Candidates<'_, '_>>,
        in_new: bool,
        lifts: &[Candidates<'_, '_>],
        reached: Option<Node>,
    ) -> Result<(), GaveUp> {
        for Candidates { part, calls, entries } in candidates {
            solver.given(&[(calls, true), (part.except, false)], |solver| {
                for entry in entries {
                    let found = witness(solver, &[(entry.node, true)], Some(right))?;
                    let Some(Witness { call, target, point }) = found else { continue };
                    // A new host is reported as that, and not again for being an address.
                    if entry.key != Some(Key::Private) && reached.is_some_and(|node| !point.holds(node)) {
                        continue;
                    }
                    let effect = effect(right, target, &point, self.new).ok_or(GaveUp)?;
                    let mut lifts = lifts.iter().filter(|lift| !in_new && point.holds(lift.calls));
                    let lift = lifts.find_map(|lift| {
                        Some((true, lift.part, *lift.entries.iter().find(|entry| point.holds(entry.node))?))
                    });
                    for (in_new, part, entry) in lift.into_iter().chain([(in_new, part, entry)]) {
                        let cause = Cause::new(in_new, entry.source, entry.spelling(), part.scope.rule);
                        self.record(call.clone(), effect.clone(), cause);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Filters the changes from index `first` on. One that needs particular values of the variables is kept only if
    /// it is the simplest witness for its line and call.
    fn drop_unlikely(&mut self, first: usize) {
        let line = |change: &Change, cause: &Cause| (change.call.clone(), cause.in_new, cause.source.clone());
        let mut latest = self.changes.split_off(first);
        latest.sort_by_key(Change::conditions);
        // The line that opens a folder is not reported again for the masked files in it.
        let is_implied = |change: &Change| {
            let mut reads =
                self.changes.iter().filter(|old| matches!(old.effect, Effect::Access(Right::Read, _)));
            matches!(change.effect, Effect::Access(Right::ReadMasked, _))
                && reads.any(|read| {
                    read.call == change.call && change.causes.iter().all(|cause| read.causes.contains(cause))
                })
        };
        latest.retain(|change| !is_implied(change));
        let mut shown = HashSet::new();
        for change in latest {
            if change.conditions() == 0 || !shown.contains(&line(&change, &change.causes[0])) {
                shown.extend(change.causes.iter().map(|cause| line(&change, cause)));
                self.changes.push(change);
            }
        }
        self.known.clear();
    }

    /// Changes in where a ceiling lets the workspace lie.
    pub(super) fn workspaces(&mut self) -> Result<(), GaveUp> {
        let Some(first) = self.old.workspaces().first() else { return Ok(()) };
        let mut encoder = Encoder::new(None);
        let [old, mut new] = [self.old, self.new].map(|policy| {
            let mut node = |path: &PathExpr| encoder.pattern(&Pattern::Path(path.clone()));
            Vec::from_iter(policy.workspaces().iter().map(|place| (node(&place.value), place)))
        });
        let in_new = !new.is_empty();
        if !in_new {
            // Without a restriction, any path with at least one name will do, because `/` is never a workspace.
            new.push((encoder.targets(Right::Env), first));
        }
        let goals =
            [(encoder.calls(), true), (encoder.circuit.any(old.iter().map(|(node, _)| *node)), false)];
        let mut solver = Solver::new(&encoder.circuit, &[]);
        for (node, place) in new {
            let found = witness(&mut solver, &[&goals[..], &[(node, true)]].concat(), None)?;
            if let Some(Witness { call, target, .. }) = found {
                let text = format!("ceiling.workspace = \"{}\"", place.value);
                self.record(call, Effect::Workspace(target), Cause::new(in_new, &place.source, text, None));
            }
        }
        Ok(())
    }
}

fn requests(policy: &Policy) -> impl Iterator<Item = &HttpPattern> {
    policy.entries(Key::Http).filter_map(|entry| match entry {
        Pattern::Request(request) => Some(&**request),
        _ => None,
    })
}

/// What `policy` newly allows at `point`.
fn effect(right: Right, target: Target, point: &Point, policy: &Policy) -> Option<Effect> {
    if right != Right::Secret {
        return Some(Effect::Access(right, target));
    }
    let name = point.sequence(Sort::Target).names.get(4)?;
    let mut secrets = requests(policy).filter_map(|request| request.secret.as_ref());
    Some(Effect::Secret(target, secrets.find(|secret| secret_name(secret) == *name)?.clone()))
}
