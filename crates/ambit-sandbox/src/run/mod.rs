//! A run: one policy, its shared sandbox, and the sandboxes of calls with other grants.

mod amend;
mod child;
mod dispatcher;
mod history;
mod jobs;
mod prospect;
mod recording;
mod sandboxes;
mod scratch;
mod secret_files;
mod watch;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ambit_host::{real, record_sandbox, with_real_paths};
use ambit_log::OrLog;
use ambit_policy::{Access, BoundPolicy, Grant, Policy};
use ambit_sandbox_common::lock;

pub use self::child::Child;
pub use self::history::HistorySearch;
pub use self::jobs::Job;
pub use self::prospect::Prospect;
use self::sandboxes::Sandboxes;
use self::scratch::new_scratch;
use crate::call::Call;
use crate::context::RunContext;
use crate::diagnose::{OutputCheck, is_in_private_tmp, misses_a_download};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::report::Report;
use crate::rules::{Ruling, widen};
use crate::sandbox::{RunState, Sandbox};
use crate::tier::{Tier, abi};
use crate::usage::Recorder;
use crate::widening::Widening;

/// Choices about a run that are no part of its policy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tier to use. Without one, `$AMBIT_TIER` says, or else the best that works is used.
    pub tier: Option<Tier>,
    /// Whether calls may reopen this process's standard streams, as writing to `/dev/stdout` does.
    pub share_stdio: bool,
    /// Whether to record what calls use.
    #[doc(hidden)]
    pub records: bool,
    gate: Arc<ambit_proxy::Gate>,
}

/// A policy in force. Dropping it ends every process that its calls started.
pub struct Run {
    sandboxes: Arc<Sandboxes>,
    /// The base grant, with the real paths of its patterns added.
    anchored: Arc<Grant>,
    passed_over: Vec<(Tier, String)>,
}

impl Run {
    /// Binds `policy` to `host` and sets up the sandbox for its base grant.
    pub fn start(policy: &Policy, host: &Host, options: Options) -> Result<Self, Error> {
        host.check_workspace()?;
        let from_env = host.var("AMBIT_TIER").map(|name| name.to_string_lossy().parse()).transpose();
        let from_env = from_env.map_err(|why| Error::Host(format!("AMBIT_TIER is wrong: {why}")))?;
        let options = Options { tier: options.tier.or(from_env), ..options };
        let (abi, scratch) = (abi(host)?, new_scratch(host)?);
        let started = Self::start_in(policy, host, &options, abi, &scratch);
        started.inspect_err(|_| _ = std::fs::remove_dir_all(&scratch).or_log("remove the run's folder"))
    }

    fn start_in(policy: &Policy, host: &Host, options: &Options, abi: u8, scratch: &Path) -> Result<Self> {
        let (mut host, forced) = (host.clone(), options.tier);
        let warnings = host.find_registries(policy);
        host.variables_mut().paths.insert("TMP".into(), vec![scratch.join("tmp")]);
        let policy = policy.bind(host.variables())?;
        crate::caches::make_gathered_folder(&host, policy.base());
        let recorder = Recorder::new(options.records, options.gate.clone());
        let context = Arc::new(RunContext::new(policy, host, scratch, recorder));
        let state = Arc::new(RunState::new(context.clone(), abi, options.share_stdio));

        warnings.into_iter().for_each(|warning| context.warn(warning));

        let mut passed_over = Vec::new();
        for &tier in Tier::ALL.iter().filter(|tier| forced.is_none_or(|forced| forced == **tier)) {
            match Sandbox::start(&state, tier, context.policy.base(), true) {
                Ok(base) => {
                    let anchored = base.grant.clone();
                    record_sandbox(&anchored);
                    let sandboxes = Sandboxes::new(state, tier, base);
                    // This first scan also finds the secret files and the aliases, which every call needs.
                    sandboxes.refresh();
                    sandboxes.state.secrets.is_scanned.store(true, Ordering::Relaxed);

                    tracing::debug!(
                        "the run has started on the {tier} tier; tiers that failed: {passed_over:?}"
                    );
                    return Ok(Self { sandboxes: Arc::new(sandboxes), anchored, passed_over });
                }
                Err(failure) if failure.unavailable => passed_over.push((tier, failure.error.to_string())),
                Err(failure) => return Err(failure.error),
            }
        }
        let reason = |(tier, why): &(Tier, String)| format!("the {tier} tier does not work here: {why}");
        let reasons: Vec<String> = passed_over.iter().map(reason).collect();
        let remedy = if forced.is_some() { "let ambit choose the tier" } else { "`ambit doctor` tells more" };
        Err(Error::Sandbox(format!("{}; {remedy}", reasons.join("; "))))
    }

    /// The tier in use.
    pub fn tier(&self) -> Tier {
        self.sandboxes.tier
    }

