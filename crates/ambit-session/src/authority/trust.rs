//! Reviewing a repository's `.ambit` files, and recording the user's trust in them.

use std::path::Path;

use ambit_audit::report;
use ambit_config::{Config, ConfigError, Project, Script, Selection, Snapshot, TrustRecord, Trusted};
use ambit_policy::{Policy, printable};
use ambit_protocol::FileError;

use super::files::{self, REPOSITORY_POLICY};
use super::{choose, read_only, settings};
use crate::error::Result;

const REPOSITORY_CONFIG: &str = ".ambit/config.toml";

/// The files that a review showed. Accepting trusts exactly these bytes, even if the files have changed since.
pub struct Pending {
    record: TrustRecord,
    before: Trusted,
    now: Trusted,
}

impl Pending {
    /// Whether all that would be newly trusted is one policy file with this text.
    pub fn is_only_policy(&self, text: &str) -> bool {
        matches!(&self.now.policy[..], [only] if only.content == text.as_bytes())
            && (&self.now.config, &self.now.scripts) == (&self.before.config, &self.before.scripts)
    }

    /// Records the trust. Call this only after the user has agreed.
    pub fn accept(self) -> Result<()> {
        Ok(self.record.write(self.now)?)
    }
}

fn record(workspace: &Path) -> Result<TrustRecord> {
    Ok(TrustRecord::new(&settings::state()?, workspace))
}

/// Forgets all trust in a workspace. Returns whether there was any.
pub fn revoke(workspace: &Path) -> Result<bool> {
    Ok(record(workspace)?.remove()?)
}

/// Whether the repository's policy asks for no more than is trusted, even if a setting names another policy.
pub fn covers_policy(config: &Config, workspace: &Path) -> Result<bool> {
    Ok(choose::repository(&record(workspace)?.read()?, &config.selection, workspace)?.1.is_none())
}

/// Trusts the repository's policy as it is now. Call this only after a change that the user has agreed to.
pub fn renew_policy(workspace: &Path) -> Result<()> {
    let record = record(workspace)?;
    Ok(record.write(Trusted { policy: files::load_repository(workspace)?.1, ..record.read()? })?)
}

/// Describes what has changed since the workspace was last trusted. If anything has, the user can accept it.
pub fn review(workspace: &Path) -> Result<(String, Option<Pending>)> {
    let record = record(workspace)?;
    let (before, mut text) = (record.read()?, String::new());
    let config = settings::load(None, &Default::default())?;
    let (policy, snapshots) = choose::as_written(&config.selection, workspace)?;
    let mut now = Trusted { policy: snapshots, config: config_snapshot(workspace)?, scripts: Vec::new() };
    let (project, fault) = match project_of(&now, workspace) {
        Ok(project) => (project, None),
        Err(fault) => (Project::default(), Some(fault)),
    };
    now.scripts = Script::all(&project.hook_commands, workspace, &before.scripts)?;
    if now == before {
        let nothing = format!("There is no {REPOSITORY_POLICY} or {REPOSITORY_CONFIG} to trust.\n");
        return Ok((if now == Trusted::default() { nothing } else { "Already trusted.\n".into() }, None));
    }
    if now.policy != before.policy {
        let reference = choose::reference(&before, &config.selection)?;
        let since = if before.policy.is_empty() { reference.name() } else { "what you last trusted" };
        let (name, since) = (printable(policy.name()), printable(since));
        text = format!("{name}, compared with {since}:\n{}", changes(&reference, &policy)?);
    }
    if now.config != before.config {
        text += &config_changes(&before, &now);
    }
    text += &script_changes(&before.scripts, &now.scripts);
    match fault {
        Some(fault) => {
            text += &format!("No run will start with this file: {}\n\n", printable(&fault.to_string()))
        }
        None => {
            let was = project_of(&before, workspace).unwrap_or_default().selection;
            text += &choice_changes(&was, &project.selection, &policy, now.policy != before.policy)?;
        }
    }
    Ok((text, Some(Pending { record, before, now })))
}

fn changes(old: &Policy, new: &Policy) -> Result<String> {
    let changes = ambit_audit::diff(old, new)?;
    Ok(format!("{}{}\n\n", report::by_rule(&changes), report::summary(&changes)))
}

fn project_of(trusted: &Trusted, workspace: &Path) -> Result<Project, ConfigError> {
    let Some(config) = &trusted.config else { return Ok(Project::default()) };
    let home = std::env::home_dir().unwrap_or_default();
    Project::parse(&workspace.join(REPOSITORY_CONFIG), &config.content, &home)
}

