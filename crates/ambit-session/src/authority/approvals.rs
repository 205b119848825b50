//! Turns an approval into a change to the policy file, and writes exactly the change that the user was shown.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_audit::report::{self, Between};
use ambit_audit::{Proposal, add_rule, command_line, quote};
use ambit_config::{Snapshot, TrustRecord, Trusted};
use ambit_log::OrLog;
use ambit_policy::{Access, Answer, BoundPolicy, Decision, Policy, SHELL_TOOL, Verdict};
use ambit_protocol::{Question, RuleChange, Subject};
use ambit_sandbox::{Run, Widening};
use ambit_shell::Command;
use ambit_tools::{Draft, Drafter, widening_of};
use anyhow::{Context, ensure};

use super::files::{self, REPOSITORY_POLICY};
use super::narrow;
use super::refusal::suspects;

const WHY: &str = "Approved when the agent asked";
const MARK: &str = "\u{feff}";

/// Proposes a rule for each question. `is_named` means that a flag or a setting chose the policy, so the repository's
/// file is not in use.
pub fn drafter(run: &Arc<Run>, is_named: bool) -> Drafter {
    let run = Arc::clone(run);
    Box::new(move |question| draft(&run, is_named, question))
}

/// The policy file that a rule would be added to.
struct PolicyFile {
    name: String,
    path: PathBuf,
    /// The file's text, including any byte order mark. `None` if the file does not exist yet.
    content: Option<String>,
    /// The text that the change applies to.
    text: String,
}

fn draft(run: &Arc<Run>, is_named: bool, question: &Question) -> Option<Draft> {
    let bound = run.rules();
    let (old, subject) = (bound.policy(), &question.subject);
    let target = PolicyFile::of(old, run.host().checkout(), is_named)?;
    // If the files differ from the trusted ones, trusting the new rule would also trust changes that nobody has
    // reviewed.
    if !is_named && target.name == REPOSITORY_POLICY {
        exact_trust(run).ok()??;
    }
    let commands = if subject.folder.is_empty() { Vec::new() } else { run.scan(&subject.command) };
    let wanted: Vec<Widening> = question.permissions.iter().filter_map(widening_of).collect();
    let (text, commands) = match wanted.is_empty() {
        true => with_exceptions(&bound, &target, commands)?,
        false => with_rule(&bound, &target, subject, commands, &wanted)?,
    };
    let loaded = target.load(&text, old)?;
    let new = old.clone().with_rules_of(&loaded);
    let decided = new.bind(bound.variables()).ok()?;
    let settles = |verdict: Verdict| match wanted.is_empty() {
        true => verdict.decision == Decision::Allow,
        false => wanted.iter().all(|widening| verdict.grant.check(widening.access()).is_allowed()),
    };
    let is_settled = |words: &Vec<String>| decided.decide(&subject.tool, &os_words(words)).is_ok_and(settles);
    commands.iter().all(is_settled).then_some(())?;
    let before = target.load(&target.text, old)?;
    let change = RuleChange {
        file: target.name.clone(),
        lines: lines(target.content.as_deref().unwrap_or_default(), &text),
        meaning: meaning(&before, &loaded, run.host().checkout())?,
    };
    let run = Arc::clone(run);
    let write = move || {
        target.write(&run, &text, is_named)?;
        anyhow::Ok(run.adopt_rules(&loaded)?)
    };
    Some(Draft { change, write: Box::new(move || write().map_err(|error| format!("{error:#}"))) })
}

