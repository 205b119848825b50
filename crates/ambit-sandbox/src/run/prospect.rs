//! Decides whether a person may be asked for an access at all.

use ambit_host::{real, with_real_paths};
use ambit_policy::{Access, Answer, Decision, Grant, Request, Source};

use super::Run;
use crate::rules::widen;
use crate::widening::{Widening, has_http_rules};

/// What a person could do about an access.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// The call already has the access.
    Allowed,
    /// A [`Widening`] would give it. The source is the line that denies it, if one does.
    Possible(Option<Source>),
    /// No approval can give it, for this reason.
    Never(&'static str),
}

impl Run {
    /// What a person could do about `wanted`, for a call of `tool` that already has `given`.
    pub fn prospect(&self, tool: &str, given: &[Widening], wanted: &Widening) -> Prospect {
        let (policy, host) = (self.rules(), self.host());
        let Ok(verdict) = policy.decide(tool, &[]) else { return Prospect::Never("the policy is at fault") };
        if verdict.decision == Decision::Forbid {
            return Prospect::Never("a rule forbids the tool");
        }
        if let Widening::Connect(name, port)
        | Widening::ConnectPrivate(name, port)
        | Widening::Request(Request { host: name, port, .. }) = wanted
            && self.refusal_of_remote(name, *port).is_some()
        {
            return Prospect::Never(
                "the thread has read private data, and `private.hosts` does not list that host",
            );
        }
        if matches!(wanted, Widening::Socket(_))
            && (self.grant().marks_private().is_some() || self.closed_by().is_some())
        {
            return Prospect::Never("a Unix socket cannot be closed once private data has been read");
        }
        let hidden = &self.sandboxes.state.secrets.files;
        let anchored = |grant: &Grant| {
            let grant = with_real_paths(grant, &policy, host);
            wanted.path().map_or(grant.clone(), |path| hidden.as_enforced(&grant, path))
        };
        let before = widen(hidden, &verdict.grant, given);
        let (now, then) =
            (anchored(&before), anchored(&widen(hidden, &before, std::slice::from_ref(wanted))));
        let access = wanted.access();
        if now.check(access).is_allowed() {
            return Prospect::Allowed;
        }
        let opens = |access: Access<'_>| !now.check(access).is_allowed() && then.check(access).is_allowed();
        if has_http_rules(policy.policy(), wanted) {
            return Prospect::Never("`net.http` says which requests that host may get");
        }
        // Elsewhere the whole host is asked for, so that the proxy reads no more traffic than the policy says.
        if let Widening::Request(request) = wanted
            && !has_http_rules(policy.policy(), &Widening::Connect(request.host.clone(), request.port))
        {
            return Prospect::Never("that host has no HTTP rules; ask for HOST:PORT");
        }
        let opens_keys = match wanted {
            // Lifting a deny would bring a line of `ssh.login` into force.
            Widening::Connect(name, port) | Widening::ConnectPrivate(name, port) => {
                opens(Access::Login(name, *port))
            }
            _ => host.path_var("SSH_AUTH_SOCK").is_some_and(|agent| opens(Access::Socket(&real(&agent)))),
        };
        if opens_keys {
            return Prospect::Never("it would bring the user's SSH keys with it");
        }
        if let Some(path) = wanted.path() {
            let state = real(host.state());
            if path.starts_with(&state) || opens(Access::Read(&state)) || opens(Access::Write(&state)) {
                return Prospect::Never("it holds ambit's own settings and threads");
            }
            let settings = host.workspace().join(".ambit");
            if then.check(access).source().is_some_and(Source::is_of_worktree)
                && !then.check(access).is_allowed()
            {
                return Prospect::Never(
                    "a thread in a worktree cannot change your own files, or another's work",
                );
            }
            let mut denies = now.fs.deny_write.entries().filter(|deny| !deny.source.is_of_worktree());
            let is_policy = denies.any(|deny| deny.source.protects_policy() && deny.value.covers(path));
            if matches!(wanted, Widening::Write(_)) && (is_policy || path.starts_with(&settings)) {
                return Prospect::Never("a policy's own files are never writable");
            }
            if opens(Access::Write(&settings)) {
                return Prospect::Never("this policy would then leave `.ambit` writable; ask for less");
            }
            if ["/proc", "/sys"].iter().any(|top| path.starts_with(top)) || path.to_str().is_none() {
                return Prospect::Never("the sandbox cannot grant that path");
            }
        }
        match then.check(access) {
            Answer::Allowed(_) => Prospect::Possible(now.check(access).source().cloned()),
            Answer::AboveCeiling(_) => Prospect::Never("it is above the ceiling, which nothing lifts"),
            Answer::Denied(source) if source.hides_secret() => {
                Prospect::Never("it holds a secret for `net.http`")
            }
            Answer::Denied(_) | Answer::NotGranted => {
                Prospect::Never("only a change to the policy can allow it")
            }
        }
    }
}
