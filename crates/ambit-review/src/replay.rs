//! Finds the calls of a recorded thread that a policy would decide differently. Nothing is run.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ambit_policy::model::Key;
use ambit_policy::{
    Access, Answer, BoundPolicy, Decision, Grant, PER_SANDBOX_FOLDERS, Rule, Source, Verdict,
};
use ambit_protocol::{AccessKind, Coverage, Fact, Permission};
use ambit_sandbox::{Host, with_real_paths};
use ambit_session::paths::located;

use crate::history::{History, PastCall, Use, access};

/// How a difference starts if it is only that a rule no longer matches.
pub(crate) const LOST_RULE: &str = "had the rule";

/// One way in which a call would be decided differently.
pub struct Difference {
    /// What happened. It names no line of the policy, so it stays the same when lines move.
    pub then: String,
    pub now: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.then, self.now)
    }
}

/// The differences of each call, in the order of [`History::calls`].
pub fn differences(
    history: &History,
    policy: &BoundPolicy,
    host: &Host,
) -> anyhow::Result<Vec<Vec<Difference>>> {
    let recorded =
        history.openings.iter().map(|opening| with_real_paths(&opening.grant, policy, host)).collect();
    let mut replay =
        Replay { history, policy, host, recorded, grants: HashMap::new(), closed: HashMap::new() };
    history
        .calls
        .iter()
        .map(|call| if call.was_cut_short { Ok(Vec::new()) } else { replay.call(call) })
        .collect()
}

/// What a replay of `history` cannot judge, as a sentence.
pub fn blind_spot(history: &History) -> Option<&'static str> {
    let unrecorded = match history.coverage() {
        _ if history.calls.iter().all(|call| call.script.is_none()) => return None,
        Some((Coverage::All, true)) if history.gaps.is_empty() => return None,
        Some((_, true)) => "Not all that commands used is recorded; `ambit audit` says what is missing.",
        _ => {
            "What commands did without being refused is not recorded; `ambit policy diff` shows what they could lose."
        }
    };
    Some(unrecorded)
}

/// What `policy` says of a call as a whole, and then of each of its commands.
pub(crate) fn verdicts(call: &PastCall, policy: &BoundPolicy) -> Result<Vec<Verdict>, ambit_policy::Error> {
    let decide = |words: Vec<String>| policy.decide(&call.tool, &located(&words, &call.cwd));
    std::iter::once(Vec::new()).chain(call.commands()).map(decide).collect()
}

struct Replay<'a> {
    history: &'a History,
    policy: &'a BoundPolicy,
    host: &'a Host,
    /// The base grant of each opening, with real paths.
    recorded: Vec<Grant>,
    /// The grant that the kernel would get, by the rules that match and those that are withheld.
    grants: HashMap<[Vec<Source>; 2], Arc<Grant>>,
    /// For each thread, with its sub-tasks, the private data that would have closed its network so far.
    closed: HashMap<&'a str, String>,
}

