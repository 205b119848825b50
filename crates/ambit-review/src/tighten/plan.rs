//! Works out the edits that recorded use suggests. None is trusted until it has been checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ambit_audit::{Proposal, is_shared_folder};
use ambit_policy::model::{File, Key, Pattern};
use ambit_policy::{BoundPolicy, Decision, HostPattern, Policy, Rule, SHELL_TOOL, Source};
use ambit_sandbox::Host;
use ambit_session::paths::located;

use super::text::TextEdit;
use crate::grants::{Entry, Usage};
use crate::history::{History, PastCall, Use};

/// An entry is not split into more than this many.
const MAX_PARTS: usize = 8;
/// A grant that more commands than this have used stays in the base.
const MAX_COMMANDS: usize = 3;

/// One way to tighten one thing.
pub(super) struct Edit {
    /// What it does, as a sentence.
    pub description: String,
    pub text: Vec<TextEdit>,
    /// The commands that are to have a rule, what it is to grant, and where that was granted before.
    pub rule: Option<(Proposal, Grants, Source)>,
}

pub(super) type Grants = BTreeMap<Key, BTreeSet<String>>;

/// Something in the file, and the ways to tighten it, best first.
pub(super) struct Candidate {
    pub source: Source,
    pub subject: String,
    pub edits: Vec<Edit>,
}

pub(super) struct Planner<'a> {
    pub history: &'a History,
    pub policy: &'a BoundPolicy,
    pub host: &'a Host,
    pub usage: &'a [Usage],
    /// The file to edit. Those that it extends may serve other policies, and are left alone.
    pub file: &'a File,
    /// Whether hooks run around calls. What they use is recorded with the call.
    pub has_hooks: bool,
}

fn is_unused(usage: &Usage) -> bool {
    usage.uses.is_empty() && usage.unseen.is_none()
}

pub(super) fn subject(entry: &Entry) -> String {
    let rule = entry.rule.iter().map(|rule| format!(" in the rule `{}`", rule.name));
    format!("{} `{}`{}", entry.key, entry.text, rule.collect::<String>())
}

fn removal(source: &Source, subject: String, why: &str, text: TextEdit) -> Candidate {
    let edit = Edit { description: format!("drop {subject}, {why}"), text: vec![text], rule: None };
    Candidate { source: source.clone(), subject, edits: vec![edit] }
}

