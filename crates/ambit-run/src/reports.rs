//! Where the sandbox's reports go: to the export at once, to the record in batches, and to the user at the end.

use std::ffi::OsString;

use ambit_policy::SHELL_TOOL;
use ambit_sandbox::{DeniedAccess, Report, Run};
use ambit_secrets::Secrets;
use ambit_telemetry::Decisions;

use super::record::Recording;
use super::{redacted_words, say};

const MAX_PRINTED: usize = 64;

pub struct Reports {
    /// Set if the managed settings export decisions.
    decisions: Option<Decisions>,
    secrets: Secrets,
    recording: Option<Recording>,
    unrecorded: Vec<Report>,
    unprinted: Vec<Report>,
}

impl Reports {
    pub fn new(decisions: Option<Decisions>, recording: Option<Recording>, secrets: Secrets) -> Self {
        Self { decisions, secrets, recording, unrecorded: Vec::new(), unprinted: Vec::new() }
    }

    /// Exports that the command has started, with the grants of these rules.
    pub fn export_start(&mut self, command: &[OsString], rules: &[String]) -> anyhow::Result<()> {
        let Some(decisions) = &mut self.decisions else { return Ok(()) };
        Ok(decisions.command(&redacted_words(command, &self.secrets).join(" "), rules)?)
    }

    pub fn add(&mut self, reports: Vec<Report>) {
        self.add_silently(&reports);
        let mut room = MAX_PRINTED - self.unprinted.iter().filter(|report| is_refusal(report)).count();
        for report in reports {
            if !is_refusal(&report) {
                self.unprinted.push(report);
            } else if room > 0 && !self.unprinted.contains(&report) {
                room -= 1;
                self.unprinted.push(report);
            }
        }
    }

    /// Exports and records these reports, without printing them.
    pub fn add_silently(&mut self, reports: &[Report]) {
        self.unrecorded.extend_from_slice(reports);
        let Some(decisions) = &mut self.decisions else { return };
        let mut facts = ambit_tools::facts_of(reports.iter().cloned());
        self.secrets.redact_within(&mut facts);
        // The accesses have already been refused, so a failure to export is only a warning.
        if let Err(error) = decisions.refusals(SHELL_TOOL, &facts) {
            say(&Report::Warning(error.to_string()));
        }
    }

    /// Writes a batch to the journal. The accesses have already been refused, so a failure to write is only a warning.
    pub fn record(&mut self) {
        let batch = std::mem::take(&mut self.unrecorded);
        if let Some(Err(error)) = self.recording.as_mut().map(|recording| recording.note(&batch)) {
            say(&incomplete(&error));
        }
    }

    /// Prints everything but the refusals, which may not matter if the command succeeds.
    pub fn print_warnings(&mut self) {
        self.unprinted.extract_if(.., |report| !is_refusal(report)).for_each(|report| say(&report));
    }

    /// Drops refused reads that no deny caused. Programs look for settings in many places, and this one succeeded
    /// without them.
    pub fn forget_failed_searches(&mut self) {
        self.unprinted.retain(|report| match report {
            Report::Denied(denial) => denial.access != DeniedAccess::Read || denial.source.is_some(),
            _ => true,
        });
    }

    /// Prints and records the remaining reports. `rules` names the rules that matched.
    pub fn end(mut self, run: &Run, rules: Vec<String>, code: u8) {
        self.unprinted.iter().for_each(say);
        if self.decisions.is_none() && self.recording.is_none() {
            return;
        }
        let known = ambit_tools::facts_of(self.unrecorded.iter().cloned());
        let mut used = ambit_tools::observed(run, "", &known).into_fact();
        self.secrets.redact_within(&mut used);
        if let Some(Err(error)) =
            self.decisions.as_mut().map(|decisions| decisions.refusals(SHELL_TOOL, used.as_slice()))
        {
            say(&Report::Warning(error.to_string()));
        }
        let Some(recording) = self.recording else { return };
        let id = recording.id().to_owned();
        say(&match recording.finish(&self.unrecorded, rules, used, code) {
            Ok(()) => Report::Warning(format!("recorded; to see it: ambit log {id}")),
            Err(error) => incomplete(&error),
        });
    }
}

fn is_refusal(report: &Report) -> bool {
    matches!(report, Report::Denied(_))
}

fn incomplete(error: &anyhow::Error) -> Report {
    Report::Warning(format!("the record is incomplete: {error}"))
}
