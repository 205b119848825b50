//! A thread's records as text for a person to read.

use ambit_agent::describe;
use ambit_protocol::{Answer, Fact, Record, Usage, one_line, usage_line};
use chrono::{DateTime, Local};
use serde_json::Number;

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
        if let Record::Output { facts, .. } = record {
            lines.extend(facts.iter().filter_map(|fact| self.remark(fact)).map(as_heading));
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
            Record::Opened { cwd, policy, .. } => format!("opened in {cwd} under the policy {policy}"),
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
                let answer = match terms.as_ref().map(|terms| &terms.answer) {
                    Some(Answer::Thread) => "approved for the thread",
                    Some(Answer::AnyCall) => "approved for every call of the thread",
                    Some(Answer::Rule) => "approved as a rule",
                    _ if *granted => "approved",
                    _ => "not approved",
                };
                format!("{answer}: {permission}")
            }
            Record::Compaction { view, usage, .. } => {
                self.usage += *usage;
                format!("compacted to {} items", view.len())
            }
            Record::TurnEnded { ending } => format!("turn {} ended: {}", self.turns, describe(ending)),
            Record::Undone { message } | Record::Omitted { message, .. } => message.clone(),
            Record::Review { .. } => "hooks reviewed the answer".into(),
            Record::Tools { .. } | Record::Message { .. } | Record::Output { .. } => return None,
        })
    }

    /// What a fact adds to the output before it.
    fn remark(&mut self, fact: &Fact) -> Option<String> {
        match fact {
            Fact::Grant { rules } => Some(format!("granted by the rules: {}", rules.join(", "))),
            Fact::Delegated { thread, policy, usage, cost, .. } => {
                self.usage += *usage;
                let spent = usage_line(*usage, cost.as_ref().and_then(Number::as_f64));
                Some(format!("sub-task {thread} under {policy}; {spent}"))
            }
            _ => None,
        }
    }
}
