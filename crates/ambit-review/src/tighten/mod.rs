//! `ambit policy tighten`: the edit that drops the grants which recorded threads did not use, and narrows broad ones.
//!
//! An edit is proposed only if the solver proves the result no wider, a replay decides every recorded call as
//! before, no test of the policy newly fails, and no lint newly finds a risk.

mod plan;
mod text;

use std::collections::BTreeSet;
use std::path::Path;

use ambit_audit::report::{Between, brief, count};
use ambit_audit::{Finding, Proposal, add_rule, quote};
use ambit_config::Config;
use ambit_policy::{Policy, printable};
use ambit_sandbox::Host;
use ambit_session::authority::changes::Version;
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::{choose, settings};
use ambit_session::paths::from_shell;
use anyhow::{Context, Result, bail, ensure};

use self::plan::{Candidate, Edit, Grants, Planner};
use crate::grants::{self, Usage};
use crate::history::History;
use crate::policy_file::PolicyFile;
use crate::replay;

const BYTE_ORDER_MARK: char = '\u{feff}';
/// These find lines that have no effect, which is no risk.
const TIDINESS: [&str; 2] = ["dead-entry", "shadowed-entry"];

/// A tighter text for a policy file.
pub struct Tightening {
    file: PolicyFile,
    config: Config,
    host: Host,
    text: String,
    report: String,
}

impl Tightening {
    /// `flag` names the file. Without it, that is the one that the threads ran under.
    pub fn propose(history: &History, flag: Option<&str>) -> Result<Self> {
        let (name, mut host) = target(history, flag)?;
        let folder = if flag.is_none() && name == REPOSITORY_POLICY { host.checkout() } else { host.cwd() };
        let (file, folder) = (PolicyFile::open(&name, folder)?, folder.to_owned());
        let original = file
            .original
            .clone()
            .with_context(|| format!("there is no {name}; name the file with --policy"))?;
        let config = settings::load(Some(host.checkout()), &Default::default())?;
        let load = |text: &str| {
            let read = |path: &Path| match path == Path::new(&name) {
                true => Ok((file.path.clone(), text.into())),
                false => files::read(&from_shell(&path.to_string_lossy(), &folder)),
            };
            Policy::load(&name, &read)
        };
        let policy = load(&original)?;
        host.find_registries(&policy);
        let bound = policy.bind(host.variables())?;
        let roots: Vec<usize> = history.roots().map(|opening| opening.root).collect();
        let usage = grants::usage(history, &roots, Some(&bound));
        let own = policy.files().last().context("a policy has a file")?;
        let has_hooks = config.origin(&["hooks"]).is_some();
        let candidates =
            Planner { history, policy: &bound, host: &host, usage: &usage, file: own, has_hooks }
                .candidates();

        let judge = Judge {
            history,
            host: &host,
            config: &config,
            load: &load,
            original: &original,
            policy: &policy,
        };
        let before = judge.measure(&policy)?;
        let mut search = Search { judge, before, accepted: Vec::new(), rejected: Vec::new() };
        search.take(&candidates);
        let text = search.judge.text(&search.accepted).context("the edits that were checked can be made")?;
        let report = search.report(&name, &text, &usage)?;
        Ok(Self { file, config, host, text, report })
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn is_change(&self) -> bool {
        self.file.original.as_ref() != Some(&self.text)
    }

    /// The edits, what was kept and why, the diff and the proofs. It is safe to print.
    pub fn report(&self) -> &str {
        &self.report
    }

    pub fn save(&self) -> Result<()> {
        self.file.save(&self.text, &self.config, self.host.checkout())
    }
}

/// The name of the file to tighten, and the place from which it is named.
fn target(history: &History, flag: Option<&str>) -> Result<(String, Host)> {
    ensure!(
        !history.calls.is_empty(),
        "no call was made, so nothing shows what is needed; name other threads"
    );
    if let Some(old) = history.openings.iter().find(|opening| opening.provenance.is_none()) {
        bail!(
            "the thread {} has no record of what its calls used; run the task again, or name other threads",
            old.thread
        );
    }
    let names: BTreeSet<&str> = history.roots().map(|opening| opening.policy.as_str()).collect();
    let name = match (flag, &Vec::from_iter(names)[..]) {
        (Some(name), _) => name,
        (None, [name]) => *name,
        (None, names) => {
            bail!("the threads ran under {}; name the file to tighten with --policy", names.join(" and "))
        }
    };
    ensure!(
        !files::is_built_in(name),
        "`{name}` is built in, so there is no file to tighten; name one with --policy, or trust the repository's \
         with `ambit trust` and run the task again"
    );
    let (host, _) =
        ambit_session::worktrees::detect(if flag.is_some() { Path::new(".") } else { history.folder() })?;
    // Patterns start at the workspace, so in another one they would match nothing that was recorded.
    if let Some(other) = history.roots().find(|opening| !opening.cwd.starts_with(host.workspace())) {
        let (thread, there, here) = (&other.thread, other.workspace.display(), host.workspace().display());
        bail!(
            "the thread {thread} ran in {there}, not in {here}; tighten a policy with the threads of one workspace, from there"
        );
    }
    Ok((name.into(), host))
}

struct Judge<'a> {
    history: &'a History,
    host: &'a Host,
    config: &'a Config,
    load: &'a dyn Fn(&str) -> Result<Policy, ambit_policy::Error>,
    original: &'a str,
    policy: &'a Policy,
}

