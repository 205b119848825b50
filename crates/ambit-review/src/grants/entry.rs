//! The entries of a policy that grant something, and which accesses each one covers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_policy::model::{File, Key, Pattern, Permissions};
use ambit_policy::{
    Glob, Grant, HostPattern, HttpPattern, LOOPBACK_NAMES, List, PathPattern, Policy, Rule, Source,
    Variables, readings,
};
use ambit_sandbox::real;

use crate::history::Use;

pub(crate) struct Entry {
    pub key: Key,
    /// As the policy spells it. An exception to a deny has its `!`.
    pub text: String,
    pub source: Source,
    pub rule: Option<Arc<Rule>>,
    /// Absent if only the journal's copy of the grant is known.
    pub pattern: Option<Pattern>,
    values: Vec<Value>,
    exceptions: Vec<Value>,
}

/// One thing that an entry stands for, with variables filled in.
#[derive(Clone)]
enum Value {
    Path(PathPattern),
    Host(HostPattern),
    Request(Box<HttpPattern>),
    Name(Glob),
}

impl Value {
    fn of(pattern: &Pattern, variables: &Variables) -> Vec<Self> {
        match pattern {
            // The journal has real paths, so a pattern that starts with a link also stands for its target.
            Pattern::Path(_) => (pattern.paths(variables).into_iter())
                .flat_map(|path| {
                    let (root, rest) = path.split();
                    let target = Some(PathPattern::new(&real(&root), rest.to_vec())).filter(|it| *it != path);
                    [path].into_iter().chain(target).map(Self::Path)
                })
                .collect(),
            Pattern::Host(host) => vec![Self::Host(host.clone())],
            Pattern::HostVariable(name) => {
                variables.hosts.get(*name).into_iter().flatten().cloned().map(Self::Host).collect()
            }
            Pattern::Name(name) => vec![Self::Name(name.clone())],
            Pattern::Request(request) => vec![Self::Request(request.clone())],
        }
    }

    fn covers(&self, used: &Use) -> bool {
        match (self, used) {
            (Self::Path(own), Use::File { path, .. }) => own.covers(path),
            (Self::Name(own), Use::Signature { purpose, .. }) => own.matches(purpose.as_bytes()),
            (Self::Request(own), Use::Request { path, .. }) => {
                let readings = readings(path).unwrap_or_default();
                used.requests().iter().any(|request| readings.iter().any(|path| own.matches(request, path)))
            }
            (Self::Request(own), Use::Connection { host, port, .. }) => own.is_for(host, *port),
            (Self::Host(own), _) => used.host().is_some_and(|(host, port)| {
                // Loopback has several names, and no wildcard grants it.
                let is_local = |name: &str| LOOPBACK_NAMES.contains(&name);
                if is_local(host) {
                    is_local(&own.host) && own.matches(&own.host, port)
                } else {
                    own.matches(host, port)
                }
            }),
            _ => false,
        }
    }
}

impl Entry {
    /// The entries of the base and of each rule.
    pub fn all_of(policy: &Policy, variables: &Variables) -> Vec<Self> {
        let rules = policy.rules().iter().map(|rule| (Some(rule), &rule.permissions));
        let sets = std::iter::once((None, policy.base())).chain(rules);
        merged(sets.flat_map(|(rule, permissions)| Self::in_set(rule, permissions, variables)))
    }

    fn in_set(rule: Option<&Arc<Rule>>, permissions: &Permissions, variables: &Variables) -> Vec<Self> {
        let mut all = Vec::new();
        for (&key, list) in permissions.lists.iter().filter(|(key, _)| is_listed(**key)) {
            for clause in &list.clauses {
                let (own, others) = if key.denies() {
                    (&clause.except, &[][..])
                } else {
                    (&clause.include, &clause.except[..])
                };
                let exceptions: Vec<_> =
                    others.iter().flat_map(|it| Value::of(&it.value, variables)).collect();
                // A built-in policy's exceptions only trim its own denies.
                for entry in own.iter().filter(|it| !key.denies() || !File::is_built_in(&it.source.file)) {
                    all.push(Self {
                        key,
                        text: format!("{}{}", if key.denies() { "!" } else { "" }, entry.value),
                        source: entry.source.clone(),
                        rule: rule.cloned(),
                        pattern: Some(entry.value.clone()),
                        values: Value::of(&entry.value, variables),
                        exceptions: exceptions.clone(),
                    });
                }
            }
        }
        all
    }

