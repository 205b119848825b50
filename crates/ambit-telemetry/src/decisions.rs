//! Each decision of the policy, with the user and the policy's hash.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use ambit_policy::{Policy, SHELL_TOOL};
use ambit_protocol::{Denial, Fact, Observed, Record, ToolCall, clip};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::{Uid, User};
use serde_json::{Map, Value, json};

use crate::otlp::{DECISIONS, attributes, nanos};
use crate::sender::Uplink;
use crate::{Error, Settings, Subject};

const VERSION: u64 = 1;
/// The most of a command or a path that one decision holds.
const MAX_TEXT_BYTES: usize = 4096;
const INFO: u8 = 9;
const WARN: u8 = 13;

/// Where decisions go, and what they all share.
pub struct Decisions {
    file: Option<(PathBuf, File)>,
    sender: Option<Arc<Uplink>>,
    shared: Value,
}

impl Decisions {
    /// Opens the destinations that the settings name, if they name any.
    pub fn open(settings: &Settings, subject: Subject<'_>) -> Result<Option<Self>, Error> {
        let (folder, collector) = (&settings.decisions.folder, &settings.decisions.collector);
        if folder.is_none() && collector.endpoint.is_none() {
            return Ok(None);
        }
        let (uid, user) = (Uid::current(), user_name());
        let file = folder.as_ref().map(|folder| {
            let path = folder.join(format!("{uid}.jsonl"));
            own_file(&path).map_err(unwritable(&path)).map(|file| (path.clone(), file))
        });
        let sender = collector.endpoint.as_ref().map(|_| subject.exporter.sender(collector, DECISIONS));
        let sender =
            sender.transpose().map_err(|cause| Error { place: "`decisions.endpoint`".into(), cause })?;
        let shared = json!({
            "version": VERSION, "user": user, "uid": uid.as_raw(),
            "host": nix::sys::utsname::uname().ok().map(|names| names.nodename().to_string_lossy().into_owned()),
            "workspace": subject.workspace.to_string_lossy(), "thread": subject.thread,
            "policy": subject.policy.name(), "policy_hash": policy_hash(subject.policy),
        });
        Ok(Some(Self { file: file.transpose()?, sender, shared }))
    }

    pub(crate) fn recorded(&mut self, record: &Record, call: &ToolCall) -> Result<(), Error> {
        match record {
            Record::Approval { permission, granted, .. } => {
                let decision = if *granted { "approve" } else { "decline" };
                let what = json!({"access": permission.access, "target": permission.target});
                self.export(call.rule_name(), decision, what)
            }
            // The sub-task's own turn has exported the refusals that these repeat.
            Record::Output { facts, .. }
                if facts.iter().any(|fact| matches!(fact, Fact::Delegated { .. })) =>
            {
                self.export(call.rule_name(), "allow", json!({}))?;
                self.uses(call.rule_name(), facts)
            }
            Record::Output { entry, facts, .. } => {
                let failed = entry.item.as_output().is_some_and(|output| output.is_error);
                let target = target(call, facts);
                let has_run = facts.iter().any(|fact| matches!(fact, Fact::Command { .. }));
                // A script runs even if a rule then refuses its only command.
                let is_refused = facts.iter().any(|fact| match fact {
                    Fact::Denied(denial) if has_run => Some(&denial.target) == target.as_ref(),
                    Fact::Denied(_) => failed,
                    _ => false,
                });
                if !is_refused {
                    let rules = facts.iter().flat_map(|fact| match fact {
                        Fact::Grant { rules } => &rules[..],
                        _ => &[],
                    });
                    let what =
                        json!({"target": target, "rules": rules.collect::<Vec<_>>(), "failed": failed});
                    self.export(call.rule_name(), "allow", what)?;
                }
                self.refusals(call.rule_name(), facts)
            }
            _ => Ok(()),
        }
    }

    /// Exports that a command was allowed outside any turn, with the grants of these rules.
    pub fn command(&mut self, command: &str, rules: &[String]) -> Result<(), Error> {
        self.export(SHELL_TOOL, "allow", json!({"target": command, "rules": rules}))
    }

    /// Exports the refusals among the facts of a call, and then what it used.
    pub fn refusals(&mut self, tool: &str, facts: &[Fact]) -> Result<(), Error> {
        for fact in facts {
            if let Fact::Denied(denial) = fact {
                self.denial(tool, denial)?;
            }
        }
        self.uses(tool, facts)
    }

    fn denial(&mut self, tool: &str, denial: &Denial) -> Result<(), Error> {
        self.export(
            tool,
            "deny",
            json!({"access": denial.access, "target": denial.target, "source": denial.source}),
        )
    }