/// How a policy fares, in terms that do not depend on its line numbers.
struct Measure {
    /// Each way in which a replay differs from what happened, with the index of the call.
    replayed: BTreeSet<(usize, String)>,
    failed_tests: BTreeSet<String>,
    findings: Vec<Finding>,
}

impl Measure {
    fn count(&self, lint: &str) -> usize {
        self.findings.iter().filter(|finding| finding.lint == lint).count()
    }
}

impl Judge<'_> {
    fn text(&self, edits: &[&Edit]) -> Option<String> {
        let body = self.original.trim_start_matches(BYTE_ORDER_MARK);
        let mut text = text::edited(body, &Vec::from_iter(edits.iter().flat_map(|edit| &edit.text)))?;
        let mut rules: Vec<(&Proposal, Grants, BTreeSet<&str>)> = Vec::new();
        for (rule, grants, source) in edits.iter().filter_map(|edit| edit.rule.as_ref()) {
            let at =
                rules.iter().position(|(known, ..)| known.is_for_same_calls(rule)).unwrap_or(rules.len());
            rules.extend((at == rules.len()).then(|| (rule, Grants::new(), BTreeSet::new())));
            grants
                .iter()
                .for_each(|(key, values)| rules[at].1.entry(*key).or_default().extend(values.clone()));
            // A grant takes its comment along, if the line that had both is gone.
            rules[at].2.extend(text::comment_after(body, source).filter(|comment| !text.contains(comment)));
        }
        for (rule, grants, comments) in rules {
            let mut lines =
                rule.text("No other command used this in the recorded runs", self.host.variables());
            lines.extend(comments.iter().map(|comment| format!("{comment}\n")));
            for (key, values) in grants {
                lines +=
                    &format!("{key} = [{}]\n", Vec::from_iter(values.iter().map(|it| quote(it))).join(", "));
            }
            text = add_rule(&text, &lines);
        }
        Some(self.original[..self.original.len() - body.len()].to_owned() + &text)
    }

    fn measure(&self, policy: &Policy) -> Result<Measure> {
        let bound = choose::under_ceilings(policy.clone(), self.config)?.bind(self.host.variables())?;
        let differences = replay::differences(self.history, &bound, self.host)?.into_iter().enumerate();
        let replayed = differences.flat_map(|(index, all)| all.into_iter().map(move |it| (index, it.then)));
        let tests = crate::test::run(&Version::of(policy.clone()), false)?.into_iter();
        let mut findings = ambit_audit::lint(policy, &files::path_folders(self.host.workspace()))?;
        findings.retain(|finding| finding.waived.is_none());
        Ok(Measure {
            replayed: replayed.collect(),
            failed_tests: tests.filter(|test| !test.failures.is_empty()).map(|test| test.name).collect(),
            findings,
        })
    }

    /// Fails with the reason, unless the policy can have these edits.
    fn check(&self, edits: &[&Edit], before: &Measure) -> Result<()> {
        let text = self.text(edits).context("its table cannot be edited in place")?;
        let policy = (self.load)(&text).ok().context("the file would not load")?;
        if let Some(wider) = ambit_audit::widenings(self.policy, &policy)?.get(..1) {
            bail!(
                "the result would be {}",
                brief(wider, Between::Versions).lines().next().unwrap_or_default()
            );
        }
        let after = self.measure(&policy)?;
        // A rule is dropped only if its grants were not used, so a call loses nothing with it.
        let mut changed = after.replayed.symmetric_difference(&before.replayed);
        if let Some((index, then)) = changed.find(|(_, then)| !then.starts_with(replay::LOST_RULE)) {
            bail!("call {} needs it, in which {then}", index + 1);
        }
        if let Some(test) = after.failed_tests.difference(&before.failed_tests).next() {
            bail!("the test `{test}` needs it");
        }
        let is_new =
            |it: &&Finding| !TIDINESS.contains(&it.lint) && after.count(it.lint) > before.count(it.lint);
        after.findings.iter().find(is_new).map_or(Ok(()), |it| bail!("the lint `{}` would object", it.lint))
    }
}

