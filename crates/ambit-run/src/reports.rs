//! Where the sandbox's reports go: to the export at once, to the record in batches, and to the user at the end.

use ambit_sandbox::{DeniedAccess, Report};

use super::export::Export;
use super::record::Recording;
use super::say;

/// How many refusals the user is told.
const MAX_TOLD: usize = 64;

pub struct Reports {
    pub export: Export,
    recording: Option<Recording>,
    unrecorded: Vec<Report>,
    untold: Vec<Report>,
}

impl Reports {
    pub fn new(export: Export, recording: Option<Recording>) -> Self {
        Self { export, recording, unrecorded: Vec::new(), untold: Vec::new() }
    }

    pub fn add(&mut self, reports: Vec<Report>) {
        self.add_told(&reports);
        let mut room = MAX_TOLD - self.untold.iter().filter(|report| is_refusal(report)).count();
        for report in reports {
            if !is_refusal(&report) {
                self.untold.push(report);
            } else if room > 0 && !self.untold.contains(&report) {
                room -= 1;
                self.untold.push(report);
            }
        }
    }

    /// Adds reports of which the user hears in another way.
    pub fn add_told(&mut self, reports: &[Report]) {
        self.export.refused(reports);
        self.unrecorded.extend_from_slice(reports);
    }

    /// Writes a batch to the record. Whatever it refuses has been refused already, so a failure is only told.
    pub fn record(&mut self) {
        let batch = std::mem::take(&mut self.unrecorded);
        if let Some(Err(error)) = self.recording.as_mut().map(|recording| recording.note(&batch)) {
            say(&incomplete(&error));
        }
    }

    /// Tells all but the refusals, since whether those matter depends on how the command ends.
    pub fn tell_warnings(&mut self) {
        self.untold.extract_if(.., |report| !is_refusal(report)).for_each(|report| say(&report));
    }

    /// Programs look for settings in many places, and one that has succeeded did without them.
    pub fn forget_failed_searches(&mut self) {
        self.untold.retain(|report| match report {
            Report::Denied(denial) => denial.access != DeniedAccess::Read || denial.source.is_some(),
            _ => true,
        });
    }

    /// Tells and records the rest. `rules` are those that matched.
    pub fn end(self, rules: Vec<String>, code: u8) {
        self.untold.iter().for_each(say);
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
