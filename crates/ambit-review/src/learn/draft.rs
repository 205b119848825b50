//! The policy file that `learn` adds to, and the rules that the user has agreed to so far.

use std::path::{Path, PathBuf};

use ambit_audit::{Proposal, add_rule};
use ambit_config::Config;
use ambit_policy::{Access, Answer, Grant, Policy, printable};
use ambit_sandbox::Host;
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::{choose, settings, trust};
use anyhow::{Result, anyhow, ensure};

use crate::policy_file::PolicyFile;

/// A rule that triggers one of these lints is never proposed. The user must write it by hand.
const NEVER_PROPOSED: &[&str] = &["credentials-readable", "writable-path", "writable-startup-file"];

/// How the user is kept informed, and asked.
pub trait Console: Sync {
    /// Shows progress, which may hold a command's raw output.
    fn show(&self, text: &str) -> std::io::Result<()>;
    fn warn(&self, text: &str);
    fn confirm(&self, question: &str) -> Result<bool>;
}

/// A policy file, and the rules that are to be added to it.
pub struct PolicyDraft<'a> {
    pub(super) console: &'a dyn Console,
    pub(super) host: Host,
    config: Config,
    file: PolicyFile,
    /// What the rules are added to.
    start: String,
    why: String,
    rules: Vec<Proposal>,
    /// The widenings that were already considered, so that none is offered twice.
    settled: Vec<String>,
}

impl<'a> PolicyDraft<'a> {
    /// `flag` is the file to add to, or the built-in policy that a new repository file is to extend.
    pub fn open(flag: Option<&str>, why: String, console: &'a dyn Console) -> Result<Self> {
        let host = Host::detect(Path::new("."))?;
        let config = settings::load(Some(host.workspace()), &Default::default())?;
        let named = flag.filter(|name| !files::is_built_in(name));
        let name = named.unwrap_or(REPOSITORY_POLICY);
        let file = PolicyFile::open(name, if named.is_some() { host.cwd() } else { host.workspace() })?;
        if named.is_none() && file.original.is_some() {
            ensure!(flag.is_none(), "{name} exists: leave --policy out to add to it, or name another file");
            let is_trusted = trust::covers_policy(&config, host.workspace())?;
            ensure!(
                is_trusted,
                "{name} allows more than you have trusted: review it with `ambit trust` first"
            );
        }
        let configured =
            config.selection.named().map_or(config.selection.default_policy(), |named| &named.name);
        let parent = flag.filter(|_| named.is_none()).unwrap_or(configured);
        let new_file = || format!("version = 1\nextends = [{}]\n", serde_json::Value::from(parent));
        let start = file.original.clone().unwrap_or_else(new_file);
        let (rules, settled) = Default::default();
        Ok(Self { host, config, file, start, why, console, rules, settled })
    }

    /// The policy with the rules so far, under every ceiling.
    pub fn policy(&self) -> Result<Policy> {
        self.load(&self.rules)
    }

    /// Asks whether to allow the calls of `rule` an access that `grant` refuses. Returns whether the rule was widened.
    pub fn offer(&mut self, rule: &Proposal, grant: &Grant, access: Access<'_>) -> Result<bool> {
        let variables = self.host.variables();
        let mut rules = self.rules.clone();
        let index = rules.iter().position(|known| known.is_for_same_calls(rule)).unwrap_or_else(|| {
            rules.push(rule.clone());
            rules.len() - 1
        });
        let Some(wanted) = rules[index].add(access, Path::exists, variables) else { return Ok(false) };
        let question = format!("{wanted} for {rule:?}");
        if rules == self.rules || grant.check(access).is_allowed() || self.settled.contains(&question) {
            return Ok(false);
        }
        self.settled.push(question);
        if let Some(reason) = self.objection(&rules, index, grant, access)? {
            self.console.warn(&format!("it tried to {wanted}, which is not proposed: {reason}"));
            return Ok(false);
        }
        let text = rules[index].text(&self.why, variables);
        self.console
            .show(&format!("\nIt tried to {}. This rule allows that:\n\n{text}\n", printable(&wanted)))?;
        let agreed = self.console.confirm("Widen the policy?")?;
        if agreed {
            self.rules = rules;
        }
        Ok(agreed)
    }

    /// Why `rules`, of which the one at `index` has just grown, must not be proposed.
    fn objection(
        &self,
        rules: &[Proposal],
        index: usize,
        grant: &Grant,
        access: Access,
    ) -> Result<Option<String>> {
        if let Answer::Denied(source) = grant.check(access) {
            return Ok(Some(format!("{source} denies it, and only you can lift a deny")));
        }
        if grant.ceilings.iter().any(|ceiling| !ceiling.check(access).is_allowed()) {
            return Ok(Some("it is above the ceiling".into()));
        }
        let secrets =
            self.host.variables().paths.get("CREDENTIALS").into_iter().flatten().map(PathBuf::as_path);
        let secrets: Vec<&Path> = secrets.chain([self.host.state()]).collect();
        let is_secret = |path: &Path| {
            secrets.iter().any(|secret| secret.starts_with(path) || path.starts_with(secret))
                || path.file_name().is_some_and(|name| is_secret_name(&name.to_string_lossy()))
        };
        if rules[index].paths().any(is_secret) {
            return Ok(Some("it may hold credentials".into()));
        }
        // The command chooses these names, and a policy would read a star as a wildcard.
        if rules[index].paths().any(|path| path.to_str().is_none_or(|path| path.contains('*'))) {
            return Ok(Some("a policy cannot spell that name".into()));
        }
        let Ok(policy) = self.load(rules) else {
            return Ok(Some("a policy cannot spell that name or command".into()));
        };
        let lines = self.start.lines().count();
        let is_new = |finding: &&ambit_audit::Finding| {
            *finding.source.file == self.file.name && finding.source.line as usize > lines
        };
        let findings = ambit_audit::lint(&policy, &files::path_folders(self.host.workspace()))?;
        let finding = findings.iter().filter(is_new).find(|finding| NEVER_PROPOSED.contains(&finding.lint));
        Ok(finding.map(|finding| finding.diagnostic.message.clone()))
    }

    /// The rules so far, as TOML.
    pub fn rules(&self) -> String {
        let texts: Vec<_> =
            self.rules.iter().map(|rule| rule.text(&self.why, self.host.variables())).collect();
        texts.join("\n")
    }

    /// Adds the rules to the file, and returns a report for the user.
    pub fn save(&self) -> Result<String> {
        let (name, rules) = (&self.file.name, self.rules());
        let saved = self.file.save(&self.text(&self.rules), &self.config, self.host.workspace());
        saved.map_err(|error| anyhow!("{error:#}. The rules are:\n\n{rules}"))?;
        Ok(format!("Added to {}:\n\n{rules}", printable(name)))
    }

    fn text(&self, rules: &[Proposal]) -> String {
        rules.iter().fold(self.start.clone(), |text, rule| {
            add_rule(&text, &rule.text(&self.why, self.host.variables()))
        })
    }

    fn load(&self, rules: &[Proposal]) -> Result<Policy> {
        let policy = files::load_edited(&self.file.name, &self.file.path, &self.text(rules))?;
        Ok(choose::under_ceilings(policy, &self.config)?)
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    name.starts_with(".env")
        || name.starts_with("id_")
        || [".pem", ".key", ".p12", ".pfx"].iter().any(|end| name.ends_with(end))
        || ["credential", "secret", "password"].iter().any(|word| name.contains(word))
        || name.split(|c: char| !c.is_alphanumeric()).any(|word| word == "token")
}
