//! What all the sandboxes of a run have in common, and the reports that they gather.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use ambit_policy::{Access, BoundPolicy, Grant};
use ambit_sandbox_common::lock;

use crate::aliases::Aliases;
use crate::git_secrets::GitSecrets;
use crate::hidden_files::HiddenFiles;
use crate::hidden_values::HiddenValues;
use crate::http_rules::HttpRules;
use crate::ticket::Tickets;
use crate::widening::ApprovedWrites;
use crate::{Denial, Error, Host, Report, services};

const MASKED: &str = "It holds secrets, so commands get a read-only copy with placeholders.";

/// What all the sandboxes of a run have in common.
pub(crate) struct Setting {
    pub policy: BoundPolicy,
    /// `policy` with other rules, once they have been changed.
    pub adopted: Mutex<Option<BoundPolicy>>,
    pub tickets: Tickets,
    pub approved_writes: ApprovedWrites,
    pub host: Host,
    pub abi: u8,
    /// Holds `$TMP` and the run's shared memory.
    pub scratch: PathBuf,
    pub share_stdio: bool,
    /// Whether the first look at the files is over.
    pub has_started: AtomicBool,
    pub aliases: Aliases,
    pub hidden_files: HiddenFiles,
    pub git_secrets: GitSecrets,
    pub services: services::Shared,
    pub http: HttpRules,
    pub hidden_values: HiddenValues,
    pub reports: Mutex<Vec<Report>>,
    warned: Mutex<HashSet<String>>,
    /// What has been reported as refused since the latest call began, and so need not be inferred.
    pub refused: Mutex<HashSet<String>>,
}

impl Setting {
    pub fn new(policy: BoundPolicy, host: Host, abi: u8, scratch: &Path, share_stdio: bool) -> Self {
        Self {
            policy,
            adopted: Mutex::default(),
            tickets: Tickets::default(),
            approved_writes: ApprovedWrites::default(),
            host,
            abi,
            scratch: scratch.into(),
            share_stdio,
            has_started: AtomicBool::default(),
            aliases: Aliases::default(),
            hidden_files: HiddenFiles::default(),
            git_secrets: GitSecrets::default(),
            services: services::Shared::default(),
            http: HttpRules::default(),
            hidden_values: HiddenValues::default(),
            reports: Mutex::default(),
            warned: Mutex::default(),
            refused: Mutex::default(),
        }
    }

    /// What decides calls now.
    pub fn rules(&self) -> BoundPolicy {
        lock(&self.adopted).as_ref().unwrap_or(&self.policy).clone()
    }

    /// Whether a call might have changed `path`, by the policy or by an approval in this run.
    pub fn may_be_written(&self, path: &Path) -> bool {
        self.rules().may_be_written(path) || self.approved_writes.cover(path)
    }

    /// The refusal of `access`, unless a sandbox with `grant` allows it.
    pub fn denial(&self, grant: &Grant, access: Access<'_>) -> Option<Denial> {
        let by_name = |access: Access<'_>| match access {
            // An exception for another name of a secret would lift nothing.
            Access::Read(path) | Access::Write(path) if self.aliases.original(path).is_none() => {
                let denial =
                    Denial::of(&self.hidden_files.as_enforced(grant, path), access, self.policy.variables())?;
                let is_secret =
                    denial.note.is_none() && denial.source.is_some() && self.hidden_files.is_masked(path);
                Some(Denial { note: is_secret.then(|| MASKED.into()).or(denial.note), ..denial })
            }
            _ => Denial::of(grant, access, self.policy.variables()),
        };
        self.aliases.denial(access, by_name)
    }

    /// Where the sandboxes of the run tell each other what their commands have written.
    pub fn write_log(&self) -> PathBuf {
        self.scratch.join("writes")
    }

    /// Where the run puts the files that it moves out of the way.
    pub fn quarantine(&self) -> PathBuf {
        self.host.state().join("quarantine").join(self.scratch.file_name().unwrap_or_default())
    }

    pub fn report(&self, report: Report) {
        /// A command can cause any number of refusals; the first distinct ones tell the story.
        const MAX_WAITING: usize = 64;
        let mut reports = lock(&self.reports);
        if let Report::Denied(denial) = &report {
            if reports.len() >= MAX_WAITING || reports.contains(&report) {
                return;
            }
            lock(&self.refused).insert(denial.target.clone());
        }
        reports.push(report);
    }

    pub fn warn_once(&self, warning: Report) {
        if lock(&self.warned).insert(warning.to_string()) {
            self.report(warning);
        }
    }

    pub fn report_failure<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.warn_once(Report::Warning(error.to_string()))).ok()
    }
}
