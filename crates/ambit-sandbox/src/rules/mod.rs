//! Puts a call to the policy's rules, and starts it with what they grant.

use std::sync::Arc;

use ambit_policy::{Decision, Verdict};

use crate::run::Inner;
use crate::{Call, Child, Denial, DeniedAccess, Error, Program};

pub(crate) fn spawn(run: &Arc<Inner>, call: Call) -> Result<Child, Error> {
    let (words, target) = match &call.program {
        Program::Words(words) => (words.as_slice(), words.join(" ".as_ref()).to_string_lossy().into_owned()),
        _ => (&[][..], call.tool.clone()),
    };
    let verdict = run.setting.policy.decide(&call.tool, words)?;
    admit(&verdict, target, call.approved)?;
    let mut child = run.start(&verdict.grant, call, None)?;
    child.rules = verdict.rules.iter().map(|rule| rule.name.to_string()).collect();
    Ok(child)
}

/// Fails unless the verdict lets `target` run.
fn admit(verdict: &Verdict, target: String, approved: bool) -> Result<(), Error> {
    let Some(rule) = verdict.rules.first() else { return Ok(()) };
    let denial = |note: &str| {
        let denial = Denial::new(DeniedAccess::Run, target, Some(rule.decision.source.clone()));
        Box::new(Denial { note: Some(format!("The rule `{}` {note}.", rule.name)), ..denial })
    };
    match verdict.decision {
        Decision::Forbid => Err(Error::Forbidden(denial("forbids it"))),
        Decision::Ask if !approved => {
            Err(Error::Ask { reason: rule.why.clone(), denial: denial("wants a person's approval") })
        }
        _ => Ok(()),
    }
}
