//! The lines behind one answer of the evaluator.

use std::fmt::{self};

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

pub fn explain(verdict: &Verdict, access: Access<'_>) -> Explanation {
    let answer = check(&verdict.grant, access);
    let deciding = verdict.rules.first().map(|rule| format!("the rule `{}` ({})", rule.name, rule.source));
    let deciding = deciding.unwrap_or_default();
    let summary = match (verdict.decision, answer) {
        (Decision::Forbid, _) => format!("refused: {deciding} forbids the call"),
        (Decision::Ask, Answer::Allowed(source)) => {
            format!("needs approval: {source} grants it, but {deciding} asks first")
        }
        (_, Answer::Allowed(source)) => format!("allowed: granted by {source}"),
        (_, Answer::Denied(source)) => match access {
            Access::Send(path, ..) if verdict.grant.private_path(path) == Some(source) => {
                format!("refused: {source} marks the file as private, and `private.hosts` lacks the host")
            }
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
    steps.extend(lines(&verdict.grant, access));
    for (source, text) in verdict.grant.ceilings.iter().flat_map(|ceiling| lines(ceiling, access)) {
        steps.push((source, format!("ceiling: {text}")));
    }
    Explanation { allowed: answer.is_allowed() && verdict.decision == Decision::Allow, summary, steps }
}

/// The lines of one layer that match `access`.
fn lines(grant: &Grant, access: Access<'_>) -> Vec<(Source, String)> {
    let Grant { fs, net, env, ssh, gpg, git, private, record, .. } = grant;
    let marks = [(Key::PrivatePaths, &private.paths), (Key::Record, &record.reads)];
    let (read, write, hide) = ((Key::Read, &fs.read), (Key::Write, &fs.write), (Key::Deny, &fs.deny));
    let (allow, deny) = ((Key::Connect, &net.allow), (Key::DenyConnect, &net.deny));
    let (forward, login) = ((Key::Forward, &net.forward), (Key::Login, &ssh.login));
    let paths = |lists: &[_], path| matches(lists, |own: &PathPattern| own.covers(path));
    let hosts = |lists: &[_], host, port| matches(lists, |own: &HostPattern| own.matches(host, port));
    let names = |list, name: &str| matches(&[list], |own: &Glob| own.matches(name.as_bytes()));
    match access {
        Access::Read(path) => paths(&[read, write, hide, marks[0], marks[1]], path),
        Access::Send(path, host, port) => {
            let tables = matches(&[(Key::Http, &net.http)], |own| own.is_for(host, port));
            let reach =
                hosts(&[allow, forward, login, deny, (Key::PrivateHosts, &private.hosts)], host, port);
            [paths(&[read, write, hide, marks[0]], path), reach, tables].concat()
        }
        Access::ReadMasked(path) => paths(&[read, write, hide, (Key::Mask, &fs.mask)], path),
        Access::Write(path) => paths(&[write, hide, (Key::DenyWrite, &fs.deny_write)], path),
        Access::Socket(path) => paths(&[(Key::Sockets, &net.sockets), hide], path),
        Access::Connect(host, port) | Access::ConnectPrivate(host, port) => {
            hosts(&[allow, forward, login, (Key::Private, &net.private), deny], host, port)
        }
        Access::Forward(host, port) => hosts(&[forward, deny], host, port),
        Access::Login(host, port) => hosts(&[login, deny], host, port),
        Access::Request(request) | Access::RequestPrivate(request) | Access::Secret(request) => {
            let readings = readings(&request.path).unwrap_or_default();
            let tables = matches(&[(Key::Http, &net.http)], |own| {
                readings.iter().any(|path| own.matches(request, path))
            });
            [tables, hosts(&[allow, forward, login, deny], &request.host, request.port)].concat()
        }
        Access::Env(name) => names((Key::Pass, &env.pass), name),
        Access::Publish(port) => names((Key::Publish, &net.publish), &port.to_string()),
        Access::Search(kind) => names((Key::Search, &net.search), kind),
        Access::Sign(namespace) => names((Key::Sign, &ssh.sign), namespace),
        Access::GpgSign(purpose) => names((Key::GpgSign, &gpg.sign), purpose),
        Access::GitSetting(name) => names((Key::GitSettings, &git.settings), name),
        _ => Vec::new(),
    }
}

fn matches<P: fmt::Display>(lists: &[(Key, &List<P>)], covers: impl Fn(&P) -> bool) -> Vec<(Source, String)> {
    let mut lines = Vec::new();
    for (key, list) in lists {
        for clause in list.clauses.iter().filter(|it| it.include.iter().any(|entry| covers(&entry.value))) {
            for entry in clause.include.iter().filter(|entry| covers(&entry.value)) {
                lines.push((entry.source.clone(), format!("{key} has {}", entry.value)));
            }
            for entry in clause.except.iter().filter(|entry| covers(&entry.value)) {
                lines.push((entry.source.clone(), format!("but !{} takes it out of {key}", entry.value)));
            }
        }
    }
    lines
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", printable(&self.summary))?;
        let rows =
            self.steps.iter().map(|(source, text)| vec![String::new(), source.to_string(), text.clone()]);
        f.write_str(&crate::report::table(rows))
    }
}
