//! Changes in what applies to a call as a whole: its decision, its limits and the variables set for it.

use std::collections::{BTreeMap, HashMap};

use ambit_policy::model::{File, Limit, Permissions, Rule, Template};
use ambit_policy::{Decision, Policy, Source, Sourced};

use super::{Cause, Comparison, Effect};
use crate::Call;
use crate::encode::{CallSet, Encoder};
use crate::logic::{GaveUp, NEVER, Node, Point, Solver};
use crate::witness::{Witness, witness};

/// A line that gives some calls a value.
struct PerCall<'a, T> {
    scope: CallSet<'a>,
    value: T,
    source: &'a Source,
}

/// The lines of one policy that set the same key. Any rule's line overrides the base's.
struct KeyLines<'a, T> {
    base: Option<PerCall<'a, T>>,
    rules: Vec<PerCall<'a, T>>,
}

impl<'a, T> KeyLines<'a, T> {
    fn new() -> Self {
        Self { base: None, rules: Vec::new() }
    }

    fn push(&mut self, setting: PerCall<'a, T>) {
        if setting.scope.rule.is_some() { self.rules.push(setting) } else { self.base = Some(setting) }
    }

    /// The calls for which a rule sets a value that passes `pick`.
    fn calls(&self, encoder: &mut Encoder<'_>, pick: impl Fn(&T) -> bool) -> Node {
        let picked = self.rules.iter().filter(|setting| pick(&setting.value));
        encoder.circuit.any(picked.map(|setting| setting.scope.node))
    }
}

impl<'a> KeyLines<'a, u64> {
    /// The line in force at `point`: the lowest of the rules that match, or else the base's.
    fn at(&self, point: &Point) -> Option<&PerCall<'a, u64>> {
        let matching = self.rules.iter().filter(|setting| point.holds(setting.scope.node));
        matching.min_by_key(|setting| setting.value).or(self.base.as_ref())
    }
}

/// The goals of each query, and what it is about.
type Queries<T> = Vec<(Vec<(Node, bool)>, T)>;

/// Reads a bound from the base or a rule. A lower bound is stricter.
type Bound<'f, 'a> = &'f dyn Fn(Option<&'a Rule>, &'a Permissions) -> Option<(u64, &'a Source)>;

impl<'a> Comparison<'a> {
    /// A decision is a bound like any other: `forbid` is 0, `ask` is 1, and `allow` is none.
    pub(super) fn decisions(&mut self) -> Result<(), GaveUp> {
        const TIGHTEST_FIRST: [Decision; 2] = [Decision::Forbid, Decision::Ask];
        let decision = |rank: u64| TIGHTEST_FIRST[rank as usize];
        self.bounds(
            &|rule, _| {
                let Sourced { value, source } = &rule?.decision;
                Some((TIGHTEST_FIRST.iter().position(|known| known == value)? as u64, source))
            },
            |rank| format!("decision = \"{}\"", decision(rank)),
            |old, new| Effect::Decision(decision(old), new.map_or(Decision::Allow, decision)),
        )
    }

    pub(super) fn limit(&mut self, limit: Limit) -> Result<(), GaveUp> {
        self.bounds(
            &|_, permissions| permissions.limits.get(&limit).map(|amount| (amount.value, &amount.source)),
            |amount| format!("limits.{} = \"{}\"", limit.name(), limit.show(amount)),
            |old, new| Effect::Limit(limit, old, new),
        )
    }

    fn bounds(
        &mut self,
        read: Bound<'_, 'a>,
        spelling: impl Fn(u64) -> String,
        effect: impl Fn(u64, Option<u64>) -> Effect,
    ) -> Result<(), GaveUp> {
        let mut encoder = Encoder::new(None);
        let [old, new] = [self.old, self.new].map(|policy| {
            let mut settings = KeyLines::new();
            for (rule, own) in policy.permission_sets() {
                let Some((value, source)) = read(rule, own) else { continue };
                settings.push(PerCall { scope: encoder.scope(rule, false), value, source });
            }
            settings
        });
        let questions = bound_questions(&mut encoder, &old, &new);
        self.each_call(encoder, questions, |comparison, call, point, ()| {
            let (Some(before), after) = (old.at(point), new.at(point)) else { return };
            let effect = effect(before.value, after.map(|setting| setting.value));
            for (in_new, setting) in after.map(|after| (true, after)).into_iter().chain([(false, before)]) {
                let cause = Cause::new(in_new, setting.source, spelling(setting.value), setting.scope.rule);
                comparison.record(call.clone(), effect.clone(), cause);
            }
        })
    }

    /// A new `env.set` value counts as a widening, because it can change what a program loads. The one exception is
    /// disabling git's global config, which the `strict` policy does.
    pub(super) fn settings(&mut self) -> Result<(), GaveUp> {
        let mut encoder = Encoder::new(None);
        let [old, new] = [self.old, self.new].map(|policy| templates(&mut encoder, policy));
        let mut questions = Vec::new();
        for (name, new) in &new {
            let none = KeyLines::new();
            let old = old.get(name).unwrap_or(&none);
            let (overridden, was_overridden) =
                (new.calls(&mut encoder, |_| true), old.calls(&mut encoder, |_| true));
            let mut by_value = HashMap::new();
            let is_exempt =
                |value: &Template| *name == "GIT_CONFIG_GLOBAL" && value.to_string() == "/dev/null";
            for setting in new.base.iter().chain(&new.rules).filter(|setting| !is_exempt(setting.value)) {
                let calls = || old.calls(&mut encoder, |value| *value == setting.value);
                let same = *by_value.entry(setting.value).or_insert_with(calls);
                let mut goals = vec![(same, false)];
                goals.push((if setting.scope.rule.is_none() { overridden } else { NEVER }, false));
                if old.base.as_ref().is_some_and(|base| base.value == setting.value) {
                    goals.push((was_overridden, true));
                }
                for &calls in &setting.scope.each {
                    questions.push(([&goals[..], &[(calls, true)]].concat(), (*name, setting)));
                }
            }
        }
        self.each_call(encoder, questions, |comparison, call, _, (name, setting)| {
            let effect = Effect::Set(name.to_owned(), setting.value.to_string());
            comparison.record(call, effect, setting_line(true, name, setting));
        })
    }

