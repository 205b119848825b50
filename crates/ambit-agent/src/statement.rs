//! Summarizes a policy for the model's prompt.
//!
//! The model is told only of what every ceiling grants too. A policy's variables are given as paths or in words,
//! because a shell does not have them. `$TMP` stays: a shell has it, and its value, which differs from run to run, would
//! spoil the cache.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use ambit_policy::model::{File, Key, PathExpr, Pattern, Permissions, Rule};
use ambit_policy::{Clause, Decision, List, Policy, Sourced, Variables};
use ambit_prompt::{Patterns, PolicyStatement};

const HOSTS: [Key; 4] = [Key::Connect, Key::Forward, Key::Login, Key::Http];

/// A rule's line is cut when it is long, and what the rule grants comes after its commands.
const MAX_COMMANDS: usize = 8;

/// The variables that have too many values to list.
const IN_WORDS: [(&str, &str); 7] = [
    ("SYSTEM", "system folders"),
    ("DEVICES", "devices such as /dev/null"),
    ("TOOLCHAINS", "installed toolchains"),
    ("GIT_SETTINGS", "git's settings"),
    ("TOOL_SETTINGS", "the settings of the user's tools"),
    ("CREDENTIALS", "credentials such as ~/.ssh"),
    ("SECRETS", "the secrets in .env files, keys and settings"),
];

pub(crate) fn of(
    policy: &Policy,
    variables: &Variables,
    masked: &[PathBuf],
    workspace: &Path,
) -> PolicyStatement {
    let mut masked: Vec<&Path> =
        masked.iter().map(|path| path.strip_prefix(workspace).unwrap_or(path)).collect();
    // A long list gets cut, and the files at the top of the workspace matter most.
    masked.sort_by_key(|path| (path.is_absolute(), path.iter().count()));
    let reader = PolicyReader { layers: [policy].into_iter().chain(policy.ceilings()).collect(), variables };
    let write = reader.granted(&[Key::Write], &[]);
    let mut read = reader.granted(&[Key::Read, Key::Write], &[]);
    for group in &mut read {
        group.include.retain(|pattern| !write.iter().any(|written| written.include.contains(pattern)));
    }
    let mut rules: Vec<String> = policy.rules().iter().filter_map(|rule| reader.describe(rule)).collect();
    let objections = policy.ceilings().iter().flat_map(Policy::rules);
    let objections = objections.filter(|rule| rule.decision.value != Decision::Allow);
    rules.splice(..0, objections.filter_map(|rule| reader.describe(rule)));
    rules.splice(..0, reader.private());
    PolicyStatement {
        name: policy.name().to_owned(),
        read,
        write,
        deny: reader.denied(Key::Deny),
        masked: masked.iter().map(|path| path.display().to_string()).collect(),
        deny_write: reader.denied(Key::DenyWrite),
        hosts: reader.granted(&HOSTS, &[Key::DenyConnect]),
        rules,
        ceilings: policy.ceilings().iter().map(|ceiling| ceiling.name().to_owned()).collect(),
    }
}

/// The patterns of a list as a policy spells them, exceptions included.
pub fn patterns<P: Display>(list: &List<P>) -> Vec<String> {
    let spell = |pattern: &P| {
        let text = pattern.to_string();
        vec![text.strip_prefix("$WORKSPACE/").unwrap_or(&text).to_owned()]
    };
    let exceptions = list.clauses.iter().flat_map(|clause| &clause.except);
    let exceptions = sorted(exceptions, spell).into_iter().map(|text| format!("!{text}"));
    sorted(list.entries(), spell).into_iter().chain(exceptions).collect()
}

/// A long list gets cut, so what the user wrote comes before what is built in, and then the shortest.
fn sorted<'a, P: 'a>(
    entries: impl IntoIterator<Item = &'a Sourced<P>>,
    spell: impl Fn(&P) -> Vec<String>,
) -> Vec<String> {
    let keyed = |entry: &Sourced<P>| {
        let is_built_in = File::is_built_in(&entry.source.file);
        spell(&entry.value).into_iter().map(move |text| (is_built_in, text.len(), text))
    };
    let mut texts: Vec<_> = entries.into_iter().flat_map(keyed).collect();
    texts.sort();
    texts.dedup();
    texts.into_iter().map(|entry| entry.2).collect()
}

