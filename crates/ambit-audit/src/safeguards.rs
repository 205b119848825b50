//! Changes to what checks a policy: its tests and its waivers. They grant nothing, but let a later grant pass.

use std::collections::{HashMap, HashSet};

use ambit_policy::model::{File, Rule, Test};
use ambit_policy::{Decision, Policy, Source, Sourced};

use crate::lint::{Context, lint_in};
use crate::report::{Report, count, quoted};
use crate::{Cause, Change, Finding, GaveUp, Risk, Setting};

/// One thing that a test asserts, and whether that is a restriction.
fn assertions(test: &Test) -> Vec<(String, &Source, bool)> {
    let can = test.can.iter().map(|probe| (format!("can = \"{}\"", probe.value), &probe.source, false));
    let cannot =
        test.cannot.iter().map(|probe| (format!("cannot = \"{}\"", probe.value), &probe.source, true));
    let decision = test.decision.iter().map(|Sourced { value, source }| {
        (format!("decision = \"{value}\""), source, *value != Decision::Allow)
    });
    can.chain(cannot).chain(decision).collect()
}

/// Reports each test of `old` that asserts something which no test of `new` does.
pub fn lost_tests(old: &Policy, new: &Policy, report: &mut Report) {
    // A policy does not inherit tests, so nothing is lost by extending a file or by replacing a built-in one.
    let Some(own) = old.files().last().filter(|file| !File::is_built_in(&file.name)) else { return };
    if new.files().iter().rev().skip(1).any(|parent| parent.name == own.name) {
        return;
    }
    let keyed = new.tests().iter().flat_map(|test| assertions(test).into_iter().map(move |it| (test, it.0)));
    let kept: HashSet<_> = keyed.map(|(test, text)| (&test.tool, &test.words, text)).collect();
    for test in old.tests() {
        let mut lost = assertions(test);
        let all = lost.len();
        lost.retain(|(text, ..)| !kept.contains(&(&test.tool, &test.words, text.clone())));
        let fate = if lost.len() == all { "is deleted" } else { "checks less" };
        let message = format!("the test {} {fate}", quoted(&test.name));
        if lost.iter().any(|(.., restricts)| *restricts) {
            lost.retain(|(.., restricts)| *restricts);
            let causes = lost.into_iter().map(|(text, source, _)| Cause::new(false, source, text, None));
            let setting = Setting::new("test", &test.name, Risk::Medium, message);
            report.changes.push(Change::of_setting(true, setting, causes.collect()));
        } else if !lost.is_empty() {
            report.notes.push(format!("{message}, but every restriction is still tested"));
        }
    }
}

struct Waiver<'a> {
    lint: &'a str,
    reason: &'a Sourced<String>,
    rule: Option<&'a Rule>,
}

impl<'a> Waiver<'a> {
    /// What it is recognised by in another version. A rule may get another name or its waiver another reason.
    fn identities(&self) -> [(&'a str, Option<&'a str>, Option<&'a str>); 2] {
        let (name, reason) = (self.rule.map(|rule| &*rule.name), self.rule.map(|_| &*self.reason.value));
        [(self.lint, name, None), (self.lint, None, reason)]
    }
}

/// The waivers in a policy's own files.
fn waivers(policy: &Policy) -> Vec<Waiver<'_>> {
    let of_files = policy.files().iter().map(|file| (&file.waivers, None));
    let tables = of_files.chain(policy.rules().iter().map(|rule| (&rule.waivers, Some(&**rule))));
    let all = tables
        .flat_map(|(table, rule)| table.iter().map(move |(lint, reason)| Waiver { lint, reason, rule }));
    all.filter(|waiver| !File::is_built_in(&waiver.reason.source.file)).collect()
}

/// Reports each waiver that is new, or that silences a finding which was not waived before.
pub fn stretched_waivers(
    (old, old_context): (&Policy, &Context),
    (new, new_context): (&Policy, &Context),
    report: &mut Report,
) -> Result<(), GaveUp> {
    let (before, now) = (waivers(old), waivers(new));
    if now.is_empty() {
        return Ok(());
    }
    // A message may end with the position of another entry, which moves with any edit above it.
    let gist = |found: &Finding| (found.lint, found.diagnostic.message.split("` (").next().map(String::from));
    let known: HashSet<_> =
        lint_in(old, old_context)?.iter().filter(|found| found.waived.is_some()).map(gist).collect();
    let mut by_waiver: HashMap<Source, Vec<Finding>> = HashMap::new();
    for found in lint_in(new, new_context)?.into_iter().filter(|found| !known.contains(&gist(found))) {
        if let Some(reason) = &found.waived {
            by_waiver.entry(reason.source.clone()).or_default().push(found);
        }
    }
    let before: HashSet<_> = before.iter().flat_map(Waiver::identities).collect();
    for waiver in now {
        let is_old = waiver.identities().iter().any(|identity| before.contains(identity));
        let Waiver { lint, reason, rule } = waiver;
        let (silenced, name) = (by_waiver.remove(&reason.source).unwrap_or_default(), quoted(lint));
        let message = match (is_old, silenced.len()) {
            (true, 0) => continue,
            (true, more) => format!("the waiver of {name} is stretched over {}", count(more, "new finding")),
            (false, 0) => format!("the lint {name} is now waived"),
            (false, more) => format!("the lint {name} is now waived, for {}", count(more, "finding")),
        };
        let mut causes =
            vec![Cause::new(true, &reason.source, format!("waive.{lint} = \"{}\"", reason.value), rule)];
        causes.extend(
            silenced.iter().map(|it| Cause::new(true, &it.source, it.diagnostic.message.clone(), None)),
        );
        let risk = if rule.is_none() { Risk::Medium } else { Risk::Low };
        report.changes.push(Change::of_setting(true, Setting::new("waiver", lint, risk, message), causes));
    }
    Ok(())
}
