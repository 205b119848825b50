//! Finds the calls of a recorded thread that a policy would decide differently. Nothing is run.

use std::path::Path;

use ambit_policy::{Access, Answer, BoundPolicy, Decision, Rule};
use ambit_protocol::{AccessKind, Fact};
use ambit_sandbox::{Host, real};

use ambit_session::paths::{from_shell, located};

use crate::history::{PastCall, access};

/// A sentence for each way in which `policy` would decide the call differently.
pub fn differences(call: &PastCall, policy: &BoundPolicy, host: &Host) -> anyhow::Result<Vec<String>> {
    // The call is decided as a whole, and then each of its commands.
    let decide = |words: Vec<String>| policy.decide(&call.tool, &located(&words, &call.cwd));
    let verdicts: Vec<_> =
        std::iter::once(Vec::new()).chain(call.commands()).map(decide).collect::<Result<_, _>>()?;
    let Some(strictest) = verdicts.iter().max_by_key(|verdict| verdict.decision) else {
        return Ok(Vec::new());
    };
    let name = |rule: &Rule| format!("the rule `{}` ({})", rule.name, rule.decision.source);
    let rule = strictest.rules.first().map_or(String::new(), |rule| name(rule));
    match (strictest.decision, call.denials().any(|denial| denial.access == AccessKind::Run)) {
        (Decision::Allow, true) => return Ok(vec!["was refused, and would now run".into()]),
        (_, true) => return Ok(Vec::new()),
        (Decision::Forbid, false) => return Ok(vec![format!("ran, and would now be forbidden by {rule}")]),
        (Decision::Ask, false) if !call.was_approved => {
            return Ok(vec![format!("ran, and would now need approval, by {rule}")]);
        }
        _ => {}
    }

    let mut found = Vec::new();
    for denial in call.denials() {
        let Some(access) = access(denial) else { continue };
        let mut answers = verdicts.iter().map(|verdict| verdict.grant.check(access));
        if let Some(Answer::Allowed(source)) = answers.find(|answer| answer.is_allowed()) {
            let (kind, target) = (denial.access.name(), &denial.target);
            found.push(format!("{kind} {target} was refused, and would now be allowed by {source}"));
        }
    }

    let read = call.path.as_deref().filter(|_| call.denials().next().is_none());
    let read = read.map(|path| ("read", real(&from_shell(path, &call.cwd))));
    let written = call.facts.iter().filter_map(|fact| {
        if let Fact::File(change) = fact { Some(("write", real(Path::new(&change.path)))) } else { None }
    });
    // Each run has its own `$TMP`, which no longer exists, so the policy cannot be asked about it.
    let is_temporary = |path: &Path| {
        !path.exists()
            && !path.starts_with(host.workspace())
            && (path.starts_with("/tmp") || path.to_string_lossy().starts_with("/var/tmp/ambit-"))
    };
    for (kind, path) in read.into_iter().chain(written).filter(|(_, path)| !is_temporary(path)) {
        let access = if kind == "read" { Access::Read(&path) } else { Access::Write(&path) };
        if !strictest.grant.check(access).is_allowed() {
            let answer = ambit_audit::explain(strictest, access).summary;
            found.push(format!("{kind} {} went ahead, and would now be {answer}", path.display()));
        }
    }

    let has = |name: &str| verdicts.iter().flat_map(|verdict| &verdict.rules).any(|rule| rule.name == name);
    for fact in &call.facts {
        let Fact::Grant { rules } = fact else { continue };
        let lost = rules.iter().filter(|name| !has(name));
        found.extend(lost.map(|name| format!("had the rule `{name}`, which would no longer match")));
    }
    Ok(found)
}
