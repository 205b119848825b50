//! Summarizes a policy for the model's prompt.
//!
//! Variables stay symbolic: values such as `$TMP` differ from run to run, and would spoil the cache.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use ambit_policy::model::{File, Key, Permissions, Rule};
use ambit_policy::{Decision, List, Policy, SECRET_NAME};
use ambit_prompt::PolicyStatement;

pub(crate) fn of(policy: &Policy, masked: &[PathBuf], workspace: &Path) -> PolicyStatement {
    let mut masked: Vec<&Path> =
        masked.iter().map(|path| path.strip_prefix(workspace).unwrap_or(path)).collect();
    // A long list gets cut, and the files at the top of the workspace matter most.
    masked.sort_by_key(|path| (path.is_absolute(), path.iter().count()));
    let list = |key| patterns(policy.base().list(key));
    let ceilings: Vec<_> = policy.ceilings().iter().map(Policy::name).collect();
    let write = list(Key::Write);
    PolicyStatement {
        name: policy.name().to_owned(),
        read: list(Key::Read).into_iter().filter(|pattern| !write.contains(pattern)).collect(),
        write,
        deny: list(Key::Deny)
            .into_iter()
            .map(|pattern| pattern.replace(SECRET_NAME, "the secrets in .env files, keys and settings"))
            .collect(),
        masked: masked.iter().map(|path| path.display().to_string()).collect(),
        deny_write: list(Key::DenyWrite),
        hosts: [Key::Connect, Key::Forward, Key::Login, Key::Http].map(list).concat(),
        rules: policy.rules().iter().map(|rule| describe(rule)).collect(),
        ceilings: ceilings.into_iter().map(str::to_owned).collect(),
    }
}

/// The patterns of a list. A long one gets cut, so what the user wrote comes before what is built in, and then the shortest.
pub fn patterns<P: Display>(list: &List<P>) -> Vec<String> {
    let mut entries = Vec::new();
    for clause in &list.clauses {
        for (mark, entry) in
            clause.include.iter().map(|e| ("", e)).chain(clause.except.iter().map(|e| ("!", e)))
        {
            let text = entry.value.to_string();
            let text = format!("{mark}{}", text.strip_prefix("$WORKSPACE/").unwrap_or(&text));
            entries.push((File::is_built_in(&entry.source.file), !mark.is_empty(), text.len(), text));
        }
    }
    entries.sort();
    entries.dedup();
    entries.into_iter().map(|entry| entry.3).collect()
}

fn describe(rule: &Rule) -> String {
    let subject = rule.commands.as_ref().map_or_else(|| vec![rule.tool.to_string()], patterns).join("`, `");
    let effect = match rule.decision.value {
        Decision::Forbid => "is forbidden".to_owned(),
        Decision::Ask => "needs the user's approval".to_owned(),
        Decision::Allow => grants(&rule.permissions),
    };
    format!("`{subject}` {effect}")
}

fn grants(permissions: &Permissions) -> String {
    let part = |(key, verb)| {
        let patterns = patterns(permissions.list(key));
        (!patterns.is_empty()).then(|| format!("{verb} {}", patterns.join(", ")))
    };
    let parts = [
        (Key::Read, "read"),
        (Key::Write, "write"),
        (Key::Connect, "reach"),
        (Key::Http, "request"),
        (Key::Forward, "connect to"),
        (Key::Publish, "serve the user at port"),
        (Key::Sign, "sign for"),
        (Key::Login, "log in to"),
        (Key::GitSettings, "set git's"),
    ]
    .into_iter()
    .filter_map(part);
    match parts.collect::<Vec<_>>().join("; ") {
        parts if parts.is_empty() => "has settings of its own".to_owned(),
        parts => format!("may also {parts}"),
    }
}
