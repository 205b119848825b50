//! Lints on entries that change nothing.

use std::collections::HashMap;

use ambit_policy::Clause;
use ambit_policy::model::{File, Key, PathExpr, Pattern};

use super::Linter;
use crate::encode::{Encoder, Term, Terms};
use crate::logic::{GaveUp, Node, Point, Solver, Sort, Style};
use crate::right::{Right, names_an_address};

type Owners<'p, 'a> = HashMap<Node, Vec<(&'p Terms<'a>, &'p Term<'a>)>>;

impl Linter<'_> {
    pub(super) fn entries(&mut self) -> Result<(), GaveUp> {
        self.ineffective(Right::Read, &[Key::Read, Key::Deny])?;
        self.ineffective(Right::Write, &[Key::Write, Key::DenyWrite])?;
        self.ineffective(Right::Connect, &[Key::Connect, Key::DenyConnect])?;
        self.ineffective(Right::Socket, &[Key::Sockets])?;
        self.ineffective(Right::Env, &[Key::Pass])?;
        for right in [
            Right::Forward,
            Right::Publish,
            Right::Request,
            Right::Search,
            Right::Sign,
            Right::GpgSign,
            Right::Login,
            Right::GitSetting,
        ] {
            let own = &right.keys()[..1];
            if self.policy.entries(own[0]).next().is_some() {
                self.ineffective(right, own)?;
            }
        }
        Key::ALL.iter().for_each(|key| self.ineffective_exceptions(*key));
        Ok(())
    }

    /// Finds the entries under `keys` that grant nothing, or that another entry covers.
    fn ineffective(&mut self, right: Right, keys: &[Key]) -> Result<(), GaveUp> {
        let mut encoder = Encoder::new(None);
        let side = encoder.side(self.policy, right);
        let always = [(encoder.calls(), true), (encoder.targets(right), true)];
        let in_force = [(side.allowed, true), (encoder.forbidden(self.policy), false)];
        let mut solver = Solver::new(&encoder.circuit, &[]);
        for (parts, goals) in [(&side.grants, &in_force[..]), (&side.denies, &[])] {
            let each = || parts.iter().flat_map(|part| part.entries.iter().map(move |entry| (part, entry)));
            let mut owners = Owners::new();
            each().for_each(|(part, entry)| owners.entry(entry.node).or_default().push((part, entry)));
            // Report only the policy's own file. A parent's entry may be overridden on purpose by a file that
            // extends it.
            let file = self.policy.files().last().map(|file| &file.name);
            let own = |entry: &Term<'_>| file == Some(&entry.source.file);
            let is_listed = |entry: &Term<'_>| entry.key.is_some_and(|key| keys.contains(&key));
            let judged: Vec<_> = each().filter(|(_, entry)| own(entry) && is_listed(entry)).collect();
            solver.given(&[&always, goals].concat(), |solver| {
                for (part, entry) in judged {
                    let own = [(part.scope.node, true), (entry.node, true), (part.except, false)];
                    match solver.given(&own, |solver| solver.solve(Style::Apart))? {
                        Some(point) => self.shadowed(part, entry, &point, &owners),
                        // The entry may still take effect through an exception under another variable.
                        None if solver.given(&own, |solver| solver.find())?.is_some_and(|at| is_plausible(&at)) => {}
                        None => {
                            let message = format!("`{}` has no effect: all that it covers is taken away", entry.pattern);
                            let fix = "remove it, or lift what overrides it; a deny is lifted by a `!` entry in its own list";
                            self.report("dead-entry", entry.source, part.scope.rule, message, fix);
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Reports `entry` if another entry covers it. Only entries that match `point`, where `entry` applies, can.
    fn shadowed(&mut self, part: &Terms<'_>, entry: &Term<'_>, point: &Point, owners: &Owners<'_, '_>) {
        let denies = entry.key.is_some_and(Key::denies);
        let shadows = |(their, other): &&(&Terms<'_>, &Term<'_>)| {
            let same_calls = their.scope.rule.is_none()
                || their.scope.rule.map(|r| &r.source) == part.scope.rule.map(|r| &r.source);
            // Of two equal entries, report only the later one.
            let is_later_twin = other.source.file == entry.source.file
                && other.source >= entry.source
                && (other.key, &other.pattern, their.scope.node)
                    == (entry.key, &entry.pattern, part.scope.node);
            // Repeating a parent's deny is not redundant, because the parent's rules cannot lift the copy.
            let is_as_firm =
                !denies || (other.source.file == entry.source.file && their.except == part.except);
            let reaches_less =
                !denies && names_an_address(&entry.pattern) && !names_an_address(&other.pattern);
            let has_gap = || self.exceptions(other).any(|gap| gap.overlaps(&entry.pattern));
            let is_covered =
                || other.pattern.covers(&entry.pattern) && (their.except == part.except || !has_gap());
            // The built-in policies gain harmless settings, which must not fail a policy that named one first.
            let is_default = other.key == Some(Key::GitSettings) && File::is_built_in(&other.source.file);
            same_calls && !is_default && !is_later_twin && !reaches_less && is_as_firm && is_covered()
        };
        let mut candidates = point.target_atoms().iter().filter_map(|atom| owners.get(atom)).flatten();
        if let Some((_, other)) = candidates.find(shadows) {
            let message =
                format!("`{}` is already covered by `{}` ({})", entry.pattern, other.pattern, other.source);
            let fix = match entry.pattern {
                Pattern::Request(_) => {
                    "that entry allows every request: remove it, or this table limits nothing"
                }
                _ => "remove it",
            };
            self.report("shadowed-entry", entry.source, part.scope.rule, message, fix);
        }
    }

    /// The base's exceptions in the list that `entry` is in.
    fn exceptions(&self, entry: &Term<'_>) -> impl Iterator<Item = &Pattern> {
        let clauses = entry.key.into_iter().flat_map(|key| &self.policy.base().list(key).clauses);
        clauses.flat_map(|clause| &clause.except).map(|exception| &exception.value)
    }

    fn ineffective_exceptions(&mut self, key: Key) {
        let base = &self.policy.base().list(key).clauses;
        for (rule, permissions) in self.policy.permission_sets() {
            let clauses = &permissions.list(key).clauses;
            // A file's own clause comes last, and holds its own exceptions alone.
            let count = if key == Key::Http { usize::MAX } else { 1 };
            let own = clauses.iter().rev().take(count).flat_map(|clause| &clause.except);
            let is_lifted = |clause: &&Clause<Pattern>| {
                let file = clause.include.first().map(|first| &first.source.file);
                rule.zip(file).is_some_and(|(rule, file)| !rule.lifts(key, file).is_empty())
            };
            let mut reached = None;
            for exception in own.filter(|exception| !File::is_built_in(&exception.source.file)) {
                let reached: &Vec<Pattern> = reached.get_or_insert_with(|| {
                    let reachable = clauses.iter().chain(base.iter().filter(is_lifted));
                    let entries = reachable.flat_map(|clause| &clause.include);
                    entries.flat_map(|entry| self.on_example(&entry.value)).collect()
                });
                let forms = self.on_example(&exception.value);
                if !reached.iter().any(|entry| forms.iter().any(|form| form.overlaps(entry))) {
                    let message = format!("`!{}` takes nothing out of `{key}`", exception.value);
                    let fix =
                        "remove it; an exception reaches only its own file and the files that this extends";
                    self.report("dead-entry", &exception.source, rule, message, fix);
                }
            }
        }
    }

    /// `pattern` with the example's values. A variable that could be anywhere, such as `$SYSTEM`, becomes `/`.
    fn on_example(&self, pattern: &Pattern) -> Vec<Pattern> {
        let absolute = |segments| Pattern::Path(PathExpr { root: None, segments });
        let Pattern::Path(path) = pattern else { return vec![pattern.clone()] };
        match path.root {
            Some("SYSTEM" | "TOOLCHAINS" | "DEVICES" | "GIT_SETTINGS") => vec![absolute(Vec::new())],
            // Any file in a granted folder may turn out to hold a secret.
            Some("SECRETS") => {
                let granted = self.policy.entries(Key::Read).chain(self.policy.entries(Key::Write));
                let named = granted.filter(|granted| {
                    matches!(granted, Pattern::Path(PathExpr { root: None | Some("HOME" | "WORKSPACE"), .. }))
                });
                let settings = ["GIT_SETTINGS", "TOOL_SETTINGS"]
                    .into_iter()
                    .flat_map(|name| PathExpr { root: Some(name), segments: Vec::new() }.bind(&self.example));
                let settings = settings.map(|file| absolute(file.segments().to_vec()));
                named.flat_map(|granted| self.on_example(granted)).chain(settings).collect()
            }
            _ => path.bind(&self.example).iter().map(|bound| absolute(bound.segments().to_vec())).collect(),
        }
    }
}

/// Whether a point holds without putting the workspace inside another pattern, such as `~/.ssh`.
fn is_plausible(point: &Point) -> bool {
    point.sequence(Sort::Target).marks.iter().all(|(variable, _)| *variable != "WORKSPACE")
}
