//! `ambit log show`: a whole thread.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ambit_agent::describe;
use ambit_journal::{Line, Reader};
use ambit_protocol::{Answer, Fact, Record, Usage, one_line};
use ambit_term::usage_line;
use serde_json::{Number, json};

use crate::console::{print, print_json_line};
use crate::failure::Failure;

pub fn show(journal: &Path, json: bool) -> Result<(), Failure> {
    let mut tally = Tally::default();
    for line in Reader::open(journal)? {
        match line? {
            Line::Record(stored) if json => {
                print_json_line(&json!({"line": stored.line, "time": stored.time, "record": stored.record}))
            }
            Line::Damaged(fault) if json => {
                print_json_line(&json!({"line": fault.line, "fault": fault.problem}))
            }
            Line::Record(stored) => tally.print(&stored.record, stored.time),
            Line::Damaged(fault) => print(format!("!! {fault}")),
        }?;
    }
    if !json {
        print_heading(format!("in all, {}", usage_line(tally.usage, None)))?;
    }
    Ok(())
}

fn print_heading(text: String) -> io::Result<()> {
    print(format!("-- {}", one_line(&text, 1000)))
}

/// What the records so far add up to.
#[derive(Default)]
struct Tally {
    turns: u64,
    steps: u64,
    usage: Usage,
}

impl Tally {
    fn print(&mut self, record: &Record, time_ms: u64) -> io::Result<()> {
        self.heading(record, time_ms).map(print_heading).transpose()?;
        for entry in record.entries() {
            // Indented, so that no output can pass for a heading.
            let text = entry.item.text().trim_end().replace('\n', "\n    ");
            print(format!("[{}] {}\n    {text}", entry.id, one_line(&entry.label(), 100)))?;
        }
        let Record::Output { facts, .. } = record else { return Ok(()) };
        facts.iter().filter_map(|fact| self.remark(fact)).try_for_each(print_heading)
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
                let time = super::local(SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms));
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
            Record::Undone { message } => message.clone(),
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
