//! A thread's records as text for a person to read.

use ambit_agent::describe;
use ambit_protocol::{ChangeKind, Contact, Fact, Observed, Record, Usage, one_line, usage_line};
use chrono::{DateTime, Local};
use serde_json::Number;

use crate::history::Approval;

/// How many of a call's reads, programs or changes are listed. `ambit audit` has them all.
const USES_SHOWN: usize = 10;

/// Turns a thread's records into lines, and keeps count of its turns, steps and tokens.
#[derive(Default)]
pub struct Transcript {
    turns: u64,
    steps: u64,
    usage: Usage,
}

fn as_heading(text: String) -> String {
    format!("-- {}", one_line(&text, 1000))
}

impl Transcript {
    /// The lines for the next record, which was written `time_ms` after the Unix epoch.
    pub fn lines(&mut self, record: &Record, time_ms: u64) -> Vec<String> {
        let mut lines = Vec::from_iter(self.heading(record, time_ms).map(as_heading));
        for entry in record.entries() {
            // The text is indented so that no tool output can pass for a heading.
            let text = entry.item.text().trim_end().replace('\n', "\n    ");
            lines.push(format!("[{}] {}\n    {text}", entry.id, one_line(&entry.label(), 100)));
        }
        if let Record::Output { facts, .. } | Record::Review { facts } | Record::Between { facts } = record {
            lines.extend(facts.iter().flat_map(|fact| self.remarks(fact)).map(as_heading));
        }
        lines
    }

    /// The last line, with the tokens of the whole thread.
    pub fn total(&self) -> String {
        as_heading(format!("in all, {}", usage_line(self.usage, None)))
    }

    fn heading(&mut self, record: &Record, time_ms: u64) -> Option<String> {
        Some(match record {
            Record::Thread(header) => {
                let parent = header.parent.iter().map(|parent| format!(", forked from {parent}"));
                let parent =
                    parent.chain(header.delegated_by.iter().map(|id| format!(", a sub-task of {id}")));
                format!("thread {} in {}{}", header.id, header.workspace, parent.collect::<String>())
            }
            Record::Opened { cwd, policy, provenance, .. } => {
                let known = provenance.iter();
                let known =
                    known.map(|it| format!(" ({}), by {}, on the tier {}", it.policy_hash, it.user, it.tier));
                format!("opened in {cwd} under the policy {policy}{}", known.collect::<String>())
            }
            Record::Prefix(prefix) => format!("model {} from {}", prefix.model, prefix.provider),
            Record::TurnStarted => {
                self.turns += 1;
                let time = DateTime::from_timestamp_millis(time_ms.try_into().unwrap_or(0));
                let time = DateTime::<Local>::from(time.unwrap_or_default());
                format!("turn {}, {}", self.turns, time.format("%F %T"))
            }
            Record::Reply { usage, .. } => {
                self.steps += 1;
                self.usage += usage.unwrap_or_default();
                let usage = usage.map(|usage| format!("; {}", usage_line(usage, None)));
                format!("step {}{}", self.steps, usage.unwrap_or_default())
            }
            Record::Approval { permission, granted, terms, .. } => {
                let answer = Approval::outcome(*granted, terms.as_ref().map(|terms| &terms.answer));
                format!("{answer}: {permission}")
            }
            Record::Compaction { view, usage, .. } => {
                self.usage += *usage;
                format!("compacted to {} items", view.len())
            }
            Record::TurnEnded { ending } => format!("turn {} ended: {}", self.turns, describe(ending)),
            Record::Undone { message } | Record::Omitted { message, .. } => message.clone(),
            Record::Between { .. } => "commands ran between turns".into(),
            Record::Review { .. } => "hooks reviewed the answer".into(),
            Record::Tools { .. } | Record::Message { .. } | Record::Output { .. } => return None,
        })
    }

    /// What a fact adds to the output before it.
    fn remarks(&mut self, fact: &Fact) -> Vec<String> {
        match fact {
            Fact::Grant { rules } => vec![format!("granted by the rules: {}", rules.join(", "))],
            Fact::Delegated { thread, policy, usage, cost, .. } => {
                self.usage += *usage;
                let spent = usage_line(*usage, cost.as_ref().and_then(Number::as_f64));
                vec![format!("sub-task {thread} under {policy}; {spent}")]
            }
            Fact::Used(observed) => uses(observed),
            _ => Vec::new(),
        }
    }
}

/// A line for each kind of thing that a call used.
fn uses(used: &Observed) -> Vec<String> {
    let path =
        |path: &str, files: Option<u64>| files.map_or(path.into(), |n| format!("{n} files beneath {path}"));
    let reads = |kind| {
        let own = used.reads.iter().filter(|read| (read.private, read.masked && !read.private) == kind);
        own.map(|read| path(&read.path, read.files)).collect()
    };
    let changes = |kind| {
        let own = used.changes.iter().filter(|change| change.kind == kind);
        own.map(|change| path(&change.path, change.files)).collect()
    };
    let signatures =
        used.signatures.iter().map(|it| format!("{} for {} with {}", it.grant, it.purpose, it.key));
    let mut lists: Vec<(&str, Vec<String>)> = vec![
        ("read private data", reads((true, false))),
        ("called the private tool", Vec::from_iter(used.private_tool.clone())),
        ("closed the network", Vec::from_iter(used.closed_by.clone())),
        ("read a masked copy of", reads((false, true))),
        ("read", reads((false, false))),
        ("ran", used.programs.clone()),
        ("added", changes(ChangeKind::Add)),
        ("updated", changes(ChangeKind::Update)),
        ("deleted", changes(ChangeKind::Delete)),
        ("signed", signatures.collect()),
        (
            "refused in silence",
            used.refused.iter().map(|it| format!("{} {}", it.access.name(), it.target)).collect(),
        ),
        ("not recorded", used.gaps.clone()),
    ];
    for Contact { host, sent, received, requests, secrets, .. } in &used.contacts {
        lists.push(("contacted", vec![format!("{host}, {sent} bytes sent, {received} received")]));
        lists.extend([("requested", requests.clone()), ("sent the secrets", secrets.clone())]);
    }
    let lines = lists.into_iter().filter(|(_, names)| !names.is_empty()).map(|(label, mut names)| {
        let others = names.split_off(names.len().min(USES_SHOWN)).len();
        names.extend((others > 0).then(|| format!("and {others} more")));
        format!("{label}: {}", names.join(", "))
    });
    lines.collect()
}