    /// The entries of a base grant that a journal holds.
    pub fn all_in(Grant { fs, net, env, ssh, gpg, git, .. }: &Grant) -> Vec<Self> {
        fn of<P: Clone + ToString>(lists: &[(Key, &List<P>)], value: fn(P) -> Value) -> Vec<Entry> {
            let clauses = lists.iter().flat_map(|(key, list)| list.clauses.iter().map(move |it| (*key, it)));
            let entries = clauses.flat_map(|(key, clause)| {
                clause.include.iter().map(move |entry| Entry {
                    key,
                    text: entry.value.to_string(),
                    source: entry.source.clone(),
                    rule: None,
                    pattern: None,
                    values: vec![value(entry.value.clone())],
                    exceptions: clause.except.iter().map(|it| value(it.value.clone())).collect(),
                })
            });
            entries.collect()
        }
        let hosts = [
            (Key::Connect, &net.allow),
            (Key::Private, &net.private),
            (Key::Forward, &net.forward),
            (Key::Login, &ssh.login),
        ];
        let names = [
            (Key::Publish, &net.publish),
            (Key::Search, &net.search),
            (Key::Sign, &ssh.sign),
            (Key::GpgSign, &gpg.sign),
            (Key::GitSettings, &git.settings),
            (Key::Pass, &env.pass),
        ];
        let all = [
            of(&[(Key::Read, &fs.read), (Key::Write, &fs.write), (Key::Sockets, &net.sockets)], Value::Path),
            of(&hosts, Value::Host),
            of(&[(Key::Http, &net.http)], |request| Value::Request(Box::new(request))),
            of(&names, Value::Name),
        ];
        let mut all = merged(all.into_iter().flatten());
        for entry in all.iter_mut().filter(|entry| entry.values.len() > 1) {
            entry.text += &format!(" and {} more", entry.values.len() - 1);
        }
        all
    }

    pub fn is_built_in(&self) -> bool {
        File::is_built_in(&self.source.file)
    }

    /// Whether it stands for nothing, because its variable has no value here.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The folders at which its patterns start.
    pub fn roots(&self) -> impl Iterator<Item = PathBuf> {
        self.values
            .iter()
            .filter_map(|it| if let Value::Path(path) = it { Some(path.split().0) } else { None })
    }

    pub fn covers_path(&self, key: Key, path: &Path) -> bool {
        self.covers(&Use::File { key, path: path.into(), is_summary: false })
    }

    pub fn covers(&self, used: &Use) -> bool {
        let is_its_kind = match (self.key, used) {
            (Key::Read, Use::File { key, .. }) => *key != Key::Write,
            (Key::DenyWrite, Use::File { key, .. }) => *key == Key::Write,
            (Key::Write | Key::Deny, Use::File { .. }) => true,
            (own, Use::Signature { key, .. }) => own == *key,
            (own, Use::Connection { .. } | Use::Request { .. }) => is_for_hosts(own),
            _ => false,
        };
        is_its_kind
            && self.values.iter().any(|value| value.covers(used))
            && !self.exceptions.iter().any(|value| value.covers(used))
    }
}

pub(super) fn is_for_hosts(key: Key) -> bool {
    matches!(key, Key::Connect | Key::DenyConnect | Key::Private | Key::Forward | Key::Http | Key::Login)
}

/// Whether a flag such as `--add-dir` made the entry at `source`.
pub(crate) fn is_added(source: &Source) -> bool {
    source.file.starts_with("--")
}

/// Whether the entries under `key`, or for a deny its exceptions, let a call do more.
fn is_listed(key: Key) -> bool {
    key != Key::Mask && ["fs", "net", "ssh", "gpg", "git", "env"].contains(&key.name().0)
}

/// Joins the entries that come from one place in a file.
fn merged(entries: impl Iterator<Item = Entry>) -> Vec<Entry> {
    let (mut all, mut places) = (Vec::<Entry>::new(), HashMap::new());
    for entry in entries {
        // The folders that a flag adds share a place, so their text tells them apart.
        let added = is_added(&entry.source).then(|| entry.text.clone());
        let place = *places.entry((entry.key, entry.source.clone(), added)).or_insert(all.len());
        match all.get_mut(place) {
            Some(known) => known.values.extend(entry.values),
            None => all.push(entry),
        }
    }
    all
}
