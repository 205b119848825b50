//! The decisions of `ambit run`, for a machine whose managed settings export them.

use std::ffi::OsString;

use ambit_config::Config;
use ambit_policy::{Policy, SHELL_TOOL};
use ambit_sandbox::{Host, Report};
use ambit_secrets::Secrets;
use ambit_telemetry::{Decisions, Exporter, Subject};

/// Does nothing unless a destination is set.
pub struct Export(Option<Decisions>, Secrets);

impl Export {
    pub fn open(
        config: &Config,
        policy: &Policy,
        host: &Host,
        exporter: Exporter,
        secrets: Secrets,
    ) -> anyhow::Result<Self> {
        let exporter = &exporter.with_proxy(ambit_session::authority::settings::proxy(config)?);
        let subject = Subject { thread: None, workspace: host.workspace(), policy, exporter };
        Ok(Self(Decisions::open(&config.read()?, subject)?, secrets))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// The command has started, with the grants of these rules.
    pub fn allowed(&mut self, command: &[OsString], rules: &[String]) -> anyhow::Result<()> {
        let Some(decisions) = &mut self.0 else { return Ok(()) };
        Ok(decisions.command(&super::redacted_words(command, &self.1).join(" "), rules)?)
    }

    /// Exports refusals. The accesses have already been refused, so a failure to export is only a warning.
    pub fn refused(&mut self, reports: &[Report]) {
        let Some(decisions) = &mut self.0 else { return };
        let mut facts = ambit_tools::facts_of(reports.iter().cloned());
        self.1.redact_within(&mut facts);
        if let Err(error) = decisions.refusals(SHELL_TOOL, &facts) {
            super::say(&Report::Warning(error.to_string()));
        }
    }
}
