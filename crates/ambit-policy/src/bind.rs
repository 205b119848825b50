//! Binds variables: turns a policy's base and its matching rules into a [`Grant`].

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::list::expand;
use crate::model::{File, Key, Limit, PathExpr, Pattern, Rule};
use crate::tree::{SECRET_NAME, Templates, TreePattern};
use crate::{
    Clause, Error, Glob, Grant, HostPattern, HttpPattern, Limits, List, PathPattern, Policy, Segment, Source,
    Sourced, Variables,
};

/// The file in `$AMBIT_HOME` that holds the keys of `ambit login`. No policy can grant it.
pub const STORED_KEYS: &str = "keys.json";

#[derive(Clone, Copy)]
pub struct Match<'a> {
    pub rule: &'a Rule,
    /// Whether the call gets its grants too, and not only its denies and limits.
    pub grants: bool,
    /// Whether it gets its denies. Only a question about any call at all leaves them out.
    pub denies: bool,
}

/// One policy or ceiling, and those of its rules that match a call.
pub struct Layer<'a> {
    pub policy: &'a Policy,
    pub matches: Vec<Match<'a>>,
    pub variables: &'a Variables,
}

impl Layer<'_> {
    /// The grant's lists. Limits and `env.set` are computed separately.
    pub fn grant(&self) -> Grant {
        let paths = |key| self.list(key, |pattern| pattern.paths(self.variables));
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
        grant.fs.deny = self.with_secrets(Key::Deny);
        grant.fs.deny_write = paths(Key::DenyWrite);
        grant.fs.mask = self.with_secrets(Key::Mask);
        let exempt =
            ["SYSTEM", "TOOLCHAINS", "DEVICES", "TMP", "CACHE"].map(|name| self.variables.paths.get(name));
        grant.fs.templates = Templates {
            deny: self.templates(Key::Deny),
            mask: self.templates(Key::Mask),
            deny_write: self.templates(Key::DenyWrite),
            exempt: exempt.into_iter().flatten().flatten().cloned().collect(),
            writable: Vec::new(),
        };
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
        grant.net.search = names(Key::Search);
        grant.ssh.sign = names(Key::Sign);
        grant.ssh.login = hosts(Key::Login);
        grant.gpg.sign = names(Key::GpgSign);
        grant.git.settings = names(Key::GitSettings);
        grant.env.pass = names(Key::Pass);
        grant.private.paths = paths(Key::PrivatePaths);
        grant.private.tools = names(Key::PrivateTools);
        grant.private.hosts = hosts(Key::PrivateHosts);
        grant.record.reads = paths(Key::Record);
        // Hide the sources of secrets last, so that no exception applies to them.
        for (value, source) in self.policy.hidden() {
            let source = Source { column: 0, ..source.clone() };
            value.paths(self.variables).into_iter().for_each(|file| grant.fs.deny.push(file, source.clone()));
            if let Pattern::Name(value) = value {
                let withheld = Sourced { value, source };
                grant.env.pass.clauses.iter_mut().for_each(|clause| clause.except.push(withheld.clone()));
            }
        }
        // The built-in policies deny all of `$AMBIT_HOME`. One that does not must still keep the stored keys out of reach.
        if let Some(keys) = self.variables.path("AMBIT_HOME").map(|state| state.join(STORED_KEYS))
            && grant.fs.deny.find(|deny| deny.covers(&keys)).is_none()
        {
            let source = Source { file: "ambit login".into(), line: 1, column: 0 };
            grant.fs.deny.push(PathPattern::new(&keys, []), source);
        }
        grant
    }

    /// The workspace and the other folders that this layer grants by path. The flag marks a writable one outside
    /// the workspace.
    pub fn trees(&self) -> Vec<(PathPattern, bool)> {
        let workspace = self.variables.path("WORKSPACE");
        let mut trees: Vec<_> =
            workspace.map(|path| (PathPattern::new(path, []), false)).into_iter().collect();
        for key in [Key::Write, Key::Read] {
            let clauses = self.clauses(key);
            let named = clauses.iter().flat_map(|clause| &clause.include).filter(|entry| {
                matches!(entry.value, Pattern::Path(PathExpr { root: None | Some("HOME"), .. }))
            });
            for pattern in named.flat_map(|entry| entry.value.paths(self.variables)) {
                let (top, writable) = (pattern.split().0, key == Key::Write);
                let is_known = |(known, was_writable): &(PathPattern, bool)| {
                    *known == pattern && (*was_writable || !writable)
                };
                if !workspace.is_some_and(|workspace| top.starts_with(workspace))
                    && !trees.iter().any(is_known)
                {
                    trees.push((pattern, writable));
                }
            }
        }
        trees
    }

    /// The paths outside the workspace that the policy's own files grant, without the system's folders inside them.
    pub fn own_grants(&self, grant: &Grant) -> List<PathPattern> {
        let workspace = self.variables.path("WORKSPACE");
        let routine = || grant.fs.templates.exempt.iter().map(|path| path.as_path()).chain(workspace);
        let mut list = List::default();
        for clause in [Key::Read, Key::Write].into_iter().flat_map(|key| self.clauses(key)) {
            // A flag's folder has a source in column 1.
            let named = clause.include.iter().filter(|entry| {
                matches!(entry.value, Pattern::Path(PathExpr { root: None | Some("HOME"), .. }))
                    && !File::is_built_in(&entry.source.file)
                    && !entry.source.protects_policy()
            });
            for (entry, pattern) in
                named.flat_map(|it| it.value.paths(self.variables).into_iter().map(move |own| (it, own)))
            {
                let top = pattern.split().0;
                if !workspace.is_some_and(|workspace| top.starts_with(workspace)) {
                    let inside = routine().filter(|path| *path != top && path.starts_with(&top));
                    let except = inside.map(|path| entry.with(PathPattern::new(path, []))).collect();
                    list.clauses.push(Clause { include: vec![entry.with(pattern)], except });
                }
            }
        }
        list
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

    /// The lowest value among the matching rules, or the base's if none sets one.
    fn limit(&self, limit: Limit) -> Option<&Sourced<u64>> {
        let stated = self.matches.iter().filter_map(|found| found.rule.permissions.limits.get(&limit));
        stated.min_by_key(|amount| amount.value).or_else(|| self.policy.base.limits.get(&limit))
    }

    fn granting(&self) -> impl Iterator<Item = &Rule> {
        self.matches.iter().filter(|found| found.grants).map(|found| found.rule)
    }

    /// The clauses under `key`: the base's, plus the exceptions that matching rules add to them, and the rules'
    /// own.
    fn clauses(&self, key: Key) -> Vec<Clause<&Pattern>> {
        let mut clauses = Vec::new();
        for clause in &self.policy.base.list(key).clauses {
            let Some(first) = clause.include.first() else { continue };
            let mut clause = clause.map(Some);
            for rule in self.granting() {
                clause.except.extend(expand(rule.lifts(key, &first.source.file), |lift| [&lift.value]));
            }
            clauses.push(clause);
        }
        for found in
            self.matches.iter().filter(|found| if key.denies() { found.denies } else { found.grants })
        {
            clauses.extend(found.rule.permissions.list(key).clauses.iter().map(|clause| clause.map(Some)));
        }
        clauses
    }

    fn list<P>(&self, key: Key, values: impl Fn(&Pattern) -> Vec<P>) -> List<P> {
        let bound = self.clauses(key).into_iter().map(|clause| clause.map(|pattern| values(pattern)));
        List { clauses: bound.filter(|clause| !clause.include.is_empty()).collect() }
    }

    /// Binds a list that may hold `$SECRETS`. Here it expands only to single files, and `guard_tree` adds
    /// the patterns for each granted folder.
    fn with_secrets(&self, key: Key) -> List<PathPattern> {
        let mut list = List::default();
        for mut clause in self.clauses(key) {
            let secrets: Vec<_> = clause.include.extract_if(.., |entry| entry.value.is_secrets()).collect();
            let bound = clause.map(|pattern| pattern.paths(self.variables));
            if let Some(entry) = secrets.first().filter(|_| !lifts_secrets(&clause)) {
                let include = self.settings_files().map(|file| entry.with(file)).collect();
                list.clauses.push(Clause { include, except: bound.except.clone() });
            }
            list.clauses.push(bound);
        }
        list.clauses.retain(|clause| !clause.include.is_empty());
        list
    }

    /// The config files outside the granted folders in which `$SECRETS` looks for credentials, and the files that are its
    /// values. Each of the latter is searched as if it were a granted folder.
    fn settings_files(&self) -> impl Iterator<Item = PathPattern> {
        let each = |variable: &str, steps: &'static [&str]| {
            let roots = self.variables.paths.get(variable).into_iter().flatten();
            let steps = steps.iter().copied().chain([SECRET_NAME]).map(Segment::new);
            roots.map(move |root| PathPattern::new(root, steps.clone()))
        };
        (each("GIT_SETTINGS", &[]).chain(each("TOOL_SETTINGS", &[])))
            .chain(each("GIT_COMMON_DIR", &["config"]))
            .chain(each("GIT_COMMON_DIR", &["modules", "**", "config"]))
            .chain(each("GIT_DIR", &["config.worktree"]))
            .chain(each("SECRETS", &["**"]))
    }

    /// The clauses under `key` that are repeated for each granted folder.
    fn templates(&self, key: Key) -> Vec<Clause<TreePattern>> {
        let relative = |entry: &Sourced<&Pattern>| match entry.value {
            Pattern::Path(PathExpr { root: Some("WORKSPACE"), segments })
                if File::is_built_in(&entry.source.file) =>
            {
                vec![TreePattern::Relative(segments.clone())]
            }
            _ => Vec::new(),
        };
        let template = |clause: &Clause<&Pattern>| Clause {
            include: expand(&clause.include, |entry| match key {
                Key::DenyWrite => relative(entry),
                _ if entry.value.is_secrets() && !lifts_secrets(clause) => TreePattern::secrets().collect(),
                _ => Vec::new(),
            }),
            except: expand(&clause.except, |entry| match relative(entry) {
                none if none.is_empty() => {
                    entry.value.paths(self.variables).into_iter().map(TreePattern::Absolute).collect()
                }
                some => some,
            }),
        };
        self.clauses(key).iter().map(template).filter(|clause| !clause.include.is_empty()).collect()
    }

    fn hosts(&self, pattern: &Pattern) -> Vec<HostPattern> {
        match pattern {
            Pattern::Host(host) => vec![host.clone()],
            Pattern::HostVariable(name) => self.variables.hosts.get(*name).cloned().unwrap_or_default(),
            _ => Vec::new(),
        }
    }
}

fn lifts_secrets(clause: &Clause<&Pattern>) -> bool {
    clause.except.iter().any(|entry| entry.value.is_secrets())
}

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

impl Pattern {
    /// The paths that it stands for. For `$SECRETS`, those are the files whose names suggest a secret.
    pub fn paths(&self, variables: &Variables) -> Vec<PathPattern> {
        match self {
            _ if self.is_secrets() => Self::secret_names().flat_map(|name| name.paths(variables)).collect(),
            Self::Path(path) => path.bind(variables),
            _ => Vec::new(),
        }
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
