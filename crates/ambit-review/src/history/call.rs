//! One recorded call.

use std::path::{Path, PathBuf};

use ambit_policy::{Access, SHELL_TOOL};
use ambit_protocol::{AccessKind, Answer, Denial, Fact, Observed, Permission, ToolCall, one_line};
use serde_json::Value;

/// The tool by which rules know hooks.
const HOOK_TOOL: &str = "hook";

#[derive(Default)]
pub struct PastCall {
    /// The index of its [`Opening`](super::Opening).
    pub opening: usize,
    /// The number of its output, as `ambit log` shows it.
    pub item: u64,
    pub tool: String,
    pub(crate) cwd: PathBuf,
    /// The script, if the call ran or polled one.
    pub script: Option<String>,
    /// The path that a file tool was asked to read.
    pub path: Option<String>,
    /// What it was about, whatever its tool.
    pub subject: String,
    /// In milliseconds since 1970.
    pub(crate) started: u64,
    pub(crate) ended: u64,
    pub(crate) failed: bool,
    /// ambit stopped before the call ended.
    pub(crate) was_cut_short: bool,
    /// It stands for use between turns, which may have come under any rule.
    pub(crate) is_between: bool,
    pub(crate) approvals: Vec<Approval>,
    /// What a person had allowed for the rest of the thread.
    pub(crate) standing: Vec<Permission>,
    /// The indices of the calls whose commands still ran.
    pub(crate) background: Vec<usize>,
    pub(crate) facts: Vec<Fact>,
}

pub struct Approval {
    pub permission: Permission,
    pub granted: bool,
    pub answer: Option<Answer>,
}

impl Approval {
    pub(crate) fn outcome(granted: bool, answer: Option<&Answer>) -> &'static str {
        match answer {
            Some(Answer::Thread) => "approved for the thread",
            Some(Answer::AnyCall) => "approved for every call of the thread",
            Some(Answer::Rule) => "approved as a rule",
            _ if granted => "approved",
            _ => "not approved",
        }
    }
}

impl PastCall {
    pub(super) fn of(call: &ToolCall, folder: &Path) -> Self {
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let text = |keys: &[&str]| keys.iter().find_map(|key| arguments[key].as_str()).map(String::from);
        let reads = ["read_file", "view_image", "search"].contains(&call.rule_name());
        let subject = text(&["cmd", "command", "path", "file_path", "url", "task"]);
        Self {
            tool: call.rule_name().into(),
            cwd: folder.join(text(&["workdir", "cwd"]).unwrap_or_default()),
            script: text(&["cmd", "command"]).filter(|_| call.name == SHELL_TOOL),
            path: text(&["path", "file_path"]).filter(|_| reads),
            subject: subject.unwrap_or_else(|| one_line(&call.arguments, 200)),
            ..Self::default()
        }
    }

    /// Stands for what was recorded after the model's answer, when hooks look at it.
    pub(super) fn review() -> Self {
        Self { tool: HOOK_TOOL.into(), subject: "(end of the turn)".into(), ..Self::default() }
    }

    /// Stands for what commands used between turns.
    pub(super) fn leftovers() -> Self {
        Self {
            tool: SHELL_TOOL.into(),
            subject: "(between turns)".into(),
            is_between: true,
            ..Self::default()
        }
    }

    pub(super) fn set_facts(&mut self, facts: Vec<Fact>) {
        for fact in &facts {
            // Polling a command is part of that command.
            if let Fact::Command { command, .. } = fact {
                (self.tool, self.script) = (SHELL_TOOL.into(), Some(command.clone()));
                self.subject.clone_from(command);
                break;
            }
        }
        self.facts = facts;
    }

    /// Whether it only stands for use outside the model's calls.
    pub(crate) fn is_stand_in(&self) -> bool {
        self.tool == HOOK_TOOL || self.is_between
    }

    /// The known leading words of each command in its script.
    pub fn commands(&self) -> Vec<Vec<String>> {
        let scan = self.script.as_deref().map(ambit_shell::scan).unwrap_or_default();
        scan.commands.into_iter().map(|command| command.words).collect()
    }

    /// The refusals that the model was told of, and those that only the sandbox saw.
    pub(crate) fn denials(&self) -> impl Iterator<Item = &Denial> {
        self.facts.iter().flat_map(|fact| match fact {
            Fact::Denied(denial) => std::slice::from_ref(denial),
            Fact::Used(observed) => &observed.refused,
            _ => &[],
        })
    }

    pub(crate) fn observed(&self) -> impl Iterator<Item = &Observed> {
        self.facts.iter().filter_map(|fact| if let Fact::Used(used) = fact { Some(&**used) } else { None })
    }

    /// The names of the rules that matched it.
    pub(crate) fn rules(&self) -> impl Iterator<Item = &String> {
        self.facts.iter().flat_map(|fact| match fact {
            Fact::Grant { rules } => &rules[..],
            _ => &[],
        })
    }

    pub(crate) fn subtask(&self) -> Option<&str> {
        self.facts.iter().find_map(|fact| match fact {
            Fact::Delegated { thread, .. } => Some(thread.as_str()),
            _ => None,
        })
    }

    /// What a person had allowed it beyond the policy.
    pub(crate) fn given(&self) -> impl Iterator<Item = &Permission> {
        let own = self.approvals.iter().filter(|approval| approval.granted);
        own.map(|approval| &approval.permission).chain(&self.standing)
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
            host_and_port(target).map(|(host, port)| Access::Connect(host, port))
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

pub(super) fn host_and_port(target: &str) -> Option<(&str, u16)> {
    let (host, port) = target.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}
