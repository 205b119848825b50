//! `ambit run --record`: the command as a thread, which `log`, `replay` and `policy learn --from` read.
//!
//! The thread has one turn. Each batch of refusals is recorded as one call, as when a model polls a running command.

use std::collections::HashSet;
use std::ffi::OsString;

use ambit_journal::{Journal, Store};
use ambit_policy::{Grant, SHELL_TOOL};
use ambit_protocol::{
    Body, CallKind, Ending, Entry, Fact, Item, Origin, Part, Record, Role, ToolCall, ToolOutput,
};
use ambit_sandbox::{Report, Run};
use ambit_secrets::Secrets;
use ambit_telemetry::{policy_hash, user_name};
use anyhow::Result;

/// A command can cause any number of different refusals, so the journal needs a limit.
const MAX_REPORTS: usize = 10_000;

pub struct Recording {
    journal: Journal,
    secrets: Secrets,
    command: String,
    items: u64,
    seen: HashSet<String>,
}

impl Recording {
    pub fn start(run: &Run, grant: &Grant, command: &[OsString], secrets: Secrets) -> Result<Self> {
        let (policy, host) = (run.policy().policy(), run.host());
        let journal = Store::new(host.state()).create()?;
        let command = ambit_audit::command_line(&super::redacted_words(command, &secrets));
        let grant = ambit_agent::stored_grant(&secrets, grant);
        let mut this = Self { journal, secrets, command, items: 0, seen: HashSet::new() };
        let opened = Record::Opened {
            cwd: host.cwd().to_string_lossy().into(),
            context_window: None,
            policy: policy.name().into(),
            grant,
            provenance: Some(Box::new(ambit_tools::provenance(run, policy_hash(policy), user_name()))),
        };
        let header = Record::Thread(this.journal.header(host.workspace()));
        let entry =
            this.entry(Origin::User, Item::message(Role::User, format!("ambit run -- {}", this.command)));
        this.append([header, opened, Record::TurnStarted, Record::Message { entry }])?;
        Ok(this)
    }

    pub fn id(&self) -> &str {
        self.journal.id()
    }

    /// Adds those of `reports` that are new, while the command runs on.
    pub fn note(&mut self, reports: &[Report]) -> Result<()> {
        let fresh = fresh(&mut self.seen, reports);
        if fresh.is_empty() { Ok(()) } else { self.call(fresh, Vec::new(), None, None) }
    }

    /// Records the end of the command, the names of the rules that matched it, and what it used.
    pub fn finish(
        mut self,
        reports: &[Report],
        rules: Vec<String>,
        used: Option<Fact>,
        exit_code: u8,
    ) -> Result<()> {
        let fresh = fresh(&mut self.seen, reports);
        self.call(fresh, rules, used, Some(exit_code.into()))?;
        self.append([Record::TurnEnded { ending: Ending::Completed }])?;
        Ok(self.journal.sync()?)
    }

    fn call(
        &mut self,
        reports: Vec<Report>,
        rules: Vec<String>,
        used: Option<Fact>,
        exit_code: Option<i32>,
    ) -> Result<()> {
        let (id, form) = (format!("run_{}", self.items), CallKind::Function);
        let arguments = serde_json::json!({ "cmd": self.command }).to_string();
        let call = Body::ToolCall(ToolCall { id: id.clone(), name: SHELL_TOOL.into(), arguments, form });
        let state = exit_code.map_or("Still running".into(), |code| format!("Exited with code {code}"));
        let lines: Vec<String> = [state].into_iter().chain(reports.iter().map(ToString::to_string)).collect();
        let mut text = lines.join("\n");
        self.secrets.redact(&mut text);
        let content = vec![Part::Text(text)];
        let output = Body::ToolOutput(ToolOutput { call_id: id, form, content, is_error: false });
        let mut facts = vec![Fact::Command { command: self.command.clone(), session: None, exit_code }];
        facts.extend((!rules.is_empty()).then_some(Fact::Grant { rules }));
        facts.extend(ambit_tools::facts_of(reports).into_iter().chain(used));
        self.secrets.redact_within(&mut facts);
        let reply = Record::Reply { entries: vec![self.entry(Origin::Model, call.into())], usage: None };
        let entry = self.entry(Origin::Tool, output.into());
        self.append([reply, Record::Output { entry, facts, full_bytes: None }])
    }

    fn entry(&mut self, origin: Origin, item: Item) -> Entry {
        self.items += 1;
        Entry { id: self.items, origin, item: item.into() }
    }

    fn append(&mut self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        Ok(records.into_iter().try_for_each(|record| self.journal.append(&record, None))?)
    }
}

fn fresh(seen: &mut HashSet<String>, reports: &[Report]) -> Vec<Report> {
    let mut fresh = Vec::new();
    for report in reports {
        if seen.len() < MAX_REPORTS && seen.insert(report.to_string()) {
            fresh.push(report.clone());
            let full =
                || Report::Warning(format!("after these {MAX_REPORTS} refusals, no more are recorded"));
            fresh.extend((seen.len() == MAX_REPORTS).then(full));
        }
    }
    fresh
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_record_says_so_once() {
        let reports: Vec<_> = (0..3 * MAX_REPORTS).map(|n| Report::Warning((n / 2).to_string())).collect();
        let kept = fresh(&mut HashSet::new(), &reports);
        assert_eq!(kept.len(), MAX_REPORTS + 1);
        assert!(kept[MAX_REPORTS].to_string().ends_with("no more are recorded"));
    }
}