    /// A variable that is no longer set is a widening too, because it may have been a precaution, such as
    /// `npm_config_ignore_scripts`. The built-in policies set none for that purpose.
    pub(super) fn removed_settings(&mut self) -> Result<(), GaveUp> {
        let mut encoder = Encoder::new(None);
        let [old, new] = [self.old, self.new].map(|policy| templates(&mut encoder, policy));
        let mut questions = Vec::new();
        for (name, old) in &old {
            let none = KeyLines::new();
            let new = new.get(name).unwrap_or(&none);
            let still_set = new.calls(&mut encoder, |_| true);
            let lines = old.base.iter().chain(&old.rules).filter(|_| new.base.is_none());
            for setting in lines.filter(|setting| !File::is_built_in(&setting.source.file)) {
                let goals = |calls: &Node| (vec![(*calls, true), (still_set, false)], (*name, setting));
                questions.extend(setting.scope.each.iter().map(goals));
            }
        }
        self.each_call(encoder, questions, |comparison, call, _, (name, setting)| {
            let effect = Effect::Unset(name.to_owned(), setting.value.to_string());
            comparison.record(call, effect, setting_line(false, name, setting));
        })
    }

    /// Calls `found` for each query that is met by a call which the new policy does not forbid.
    fn each_call<T>(
        &mut self,
        mut encoder: Encoder<'_>,
        questions: Queries<T>,
        found: impl Fn(&mut Self, Call, &Point, T),
    ) -> Result<(), GaveUp> {
        if questions.is_empty() {
            return Ok(());
        }
        let always = [(encoder.calls(), true), (encoder.forbidden(self.new), false)];
        Solver::new(&encoder.circuit, &[]).given(&always, |solver| {
            for (goals, about) in questions {
                if let Some(Witness { call, point, .. }) = witness(solver, &goals, None)? {
                    found(self, call, &point, about);
                }
            }
            Ok(())
        })
    }
}

/// Goals that are met exactly where an old line applies and the new policy's bound is looser.
fn bound_questions(encoder: &mut Encoder<'_>, old: &KeyLines<u64>, new: &KeyLines<u64>) -> Queries<()> {
    let mut kept: HashMap<Node, u64> = HashMap::new();
    for PerCall { scope, value, .. } in &new.rules {
        for &calls in &scope.each {
            kept.entry(calls).and_modify(|lowest| *lowest = *value.min(lowest)).or_insert(*value);
        }
    }
    let (was_overridden, overridden) = (old.calls(encoder, |_| true), new.calls(encoder, |_| true));
    let mut by_value = HashMap::new();
    let mut questions = Vec::new();
    for setting in old.base.iter().chain(&old.rules) {
        let is_kept = |calls: &Node| {
            setting.scope.rule.is_some() && kept.get(calls).is_some_and(|v| *v <= setting.value)
        };
        let base_holds = new.base.as_ref().is_some_and(|base| base.value <= setting.value);
        for &calls in setting.scope.each.iter().filter(|calls| !is_kept(calls)) {
            let as_tight =
                *by_value.entry(setting.value).or_insert_with(|| new.calls(encoder, |v| *v <= setting.value));
            let goals = |more: &[(Node, bool)]| ([&[(calls, true), (as_tight, false)], more].concat(), ());
            match (setting.scope.rule, base_holds) {
                (Some(_), false) => questions.push(goals(&[])),
                (Some(_), true) => questions.push(goals(&[(overridden, true)])),
                (None, false) => questions.push(goals(&[(was_overridden, false)])),
                (None, true) => {}
            }
            if setting.scope.rule.is_none() {
                // Each rule that now raises the base's bound is a change of its own.
                let raised = new.rules.iter().filter(|rule| rule.value > setting.value);
                let raised = raised.flat_map(|rule| &rule.scope.each);
                questions.extend(raised.map(|calls| goals(&[(was_overridden, false), (*calls, true)])));
            }
        }
    }
    questions
}

fn setting_line(in_new: bool, name: &str, setting: &PerCall<'_, &Template>) -> Cause {
    Cause::new(in_new, setting.source, format!("env.set.{name} = \"{}\"", setting.value), setting.scope.rule)
}

fn templates<'a>(
    encoder: &mut Encoder<'_>,
    policy: &'a Policy,
) -> BTreeMap<&'a str, KeyLines<'a, &'a Template>> {
    let mut all = BTreeMap::new();
    for (rule, permissions) in policy.permission_sets() {
        for (name, Sourced { value, source }) in &permissions.set {
            let setting = PerCall { scope: encoder.scope(rule, true), value, source };
            all.entry(name.as_str()).or_insert_with(KeyLines::new).push(setting);
        }
    }
    all
}
