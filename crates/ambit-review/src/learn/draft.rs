//! The policy file that `learn` adds to, and the rules that the user has agreed to so far.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use ambit_audit::{Proposal, add_rule, spell_path};
use ambit_config::Config;
use ambit_policy::model::Key;
use ambit_policy::{Access, Answer, Grant, Policy, printable};
use ambit_sandbox::{Host, real};
use ambit_session::authority::files::{self, REPOSITORY_POLICY};
use ambit_session::authority::{choose, settings, trust};
use anyhow::{Context, ensure};

/// A rule that triggers one of these lints is never proposed. The user must write it by hand.
const NEVER_PROPOSED: &[&str] = &["credentials-readable", "writable-path", "writable-startup-file"];

/// How the user is kept informed, and asked.
pub trait Console: Sync {
    /// Shows progress, which may hold a command's raw output.
    fn show(&self, text: &str) -> std::io::Result<()>;
    /// Shows a warning.
    fn warn(&self, text: &str);
    /// Asks a yes-or-no question.
    fn confirm(&self, question: &str) -> anyhow::Result<bool>;
}

/// A policy file, and the rules that are to be added to it.
pub struct PolicyDraft<'a> {
    pub(super) console: &'a dyn Console,
    pub(super) host: Host,
    config: Config,
    file: PathBuf,
    /// The file's name in messages.
    name: String,
    /// What the file held at the start; `None` if there was none.
    original: Option<String>,
    /// What the rules are added to.
    start: String,
    why: String,
    rules: Vec<Proposal>,
    /// The widenings that were already considered, so that none is offered twice.
    settled: Vec<String>,
}

impl<'a> PolicyDraft<'a> {
    /// `flag` is the file to add to, or the built-in policy that a new repository file is to extend.
    pub fn open(flag: Option<&str>, why: String, console: &'a dyn Console) -> anyhow::Result<Self> {
        let host = Host::detect(Path::new("."))?;
        let config = settings::load(Some(host.workspace()), &Default::default())?;
        let named = flag.filter(|name| !files::is_built_in(name));
        let file = real(
            &named.map_or_else(|| host.workspace().join(REPOSITORY_POLICY), |name| host.cwd().join(name)),
        );
        let name = named.unwrap_or(REPOSITORY_POLICY).to_owned();
        let original = files::is_present(&file)
            .then(|| files::read(&file))
            .transpose()
            .with_context(|| format!("cannot read {name}"))?;
        let original = original
            .map(|(_, bytes)| String::from_utf8(bytes))
            .transpose()
            .with_context(|| format!("save {name} as UTF-8"))?;
        if named.is_none() && original.is_some() {
            ensure!(flag.is_none(), "{name} exists: leave --policy out to add to it, or name another file");
            ensure!(
                trust::covers_policy(&config, host.workspace())?,
                "{name} allows more than you have trusted: review it with `ambit trust` first"
            );
        }
        let configured =
            config.selection.named().map_or(config.selection.default_policy(), |named| &named.name);
        let parent = flag.filter(|_| named.is_none()).unwrap_or(configured);
        let start = original
            .clone()
            .unwrap_or_else(|| format!("version = 1\nextends = [{}]\n", serde_json::Value::from(parent)));
        Ok(Self {
            host,
            config,
            file,
            name,
            original,
            start,
            why,
            console,
            rules: Vec::new(),
            settled: Vec::new(),
        })
    }

    /// The policy with the rules so far, under every ceiling.
    pub fn policy(&self) -> anyhow::Result<Policy> {
        self.load(&self.rules)
    }

    /// Asks whether to allow the calls of `rule` an access that `grant` refuses. Returns whether the rule was widened.
    pub fn offer(&mut self, rule: &Proposal, grant: &Grant, access: Access<'_>) -> anyhow::Result<bool> {
        let variables = self.host.variables();
        let mut rules = self.rules.clone();
        let index = rules.iter().position(|known| known.is_for_same_calls(rule)).unwrap_or_else(|| {
            rules.push(rule.clone());
            rules.len() - 1
        });
        let mut add_path = |key, verb, path: &Path| {
            rules[index].add_path(key, path, path.exists(), variables);
            format!("{verb} {}", spell_path(path, variables))
        };
        let wanted = match access {
            Access::Read(path) => add_path(Key::Read, "read", path),
            Access::Write(path) => add_path(Key::Write, "write", path),
            Access::Socket(path) => add_path(Key::Sockets, "connect to", path),
            Access::Connect(host, port) | Access::ConnectPrivate(host, port) => {
                let target = ambit_policy::HostPattern { host: host.into(), port: Some(port) }.to_string();
                let is_private = matches!(access, Access::ConnectPrivate(..));
                rules[index].add_host(if is_private { Key::Private } else { Key::Connect }, &target);
                format!("connect to {target}{}", if is_private { " at a private address" } else { "" })
            }
            _ => return Ok(false),
        };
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
        access: Access<'_>,
    ) -> anyhow::Result<Option<String>> {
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
            *finding.source.file == self.name && finding.source.line as usize > lines
        };
        let findings = ambit_audit::lint(&policy, &files::path_folders(self.host.workspace()))?;
        let finding = findings.iter().filter(is_new).find(|finding| NEVER_PROPOSED.contains(&finding.lint));
        Ok(finding.map(|finding| finding.diagnostic.message.clone()))
    }

    /// The rules so far, as TOML.
    pub fn rules(&self) -> String {
        self.rules
            .iter()
            .map(|rule| rule.text(&self.why, self.host.variables()))
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Adds the rules to the file. The user has agreed to each, so the repository's file stays trusted.
    /// Returns a report for the user.
    pub fn save(&self) -> anyhow::Result<String> {
        let now = fs::read_to_string(&self.file).ok();
        ensure!(
            now == self.original,
            "{} changed meanwhile, and is left as it is. The rules are:\n\n{}",
            self.name,
            self.rules()
        );
        let is_repositorys = self.name == REPOSITORY_POLICY;
        // What it extends may have changed meanwhile too, and that has not been agreed to.
        let stays_trusted = is_repositorys && trust::covers_policy(&self.config, self.host.workspace())?;
        let folder = self.file.parent().unwrap_or(&self.file);
        let write = || {
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(self.text(&self.rules).as_bytes())?;
            let mode = fs::metadata(&self.file).map(|old| old.permissions());
            draft
                .as_file()
                .set_permissions(mode.unwrap_or(std::os::unix::fs::PermissionsExt::from_mode(0o644)))?;
            anyhow::Ok(draft.persist(&self.file)?)
        };
        write().with_context(|| format!("cannot write {}. The rules are:\n\n{}", self.name, self.rules()))?;
        if stays_trusted {
            trust::renew_policy(self.host.workspace())?;
        }
        Ok(format!("Added to {}:\n\n{}", printable(&self.name), self.rules()))
    }

    fn text(&self, rules: &[Proposal]) -> String {
        rules.iter().fold(self.start.clone(), |text, rule| {
            add_rule(&text, &rule.text(&self.why, self.host.variables()))
        })
    }

    fn load(&self, rules: &[Proposal]) -> anyhow::Result<Policy> {
        let read = |path: &Path| match path == Path::new(&self.name) {
            true => Ok((self.file.clone(), self.text(rules).into_bytes())),
            false => files::read(path),
        };
        Ok(choose::under_ceilings(Policy::load(&self.name, &read)?, &self.config)?)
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