impl Replay<'_> {
    /// The journal has real paths, so the grants must have them too.
    fn resolved(&mut self, mut verdict: Verdict) -> Verdict {
        let places = |rules: &Vec<Arc<Rule>>| rules.iter().map(|rule| rule.source.clone()).collect();
        let resolve = || Arc::new(with_real_paths(&verdict.grant, self.policy, self.host));
        let key = [&verdict.rules, &verdict.withheld].map(places);
        verdict.grant = self.grants.entry(key).or_insert_with(resolve).clone();
        verdict
    }

    /// The hosts that a call reached, and that private data would now close to it.
    fn closed_hosts(&mut self, call: &PastCall, grant: &Grant) -> Vec<Difference> {
        let (history, uses) = (self.history, call.uses());
        let thread = &*history.openings[history.openings[call.opening].root].thread;
        let read = uses.iter().find_map(|used| match used {
            Use::File { key: Key::Read | Key::Mask, path, is_summary } if *is_summary || !path.is_dir() => {
                grant.private_path(path).map(|_| path.display().to_string())
            }
            _ => None,
        });
        // The journal does not say whether a call read before it connected, unless the read closed the network then.
        let came_first = call.observed().any(|observed| observed.closed_by.is_some());
        let cause = self.closed.get(thread).cloned().or(read.clone().filter(|_| !came_first));
        if let Some(data) = read.or(grant.private_tool(&call.tool).map(|_| call.tool.clone())) {
            self.closed.entry(thread).or_insert(data);
        }
        let hosts = uses
            .iter()
            .filter(|used| used.host().is_some_and(|(host, port)| !grant.may_receive_private(host, port)));
        let difference = |(used, cause)| Difference {
            then: format!("{used} went ahead"),
            now: format!("and would now be refused, because {cause} is private"),
        };
        hosts.zip(cause.iter().cycle()).map(difference).collect()
    }

    fn call(&mut self, call: &PastCall) -> anyhow::Result<Vec<Difference>> {
        let differs = |then: &str, now: String| Difference { then: then.into(), now };
        let mut all = verdicts(call, self.policy)?;
        let Some(strictest) = all.iter().max_by_key(|verdict| verdict.decision).cloned() else {
            return Ok(Vec::new());
        };
        let name = |rule: &Rule| format!("the rule `{}` ({})", rule.name, rule.decision.source);
        let rule = strictest.rules.first().map_or(String::new(), |rule| name(rule));
        let was_approved = call.given().any(|permission| permission.access == AccessKind::Run);
        match (strictest.decision, call.denials().any(|denial| denial.access == AccessKind::Run)) {
            _ if call.is_stand_in() => {}
            (Decision::Allow, true) => return Ok(vec![differs("was refused", "and would now run".into())]),
            (_, true) => return Ok(Vec::new()),
            (Decision::Forbid, false) => {
                return Ok(vec![differs("ran", format!("and would now be forbidden by {rule}"))]);
            }
            (Decision::Ask, false) if !was_approved => {
                return Ok(vec![differs("ran", format!("and would now need approval, by {rule}"))]);
            }
            _ => {}
        }

        // The journal does not say which process made an access, so any that could have is enough.
        for earlier in self.history.with_background(call).skip(1) {
            all.extend(verdicts(earlier, self.policy)?);
        }
        let all: Vec<Verdict> = all.into_iter().map(|verdict| self.resolved(verdict)).collect();
        let widest = call.is_between.then(|| with_real_paths(&self.policy.widest(), self.policy, self.host));
        let grants: Vec<&Grant> = all.iter().map(|verdict| &*verdict.grant).chain(&widest).collect();
        let mut found = self.closed_hosts(call, &all[0].grant);
        for denial in call.denials() {
            let Some(access) = access(denial) else { continue };
            let mut answers = all.iter().map(|verdict| ambit_audit::check(&verdict.grant, access));
            if let Some(Answer::Allowed(source)) = answers.find(|answer| answer.is_allowed())
                && !self.is_refused_unseen(call, access)
            {
                let then = format!("{} {} was refused", denial.access.name(), denial.target);
                found.push(differs(&then, format!("and would now be allowed by {source}")));
            }
        }
        for used in call.uses().iter().filter(|used| self.is_up_to_policy(call, used)) {
            if !grants.iter().any(|grant| allows(grant, used)) {
                let answer = with_access(used, |access| ambit_audit::explain(&strictest, access).summary);
                found.push(differs(&format!("{used} went ahead"), format!("and would now be {answer}")));
            }
        }
        for contact in call.observed().flat_map(|observed| &observed.contacts) {
            let requests: Vec<_> = Use::of_contact(contact).iter().flat_map(Use::requests).collect();
            let adds = |grant: &&Grant| requests.iter().any(|it| !grant.secrets(it).is_empty());
            if !contact.secrets.is_empty() && !requests.is_empty() && !grants.iter().any(adds) {
                found.push(differs(
                    &format!("{} got a secret", contact.host),
                    "and would now get none".into(),
                ));
            }
        }

        let has = |name: &str| all.iter().flat_map(|verdict| &verdict.rules).any(|rule| rule.name == name);
        let granted = call
            .facts
            .iter()
            .flat_map(|fact| if let Fact::Grant { rules } = fact { &rules[..] } else { &[] });
        for name in granted.filter(|name| !has(name)).collect::<BTreeSet<_>>() {
            found.push(differs(&format!("{LOST_RULE} `{name}`"), "which would no longer match".into()));
        }
        Ok(found)
    }

    /// Whether the grant of the time seems to allow a refused access too. The refusal then rested on something that
    /// the journal lacks, such as a secret in the file, and would be made again.
    fn is_refused_unseen(&self, call: &PastCall, access: Access<'_>) -> bool {
        ambit_audit::check(&self.recorded[call.opening], access).is_allowed()
    }

    /// Whether the policy is what allowed an access, and can be asked about it now.
    fn is_up_to_policy(&self, call: &PastCall, used: &Use) -> bool {
        if call.given().any(|permission| gives(permission, used)) {
            return false;
        }
        let Use::File { path, .. } = used else { return true };
        // Each run has its own `$TMP`, in a folder named by twelve hex digits, which no longer exists.
        let is_scratch = |name: &str| {
            name.strip_prefix("ambit-")
                .is_some_and(|id| id.len() == 12 && u64::from_str_radix(id, 16).is_ok())
        };
        let is_temporary = !path.starts_with(self.host.workspace())
            && (path.starts_with("/tmp") || path.iter().any(|name| is_scratch(&name.to_string_lossy())))
            && !path.exists();
        // ambit makes some accesses for a command, such as a change to git's config, which no grant for files allows.
        let is_ambits = self.history.with_background(call).all(|call| call.rules().next().is_none())
            && !allows(&self.recorded[call.opening], used);
        !is_temporary && !is_ambits && !PER_SANDBOX_FOLDERS.iter().any(|own| path.starts_with(own))
    }
}

