//! What every feature of a run may use: the policy, the machine, and the queue of reports.
//!
//! A feature's own state does not belong here.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use ambit_host::resolve;
use ambit_policy::{Access, BoundPolicy};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::sys::look_up;
use ambit_sandbox_common::types::{Review, Tips};

use crate::error::Error;
use crate::host::Host;
use crate::report::Report;
use crate::usage::Recorder;
use crate::widening::ApprovedWrites;

pub(crate) struct RunContext {
    pub policy: BoundPolicy,
    /// `policy` with the rules that were adopted during the run, if any were.
    pub adopted: Mutex<Option<BoundPolicy>>,
    pub approved_writes: ApprovedWrites,
    pub host: Host,
    /// The folder that holds `$TMP` and the run's shared memory.
    pub scratch: PathBuf,
    /// git's history as the run found it. Commands can move refs, so later sandboxes must not read them again.
    pub history: OnceLock<Vec<Tips>>,
    pub reports: Mutex<Vec<Report>>,
    warned: Mutex<HashSet<String>>,
    /// The targets reported as refused since the latest call began, which need not be inferred from its output.
    pub refused: Mutex<HashSet<String>>,
    pub recorder: Recorder,
    shell: OnceLock<PathBuf>,
}

impl RunContext {
    pub fn new(policy: BoundPolicy, host: Host, scratch: &Path, recorder: Recorder) -> Self {
        let (adopted, approved_writes, history, reports, warned, refused, shell) = Default::default();
        Self {
            policy,
            adopted,
            approved_writes,
            host,
            scratch: scratch.into(),
            history,
            reports,
            warned,
            refused,
            recorder,
            shell,
        }
    }

    /// The first bash on the user's `PATH` that calls can run and cannot change, or else the system's shell. A
    /// planted one would get the grant of every call.
    pub fn shell(&self) -> &Path {
        self.shell.get_or_init(|| {
            let is_usable = |shell: &PathBuf| {
                let found = resolve(shell);
                self.policy.base().check(Access::Read(&found.path)).is_allowed()
                    && !found
                        .hops()
                        .any(|hop| hop.starts_with(self.host.workspace()) || self.may_be_written(hop))
            };
            let find = |name: &str| {
                let own = std::env::split_paths(self.host.var("PATH").unwrap_or_default());
                let folders = own.chain(["/bin", "/usr/bin", "/usr/local/bin"].map(PathBuf::from));
                let folders = folders.filter(|folder| folder.is_absolute());
                folders
                    .filter_map(|folder| look_up(name.as_ref(), Some(folder.as_ref()), &folder))
                    .find(is_usable)
            };
            let system = || Some(PathBuf::from("/bin/bash")).filter(|bash| bash.exists());
            find("bash").or_else(system).or_else(|| find("sh")).unwrap_or("/bin/sh".into())
        })
    }

    /// The policy with the rules that are in force now.
    pub fn rules(&self) -> BoundPolicy {
        lock(&self.adopted).as_ref().unwrap_or(&self.policy).clone()
    }

    /// Whether a call might have changed `path`, by the policy or by an approval in this run.
    pub fn may_be_written(&self, path: &Path) -> bool {
        self.rules().may_be_written(path) || self.approved_writes.cover(path)
    }

    /// Where the sandboxes of the run tell each other what their commands have written.
    pub fn write_log(&self) -> PathBuf {
        self.scratch.join("writes")
    }

    /// The same for later runs.
    pub fn write_history(&self) -> PathBuf {
        self.host.write_history(self.policy.policy())
    }

    pub fn review(&self) -> Review {
        Review {
            store: self.host.held().folder,

            search_path: self.host.var("PATH").map(|path| path.to_string_lossy().into()),
            history: self.history.get().cloned(),
        }
    }

    /// Where the run puts the files that it moves out of the way.
    pub fn quarantine(&self) -> PathBuf {
        self.host.state().join("quarantine").join(self.scratch.file_name().unwrap_or_default())
    }

    pub fn report(&self, report: Report) {
        /// A command can cause any number of refusals, and the first distinct ones are enough to explain it.
        const MAX_WAITING: usize = 64;
        let mut reports = lock(&self.reports);
        if let Report::Denied(denial) = &report {
            if reports.len() >= MAX_WAITING || reports.contains(&report) {
                return;
            }
            lock(&self.refused).insert(denial.target.clone());
        }
        tracing::debug!("{report}");
        reports.push(report);
    }

    pub fn warn(&self, warning: String) {
        self.report(Report::Warning(warning));
    }

    pub fn warn_once(&self, warning: String) {
        if lock(&self.warned).insert(warning.clone()) {
            self.warn(warning);
        }
    }

    pub fn report_failure<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.warn_once(error.to_string())).ok()
    }
}