    /// Exports one record for all that a call used, since a record for each file could be thousands.
    fn uses(&mut self, tool: &str, facts: &[Fact]) -> Result<(), Error> {
        for fact in facts {
            let Fact::Used(used) = fact else { continue };
            used.refused.iter().try_for_each(|denial| self.denial(tool, denial))?;
            let rest = Observed { refused: Vec::new(), ..Observed::clone(used) };
            if rest != Observed::default() {
                self.export(tool, "use", json!(rest))?;
            }
        }
        Ok(())
    }

    fn export(&mut self, tool: &str, decision: &str, what: Value) -> Result<(), Error> {
        let now = SystemTime::now();
        let time = humantime::format_rfc3339_millis(now).to_string();
        let parts = [&self.shared, &json!({"time": time, "tool": tool, "decision": decision}), &what];
        let members =
            parts.into_iter().filter_map(Value::as_object).flatten().filter(|(_, value)| !value.is_null());
        let clipped =
            |value: &Value| value.as_str().map_or(value.clone(), |text| clip(text, MAX_TEXT_BYTES).into());
        let whole: Map<_, _> = members.map(|(key, value)| (key.clone(), clipped(value))).collect();
        if let Some(sender) = &self.sender {
            let named = whole.iter().map(|(key, value)| (format!("ambit.{key}"), value.clone())).collect();
            sender.send(json!({
                "timeUnixNano": nanos(now), "eventName": "ambit.decision", "body": {"stringValue": decision},
                "severityNumber": if decision == "deny" { WARN } else { INFO }, "attributes": attributes(&named),
            }));
        }
        let Some((path, file)) = &mut self.file else { return Ok(()) };
        // The line goes out in one write, so that the lines of processes which share the file do not mix.
        file.write_all(format!("{}\n", Value::from(whole)).as_bytes()).map_err(unwritable(path))
    }
}

/// What an allowed call acted on: its command, the files that it changed, or the path that it names.
fn target(call: &ToolCall, facts: &[Fact]) -> Option<String> {
    let targets = facts.iter().filter_map(|fact| match fact {
        Fact::Command { command, .. } => Some(command.as_str()),
        Fact::File(change) => Some(change.path.as_str()),
        _ => None,
    });
    match targets.collect::<Vec<_>>() {
        targets if targets.is_empty() => {
            let arguments = serde_json::from_str::<Value>(&call.arguments).ok()?;
            ["path", "file_path", "url"].iter().find_map(|name| arguments[name].as_str()).map(Into::into)
        }
        targets => Some(targets.join("\n")),
    }
}

/// Opens a regular file that this user owns. Every user can write to the directory, so the name could be another
/// user's file, a symlink or a pipe.
fn own_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    let file =
        options.append(true).create(true).mode(0o640).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    let is_own =
        found.is_file() && found.nlink() == 1 && [0, Uid::effective().as_raw()].contains(&found.uid());
    if is_own { Ok(file) } else { Err(io::Error::other("it is not a plain file of yours or of root's")) }
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error { place: path.display().to_string(), cause: cause.to_string() }
}

/// The name comes from the user database, because anyone can set `$USER`.
pub fn user_name() -> String {
    let uid = Uid::current();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

/// A hash of the text of a policy's files and ceilings, and of what flags have added. The files' paths do not
/// count.
pub fn policy_hash(policy: &Policy) -> String {
    let layers = policy.layers().map(|layer| {
        let added = layer.base().grants().filter(|(_, entry)| layer.text_of(&entry.source).is_empty());
        let added = added.map(|(key, entry)| format!("{key} {}", entry.value));
        layer.files().iter().map(|file| file.text.to_string()).chain(added).collect::<Value>()
    });
    format!("blake3:{}", blake3::hash(layers.collect::<Value>().to_string().as_bytes()))
}

#[cfg(test)]
mod tests {
    use ambit_protocol::CallKind;

    use super::*;

    #[test]
    fn a_persons_answer_is_a_decision() {
        let (folder, policy) = (tempfile::tempdir().unwrap(), Policy::built_in("workspace").unwrap());
        let settings = serde_json::from_value(json!({"decisions": {"folder": folder.path()}})).unwrap();
        let exporter = &crate::Exporter::default();
        let subject = Subject { exporter, thread: None, workspace: "/src".as_ref(), policy: &policy };
        let mut decisions = Decisions::open(&settings, subject).unwrap().unwrap();
        let call = ToolCall {
            id: "1".into(),
            name: SHELL_TOOL.into(),
            arguments: String::new(),
            form: CallKind::Function,
        };
        for granted in [true, false] {
            let permission = json!({"access": "connect", "target": "example.com:443", "reason": ""});
            let record =
                json!({"type": "approval", "call_id": "1", "permission": permission, "granted": granted});
            decisions.recorded(&serde_json::from_value(record).unwrap(), &call).unwrap();
        }
        let text = std::fs::read_to_string(decisions.file.unwrap().0).unwrap();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let said: Value = lines.map(|line| json!([line["decision"], line["target"]])).collect();
        assert_eq!(said, json!([["approve", "example.com:443"], ["decline", "example.com:443"]]));
    }
}
