//! Deciding a call: which rules match it, and what it is granted.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::bind::{Layer, Match, limits};
use crate::load::normalize;
use crate::model::{Command, Key, Pattern, Rule};
use crate::{Decision, Error, Grant, PathPattern, Policy, Source, Variables};

/// A [`Policy`] with the variables of one run.
#[derive(Clone, Debug)]
pub struct BoundPolicy {
    policy: Arc<Policy>,
    variables: Arc<Variables>,
    base: Arc<Grant>,
}

/// Where a command's program was found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Program<'a> {
    /// Absolute, with no links or `..` in its folder.
    pub path: &'a Path,
    /// Whether a call could have changed it, or a symlink in its path. See [`BoundPolicy::may_be_written`].
    pub writable: bool,
}

impl<'a> Program<'a> {
    /// The program at `path`. `writable` says whether a call could have changed it.
    pub fn new(path: &'a Path, writable: bool) -> Self {
        Self { path, writable }
    }
}

/// What a policy says about one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The strictest decision of any rule that matches.
    pub decision: Decision,
    /// The rules that match, those of ceilings included. The first is the one that decided.
    pub rules: Vec<Arc<Rule>>,
    /// Those of `rules` whose grants the call does not get, because its program is writable.
    pub withheld: Vec<Arc<Rule>>,
    /// What the call may do if it runs. It is empty for a forbidden call, and the same `Arc` as
    /// [`BoundPolicy::base`] if no rule changes it.
    pub grant: Arc<Grant>,
}

impl BoundPolicy {
    pub(crate) fn new(policy: &Policy, variables: &Variables) -> Result<Self, Error> {
        policy.layers().try_for_each(|layer| check_workspace(layer, variables))?;
        let layers: Vec<_> =
            policy.layers().map(|policy| Layer { policy, matches: Vec::new(), variables }).collect();
        let base = Arc::new(grant(&layers)?);
        Ok(Self { policy: Arc::new(policy.clone()), variables: Arc::new(variables.clone()), base })
    }

    /// The policy that was bound.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The values that it was bound to.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// What a call gets when no rule matches it.
    pub fn base(&self) -> &Arc<Grant> {
        &self.base
    }

    /// All that any call may do: the base with the grants of every rule, and none of their denies. It answers whether
    /// something can ever happen, and no call runs under it.
    pub fn widest(&self) -> Grant {
        let layers = self.policy.layers().map(|policy| {
            let rules = policy.rules.iter().filter(|rule| rule.decision.value != Decision::Forbid);
            let matches = rules.map(|rule| Match { rule, grants: true, denies: false }).collect();
            Layer { policy, matches, variables: &self.variables }
        });
        lists(&layers.collect::<Vec<_>>())
    }