/// The text with a rule that grants `wanted`, and the commands that the rule is for.
fn with_rule(
    policy: &BoundPolicy,
    target: &PolicyFile,
    subject: &Subject,
    commands: Vec<Command>,
    wanted: &[Widening],
) -> Option<(String, Vec<Vec<String>>)> {
    let (mut named, mut patterns) = (Vec::new(), BTreeSet::new());
    for widening in wanted.iter().filter(|_| !subject.folder.is_empty()) {
        let name = match widening {
            Widening::Connect(host, _) | Widening::ConnectPrivate(host, _) => host.clone(),
            _ => widening.path()?.file_name()?.to_str()?.to_owned(),
        };
        // A rule applies to a program. The shell opens redirections and ambit applies patches, so a rule would not help
        // them.
        let redirects = |rest: &str| rest.split_whitespace().next().is_some_and(|word| word.contains(&name));
        if subject.command.split(['<', '>']).skip(1).any(redirects)
            || ambit_patch::heredoc(&subject.command).is_some()
        {
            return None;
        }
        let found = suspects(&subject.command, &commands, Path::new(&subject.folder), &name);
        for words in Some(found).filter(|found| !found.is_empty())? {
            let is_whole = !commands.iter().any(|other| !other.complete && other.words[1..] == words[1..]);
            let refused =
                narrow::Refused { script: &subject.command, words, is_whole, name: &name, widening };
            let (entries, example) = refused.entries(policy.variables())?;
            patterns.extend(entries);
            named.push(example);
        }
    }
    let mut rule = Proposal::for_patterns(&subject.tool, patterns);
    for widening in wanted {
        // The model chose these names, and a policy would read a star as a wildcard.
        if widening.path().is_some_and(|path| path.to_string_lossy().contains('*')) {
            return None;
        }
        // An approval never removes a deny permanently. The user must edit the file for that.
        if matches!(policy.base().check(widening.access()), Answer::Denied(_)) {
            return None;
        }
        if let Access::ConnectPrivate(host, port) = widening.access() {
            rule.add(Access::Connect(host, port), |_| true, policy.variables())?;
        }
        rule.add(widening.access(), |_| true, policy.variables())?;
    }
    let rule = rule.text(WHY, policy.variables());
    Some((add_rule(&target.text, &rule), if named.is_empty() { vec![Vec::new()] } else { named }))
}

/// The text with these commands excepted from their `ask` rules, and the commands that needed an exception.
fn with_exceptions(
    policy: &BoundPolicy,
    target: &PolicyFile,
    commands: Vec<Command>,
) -> Option<(String, Vec<Vec<String>>)> {
    let (mut insertions, mut asked) = (Vec::new(), Vec::new());
    for Command { words, complete, .. } in commands {
        let verdict = policy.decide(SHELL_TOOL, &os_words(&words)).ok()?;
        for rule in verdict.rules.iter().filter(|rule| rule.decision.value == Decision::Ask) {
            // An exception would also take the command out of what the rule grants, denies and limits.
            let is_plain = *rule.source.file == target.name && rule.permissions == Default::default();
            let first = &rule.commands.as_ref().filter(|_| is_plain)?.entries().next()?.source;
            let line = command_line(&words);
            // In `rm $FILE` only `rm` is known, and an exception for `rm` would cover every file.
            (complete && !line.contains('*')).then_some(())?;
            insertions
                .push((offset(&target.text, first.line, first.column)?, quote(&format!("!{line}")) + ", "));
            asked.push(words.clone());
        }
    }
    insertions.sort();
    insertions.dedup();
    let mut text = target.text.clone();
    insertions.iter().rev().for_each(|(at, exception)| text.insert_str(*at, exception));
    (!asked.is_empty()).then_some((text, asked))
}

fn os_words(words: &[String]) -> Vec<std::ffi::OsString> {
    words.iter().map(Into::into).collect()
}

fn offset(text: &str, line: u32, column: u32) -> Option<usize> {
    let body = text.trim_start_matches(MARK);
    let start: usize = body.split_inclusive('\n').take(line.checked_sub(1)? as usize).map(str::len).sum();
    let (within, _) = body[start..].char_indices().nth(column.checked_sub(1)? as usize)?;
    Some(text.len() - body.len() + start + within)
}

fn lines(old: &str, new: &str) -> String {
    let diff = similar::TextDiff::from_lines(old, new);
    let changed = diff.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal);
    changed.map(|line| format!("{}{}\n", line.tag(), line.value().trim_end())).collect()
}

/// What `policy diff` says of the change, and what `policy check` would newly say.
fn meaning(old: &Policy, new: &Policy, workspace: &Path) -> Option<String> {
    let mut text = report::text(&ambit_audit::diff(old, new).ok()?, Between::Versions);
    let folders = files::path_folders(workspace);
    let warnings = |policy| {
        let findings =
            ambit_audit::lint(policy, &folders).ok()?.into_iter().filter(|found| found.waived.is_none());
        Some(findings.map(|found| format!("warning: {}\n", found.diagnostic.message)).collect::<Vec<_>>())
    };
    let known = warnings(old)?;
    text.extend(warnings(new)?.into_iter().filter(|warning| !known.contains(warning)));
    Some(text)
}