/// What the config's `policy` and `sandbox_mode` do to `written`, the policy that is in force without them.
fn choice_changes(was: &Selection, is: &Selection, written: &Policy, is_new: bool) -> Result<String> {
    // No run starts if the repository's config names a policy file, so only built-in names are compared.
    let choice = |selection: &Selection| {
        let name = selection.named().map(|named| named.name.clone()).filter(|name| files::is_built_in(name));
        (name, selection.is_read_only())
    };
    let in_force = |(name, is_read_only): (Option<String>, bool)| {
        let policy = name.map_or_else(|| Ok(written.clone()), |name| files::load(&name))?;
        if is_read_only { read_only::narrow(policy, &[]) } else { Ok(policy) }
    };
    let (old, new) = match (choice(was), choice(is)) {
        // The config overrides the policy that the review has just shown, so show what would really apply.
        ((_, was_read_only), is @ (Some(_), _)) if is_new => {
            (in_force((None, was_read_only))?, in_force(is)?)
        }
        (was, is) if was != is => (in_force(was)?, in_force(is)?),
        _ => return Ok(String::new()),
    };
    let (old_name, new_name, mut text) = (printable(old.name()), printable(new.name()), String::new());
    if old_name != new_name {
        let changes = changes(&old, &new)?;
        text = format!("{REPOSITORY_CONFIG} puts {new_name} in the place of {old_name}:\n{changes}");
    }
    // A diff leaves ceilings out, and the only one here is that of the mode.
    text += &match (old.ceilings().is_empty(), new.ceilings().is_empty()) {
        (false, true) => format!(
            "wider: {REPOSITORY_CONFIG} ends `read-only` mode, so the agent gets all the writes and the network that {new_name} grants\n\n"
        ),
        (true, false) => format!(
            "narrower: {REPOSITORY_CONFIG} sets `read-only` mode, which takes the writes and the network out of {new_name}\n\n"
        ),
        _ => String::new(),
    };
    Ok(text)
}

fn script_changes(before: &[Script], now: &[Script]) -> String {
    let mut text = String::new();
    for script in now.iter().filter(|script| !before.contains(script)) {
        let old = before.iter().find(|old| old.path == script.path);
        let mode = match old.filter(|old| old.executable != script.executable) {
            Some(_) if script.executable => " and which is now executable",
            Some(_) => " and which is no longer executable",
            None => "",
        };
        let lines = marked(old.map_or("", |old| &old.text), &script.text);
        text +=
            &format!("{}, which a hook runs{mode}:\n{lines}\n", printable(&script.path.to_string_lossy()));
    }
    for old in before.iter().filter(|old| now.iter().all(|script| script.path != old.path)) {
        text +=
            &format!("{} is gone, or no hook runs it any more.\n\n", printable(&old.path.to_string_lossy()));
    }
    text
}

fn config_snapshot(workspace: &Path) -> Result<Option<Snapshot>> {
    let path = workspace.join(REPOSITORY_CONFIG);
    let read = files::is_present(&path).then(|| files::read(&path)).transpose();
    let read = read.map_err(|cause| FileError { action: "read", path: REPOSITORY_CONFIG.into(), cause })?;
    Ok(read.map(|(real_path, content)| Snapshot { path: REPOSITORY_CONFIG.into(), real_path, content }))
}

/// Shows the whole file with its changes marked, because a line's meaning depends on the table that it is in.
fn config_changes(before: &Trusted, now: &Trusted) -> String {
    let [old, new] = [before, now].map(|trusted| {
        let content = trusted.config.as_ref().map_or(&[][..], |config| &config.content);
        ambit_patch::decode_utf16(content).unwrap_or_else(|| String::from_utf8_lossy(content).into_owned())
    });
    let title =
        "can start MCP servers and hooks, choose the policy, and send your prompts and keys to any endpoint";
    format!("{REPOSITORY_CONFIG}, which {title}:\n{}\n", marked(&old, &new))
}

/// The lines of both texts, with `-` or `+` before each that differs.
pub fn marked(old: &str, new: &str) -> String {
    let diff = similar::TextDiff::from_lines(old, new);
    diff.iter_all_changes()
        .map(|line| format!("{} {}\n", line.tag(), printable(line.value().trim_end())))
        .collect()
}