    /// The rules of the policy and of its ceilings.
    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.policy.layers().flat_map(|layer| &layer.rules)
    }

    /// Decides a call of `tool`, with the words of one simple command or with none.
    ///
    /// A bare name is assumed to be an installed program, and a relative path starts at the workspace. To run the
    /// command, find its program and use [`decide_program`](Self::decide_program).
    ///
    /// Fails if two matching rules set a variable to different values.
    pub fn decide(&self, tool: &str, words: &[OsString]) -> Result<Verdict, Error> {
        let spelled = words.first().filter(|first| first.as_encoded_bytes().contains(&b'/'));
        let start = self.variables.path("WORKSPACE").unwrap_or(Path::new("/"));
        let path = spelled.map(|first| PathBuf::from(normalize(&start.join(first))));
        let program = path.as_deref().map(|path| Program::new(path, self.may_be_written(path)));
        self.verdict(tool, words, program)
    }

    /// Decides a command whose program has been found.
    ///
    /// A writable program gets a rule's grants only if the rule gives its path. The rule's denies, limits and
    /// decision apply either way.
    pub fn decide_program(&self, tool: &str, words: &[OsString], program: Program) -> Result<Verdict, Error> {
        self.verdict(tool, words, Some(program))
    }

    /// Whether a command that starts with the words `known` could match a rule that names commands.
    pub fn could_match(&self, tool: &str, known: &[impl AsRef<OsStr>]) -> bool {
        let rules = self.rules().filter(|rule| rule.tool.matches(tool.as_bytes()));
        let mut commands = rules.filter_map(|rule| rule.commands.as_ref()).flat_map(|list| list.entries());
        commands.any(|command| command.value.could_match(known))
    }

    /// Whether the base or any rule might let a call change `path`.
    pub fn may_be_written(&self, path: &Path) -> bool {
        let covers = |pattern: &Pattern| match pattern {
            Pattern::Path(pattern) => pattern.bind(&self.variables).iter().any(|bound| bound.covers(path)),
            _ => false,
        };
        // Ignore the rules' denies. That can only overestimate, which withholds a grant and is safe.
        let widens = |rule: &Arc<Rule>| {
            let in_base = || self.base.fs.write.find(|pattern| pattern.covers(path)).is_some();
            rule.permissions.grants().any(|(key, entry)| match key {
                Key::Write => covers(&entry.value),
                Key::Deny | Key::DenyWrite => covers(&entry.value) && in_base(),
                _ => false,
            })
        };
        self.base.might_write(path)
            || self.policy.rules.iter().any(widens)
            // Other threads can write the user's own workspace.
            || self.variables.worktree.as_ref().is_some_and(|worktree| worktree.is_in_origin(path))
    }

    fn verdict(&self, tool: &str, words: &[OsString], program: Option<Program>) -> Result<Verdict, Error> {
        let (mut layers, mut rules, mut withheld) = (Vec::new(), Vec::new(), Vec::new());
        for policy in self.policy.layers() {
            let mut matches = Vec::new();
            for rule in &policy.rules {
                let Some(grants) = self.matches(rule, tool, words, program) else { continue };
                matches.push(Match { rule, grants, denies: true });
                rules.push(rule.clone());
                if !grants && rule.permissions.grants().next().is_some() {
                    withheld.push(rule.clone());
                }
            }
            layers.push(Layer { policy, matches, variables: &self.variables });
        }
        rules.sort_by_key(|rule| Reverse(rule.decision.value));
        let grant = match rules.first() {
            None => self.base.clone(),
            Some(rule) if rule.decision.value == Decision::Forbid => Arc::default(),
            Some(_) => {
                Some(grant(&layers)?).filter(|own| own != &*self.base).map_or(self.base.clone(), Arc::new)
            }
        };
        let decision = rules.first().map_or(Decision::Allow, |rule| rule.decision.value);
        Ok(Verdict { decision, rules, withheld, grant })
    }

    /// Whether the call gets the grants of `rule`, or `None` if the rule does not match.
    fn matches(&self, rule: &Rule, tool: &str, words: &[OsString], program: Option<Program>) -> Option<bool> {
        if !rule.tool.matches(tool.as_bytes()) {
            return None;
        }
        let Some(commands) = &rule.commands else { return Some(true) };
        let found_in = program.and_then(|program| program.path.parent());
        let is_call = |command: &Command| {
            let is_in = |folder: PathPattern| found_in == Some(&folder.split().0);
            command.matches(words)
                && command.folder.as_ref().is_none_or(|f| f.bind(&self.variables).into_iter().any(is_in))
        };
        commands.find(is_call)?;
        let is_spelled_out =
            || commands.entries().any(|entry| entry.value.folder.is_some() && is_call(&entry.value));
        Some(program.is_none_or(|program| !program.writable) || is_spelled_out())
    }
}

/// The grant of the first layer, with the other layers as its ceilings.
fn grant(layers: &[Layer<'_>]) -> Result<Grant, Error> {
    let mut grant = lists(layers);
    grant.env.set = layers.first().map(Layer::settings).transpose()?.unwrap_or_default();
    grant.limits = limits(layers);
    Ok(grant)
}

/// The same, without `env.set` and the limits.
fn lists(layers: &[Layer<'_>]) -> Grant {
    let Some((own, ceilings)) = layers.split_first() else { return Grant::default() };
    let mut grant = own.grant();
    grant.record.granted = own.own_grants(&grant);
    grant.ceilings = ceilings.iter().map(Layer::grant).collect();
    own.trees().iter().for_each(|(tree, writable)| grant.guard_tree(tree, *writable));
    // Protect the policy's own files last, so that no exception applies to them.
    for file in layers.iter().flat_map(|layer| &layer.policy.files) {
        if let Some(path) = &file.path {
            let source = Source { file: file.name.clone(), line: 1, column: 1 };
            grant.fs.deny_write.push(PathPattern::new(path, []), source);
        }
    }
    if let Some((worktree, root)) = own.variables.worktree.as_ref().zip(own.variables.path("WORKSPACE")) {
        grant.ceilings.iter_mut().for_each(|ceiling| worktree.adapt(ceiling, root));
        worktree.adapt(&mut grant, root);
    }
    grant
}

fn check_workspace(policy: &Policy, variables: &Variables) -> Result<(), Error> {
    let (Some(first), Some(workspace)) = (policy.workspaces.first(), variables.checkout()) else {
        return Ok(());
    };
    let places = policy.workspaces.iter().map(|place| &place.value);
    if places.clone().flat_map(|place| place.bind(variables)).any(|place| place.covers(workspace)) {
        return Ok(());
    }
    let message = format!("the workspace {} lies outside `ceiling.workspace`", workspace.display());
    let places: Vec<String> = places.map(ToString::to_string).collect();
    let help = format!("work in a folder under {}", places.join(" or "));
    Err(policy.diagnostic(&first.source, message, help).into())
}
