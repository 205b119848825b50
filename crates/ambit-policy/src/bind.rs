//! Filling in the variables: from a policy's base and some of its rules to a [`Grant`].

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::model::{Key, Limit, PathExpr, Pattern, Rule};
use crate::{
    Clause, Error, Glob, Grant, HostPattern, HttpPattern, Limits, List, PathPattern, Policy, Source, Sourced,
    Variables,
};

/// A rule that matches a call.
#[derive(Clone, Copy)]
pub struct Match<'a> {
    pub rule: &'a Rule,
    /// Whether the call gets its grants too, and not only its denies and limits.
    pub grants: bool,
}

/// One policy or ceiling, and those of its rules that match a call.
pub struct Layer<'a> {
    pub policy: &'a Policy,
    pub matches: Vec<Match<'a>>,
    pub variables: &'a Variables,
}

impl Layer<'_> {
    /// Its lists. Limits and `env.set` are settled apart.
    pub fn grant(&self) -> Grant {
        let paths = |key| self.list(key, |pattern| self.paths(pattern));
        let hosts = |key| self.list(key, |pattern| self.hosts(pattern));
        let names = |key| {
            self.list(key, |pattern| match pattern {
                Pattern::Name(glob) => vec![Glob::clone(glob)],
                _ => Vec::new(),
            })
        };
        let mut grant = Grant::default();
        grant.fs.read = paths(Key::Read);
        grant.fs.write = paths(Key::Write);
        grant.fs.deny = paths(Key::Deny);
        grant.fs.deny_write = paths(Key::DenyWrite);
        grant.net.allow = hosts(Key::Connect);
        grant.net.deny = hosts(Key::DenyConnect);
        grant.net.private = hosts(Key::Private);
        grant.net.sockets = paths(Key::Sockets);
        grant.net.forward = hosts(Key::Forward);
        grant.net.publish = names(Key::Publish);
        grant.net.http = self.list(Key::Http, |pattern| match pattern {
            Pattern::Request(request) => vec![HttpPattern::clone(request)],
            _ => Vec::new(),
        });
        grant.ssh.sign = names(Key::Sign);
        grant.ssh.login = hosts(Key::Login);
        grant.git.settings = names(Key::GitSettings);
        grant.env.pass = names(Key::Pass);
        // Added last, so that no exception reaches them.
        for (value, source) in self.policy.hidden() {
            let source = Source { column: 0, ..source.clone() };
            self.paths(&value).into_iter().for_each(|file| grant.fs.deny.push(file, source.clone()));
            if let Pattern::Name(value) = value {
                let withheld = Sourced { value, source };
                grant.env.pass.clauses.iter_mut().for_each(|clause| clause.except.push(withheld.clone()));
            }
        }
        grant
    }

    /// The base's `env.set`, overridden by that of the rules. A line whose variable has no value sets nothing.
    pub fn settings(&self) -> Result<BTreeMap<String, Sourced<String>>, Error> {
        let mut chosen = BTreeMap::new();
        for (name, value) in self.granting().flat_map(|rule| &rule.permissions.set) {
            if let Some(other) = chosen.insert(name, value).filter(|other| other.value != value.value) {
                let message =
                    format!("this call also matches a rule that sets `{name}` otherwise ({})", other.source);
                let help = "give both the same value, or keep their commands apart with a `!` exception";
                return Err(self.policy.diagnostic(&value.source, message, help).into());
            }
        }
        let mut set = BTreeMap::new();
        for (name, Sourced { value, source }) in self.policy.base.set.iter().chain(chosen) {
            if let Some(value) = value.fill(self.variables) {
                set.insert(name.clone(), Sourced { value, source: source.clone() });
            }
        }
        Ok(set)
    }

    /// The lowest amount that a rule states, or else the base's.
    fn limit(&self, limit: Limit) -> Option<&Sourced<u64>> {
        let stated = self.matches.iter().filter_map(|found| found.rule.permissions.limits.get(&limit));
        stated.min_by_key(|amount| amount.value).or_else(|| self.policy.base.limits.get(&limit))
    }

    fn granting(&self) -> impl Iterator<Item = &Rule> {
        self.matches.iter().filter(|found| found.grants).map(|found| found.rule)
    }

    fn list<P>(&self, key: Key, values: impl Fn(&Pattern) -> Vec<P>) -> List<P> {
        let bind = |entries: &[Sourced<Pattern>]| -> Vec<Sourced<P>> {
            let each = entries
                .iter()
                .flat_map(|e| values(&e.value).into_iter().map(move |value| (value, &e.source)));
            each.map(|(value, source)| Sourced { value, source: source.clone() }).collect()
        };
        let mut clauses = Vec::new();
        for clause in &self.policy.base.list(key).clauses {
            let Some(first) = clause.include.first() else { continue };
            let mut except = bind(&clause.except);
            self.granting().for_each(|rule| except.extend(bind(rule.lifts(key, &first.source.file))));
            clauses.push(Clause { include: bind(&clause.include), except });
        }
        for found in self.matches.iter().filter(|found| found.grants || key.denies()) {
            let own = found.rule.permissions.list(key).clauses.iter();
            clauses.extend(
                own.map(|clause| Clause { include: bind(&clause.include), except: bind(&clause.except) }),
            );
        }
        clauses.retain(|clause| !clause.include.is_empty());
        List { clauses }
    }

    fn paths(&self, pattern: &Pattern) -> Vec<PathPattern> {
        match pattern {
            Pattern::Path(path) => path.bind(self.variables),
            _ => Vec::new(),
        }
    }

    fn hosts(&self, pattern: &Pattern) -> Vec<HostPattern> {
        match pattern {
            Pattern::Host(host) => vec![host.clone()],
            Pattern::HostVariable(name) => self.variables.hosts.get(*name).cloned().unwrap_or_default(),
            _ => Vec::new(),
        }
    }
}

/// The lowest of each limit among `layers`.
pub fn limits(layers: &[Layer<'_>]) -> Limits {
    let lowest =
        |limit| layers.iter().filter_map(|layer| layer.limit(limit)).min_by_key(|a| a.value).cloned();
    Limits {
        timeout: lowest(Limit::Timeout)
            .map(|Sourced { value, source }| Sourced { value: Duration::from_millis(value), source }),
        memory: lowest(Limit::Memory),
        processes: lowest(Limit::Processes),
        file_size: lowest(Limit::FileSize),
        output: lowest(Limit::Output),
    }
}

impl PathExpr {
    /// One pattern for each value of its variable.
    pub fn bind(&self, variables: &Variables) -> Vec<PathPattern> {
        let from = |root: &Path| PathPattern::new(root, self.segments.iter().cloned());
        match self.root {
            Some(name) => variables.paths.get(name).into_iter().flatten().map(|root| from(root)).collect(),
            None => vec![from(Path::new("/"))],
        }
    }
}