fn gives(permission @ Permission { access, target, .. }: &Permission, used: &Use) -> bool {
    match (access, used) {
        _ if permission.is_request() => used.requests().iter().any(|request| request.to_string() == *target),
        (AccessKind::Write, Use::File { path, .. })
        | (AccessKind::Read, Use::File { key: Key::Read | Key::Mask, path, .. }) => {
            path.starts_with(Path::new(target))
        }
        (AccessKind::Connect | AccessKind::ConnectPrivate, _) => used.host().is_some_and(|(host, port)| {
            *target == ambit_policy::HostPattern { host: host.into(), port: Some(port) }.to_string()
        }),
        _ => false,
    }
}

/// Asks `question` about the access that `used` needs.
fn with_access<T>(used: &Use, question: impl Fn(Access<'_>) -> T) -> T {
    let (host, port) = used.host().unwrap_or_default();
    question(match used {
        Use::File { key: Key::Write, path, .. } => Access::Write(path),
        Use::File { key: Key::Mask, path, .. } => Access::ReadMasked(path),
        Use::File { path, .. } => Access::Read(path),
        Use::Connection { is_forwarded: true, .. } if !ambit_policy::LOOPBACK_NAMES.contains(&host) => {
            Access::Forward(host, port)
        }
        Use::Connection { .. } | Use::Request { .. } => Access::Connect(host, port),
        Use::Signature { key: Key::Login, .. } => Access::Login(host, port),
        Use::Signature { key: Key::GpgSign, purpose } => Access::GpgSign(purpose),
        Use::Signature { purpose, .. } => Access::Sign(purpose),
    })
}

fn allows(grant: &Grant, used: &Use) -> bool {
    let is_allowed = |access: Access<'_>| ambit_audit::check(grant, access).is_allowed();
    with_access(used, is_allowed)
        || match used {
            // The files that a summary stands for may all lie under narrower grants.
            Use::File { key, path, is_summary: true } => {
                let lists = [Some(&grant.fs.write), (*key != Key::Write).then_some(&grant.fs.read)];
                let mut entries = lists.into_iter().flatten().flat_map(|list| list.entries());
                entries.any(|entry| entry.value.split().0.starts_with(path))
            }
            Use::Request { .. } => used.requests().iter().any(|request| is_allowed(Access::Request(request))),
            Use::Connection { host, port, .. } => {
                is_allowed(Access::Login(host, *port))
                    || [true, false].into_iter().any(|tls| grant.inspects(host, *port, tls))
            }
            _ => false,
        }
}