    /// The better tiers that were tried first, and why each does not work here.
    pub fn passed_over(&self) -> &[(Tier, String)] {
        &self.passed_over
    }

    /// The Landlock ABI in use; 0 on macOS.
    pub fn landlock_abi(&self) -> u8 {
        self.sandboxes.state.abi
    }

    /// The policy, with this run's variables.
    pub fn policy(&self) -> &BoundPolicy {
        &self.sandboxes.context.policy
    }

    /// What a call gets when no rule matches it.
    pub fn grant(&self) -> &Arc<Grant> {
        self.policy().base()
    }

    /// Where the run takes place.
    pub fn host(&self) -> &Host {
        &self.sandboxes.context.host
    }

    /// Starts a call with what the policy grants it.
    pub fn spawn(&self, call: Call) -> Result<Child, Error> {
        lock(&self.sandboxes.context.refused).clear();
        self.sandboxes.spawn(call)
    }

    /// Call this before typing into a command that is running, so that new denied files are covered for it too.
    pub fn before_input(&self, child: &Child) -> Result<(), Error> {
        let base = self.sandboxes.base()?;
        self.sandboxes.prepare(&base, &base)?;
        child.before_request()
    }

    /// Fails unless the rules let `tool` be used. For a tool that starts no process.
    pub fn admit(&self, tool: &str, approved: bool) -> Result<(), Error> {
        Ruling::of(&self.sandboxes.context, tool, &[], self.host().cwd())?.admit(approved)
    }

    /// Starts a call with `grant`, whatever the policy's rules say of it.
    pub fn spawn_under(&self, grant: &Arc<Grant>, call: Call) -> Result<Child, Error> {
        self.sandboxes.start(grant, call, Vec::new())
    }

    /// Rescans the files, **quarantines** the protected files that commands have created, and then returns the
    /// reports that have gathered since they were last taken.
    ///
    /// Call this after each call, even if the reports are of no interest: until then, a planted git hook or
    /// policy file stays in place. [`Run::reports_so_far`] changes no file.
    pub fn reports(&self) -> Vec<Report> {
        self.sandboxes.rescan(None);
        self.reports_so_far()
    }

    /// Takes the waiting reports without a rescan, which would disturb a call that is still running.
    pub fn reports_so_far(&self) -> Vec<Report> {
        std::mem::take(&mut lock(&self.sandboxes.context.reports))
    }

    /// The refusals that a failed command's output shows, and that the evaluator confirms.
    pub fn explain(&self, output: &str, cwd: &Path) -> Vec<Report> {
        let RunState { context, secrets, git, caches, .. } = &*self.sandboxes.state;
        if misses_a_download(output) {
            caches.expire(&context.host, &self.anchored);
        }
        OutputCheck { context, secrets, git, grant: &self.anchored, tier: self.tier() }.infer(output, cwd)
    }

    /// Why `tool` may not read or write a path, or `None` if it may. Links in the path are followed.
    pub fn refusal(&self, tool: &str, access: Access<'_>) -> Option<Report> {
        self.refusal_beyond(tool, &[], access)
    }

    /// Like [`Run::refusal`], for a call with these [`Call::widenings`].
    pub fn refusal_beyond(&self, tool: &str, given: &[Widening], access: Access<'_>) -> Option<Report> {
        let RunState { context, secrets, .. } = &*self.sandboxes.state;
        let verdict = context.rules().decide(tool, &[]).ok()?;
        self.sandboxes.refresh();
        let (Access::Read(path) | Access::Write(path)) = access else { return None };
        let path = real(path);
        if self.tier() == Tier::Namespaces && is_in_private_tmp(&path) {
            return None;
        }
        let access =
            if matches!(access, Access::Read(_)) { Access::Read(&path) } else { Access::Write(&path) };
        let grant =
            with_real_paths(&widen(&secrets.files, &verdict.grant, given), &context.policy, &context.host);
        let denial = secrets.denial(&grant, access)?;
        // The supervisor may have reported it too.
        lock(&context.reports)
            .retain(|report| !matches!(report, Report::Denied(earlier) if earlier.target == denial.target));
        Some(Report::Denied(denial))
    }

    /// Ends every process and removes `$TMP`. Returns the last reports.
    pub fn finish(&self) -> Vec<Report> {
        let context = &self.sandboxes.context;

        let others: Vec<_> =
            lock(&self.sandboxes.others).drain(..).filter_map(|sandbox| sandbox.upgrade()).collect();
        for sandbox in others.into_iter().chain(lock(&self.sandboxes.base).take()) {
            context.report_failure(sandbox.report_notices(sandbox.backend.finish()));
        }
        self.sandboxes.state.caches.end_commands(|| true);
        self.reports_so_far()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.finish();
    }
}
