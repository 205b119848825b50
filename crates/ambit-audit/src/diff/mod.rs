//! What one policy allows that another does not. The ceilings that either is within are not compared.

mod access;
mod calls;
mod edits;

use std::collections::HashMap;

use ambit_policy::model::{Limit, Rule};
use ambit_policy::{Decision, Policy, Secret, Source};

use crate::encode::path_shape;
use crate::logic::{GaveUp, Shape};
use crate::right::Right;
use crate::{Call, Risk, Target};

/// One way in which two policies differ, shown on one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// Whether it is the new policy that allows more.
    pub wider: bool,
    pub call: Call,
    /// Whether the base is what changed, so that the call is only an example.
    pub in_base: bool,
    /// What the call gets under the looser policy and not under the tighter.
    pub effect: Effect,
    /// The lines that make the difference. There is at least one.
    pub causes: Vec<Cause>,
    /// The line that brought those lines in or took them away, such as an entry of `extends`.
    pub edit: Option<Cause>,
}

/// A change that is not in a policy's grants: to a setting, a hook's script, a test or a waiver.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    /// Its `kind` in JSON.
    pub kind: &'static str,
    /// The key, path or name that changed.
    pub target: String,
    /// Changes of one kind and group are shown together.
    pub group: String,
    pub risk: Risk,
    /// A sentence, in which all text from a file is [`quoted`](crate::report::quoted).
    pub message: String,
}

impl Setting {
    pub fn new(kind: &'static str, target: &str, risk: Risk, message: String) -> Self {
        Self { kind, target: target.into(), group: target.into(), risk, message }
    }
}

impl Change {
    /// `causes` must not be empty.
    pub fn of_setting(wider: bool, setting: Setting, causes: Vec<Cause>) -> Self {
        let call = Call { tool: ambit_policy::SHELL_TOOL.into(), words: Vec::new(), writable: false };
        Self { wider, call, in_base: true, effect: Effect::Setting(setting), causes, edit: None }
    }

    /// How many variables its witness needs a value for.
    pub(crate) fn conditions(&self) -> usize {
        self.effect.target().map_or(0, |target| target.conditions.len())
    }
}

/// What a call gains.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// An access. For [`Right::Secret`], the effect is [`Self::Secret`] instead.
    Access(Right, Target),
    /// Having a secret added to a request.
    Secret(Target, Secret),
    /// Running with a variable set to a value.
    Set(String, String),
    /// Running without a variable that was set to a value.
    Unset(String, String),
    /// A looser decision: the tighter, then the looser.
    Decision(Decision, Decision),
    /// A higher limit: the tighter, then the looser, if there is one.
    Limit(Limit, u64, Option<u64>),
    /// Having the workspace at a path.
    Workspace(Target),
    Setting(Setting),
}

impl Effect {
    /// The path, host, request or name that it is about.
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Access(_, target) | Self::Secret(target, _) | Self::Workspace(target) => Some(target),
            Self::Set(..) | Self::Unset(..) | Self::Decision(..) | Self::Limit(..) | Self::Setting(_) => None,
        }
    }
}

/// A line that takes part in a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub in_new: bool,
    pub source: Source,
    pub text: String,
    pub rule: Option<String>,
    pub why: Option<String>,
}

impl Cause {
    pub fn new(in_new: bool, source: &Source, text: String, rule: Option<&Rule>) -> Self {
        let (name, why) = (rule.map(|rule| rule.name.clone()), rule.and_then(|rule| rule.why.clone()));
        Self { in_new, source: source.clone(), text, rule: name, why }
    }
}

/// Every widening from `old` to `new`, then every narrowing.
pub fn diff(old: &Policy, new: &Policy) -> Result<Vec<Change>, GaveUp> {
    let mut changes = widenings(old, new)?;
    let mut narrowings = widenings(new, old)?;
    // Adding a line of `env.set` and removing one are each a widening, so neither is also a narrowing.
    let is_unset = |name: &str, cause: &Cause| {
        let mut removed =
            changes.iter().filter(|it| matches!(&it.effect, Effect::Unset(own, _) if own == name));
        removed.any(|removed| removed.causes.iter().any(|own| own.source == cause.source))
    };
    narrowings.retain(|change| match &change.effect {
        Effect::Unset(..) => false,
        Effect::Set(name, _) => !change.causes.iter().any(|cause| is_unset(name, cause)),
        _ => true,
    });
    changes.extend(narrowings.into_iter().map(|mut change| {
        change.wider = false;
        change.causes.iter_mut().chain(&mut change.edit).for_each(|cause| cause.in_new = !cause.in_new);
        change
    }));
    Ok(changes)
}

/// What `new` allows and `old` does not, for some legal values of the variables.
pub fn widenings(old: &Policy, new: &Policy) -> Result<Vec<Change>, GaveUp> {
    let mut comparison = Comparison::run(old, new, new)?;
    Right::OF_MARKS.into_iter().try_for_each(|right| comparison.right(right))?;
    comparison.settings()?;
    comparison.removed_settings()?;
    comparison.workspaces()?;
    Ok(comparison.finish())
}

/// What `policy` allows and `ceiling` does not, wherever the ceiling lets the workspace lie.
pub fn exceeds(policy: &Policy, ceiling: &Policy) -> Result<Vec<Change>, GaveUp> {
    Ok(Comparison::run(ceiling, policy, ceiling)?.finish())
}

struct Comparison<'a> {
    old: &'a Policy,
    new: &'a Policy,
    workspaces: Vec<Shape>,
    changes: Vec<Change>,
    /// The place in `changes` of each witness.
    known: HashMap<(Call, Effect), usize>,
}

impl<'a> Comparison<'a> {
    /// Compares everything that a ceiling limits. `placing` is the policy that says where the workspace may be.
    fn run(old: &'a Policy, new: &'a Policy, placing: &Policy) -> Result<Self, GaveUp> {
        let workspaces = placing.workspaces().iter().map(|place| path_shape(&place.value)).collect();
        let mut comparison = Self { old, new, workspaces, changes: Vec::new(), known: HashMap::new() };
        comparison.decisions()?;
        Right::ALL.into_iter().try_for_each(|right| comparison.right(right))?;
        Limit::ALL.iter().try_for_each(|limit| comparison.limit(*limit))?;
        Ok(comparison)
    }

    /// The changes, starting with those that hold for any values of the variables.
    fn finish(mut self) -> Vec<Change> {
        self.changes.sort_by_key(|change| change.conditions() > 0);
        edits::trace(&mut self.changes, self.old, self.new);
        self.changes
    }

    /// Adds a widening. Lines that lead to the same witness are causes of one change.
    fn record(&mut self, call: Call, effect: Effect, cause: Cause) {
        let index = *self.known.entry((call.clone(), effect.clone())).or_insert(self.changes.len());
        if index == self.changes.len() {
            let in_base =
                call.words.is_empty() && call.tool == ambit_policy::SHELL_TOOL && cause.rule.is_none();
            self.changes.push(Change { wider: true, call, in_base, effect, causes: Vec::new(), edit: None });
        }
        let causes = &mut self.changes[index].causes;
        if !causes.contains(&cause) {
            causes.push(cause);
        }
    }
}
