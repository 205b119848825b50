//! Applies the policy to servers and their calls.

use std::sync::Arc;

use ambit_policy::{Access, Answer, BoundPolicy, Decision, Error, Grant, Verdict, normal_host};
use ambit_protocol::{AccessKind, Denial};
use reqwest::Url;

use crate::settings::ServerSettings;

/// A denial, with the reason that the model is shown.
pub(crate) struct Refusal {
    pub denial: Denial,
    pub reason: String,
}

/// Decides a call. `forbid` and `ask` rules match any spelling of the tool's name, but grants match only the exact
/// one.
pub(crate) fn decide(policy: &BoundPolicy, tool: &str, spellings: &[String]) -> Result<Verdict, Error> {
    let mut verdict = policy.decide(tool, &[])?;
    for spelling in spellings {
        let other = policy.decide(spelling, &[])?;
        if other.decision > verdict.decision {
            verdict.decision = other.decision;
            verdict.rules.splice(..0, other.rules.into_iter().take(1));
        }
    }
    Ok(verdict)
}

/// The refusal for a call whose deciding rule is `ask` or `forbid`.
pub(crate) fn by_rule(tool: &str, verdict: &Verdict) -> Option<Refusal> {
    let rule = verdict.rules.first().filter(|_| verdict.decision != Decision::Allow)?;
    let verb = if verdict.decision == Decision::Ask { "wants a person to approve" } else { "forbids" };
    let why = rule.why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let denial = denial(AccessKind::Run, tool, rule.decision.source.to_string());
    Some(Refusal { denial, reason: format!("the rule `{}` {verb} {tool}{why}", rule.name) })
}

/// The grant under which a server starts and lists its tools. It comes from the rules that cover all of its tools,
/// without anything that would need approval.
pub(crate) fn for_listing(policy: &BoundPolicy, prefix: &str) -> Result<Arc<Grant>, String> {
    let verdict = policy.decide(prefix, &[]).map_err(|error| error.to_string())?;
    match by_rule(&format!("{prefix}*"), &verdict) {
        Some(refusal) if verdict.decision == Decision::Forbid => Err(refusal.reason),
        Some(_) if verdict.grant != *policy.base() => {
            // Adding the base grant as a ceiling keeps the rules' denies and cancels their grants.
            let (mut grant, mut base) = (Grant::clone(&verdict.grant), Grant::clone(policy.base()));
            grant.env.set.clone_from(&base.env.set);
            base.ceilings.clear();
            grant.ceilings.push(base);
            Ok(Arc::new(grant))
        }
        _ => Ok(verdict.grant),
    }
}

/// Checks the variables or the address that config gives a server. These need no grant, because the user wrote the
/// config too, but the policy's denies and every ceiling still apply.
pub(crate) fn by_limits(settings: &ServerSettings, grant: &Grant) -> Option<Refusal> {
    let refusal = |access: Access<'_>, kind: AccessKind, target: &str| {
        let above = || grant.ceilings.iter().map(|ceiling| ceiling.check(access)).find(|it| !it.is_allowed());
        let (answer, what) = match grant.check(access) {
            denied @ Answer::Denied(_) => (denied, "the policy denies"),
            _ => (above()?, "a ceiling does not allow"),
        };
        let source = answer.source().map_or_else(|| "default".to_owned(), ToString::to_string);
        let reason = format!("{what} it to {} {target}", kind.name());
        Some(Refusal { denial: denial(kind, target, source), reason })
    };
    let Some(url) = &settings.url else {
        let mut names = settings.env_vars.iter();
        return names.find_map(|name| refusal(Access::Env(name), AccessKind::Read, &format!("${name}")));
    };
    let (name, port) = remote_host(url)?;
    refusal(Access::Connect(&name, port), AccessKind::Connect, &format!("{name}:{port}"))
}

/// The host and port of a remote server. An address that does not parse is reported when the connection is made.
pub(crate) fn remote_host(url: &str) -> Option<(String, u16)> {
    let url = Url::parse(url).ok()?;
    let (host, port) = (url.host_str()?, url.port_or_known_default()?);
    let name = normal_host(host).unwrap_or_else(|| host.to_owned());
    Some((if ambit_transport::is_loopback(&url) { "localhost".into() } else { name }, port))
}

fn denial(access: AccessKind, target: &str, source: String) -> Denial {
    Denial { access, target: target.into(), source, remedy: None, inferred: false }
}