/// The trust record, if the repository's policy files match it byte for byte.
fn exact_trust(run: &Run) -> anyhow::Result<Option<Trusted>> {
    let workspace = run.host().checkout();
    let trusted = TrustRecord::new(run.host().state(), workspace).read()?;
    let is_present = files::is_present(&workspace.join(REPOSITORY_POLICY));
    let now = if is_present { files::load_repository(workspace)?.1 } else { Vec::new() };
    Ok((trusted.policy == now).then_some(trusted))
}

impl PolicyFile {
    /// The policy's own file, or for a built-in policy a new file of the repository's that extends it.
    fn of(policy: &Policy, workspace: &Path, is_named: bool) -> Option<Self> {
        let own = policy.files().last()?;
        let Some(path) = own.path.clone() else {
            let text = format!("version = 1\nextends = [{}]\n", quote(policy.name()));
            let path = workspace.join(REPOSITORY_POLICY);
            let is_free = !is_named && !files::is_present(&path);
            return is_free.then(|| Self { name: REPOSITORY_POLICY.into(), path, content: None, text });
        };
        let text = String::from_utf8(files::read(&path).ok()?.1).ok()?;
        let is_in_force = text.trim_start_matches(MARK) == &*own.text;
        is_in_force.then(|| Self { name: own.name.to_string(), path, content: Some(text.clone()), text })
    }

    /// Loads the policy with `text` in this file. Returns `None` if a file that it extends has changed since the run
    /// began.
    fn load(&self, text: &str, in_force: &Policy) -> Option<Policy> {
        let policy = files::load_edited(&self.name, &self.path, text).ok()?;
        let (_, parents) = policy.files().split_last()?;
        parents.iter().all(|parent| in_force.files().contains(parent)).then_some(policy)
    }

    /// Writes the file. If it was trusted as it stood, trusts `text` too. The file is not read back for that, because a
    /// command could change it in between.
    fn write(&self, run: &Run, text: &str, is_named: bool) -> anyhow::Result<()> {
        let trusted = exact_trust(run).ok().flatten();
        let name = &self.name;
        let needs_trust = !is_named && name == REPOSITORY_POLICY;
        ensure!(trusted.is_some() || !needs_trust, "{name} or a file that it extends has changed meanwhile");
        match &self.content {
            Some(old) => rewrite(&self.path, old, text),
            None => run.as_the_user(self.path.parent().unwrap_or(&self.path), || create(&self.path, text)),
        }
        .with_context(|| format!("cannot write {name}"))?;
        let Some(mut trusted) = trusted else { return Ok(()) };
        if self.content.is_none() {
            let (path, real_path) = (REPOSITORY_POLICY.into(), self.path.clone());
            trusted.policy.push(Snapshot { path, real_path, content: Vec::new() });
        }
        let mut copies =
            trusted.policy.iter_mut().filter(|snapshot| snapshot.real_path == self.path).peekable();
        if copies.peek().is_some() {
            copies.for_each(|snapshot| snapshot.content = text.into());
            TrustRecord::new(run.host().state(), run.host().checkout()).write(trusted)?;
        }
        Ok(())
    }
}

/// Changes the file in place. A replacement file would lack the mounts that protect it from running commands.
fn rewrite(path: &Path, old: &str, new: &str) -> io::Result<()> {
    let (mut file, mut now) = (File::options().read(true).write(true).open(path)?, Vec::new());
    file.lock()?;
    file.read_to_end(&mut now)?;
    if now != old.as_bytes() {
        return Err(io::Error::other("it has changed meanwhile"));
    }
    let same = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
    let put = |text: &str| {
        file.write_all_at(&text.as_bytes()[same..], same as u64)?;
        file.set_len(text.len() as u64)?;
        file.sync_all()
    };
    put(new).inspect_err(|_| _ = put(old).or_log("restore the policy file"))
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    if folder.canonicalize()? != folder {
        return Err(io::Error::other("its folder is a link"));
    }
    File::create_new(path)?
        .write_all_at(text.as_bytes(), 0)
        .inspect_err(|_| _ = fs::remove_file(path).or_log("remove a partly written policy"))
}
