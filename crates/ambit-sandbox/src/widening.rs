//! What a person lets one call do beyond its grant.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ambit_policy::model::{Key, Pattern};
use ambit_policy::{
    Access, Answer, Decision, Grant, HostPattern, List, PathPattern, Policy, Source, Sourced, as_secret,
};
use ambit_sandbox_common::lock;

use crate::hidden_files::HiddenFiles;
use crate::host::real;
use crate::setting::Setting;
use crate::{Run, anchor};

/// One access more. A path is absolute and free of links, and covers all that is beneath it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Widening {
    /// Reading.
    Read(PathBuf),
    /// Writing, and with it reading.
    Write(PathBuf),
    /// Connecting to a Unix socket.
    Socket(PathBuf),
    /// Connecting to a host, whose name is in normal form.
    Connect(String, u16),
    /// The same, even if the name leads to a private address.
    ConnectPrivate(String, u16),
}

/// What a person could do about an access.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// Nothing is needed: the call has it.
    Allowed,
    /// A [`Widening`] would give it, against this line if one denies it.
    Possible(Option<Source>),
    /// No answer gives it, for this reason.
    Never(&'static str),
}

impl Widening {
    /// The access that it allows.
    pub fn access(&self) -> Access<'_> {
        match self {
            Self::Read(path) => Access::Read(path),
            Self::Write(path) => Access::Write(path),
            Self::Socket(path) => Access::Socket(path),
            Self::Connect(host, port) => Access::Connect(host, *port),
            Self::ConnectPrivate(host, port) => Access::ConnectPrivate(host, *port),
        }
    }

    /// Its path, if it has one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Read(path) | Self::Write(path) | Self::Socket(path) => Some(path),
            Self::Connect(..) | Self::ConnectPrivate(..) => None,
        }
    }

    /// The same access to what its path really leads to.
    #[must_use]
    pub fn resolved(self) -> Self {
        match self {
            Self::Read(path) => Self::Read(real(&path)),
            Self::Write(path) => Self::Write(real(&path)),
            Self::Socket(path) => Self::Socket(real(&path)),
            host => host,
        }
    }

    /// Ceilings are left as they are. A deny is lifted only where it covers the very target, so that a
    /// folder's secrets stay denied.
    pub(crate) fn apply(&self, grant: &mut Grant) {
        if let Self::Read(path) | Self::Write(path) = self
            && !path.is_file()
        {
            grant.guard_tree(&PathPattern::new(path, []), matches!(self, Self::Write(_)));
        }
        let (fs, net) = (&mut grant.fs, &mut grant.net);
        match self {
            Self::Read(path) | Self::Write(path) | Self::Socket(path) => {
                let pattern = PathPattern::new(path, []);
                let covers = |deny: &PathPattern| deny.covers(path);
                let was_denied = lift(&mut fs.deny, &pattern, covers);
                if matches!(self, Self::Write(_)) {
                    lift(&mut fs.deny_write, &pattern, covers);
                } else if was_denied {
                    // That deny was all that kept a file in a writable folder from being changed.
                    fs.deny_write.push(pattern.clone(), source());
                }
                let list = match self {
                    Self::Read(_) => &mut fs.read,
                    Self::Write(_) => &mut fs.write,
                    _ => &mut net.sockets,
                };
                list.push(pattern, source());
            }
            Self::Connect(host, port) | Self::ConnectPrivate(host, port) => {
                let pattern = HostPattern { host: host.clone(), port: Some(*port) };
                lift(&mut net.deny, &pattern, |deny| deny.matches(host, *port));
                if matches!(self, Self::ConnectPrivate(..)) {
                    net.private.push(pattern.clone(), source());
                }
                net.allow.push(pattern, source());
            }
        }
    }
}

/// What approvals have let calls write so far.
#[derive(Default)]
pub(crate) struct ApprovedWrites(Mutex<HashSet<PathPattern>>);

impl ApprovedWrites {
    pub fn note(&self, grant: &Grant) {
        let approved = grant.fs.write.entries().filter(|entry| entry.source == source());
        lock(&self.0).extend(approved.map(|entry| entry.value.clone()));
    }

    pub fn cover(&self, path: &Path) -> bool {
        lock(&self.0).iter().any(|pattern| pattern.covers(path))
    }
}

