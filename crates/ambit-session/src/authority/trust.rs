//! Reviewing a repository's `.ambit` files, and recording the user's trust in them.

use std::path::Path;

use ambit_config::{Config, ConfigError, PROJECT_FILE, Project, Script, Snapshot, TrustRecord, Trusted};
use ambit_policy::printable;
use ambit_protocol::FileError;

use super::changes::{self, Version};
use super::files::{self, REPOSITORY_POLICY};
use super::{choose, settings};
use crate::error::Result;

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

/// Describes what has changed since the workspace was last trusted. If anything has, the user can accept it. With
/// `all`, the report folds no change.
pub fn review(workspace: &Path, all: bool) -> Result<(String, Option<Pending>)> {
    let record = record(workspace)?;
    let (before, mut text) = (record.read()?, String::new());
    let config = settings::load(None, &Default::default())?;
    let (policy, snapshots) = choose::as_written(&config.selection, workspace)?;
    let mut now = Trusted { policy: snapshots, config: config_snapshot(workspace)?, scripts: Vec::new() };
    let was = project_of(&before).unwrap_or_default();
    let (project, fault) = match project_of(&now) {
        Ok(project) => (project, None),
        Err(fault) => (Project::default(), Some(fault)),
    };
    now.scripts = Script::all(&project.hook_commands(), workspace, &before.scripts)?;
    if now == before {
        let nothing = format!("There is no {REPOSITORY_POLICY} or {PROJECT_FILE} to trust.\n");
        return Ok((if now == Trusted::default() { nothing } else { "Already trusted.\n".into() }, None));
    }
    if now.config != before.config {
        text += &config_changes(&before, &now);
    }
    text += &script_changes(&before.scripts, &now.scripts);
    let reference = choose::reference(&before, &config.selection)?;
    if now.policy != before.policy {
        let since = if before.policy.is_empty() { reference.name() } else { "what you last trusted" };
        text += &format!("{}, compared with {}:\n", printable(policy.name()), printable(since));
    }
    let old = Version { policy: reference, project: was, scripts: before.scripts.clone() };
    let new = match fault {
        Some(_) => Version { policy, project: old.project.clone(), scripts: old.scripts.clone() },
        None => Version { policy, project, scripts: now.scripts.clone() },
    };
    if fault.is_none() || now.policy != before.policy {
        text += &(changes::compare(&old, &new)?.text(all) + "\n");
    }
    text.extend(
        fault.map(|fault| format!("No run will start with this file: {}\n\n", printable(&fault.to_string()))),
    );
    Ok((text, Some(Pending { record, before, now })))
}

fn project_of(trusted: &Trusted) -> Result<Project, ConfigError> {
    let Some(config) = &trusted.config else { return Ok(Project::default()) };
    Project::parse(&config.content, &std::env::home_dir().unwrap_or_default())
}

fn script_changes(before: &[Script], now: &[Script]) -> String {
    let mut text = String::new();
    for script in now.iter().filter(|script| !before.contains(script)) {
        let old = before.iter().find(|old| old.path == script.path);

        let lines = marked(old.map_or("", |old| &old.text), &script.text);
        text += &format!("{}, which a hook runs:\n{lines}\n", printable(&script.path.to_string_lossy()));
    }

    text
}

fn config_snapshot(workspace: &Path) -> Result<Option<Snapshot>> {
    let path = workspace.join(PROJECT_FILE);
    let read = files::is_present(&path).then(|| files::read(&path)).transpose();
    let read = read.map_err(|cause| FileError { action: "read", path: PROJECT_FILE.into(), cause })?;
    Ok(read.map(|(real_path, content)| Snapshot { path: PROJECT_FILE.into(), real_path, content }))
}

/// Shows the whole file with its changes marked, because a line's meaning depends on the table that it is in.
fn config_changes(before: &Trusted, now: &Trusted) -> String {
    let [old, new] = [before, now].map(|trusted| {
        let content = trusted.config.as_ref().map_or(&[][..], |config| &config.content);
        ambit_patch::decode_utf16(content).unwrap_or_else(|| String::from_utf8_lossy(content).into_owned())
    });
    let title =
        "can start MCP servers and hooks, choose the policy, and send your prompts and keys to any endpoint";
    format!("{PROJECT_FILE}, which {title}:\n{}\n", marked(&old, &new))
}

/// The lines of both texts, with `-` or `+` before each that differs.
pub fn marked(old: &str, new: &str) -> String {
    let diff = similar::TextDiff::from_lines(old, new);
    diff.iter_all_changes()
        .map(|line| format!("{} {}\n", line.tag(), printable(line.value().trim_end())))
        .collect()
}