impl Planner<'_> {
    pub fn candidates(&self) -> Vec<Candidate> {
        let mut all = self.add_ons();
        let own = |source: &Source| source.file == self.file.name;
        let rules = self.policy.policy().rules().iter();
        let idle: Vec<_> = rules.filter(|rule| own(&rule.source) && self.is_idle(rule)).collect();
        for rule in &idle {
            let matched = self.usage_of(rule).any(|usage| usage.applied);
            let why = if matched { "whose grants were not used" } else { "which matched no call" };
            let text = TextEdit::RemoveTable(rule.source.clone());
            all.push(removal(&rule.source, format!("the rule `{}`", rule.name), why, text));
        }
        let is_left = |entry: &Entry| !entry.rule.as_ref().is_some_and(|rule| idle.contains(&rule));
        let entries = self.usage.iter().filter(|usage| own(&usage.entry.source) && is_left(&usage.entry));
        all.extend(entries.filter(|usage| usage.unseen.is_none()).filter_map(|usage| self.entry(usage)));
        all.sort_by(|a, b| a.source.cmp(&b.source));
        all
    }

    fn usage_of(&self, rule: &Rule) -> impl Iterator<Item = &Usage> {
        self.usage
            .iter()
            .filter(|usage| usage.entry.rule.as_ref().is_some_and(|own| own.source == rule.source))
    }

    /// Whether a rule does nothing but make grants, of which none was used.
    fn is_idle(&self, rule: &Rule) -> bool {
        let own = &rule.permissions;
        let only_grants =
            own.lists.iter().all(|(key, list)| list.is_empty() || !key.denies() && *key != Key::Mask);
        rule.decision.value == Decision::Allow
            && only_grants
            && own.set.is_empty()
            && own.limits.is_empty()
            && self.usage_of(rule).next().is_some()
            && self.usage_of(rule).all(is_unused)
    }

    /// The built-in policies in `extends` that have only rules, of which none matched.
    fn add_ons(&self) -> Vec<Candidate> {
        let idle = self.file.extends.iter().filter(|(entry, file)| {
            let own = || self.usage.iter().filter(|usage| usage.entry.source.file == *file);
            Policy::built_in(&entry.value).is_ok_and(|add_on| add_on.base().lists.is_empty())
                && own().next().is_some()
                && own().all(|usage| !usage.applied && is_unused(usage))
        });
        let each = idle.map(|(entry, _)| {
            let text = TextEdit::Replace(entry.source.clone(), Vec::new());
            removal(&entry.source, format!("extends `{}`", entry.value), "whose rules matched no call", text)
        });
        each.collect()
    }

    fn entry(&self, usage: &Usage) -> Option<Candidate> {
        let (entry, subject) = (&usage.entry, subject(&usage.entry));
        let (source, uses) = (&entry.source, || usage.uses.iter().map(|(_, used)| used));
        if usage.uses.is_empty() {
            let text = match entry.key == Key::Http && self.is_table_unused(entry) {
                true => TextEdit::RemoveTable(source.clone()),
                false => TextEdit::Replace(source.clone(), Vec::new()),
            };
            return Some(removal(source, subject, "which was not used", text));
        }
        let narrowed = match (entry.pattern.as_ref()?, entry.key) {
            (Pattern::Host(_), Key::Connect | Key::Private | Key::Login) => hosts(entry.key, uses()),
            (Pattern::Path(_), Key::Read | Key::Write) => self.paths(entry, &uses().collect::<Vec<_>>()),
            _ => None,
        };
        let as_it_is = Grants::from([(entry.key, [entry.text.clone()].into())]);
        let narrowed = narrowed.filter(|grants| *grants != as_it_is);
        let to = narrowed.as_ref().map(|grants| {
            let names = |values: &BTreeSet<String>| {
                Vec::from_iter(values.iter().map(|it| format!("`{it}`"))).join(", ")
            };
            Vec::from_iter(grants.iter().map(|(key, values)| format!("{key} {}", names(values))))
                .join(" and ")
        });
        let mut edits = Vec::new();
        if let Some(commands) = self.commands(usage) {
            let rule = Proposal::new(SHELL_TOOL, &commands, self.host.variables());
            let names = Vec::from_iter(rule.commands().map(|command| format!("`{command}`"))).join(", ");
            let how = to.as_ref().map_or(String::new(), |to| format!(", as {to}"));
            edits.push(Edit {
                description: format!("move {subject} to a rule for {names}{how}"),
                text: vec![TextEdit::Replace(source.clone(), Vec::new())],
                rule: Some((rule, narrowed.clone().unwrap_or(as_it_is), source.clone())),
            });
        }
        if let Some((mut grants, to)) = narrowed.zip(to) {
            let own = Vec::from_iter(grants.remove(&entry.key).unwrap_or_default());
            let others = grants
                .into_iter()
                .map(|(key, it)| TextEdit::AddBeside(source.clone(), key, Vec::from_iter(it)));
            let text = others.chain([TextEdit::Replace(source.clone(), own)]).collect();
            edits.push(Edit { description: format!("narrow {subject} to {to}"), text, rule: None });
        }
        (!edits.is_empty()).then(|| Candidate { source: source.clone(), subject, edits })
    }

    /// Whether no path of the `[[net.http]]` table that has `entry` was used.
    fn is_table_unused(&self, entry: &Entry) -> bool {
        let tables = self.policy.policy().permission_sets().flat_map(|(_, own)| &own.list(Key::Http).clauses);
        let mut own = tables.filter(|table| table.include.iter().any(|path| path.source == entry.source));
        own.all(|table| {
            let is_in_table =
                |usage: &&Usage| table.include.iter().any(|path| path.source == usage.entry.source);
            self.usage.iter().filter(is_in_table).all(is_unused)
        })
    }

    /// The folders that hold what was used. A file stands for its folder, since the next run may use its sibling.
    fn paths(&self, entry: &Entry, uses: &[&Use]) -> Option<Grants> {
        let root = entry.roots().next().filter(|_| !entry.text.contains('*'))?;
        let variables = self.host.variables();
        let mut places: BTreeMap<Key, BTreeSet<PathBuf>> = BTreeMap::new();
        for used in uses {
            let Use::File { key, path, is_summary } = used else { continue };
            let parent = path.parent().filter(|parent| !is_shared_folder(parent, variables));
            let place = if *is_summary || path.is_dir() { path } else { parent.unwrap_or(path) };
            let (key, place) = match key {
                // The kernel can grant only what exists, so a folder that a run has made cannot be the grant.
                Key::Write => (Key::Write, place.ancestors().find(|it| *it == root || self.is_older(it))?),
                _ => (Key::Read, place),
            };
            if !path.starts_with(&root) {
                return None;
            }
            places.entry(key).or_default().insert(if place.starts_with(&root) {
                place.into()
            } else {
                root.clone()
            });
        }
        let written = places.get(&Key::Write).cloned().unwrap_or_default();
        let mut grants = Grants::new();
        for (key, paths) in places {
            let is_needed =
                |path: &PathBuf| key == Key::Write || !written.iter().any(|it| path.starts_with(it));
            for path in outermost(paths.into_iter().filter(is_needed).collect(), &root) {
                // A policy would read a star in a name as a wildcard.
                path.to_str().filter(|text| !text.contains('*'))?;
                let text = if path == root { entry.text.clone() } else { variables.spell(&path) };
                grants.entry(key).or_default().insert(text);
            }
        }
        Some(grants)
    }

    fn is_older(&self, path: &Path) -> bool {
        let first = self.history.openings.iter().map(|opening| opening.time).min().unwrap_or(0);
        let made = path.metadata().and_then(|found| found.created());
        made.is_ok_and(|made| made < SystemTime::UNIX_EPOCH + Duration::from_millis(first))
    }

    /// The commands that made every use of a base grant, if the journal leaves no doubt and they are few.
    fn commands(&self, usage: &Usage) -> Option<Vec<Vec<String>>> {
        let key = usage.entry.key;
        if usage.entry.rule.is_some()
            || self.has_hooks
            || !matches!(key, Key::Connect | Key::Read | Key::Write)
        {
            return None;
        }
        let calls: BTreeSet<usize> = usage.uses.iter().map(|(index, _)| *index).collect();
        let commands = calls.iter().map(|index| self.only_command(*index, key != Key::Connect));
        let commands: Vec<_> = commands.collect::<Option<_>>()?;
        // A rule's sandbox has its own loopback, descriptors and variables, which other uses of the program may need.
        let is_moved = |word: &String| {
            commands.iter().any(|words| Path::new(&words[0]).file_name() == Path::new(word).file_name())
        };
        let others = self.history.calls.iter().enumerate().filter(|(index, _)| !calls.contains(index));
        if others.flat_map(|(_, call)| call.commands()).flatten().any(|word| is_moved(&word)) {
            return None;
        }
        let count = Proposal::new(SHELL_TOOL, &commands, self.host.variables()).commands().count();
        (count <= MAX_COMMANDS).then_some(commands)
    }

    /// The words of the one command that can have made a call's accesses, if a rule would give it its grants.
    fn only_command(&self, index: usize, is_for_files: bool) -> Option<Vec<String>> {
        let call = &self.history.calls[index];
        let script = call.script.as_deref().filter(|_| call.background.is_empty())?;
        let root = |call: &PastCall| self.history.openings[call.opening].root;
        let mut earlier = self.history.calls[..=index].iter().filter(|other| root(other) == root(call));
        if earlier.any(|other| other.script.as_deref().is_some_and(may_leave_processes)) {
            return None;
        }
        // The shell itself opens the files of redirections, and lists folders for globs.
        let is_shells = is_for_files && script.replace("2>&1", "").contains(['<', '>', '*', '?', '[']);
        let scan = ambit_shell::scan(script);
        let [command] = &scan.commands[..] else { return None };
        // A rule's command does not get the variables that the script sets.
        if is_shells
            || !scan.unknown.is_empty()
            || !command.assigned.is_empty()
            || script[..command.offset].trim() != ""
        {
            return None;
        }
        let words = located(&command.words, &call.cwd).into_iter().map(|word| word.into_string().ok());
        let words: Vec<String> = words.collect::<Option<_>>()?;
        let name = words.first()?;
        let mut folders = std::env::split_paths(self.host.var("PATH")?);
        let program = if name.contains('/') {
            name.into()
        } else {
            folders.find(|it| it.join(name).is_file())?.join(name)
        };
        (!self.policy.may_be_written(&ambit_sandbox::real(&program))).then_some(words)
    }
}