fn source() -> Source {
    Source { file: "approval".into(), line: 1, column: 2 }
}

/// Makes `target` an exception to each clause that denies it. Returns whether one did.
fn lift<P: Clone>(denies: &mut List<P>, target: &P, covers: impl Fn(&P) -> bool) -> bool {
    let was_denied = denies.find(&covers).is_some();
    for clause in &mut denies.clauses {
        let is_firm = |source: &Source| source.protects_policy() || source.hides_secret();
        if clause.include.iter().any(|deny| covers(&deny.value) && !is_firm(&deny.source)) {
            clause.except.push(Sourced { value: target.clone(), source: source() });
        }
    }
    was_denied
}

/// `grant` with these accesses, or the very same grant if they add nothing.
pub(crate) fn widen(setting: &Setting, grant: &Arc<Grant>, widenings: &[Widening]) -> Arc<Grant> {
    widen_knowing(&setting.hidden_files, grant, widenings)
}

fn widen_knowing(hidden: &HiddenFiles, grant: &Arc<Grant>, widenings: &[Widening]) -> Arc<Grant> {
    let mut wider = Arc::clone(grant);
    for widening in widenings {
        if let Some(path) = widening.path().filter(|path| {
            hidden.contains(path) && !wider.check(Access::Write(&as_secret(path))).is_allowed()
        }) {
            Arc::make_mut(&mut wider).add_secret(path);
        }
        // A path that has become a link since it was approved is no longer what the person saw.
        if !wider.check(widening.access()).is_allowed()
            && widening.path().is_none_or(|path| real(path) == path)
        {
            widening.apply(Arc::make_mut(&mut wider));
        }
    }
    wider
}

/// Whether `wanted` is a server for which the policy has HTTP rules, in its base or in any rule. Leave to
/// connect is leave for every request, so it would make those rules void.
pub(crate) fn has_http_rules(policy: &Policy, wanted: &Widening) -> bool {
    let (Widening::Connect(host, port) | Widening::ConnectPrivate(host, port)) = wanted else { return false };
    let is_local = |host: &str| {
        host.rsplit('.').next() == Some("localhost")
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback() || address.is_unspecified())
    };
    let is_for_it = |own: &HostPattern| {
        own.matches(host, *port)
            || (is_local(&own.host) && is_local(host) && own.port.is_none_or(|own| own == *port))
    };
    let all = std::iter::once(policy.base()).chain(policy.rules().iter().map(|rule| &rule.permissions));
    all.flat_map(|permissions| permissions.list(Key::Http).entries())
        .any(|entry| matches!(&entry.value, Pattern::Request(request) if is_for_it(&request.host)))
}

