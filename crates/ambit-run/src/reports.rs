//! Where the sandbox's reports go: to the export at once, to the record in batches, and to the user at the end.

use ambit_sandbox::{DeniedAccess, Report};

use super::export::Export;
use super::record::Recording;
use super::say;

/// The most refusals that are printed.
const MAX_PRINTED: usize = 64;

pub struct Reports {
    pub export: Export,
    recording: Option<Recording>,
    unrecorded: Vec<Report>,
    unprinted: Vec<Report>,
}

impl Reports {
    pub fn new(export: Export, recording: Option<Recording>) -> Self {
        Self { export, recording, unrecorded: Vec::new(), unprinted: Vec::new() }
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
        self.export.refused(reports);
        self.unrecorded.extend_from_slice(reports);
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
    pub fn end(self, rules: Vec<String>, code: u8) {
        self.unprinted.iter().for_each(say);
        let Some(recording) = self.recording else { return };
        let id = recording.id().to_owned();
        say(&match recording.finish(&self.unrecorded, rules, code) {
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