struct Search<'a> {
    judge: Judge<'a>,
    before: Measure,
    accepted: Vec<&'a Edit>,
    rejected: Vec<(&'a Candidate, String)>,
}

impl<'a> Search<'a> {
    /// Accepts as many of the candidates as pass together. Most do, so it tries all at once and halves on a failure.
    fn take(&mut self, candidates: &'a [Candidate]) {
        match candidates {
            [] => {}
            [only] => {
                let mut reason = None;
                if !only
                    .edits
                    .iter()
                    .any(|edit| self.accept([edit]).map_err(|why| reason = Some(why)).is_ok())
                {
                    self.rejected.extend(reason.map(|why| (only, why.to_string())));
                }
            }
            _ if self.accept(candidates.iter().filter_map(|it| it.edits.first())).is_ok() => {}
            _ => candidates.chunks(candidates.len().div_ceil(2)).for_each(|half| self.take(half)),
        }
    }

    fn accept(&mut self, edits: impl IntoIterator<Item = &'a Edit>) -> Result<()> {
        let all: Vec<&Edit> = self.accepted.iter().copied().chain(edits).collect();
        self.judge.check(&all, &self.before)?;
        self.accepted = all;
        Ok(())
    }

    fn report(&self, name: &str, text: &str, usage: &[Usage]) -> Result<String> {
        let Judge { history, original, policy, load, .. } = &self.judge;
        let mut lines: Vec<String> = self.accepted.iter().map(|edit| edit.description.clone()).collect();
        lines.extend(self.rejected.iter().map(|(it, why)| format!("keep {}: {why}", it.subject)));
        for Usage { entry, uses, unseen, .. } in usage.iter().filter(|usage| !usage.entry.is_built_in()) {
            let why = match unseen {
                Some(why) => (*why).to_owned(),
                None if uses.is_empty() && *entry.source.file != *name => {
                    format!("it was not used, but is in another file ({})", entry.source)
                }
                None => continue,
            };
            lines.push(format!("keep {}: {why}", plan::subject(entry)));
        }
        let threads = history.roots().map(|opening| &opening.thread).collect::<BTreeSet<_>>().len();
        let basis = format!("{} in {}", count(history.calls.len(), "call"), count(threads, "thread"));
        if text == *original {
            lines.push(format!("Nothing to tighten in {name}, going by {basis}."));
        } else {
            lines.push(String::new());
            let diff = similar::TextDiff::from_lines(*original, text);
            let diff = diff.unified_diff().context_radius(2).header(name, name).to_string();
            lines.extend(diff.lines().map(|line| line.replace('\t', "    ").trim_end().to_owned()));
            lines.push(String::new());
            let tightened = load(text)?;
            let after = self.judge.measure(&tightened)?;
            let untidy = after.findings.iter().filter(|it| after.count(it.lint) > self.before.count(it.lint));
            lines.extend(untidy.map(|it| format!("note: {}: {}", it.source, it.diagnostic.message)));
            let narrowings = count(ambit_audit::widenings(&tightened, policy)?.len(), "narrowing");
            lines.push(format!(
                "Proved no wider, with {narrowings}. A replay of {basis} is decided as before."
            ));
        }
        Ok(lines.iter().map(|line| printable(line) + "\n").collect())
    }
}