#[doc(hidden)]
impl Run {
    /// What a person could do about `wanted`, for a call of `tool` that already has `given`.
    pub fn prospect(&self, tool: &str, given: &[Widening], wanted: &Widening) -> Prospect {
        let (policy, host) = (self.rules(), self.host());
        let Ok(verdict) = policy.decide(tool, &[]) else { return Prospect::Never("the policy is at fault") };
        if verdict.decision == Decision::Forbid {
            return Prospect::Never("a rule forbids the tool");
        }
        let setting = &self.inner.setting;
        let anchored = |grant: &Grant| {
            let grant = anchor::with_real_paths(grant, &policy, host);
            wanted.path().map_or(grant.clone(), |path| setting.hidden_files.as_enforced(&grant, path))
        };
        let before = widen(setting, &verdict.grant, given);
        let (now, then) =
            (anchored(&before), anchored(&widen(setting, &before, std::slice::from_ref(wanted))));
        let access = wanted.access();
        if now.check(access).is_allowed() {
            return Prospect::Allowed;
        }
        let opens = |access: Access<'_>| !now.check(access).is_allowed() && then.check(access).is_allowed();
        if has_http_rules(policy.policy(), wanted) {
            return Prospect::Never("`net.http` says which requests that host may get");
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
            let is_policy = now
                .fs
                .deny_write
                .entries()
                .any(|deny| deny.source.protects_policy() && deny.value.covers(path));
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

#[cfg(test)]
mod tests {
    use ambit_policy::{Policy, Variables};

    use super::*;

    #[test]
    fn no_approval_uncovers_a_secrets_file() {
        let file = PathBuf::from("/nowhere/token");
        for (line, is_lifted) in [
            ("fs.deny = '/nowhere/token'", true),
            ("net.http = { host = 'a', secret.file = '/nowhere/token' }", false),
        ] {
            let policy = Policy::parse("p", line).unwrap().bind(&Variables::default()).unwrap();
            let wider = widen_knowing(
                &HiddenFiles::default(),
                policy.base(),
                &[Widening::Read(file.clone()), Widening::Write(file.clone())],
            );
            assert_eq!(wider.check(Access::Read(&file)).is_allowed(), is_lifted);
        }
    }

    fn widened(ceiling: Option<&str>, widenings: &[Widening]) -> Arc<Grant> {
        let parse = |text: &str| Policy::parse("p.toml", &format!("version = 1\n{text}")).unwrap();
        let policy = parse(
            r#"fs.write = ["/none/work"]
               fs.deny = ["/none/work/.env", "/none/home/.ssh"]
               fs.deny_write = ["/none/work/hooks"]"#,
        );
        let policy = ceiling.into_iter().fold(policy, |policy, text| policy.within(parse(text)));
        widen_knowing(&HiddenFiles::default(), policy.bind(&Variables::default()).unwrap().base(), widenings)
    }

    /// Whether the path can be read, and written.
    fn rights(grant: &Grant, path: &str) -> (bool, bool) {
        let path = Path::new(path);
        (grant.check(Access::Read(path)).is_allowed(), grant.check(Access::Write(path)).is_allowed())
    }

    #[test]
    fn reading_a_denied_file_does_not_make_it_writable() {
        let (read, write) =
            (Widening::Read("/none/work/.env".into()), Widening::Write("/none/work/.env".into()));
        assert_eq!(rights(&widened(None, &[]), "/none/work/.env"), (false, false));
        assert_eq!(rights(&widened(None, std::slice::from_ref(&read)), "/none/work/.env"), (true, false));
        for both in [[read.clone(), write.clone()], [write, read]] {
            assert_eq!(rights(&widened(None, &both), "/none/work/.env"), (true, true));
        }
    }

    #[test]
    fn a_folder_comes_without_what_is_denied_in_it() {
        let grant = widened(None, &[Widening::Write("/none".into())]);
        assert_eq!(rights(&grant, "/none/home/note"), (true, true));
        assert_eq!(rights(&grant, "/none/home/.ssh/key"), (false, false));
        assert_eq!(rights(&grant, "/none/work/hooks/commit"), (true, false));
    }

    #[test]
    fn nothing_outside_the_target_changes_and_a_read_lets_nothing_be_written() {
        let paths =
            ["home", "home/.ssh", "home/.ssh/key", "home/a*", "home/ab", "work", "work/.env", "work/hooks/a"]
                .map(|path| format!("/none/{path}"));
        let before = widened(None, &[]);
        for (target, probe) in paths.iter().flat_map(|target| paths.iter().map(move |probe| (target, probe)))
        {
            let [read, write] = [Widening::Read, Widening::Write]
                .map(|kind| rights(&widened(None, &[kind(target.into())]), probe));
            let was = rights(&before, probe);
            assert_eq!(read.1, was.1, "{target} {probe}");
            if target == probe {
                assert!(read.0 && write == (true, true), "{target}");
            } else if !Path::new(probe).starts_with(target) {
                assert_eq!([read, write], [was, was], "{target} {probe}");
            }
        }
    }

    #[test]
    fn one_port_of_one_host_and_never_above_a_ceiling() {
        let wanted = [Widening::Connect("a.example.com".into(), 443), Widening::Read("/none/note".into())];
        let grant = widened(None, &wanted);
        assert!(wanted.iter().all(|widening| grant.check(widening.access()).is_allowed()));
        for other in [
            Access::Connect("a.example.com", 80),
            Access::Connect("b.a.example.com", 443),
            Access::ConnectPrivate("a.example.com", 443),
        ] {
            assert!(!grant.check(other).is_allowed(), "{other:?}");
        }
        let capped = widened(Some(r#"fs.write = ["/none/work"]"#), &wanted);
        assert!(wanted.iter().all(|widening| !capped.check(widening.access()).is_allowed()));
    }
}
