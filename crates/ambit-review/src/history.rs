//! Reads the calls of a recorded thread, for `replay` and `policy learn --from`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ambit_journal::Reader;
use ambit_policy::{Access, SHELL_TOOL};
use ambit_protocol::{AccessKind, Denial, Fact, Record};
use serde_json::Value;

pub struct PastCall {
    /// The number of its output, as `ambit log` shows it.
    pub item: u64,
    pub tool: String,
    pub(crate) cwd: PathBuf,
    /// The script, if the call ran or polled one.
    pub script: Option<String>,
    /// The path that a file tool was asked to read.
    pub path: Option<String>,
    pub(crate) was_approved: bool,
    pub(crate) facts: Vec<Fact>,
}

impl PastCall {
    /// The known leading words of each command in its script.
    pub fn commands(&self) -> Vec<Vec<String>> {
        let scan = self.script.as_deref().map(ambit_shell::scan).unwrap_or_default();
        scan.commands.into_iter().map(|command| command.words).collect()
    }

    pub(crate) fn denials(&self) -> impl Iterator<Item = &Denial> {
        self.facts.iter().filter_map(|fact| if let Fact::Denied(denial) = fact { Some(denial) } else { None })
    }
}

/// The access that a denial refused. `None` if it refused the call itself, or one HTTP request.
pub(crate) fn access(denial: &Denial) -> Option<Access<'_>> {
    let target = denial.target.as_str();
    match denial.access {
        AccessKind::Read => Some(Access::Read(Path::new(target))),
        AccessKind::Write => Some(Access::Write(Path::new(target))),
        AccessKind::Connect if target.starts_with('/') => Some(Access::Socket(Path::new(target))),
        AccessKind::Connect if !target.contains("://") => {
            let (host, port) = target.rsplit_once(':')?;
            Some(Access::Connect(host.trim_matches(['[', ']']), port.parse().ok()?))
        }
        _ => None,
    }
}

/// Like [`access`], but distinguishes a private address. A denial records that only in its remedy.
pub(crate) fn exact_access(denial: &Denial) -> Option<Access<'_>> {
    let is_private = denial.remedy.as_ref().is_some_and(|line| line.starts_with("net.private"));
    Some(match access(denial)? {
        Access::Connect(host, port) if is_private => Access::ConnectPrivate(host, port),
        other => other,
    })
}

/// The folder that a thread last ran in, and its calls. `thread` is an id, the start of one, or a journal's path.
pub fn read(thread: &str) -> anyhow::Result<(PathBuf, Vec<PastCall>)> {
    let journal = match Path::new(thread) {
        path if path.is_file() => path.to_owned(),
        _ => ambit_session::threads::named(thread)?,
    };
    let (mut folder, mut calls, mut open) = (PathBuf::from("."), Vec::new(), HashMap::new());
    for stored in Reader::open(&journal)?.records() {
        match stored?.record {
            Record::Opened { cwd, .. } => folder = cwd.into(),
            record @ (Record::Reply { .. } | Record::Message { .. }) => {
                let made = record.entries().into_iter().filter_map(|entry| entry.item.as_call());
                open.extend(made.map(|call| (call.id.clone(), (call.clone(), false))));
            }
            Record::Approval { call_id, granted, .. } => {
                open.get_mut(&call_id).into_iter().for_each(|(_, approved)| *approved = granted)
            }
            Record::Output { entry, facts, .. } => {
                let call = entry.item.as_output().and_then(|output| open.remove(&output.call_id));
                let Some((call, was_approved)) = call else { continue };
                let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
                let text =
                    |keys: &[&str]| keys.iter().find_map(|key| arguments[key].as_str()).map(String::from);
                let ran = facts.iter().find_map(|fact| {
                    if let Fact::Command { command, .. } = fact { Some(command.clone()) } else { None }
                });
                let script = ran.or_else(|| text(&["cmd", "command"]).filter(|_| call.name == SHELL_TOOL));
                let reads = ["read_file", "view_image", "search"].contains(&call.rule_name());
                calls.push(PastCall {
                    item: entry.id,
                    // Polling a command is part of that command.
                    tool: if script.is_some() { SHELL_TOOL.into() } else { call.rule_name().into() },
                    cwd: folder.join(text(&["workdir", "cwd"]).unwrap_or_default()),
                    script,
                    path: text(&["path", "file_path"]).filter(|_| reads),
                    was_approved,
                    facts,
                });
            }
            _ => {}
        }
    }
    Ok((folder, calls))
}