/// Whether a script may have left a process running, whose use would be recorded with a later call.
fn may_leave_processes(script: &str) -> bool {
    let rest = ["&&", ">&", "&>"].iter().fold(script.to_owned(), |rest, other| rest.replace(other, ""));
    let is_background =
        |word: &str| word.ends_with('&') || word.ends_with("&)") || ["setsid", "nohup"].contains(&word);
    rest.split_whitespace().any(is_background)
}

fn hosts<'a>(key: Key, uses: impl Iterator<Item = &'a Use>) -> Option<Grants> {
    let named = |(host, port): (&str, u16)| HostPattern { host: host.into(), port: Some(port) }.to_string();
    let hosts: BTreeSet<String> = uses.filter_map(Use::host).map(named).collect();
    (hosts.len() <= MAX_PARTS).then(|| [(key, hosts)].into())
}

/// The paths that no other holds. While they are too many, the deepest give way to their folders.
fn outermost(mut paths: BTreeSet<PathBuf>, root: &Path) -> BTreeSet<PathBuf> {
    loop {
        let all = paths.clone();
        paths.retain(|path| !path.ancestors().skip(1).any(|folder| all.contains(folder)));
        let depth = paths.iter().map(|path| path.iter().count()).max().unwrap_or(0);
        if paths.len() <= MAX_PARTS || depth <= root.iter().count() {
            return paths;
        }
        paths = paths.iter().map(|path| path.iter().take(depth - 1).collect()).collect();
    }
}
