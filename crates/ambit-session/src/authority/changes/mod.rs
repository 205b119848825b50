//! Compares two versions of all that a repository can set. `ambit policy diff` and `ambit trust` print the result.

mod endpoints;
mod hooks;
mod keys;
mod limits;

use std::collections::HashSet;

use ambit_audit::report::{Report, quoted};
use ambit_audit::{Cause, Change, Effect, Right, Risk, Setting};
use ambit_config::{DEFAULT_POLICY, Origin, PROJECT_FILE, Project, ProjectSetting, Script};
use ambit_policy::{Policy, Source};

pub use self::endpoints::{Endpoint, endpoints};
pub(super) use self::limits::check_ceilings;
pub use self::limits::lint_context;
use super::{files, read_only};
use crate::error::Result;

/// A repository's settings at one time.
pub struct Version {
    /// Its policy file, or the default policy if it has none.
    pub policy: Policy,
    pub project: Project,
    pub scripts: Vec<Script>,
}

impl Version {
    /// A policy alone.
    pub fn of(policy: Policy) -> Self {
        Self { policy, project: Project::default(), scripts: Vec::new() }
    }

    /// The policy that a run gets, after the config's `policy` and `sandbox_mode`.
    pub fn in_force(&self) -> Result<Policy> {
        let policy = named(&self.project).map_or_else(|| Ok(self.policy.clone()), files::load)?;
        Ok(if self.project.selection.is_read_only() { read_only::narrow(policy, &[])? } else { policy })
    }

    /// What its policy file, the policy in force and its config allow, and `ceiling` does not.
    pub fn exceeds(&self, ceiling: &Policy) -> Result<Vec<Change>> {
        let (mut excess, in_force) = (Vec::new(), self.in_force()?);
        let is_replaced = in_force.name() != self.policy.name();
        // The default policy is of no concern once the config has chosen another.
        if !is_replaced || !files::is_built_in(self.policy.name()) {
            excess = ambit_audit::exceeds(&self.policy, ceiling)?;
        }
        if let Some(line) = self.choice().filter(|_| is_replaced) {
            let changes = ambit_audit::exceeds(&in_force, ceiling)?.into_iter();
            excess.extend(changes.map(|change| Change { edit: Some(cause(true, line)), ..change }));
        }
        excess.extend(limits::above(&self.project, ceiling, false)?);
        Ok(excess)
    }

    /// The line of the config that has a say in which policy is in force.
    fn choice(&self) -> Option<&ProjectSetting> {
        match named(&self.project) {
            Some(_) => self.project.get(&["policy"]),
            None => self.project.get(&["sandbox_mode"]).filter(|_| self.project.selection.is_read_only()),
        }
    }
}

/// The policy that takes the place of the repository's file. No run starts if the config names a file.
fn named(project: &Project) -> Option<&str> {
    project.selection.named().map(|named| &*named.name).filter(|name| files::is_built_in(name))
}

/// All that differs in meaning between two versions.
pub fn compare(old: &Version, new: &Version) -> Result<Report> {
    let mut report = Report::default();
    let [was, is] =
        [old, new].map(|version| version.policy.files().iter().map(|file| (&file.name, &file.text)));
    let is_edited = !was.eq(is);
    if is_edited {
        report.changes = ambit_audit::diff(&old.policy, &new.policy)?;
        ambit_audit::lost_tests(&old.policy, &new.policy, &mut report);
    }
    choice(old, new, is_edited, &mut report)?;
    keys::compare(&old.project, &new.project, &mut report);
    endpoints::renames(&old.project, new, &mut report);
    hooks::compare(old, new, &mut report);
    let [before, now] = [old, new].map(lint_context);
    ambit_audit::stretched_waivers((&old.policy, &before), (&new.policy, &now), &mut report)?;
    Ok(report)
}