struct PolicyReader<'a> {
    /// The policy, then its ceilings.
    layers: Vec<&'a Policy>,
    variables: &'a Variables,
}

impl PolicyReader<'_> {
    /// What some layer lists under `keys`, and every other layer covers.
    fn granted(&self, keys: &[Key], denies: &[Key]) -> Vec<Patterns> {
        let bases = || self.layers.iter().map(|layer| layer.base());
        let group = |clause: &Clause<Pattern>| {
            let is_granted =
                |entry: &&Sourced<Pattern>| bases().all(|base| self.covers(base, keys, &entry.value));
            let include: Vec<_> = clause.include.iter().filter(is_granted).collect();
            let exceptions = bases().flat_map(|base| clauses(base, keys)).flat_map(|other| {
                let is_related =
                    |entry: &Sourced<Pattern>| include.iter().any(|own| self.meets(&own.value, &entry.value));
                other.except.iter().filter(move |_| other.include.iter().any(is_related))
            });
            let denied = bases().flat_map(|base| clauses(base, denies)).flat_map(|deny| &deny.include);
            let except = exceptions.chain(denied);
            let except =
                except.filter(|entry| include.iter().any(|own| self.meets(&own.value, &entry.value)));
            self.group(include.iter().copied(), except)
        };
        merged(bases().flat_map(|base| clauses(base, keys)).map(group))
    }

    /// The model should fetch what it needs before it reads private data, so it is told first.
    fn private(&self) -> Option<String> {
        let list = |key| self.denied(key).iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let causes = [("reading", list(Key::PrivatePaths)), ("calling", list(Key::PrivateTools))];
        let causes: Vec<_> = causes
            .iter()
            .filter(|it| !it.1.is_empty())
            .map(|(verb, list)| format!("{verb} {list}"))
            .collect();
        let left = Some(list(Key::PrivateHosts)).filter(|hosts| !hosts.is_empty());
        let left = left.map(|hosts| format!(", except to {hosts}")).unwrap_or_default();
        (!causes.is_empty())
            .then(|| format!("{} closes the network for the rest of the thread{left}", causes.join(" or ")))
    }

    fn denied(&self, key: Key) -> Vec<Patterns> {
        let clauses = self.layers.iter().flat_map(|layer| &layer.base().list(key).clauses);
        merged(clauses.map(|clause| self.group(&clause.include, &clause.except)))
    }

    fn group<'p>(
        &self,
        include: impl IntoIterator<Item = &'p Sourced<Pattern>>,
        except: impl IntoIterator<Item = &'p Sourced<Pattern>>,
    ) -> Patterns {
        let spell = |pattern: &Pattern| self.spell(pattern);
        Patterns { include: sorted(include, spell), except: sorted(except, spell) }
    }

    /// Whether the lists under `keys` hold all that `pattern` stands for.
    fn covers(&self, permissions: &Permissions, keys: &[Key], pattern: &Pattern) -> bool {
        let is_in = |clause: &Clause<Pattern>| {
            let has = |entries: &[Sourced<Pattern>]| {
                entries.iter().any(|entry| entry.value == *pattern) || {
                    let listed: Vec<_> = entries.iter().flat_map(|entry| self.values(&entry.value)).collect();
                    let values = self.values(pattern);
                    !values.is_empty()
                        && values.iter().all(|value| listed.iter().any(|own| own.covers(value)))
                }
            };
            has(&clause.include) && (clause.except.is_empty() || !has(&clause.except))
        };
        clauses(permissions, keys).any(is_in)
    }

    fn meets(&self, one: &Pattern, other: &Pattern) -> bool {
        let others = self.values(other);
        self.values(one).iter().any(|value| others.iter().any(|other| value.overlaps(other)))
    }

    /// The pattern once for each value of its variable.
    fn values(&self, pattern: &Pattern) -> Vec<Pattern> {
        match pattern {
            Pattern::Path(path) => {
                let absolute = |bound: &ambit_policy::PathPattern| PathExpr {
                    root: None,
                    segments: bound.segments().into(),
                };
                path.bind(self.variables).iter().map(absolute).map(Pattern::Path).collect()
            }
            Pattern::HostVariable(name) => {
                self.variables.hosts.get(*name).into_iter().flatten().cloned().map(Pattern::Host).collect()
            }
            other => vec![other.clone()],
        }
    }

    /// What the model can use in a command. A path that is not absolute starts at the workspace.
    fn spell(&self, pattern: &Pattern) -> Vec<String> {
        let root = if let Pattern::Path(path) = pattern { path.root.unwrap_or_default() } else { "" };
        if let Some((_, words)) = IN_WORDS.iter().find(|(name, _)| *name == root) {
            let rest = pattern.to_string().split_once('/').map(|(_, rest)| format!("{rest} in "));
            return vec![format!("{}{words}", rest.unwrap_or_default())];
        }
        if root == "TMP" {
            return vec![pattern.to_string()];
        }
        let beneath = |text: &str, name| {
            let rest = text.strip_prefix(self.variables.path(name)?.to_str()?)?;
            (rest.is_empty() || rest.starts_with('/')).then(|| rest.to_owned())
        };
        let shortened = |text: String| match beneath(&text, "WORKSPACE") {
            Some(rest) => rest.strip_prefix('/').unwrap_or("the workspace").to_owned(),
            None => beneath(&text, "HOME").map_or(text, |rest| format!("~{rest}")),
        };
        self.values(pattern).iter().map(ToString::to_string).map(shortened).collect()
    }

    /// A rule that a ceiling leaves nothing of is not mentioned.
    fn describe(&self, rule: &Rule) -> Option<String> {
        let mut names = rule.commands.as_ref().map_or_else(|| vec![rule.tool.to_string()], patterns);
        let more = match names.len().saturating_sub(MAX_COMMANDS) {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        names.truncate(MAX_COMMANDS);
        let effect = match rule.decision.value {
            Decision::Forbid => "is forbidden".to_owned(),
            Decision::Ask => "needs the user's approval".to_owned(),
            Decision::Allow => match self.grants(&rule.permissions) {
                parts if !parts.is_empty() => format!("may also {}", parts.join("; ")),
                _ if rule.permissions.grants().next().is_some() && self.layers.len() > 1 => return None,
                _ => "has settings of its own".to_owned(),
            },
        };
        Some(format!("`{}`{more} {effect}", names.join("`, `")))
    }

    fn grants(&self, permissions: &Permissions) -> Vec<String> {
        let part = |(key, verb): (Key, &str)| {
            let keys = match key {
                Key::Read => &[Key::Read, Key::Write][..],
                Key::Http => &[Key::Http, Key::Connect],
                _ => &[key],
            };
            let fits = |entry: &&Sourced<Pattern>| {
                self.layers[1..].iter().all(|ceiling| {
                    let mut all =
                        ceiling.rules().iter().map(|rule| &rule.permissions).chain([ceiling.base()]);
                    all.any(|permissions| self.covers(permissions, keys, &entry.value))
                })
            };
            let list = permissions.list(key);
            let exceptions = list.clauses.iter().flat_map(|clause| &clause.except);
            let group = self.group(list.entries().filter(fits), exceptions);
            (!group.include.is_empty()).then(|| format!("{verb} {group}"))
        };
        let verbs = [
            (Key::Read, "read"),
            (Key::Write, "write"),
            (Key::Connect, "reach"),
            (Key::Http, "request"),
            (Key::Forward, "connect to"),
            (Key::Publish, "serve the user at port"),
            (Key::Search, "search the web:"),
            (Key::Sign, "sign for"),
            (Key::GpgSign, "sign with gpg for"),
            (Key::Login, "log in to"),
            (Key::GitSettings, "set git's"),
        ];
        verbs.into_iter().filter_map(part).collect()
    }
}

fn clauses<'a>(permissions: &'a Permissions, keys: &'a [Key]) -> impl Iterator<Item = &'a Clause<Pattern>> {
    keys.iter().flat_map(|key| &permissions.list(*key).clauses)
}

/// Joins the groups that have the same exceptions. Later clauses are the user's own, so they come first.
fn merged(groups: impl Iterator<Item = Patterns>) -> Vec<Patterns> {
    let mut all: Vec<Patterns> = Vec::new();
    for group in groups.collect::<Vec<_>>().into_iter().rev().filter(|group| !group.include.is_empty()) {
        match all.iter_mut().find(|known| known.except == group.except) {
            Some(known) => {
                let new: Vec<_> =
                    group.include.into_iter().filter(|new| !known.include.contains(new)).collect();
                known.include.extend(new);
            }
            None => all.push(group),
        }
    }
    all
}
