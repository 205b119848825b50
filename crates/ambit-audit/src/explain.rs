//! The lines behind one answer of the evaluator.

use std::fmt::{self, Write};

use ambit_policy::model::{Key, Rule};
use ambit_policy::{
    Access, Answer, Decision, Glob, Grant, HostPattern, LOOPBACK_NAMES, List, PathPattern, Source, Verdict,
    is_harmless_git_setting, printable, readings,
};

/// Whether a call may make an access, and every line that affects the answer.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// Whether it goes ahead with no question asked.
    pub allowed: bool,
    /// The answer in a few words: `refused: denied by policy.toml:7`.
    pub summary: String,
    /// Each line, with what it does here.
    pub steps: Vec<(Source, String)>,
}

/// Decides an access as the proxy does: with [`Grant::check_loopback`] for loopback, and otherwise
/// [`Grant::check`].
pub fn check<'a>(grant: &'a Grant, access: Access<'_>) -> Answer<'a> {
    match access {
        Access::Connect(host, port) if LOOPBACK_NAMES.contains(&host) => grant.check_loopback(port),
        _ => grant.check(access),
    }
}

/// Explains how the grant in `verdict` decides `access`.
pub fn explain(verdict: &Verdict, access: Access<'_>) -> Explanation {
    let answer = check(&verdict.grant, access);
    let deciding = verdict
        .rules
        .first()
        .map_or(String::new(), |rule| format!("the rule `{}` ({})", rule.name, rule.source));
    let summary = match (verdict.decision, answer) {
        (Decision::Forbid, _) => format!("refused: {deciding} forbids the call"),
        (Decision::Ask, Answer::Allowed(source)) => {
            format!("needs approval: {source} grants it, but {deciding} asks first")
        }
        (_, Answer::Allowed(source)) => format!("allowed: granted by {source}"),
        (_, Answer::Denied(source)) => match access {
            Access::Read(path)
                if let Answer::Allowed(mask) = verdict.grant.check(Access::ReadMasked(path)) =>
            {
                format!("refused: denied by {source}; it opens as a masked copy, by {mask}")
            }
            _ => format!("refused: denied by {source}"),
        },
        _ if matches!(access, Access::GitSetting(name) if !is_harmless_git_setting(name)) => {
            "refused: no policy can grant it, as it is not among the settings that are known to run no code"
                .into()
        }
        (_, Answer::NotGranted) => "refused: nothing grants it".into(),
        (_, Answer::AboveCeiling(Some(source))) => format!("refused: a ceiling denies it at {source}"),
        (_, Answer::AboveCeiling(None)) => "refused: a ceiling does not grant it".into(),
    };
    let rule = |rule: &std::sync::Arc<Rule>| {
        let mut text = format!("rule `{}` matches: {}", rule.name, rule.decision.value);
        if verdict.withheld.contains(rule) {
            text += ", without its grants, as the program is writable";
        }
        (rule.source.clone(), text + &rule.why.as_ref().map_or(String::new(), |why| format!(" ({why})")))
    };
    let mut steps: Vec<_> = verdict.rules.iter().map(rule).collect();
    chain(&verdict.grant, access, "", &mut steps);
    verdict.grant.ceilings.iter().for_each(|ceiling| chain(ceiling, access, "ceiling: ", &mut steps));
    Explanation { allowed: answer.is_allowed() && verdict.decision == Decision::Allow, summary, steps }
}

fn chain(
    Grant { fs, net, env, ssh, git, .. }: &Grant,
    access: Access<'_>,
    prefix: &str,
    steps: &mut Vec<(Source, String)>,
) {
    let (allow, deny) = ((Key::Connect, &net.allow), (Key::DenyConnect, &net.deny));
    let (forward, login) = ((Key::Forward, &net.forward), (Key::Login, &ssh.login));
    let hosts = |lists: &[(Key, &List<HostPattern>)], host: &str, port, steps: &mut Vec<_>| {
        lists
            .iter()
            .for_each(|(key, list)| matches(list, *key, |own| own.matches(host, port), prefix, steps));
    };
    let names = |key, list: &List<Glob>, name: &str, steps: &mut Vec<_>| {
        matches(list, key, |glob| glob.matches(name.as_bytes()), prefix, steps);
    };
    let mut paths = |path, lists: &[(Key, &List<PathPattern>)]| {
        lists.iter().for_each(|(key, list)| matches(list, *key, |p| p.covers(path), prefix, steps));
    };
    match access {
        Access::Read(path) => {
            paths(path, &[(Key::Read, &fs.read), (Key::Write, &fs.write), (Key::Deny, &fs.deny)])
        }
        Access::ReadMasked(path) => paths(
            path,
            &[(Key::Read, &fs.read), (Key::Write, &fs.write), (Key::Deny, &fs.deny), (Key::Mask, &fs.mask)],
        ),
        Access::Write(path) => {
            paths(path, &[(Key::Write, &fs.write), (Key::Deny, &fs.deny), (Key::DenyWrite, &fs.deny_write)])
        }
        Access::Socket(path) => paths(path, &[(Key::Sockets, &net.sockets), (Key::Deny, &fs.deny)]),
        Access::Connect(host, port) | Access::ConnectPrivate(host, port) => {
            hosts(&[allow, forward, login, (Key::Private, &net.private), deny], host, port, steps);
        }
        Access::Forward(host, port) => hosts(&[forward, deny], host, port, steps),
        Access::Login(host, port) => hosts(&[login, deny], host, port, steps),
        Access::Request(request) | Access::RequestPrivate(request) | Access::Secret(request) => {
            let readings = readings(&request.path).unwrap_or_default();
            matches(
                &net.http,
                Key::Http,
                |own| readings.iter().any(|path| own.matches(request, path)),
                prefix,
                steps,
            );
            hosts(&[allow, forward, login, deny], &request.host, request.port, steps);
        }
        Access::Env(name) => names(Key::Pass, &env.pass, name, steps),
        Access::Publish(port) => names(Key::Publish, &net.publish, &port.to_string(), steps),
        Access::Sign(namespace) => names(Key::Sign, &ssh.sign, namespace, steps),
        Access::GitSetting(name) => names(Key::GitSettings, &git.settings, name, steps),
        _ => {}
    }
}

fn matches<P: fmt::Display>(
    list: &List<P>,
    key: Key,
    covers: impl Fn(&P) -> bool,
    prefix: &str,
    steps: &mut Vec<(Source, String)>,
) {
    for clause in &list.clauses {
        let before = steps.len();
        let entries = clause.include.iter().filter(|entry| covers(&entry.value));
        steps.extend(
            entries.map(|entry| (entry.source.clone(), format!("{prefix}{key} has {}", entry.value))),
        );
        if steps.len() > before {
            let exceptions = clause.except.iter().filter(|entry| covers(&entry.value));
            steps.extend(
                exceptions
                    .map(|e| (e.source.clone(), format!("{prefix}but !{} takes it out of {key}", e.value))),
            );
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.summary))?;
        f.write_char('\n')?;
        let rows =
            self.steps.iter().map(|(source, text)| vec![String::new(), source.to_string(), text.clone()]);
        f.write_str(&crate::report::table(rows))
    }
}