/// Adds what `policy` and `sandbox_mode` change, beyond what the policy's files do.
fn choice(old: &Version, new: &Version, is_edited: bool, report: &mut Report) -> Result<()> {
    let line = new.choice().map(|own| cause(true, own)).or(old.choice().map(|own| cause(false, own)));
    let is_same =
        old.choice().map(|own| (&own.key, &own.value)) == new.choice().map(|own| (&own.key, &own.value));
    let Some(line) = line.filter(|_| is_edited || !is_same) else { return Ok(()) };
    let (before, now) = (old.in_force()?, new.in_force()?);
    let (mut changes, mut replaced) = (ambit_audit::diff(&before, &now)?, before.name());
    // A restriction that is written into an overridden file would not hold, although the review has just shown it.
    if is_edited && named(&new.project).is_some() && !files::is_built_in(new.policy.name()) {
        changes.extend(ambit_audit::widenings(&new.policy, &now)?);
        replaced = if is_same { new.policy.name() } else { replaced };
    }
    // A diff leaves ceilings out, and the only one here is that of the mode, which leaves just these rights.
    let (was_capped, is_capped) = (!before.ceilings().is_empty(), !now.ceilings().is_empty());
    let is_capped_away = |change: &Change| match change.effect {
        Effect::Access(Right::Read | Right::ReadMasked | Right::Env, _) => false,
        Effect::Access(..) | Effect::Secret(..) => is_capped && change.wider,
        _ => false,
    };
    let identity = |change: &Change| (change.wider, change.call.clone(), change.effect.clone());
    let mut known: HashSet<_> = report.changes.iter().map(identity).collect();
    changes.retain(|change| !is_capped_away(change) && known.insert(identity(change)));

    // `read-only` can write something new only if the workspace lies in a device or in the run's own temporary folder.
    if (before.name(), now.name()) == (DEFAULT_POLICY, "read-only") {
        changes.retain(|change| !change.wider || !matches!(change.effect, Effect::Access(Right::Write, _)));
    }

    let (name, first) = (quoted(now.name()), report.changes.len());
    let mut explain = |wider, risk, message| {
        let setting = Setting::new("policy", now.name(), risk, message);
        report.changes.push(Change::of_setting(wider, setting, vec![line.clone()]));
    };
    if replaced != now.name() && !changes.is_empty() {
        let wider = changes.iter().any(|change| change.wider);
        let risk = changes.iter().filter(|change| change.wider == wider).map(Change::risk).max();
        explain(
            wider,
            risk.unwrap_or(Risk::Low),
            format!("{PROJECT_FILE} puts {name} in the place of {}", quoted(replaced)),
        );
    }
    let mode = quoted("read-only");
    if was_capped && !is_capped {
        let effect = format!("so the agent gets all the writes and the network that {name} grants");
        explain(true, Risk::High, format!("{PROJECT_FILE} ends {mode} mode, {effect}"));
    } else if is_capped && !was_capped {
        let effect = format!("which takes the writes and the network out of {name}");
        explain(false, Risk::High, format!("{PROJECT_FILE} sets {mode} mode, {effect}"));
    }
    report.changes.append(&mut changes);
    report.changes[first..].iter_mut().for_each(|change| change.edit = Some(line.clone()));
    if report.changes.len() == first && !is_same {
        report
            .notes
            .push(format!("{PROJECT_FILE} chooses the policy in another way, and {name} is in force"));
    }
    Ok(())
}

fn source(origin: &Origin) -> Source {
    let (line, column) = match origin {
        Origin::Line { line, column, .. } => (*line as u32, *column as u32),
        _ => (1, 1),
    };
    Source { file: PROJECT_FILE.into(), line, column }
}

/// A line of the config, with any secret hidden and any long value cut.
fn cause(in_new: bool, setting: &ProjectSetting) -> Cause {
    let text = format!("{} = {}", setting.key, ambit_protocol::one_line(&setting.shown.to_string(), 400));
    Cause::new(in_new, &source(&setting.origin), text, None)
}

/// The strings of a list, or a string alone.
fn strings(value: &serde_json::Value) -> Vec<&str> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(|it| it.as_str())
        .collect()
}
