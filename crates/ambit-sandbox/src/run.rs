//! A run: one policy, its shared sandbox, and the sandboxes of calls with other grants.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use ambit_policy::{Access, BoundPolicy, Grant, Policy};
use ambit_sandbox_common::lock;

use crate::cell::Cell;
use crate::host::real;
use crate::originals::Originals;
use crate::scratch::{make_scratch, new_scratch};
use crate::setting::Setting;
use crate::tier::{Tier, abi};
use crate::widening::widen;
use crate::{Call, Child, Error, Host, Report, Widening, backend, explain, rules, seed};

/// Choices about a run that are no part of its policy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tier to use. Without one, `$AMBIT_TIER` says, or else the best that works is used.
    pub tier: Option<Tier>,
    /// Whether calls may reopen this process's standard streams, as writing to `/dev/stdout` does.
    pub share_stdio: bool,
}

pub(crate) struct Inner {
    pub setting: Arc<Setting>,
    tier: Tier,
    /// `None` once the run has finished.
    base: Mutex<Option<Arc<Cell>>>,
    pub others: Mutex<Vec<Weak<Cell>>>,
    /// What the stubs of rules run. Made on first use.
    pub own_program: Mutex<Option<backend::OwnProgram>>,
}

/// A policy in force. Dropping it ends every process that its calls started.
pub struct Run {
    pub(crate) inner: Arc<Inner>,
    /// The base grant, with the real paths of its patterns added.
    anchored: Arc<Grant>,
    /// Why the better tiers could not be used.
    passed_over: Vec<(Tier, String)>,
}

impl Run {
    /// Binds `policy` to `host` and sets up the sandbox for its base grant.
    pub fn start(policy: &Policy, host: &Host, options: Options) -> Result<Self, Error> {
        host.check_workspace()?;
        let from_env = host.var("AMBIT_TIER").map(|name| name.to_string_lossy().parse()).transpose();
        let forced =
            options.tier.or(from_env.map_err(|why| Error::Host(format!("AMBIT_TIER is wrong: {why}")))?);
        let abi = abi(host)?;
        let scratch = new_scratch(host)?;
        let started = Self::start_in(policy, host, &options, forced, abi, &scratch);
        started.inspect_err(|_| drop(std::fs::remove_dir_all(&scratch)))
    }

    fn start_in(
        policy: &Policy,
        host: &Host,
        options: &Options,
        forced: Option<Tier>,
        abi: u8,
        scratch: &Path,
    ) -> Result<Self, Error> {
        let mut host = host.clone();
        let warnings = host.find_registries(policy);
        host.variables_mut().paths.insert("TMP".into(), vec![scratch.join("tmp")]);
        let policy = policy.bind(host.variables())?;
        let setting = Arc::new(Setting::new(policy, host, abi, scratch, options.share_stdio));

        warnings.into_iter().for_each(|warning| setting.report(Report::Warning(warning)));

        let mut passed_over = Vec::new();
        for &tier in Tier::ALL.iter().filter(|tier| forced.is_none_or(|forced| forced == **tier)) {
            match Cell::start(&setting, tier, setting.policy.base(), true) {
                Ok(base) => {
                    seed::fill_caches(&setting, &base);
                    let anchored = base.grant.clone();
                    crate::unconfined::note(&anchored);
                    let inner = Inner {
                        setting,
                        tier,
                        base: Mutex::new(Some(Arc::new(base))),
                        others: Mutex::default(),
                        own_program: Mutex::default(),
                    };
                    // This also brings the secret files and the aliases, which are needed before any call.
                    inner.look();
                    inner.setting.has_started.store(true, Ordering::Relaxed);
                    inner.mind_git();
                    return Ok(Self { inner: Arc::new(inner), anchored, passed_over });
                }
                Err(failure) if failure.unavailable => passed_over.push((tier, failure.error.to_string())),
                Err(failure) => return Err(failure.error),
            }
        }
        let reasons: Vec<String> = passed_over
            .iter()
            .map(|(tier, why)| format!("the {tier} tier does not work here: {why}"))
            .collect();
        let remedy = if forced.is_some() { "let ambit choose the tier" } else { "`ambit doctor` tells more" };
        Err(Error::Sandbox(format!("{}; {remedy}", reasons.join("; "))))
    }

    /// The tier in use.
    pub fn tier(&self) -> Tier {
        self.inner.tier
    }

    /// The better tiers that were tried first, and why each does not work here.
    pub fn passed_over(&self) -> &[(Tier, String)] {
        &self.passed_over
    }

    /// The Landlock ABI in use; 0 on macOS.
    pub fn landlock_abi(&self) -> u8 {
        self.inner.setting.abi
    }

    /// The policy, with this run's variables.
    pub fn policy(&self) -> &BoundPolicy {
        &self.inner.setting.policy
    }

    /// What a call gets when no rule matches it.
    pub fn grant(&self) -> &Arc<Grant> {
        self.policy().base()
    }

    /// The same as the kernel has it now: each pattern that starts with a link also names the real path, and each
    /// file that holds a secret is denied.
    #[doc(hidden)]
    pub fn real_grant(&self) -> Arc<Grant> {
        self.inner.look();
        self.inner.setting.hidden_files.denied_in(&self.anchored)
    }

    /// What may be read on a call's behalf from outside the sandbox: the base grant, less the files that hold
    /// secrets now, and less the other names of denied files.
    #[doc(hidden)]
    pub fn visible(&self) -> Arc<Grant> {
        let setting = &self.inner.setting;
        self.inner.look();
        setting.aliases.denied_in(&setting.hidden_files.denied_in(self.grant()))
    }

    /// Where the run takes place.
    pub fn host(&self) -> &Host {
        &self.inner.setting.host
    }

    /// Starts a call with what the policy grants it.
    pub fn spawn(&self, call: Call) -> Result<Child, Error> {
        lock(&self.inner.setting.refused).clear();
        rules::spawn(&self.inner, call)
    }

    /// Call this before typing into a command that is running, so that new denied files are covered for it too.
    #[doc(hidden)]
    pub fn before_input(&self, child: &Child) -> Result<(), Error> {
        let base = self.inner.base()?;
        let hidden = base.absorb(base.sandbox.prepare())?;
        self.inner.setting.git_secrets.cover(&self.inner.setting, &base, hidden);
        child.before_request()
    }

    /// Fails unless the rules let `tool` be used. For a tool that starts no process.
    pub fn admit(&self, tool: &str, approved: bool) -> Result<(), Error> {
        rules::Ruling::of(&self.inner.setting, tool, &[], self.host().cwd())?.admit(approved)
    }

    /// Starts a call with `grant`, whatever the policy's rules say of it.
    pub fn spawn_under(&self, grant: &Arc<Grant>, call: Call) -> Result<Child, Error> {
        self.inner.start(grant, call, Vec::new())
    }

    /// What has happened since this was last asked. Ask after each call: this is also what moves away the
    /// protected files that the call made.
    pub fn reports(&self) -> Vec<Report> {
        self.inner.rescan(None);
        self.inner.mind_git();
        self.reports_so_far()
    }

    /// The same without looking at the files, which would disturb a call that is still at work on them.
    pub fn reports_so_far(&self) -> Vec<Report> {
        std::mem::take(&mut lock(&self.inner.setting.reports))
    }

    /// The refusals that a failed command's output shows, and that the evaluator confirms.
    pub fn explain(&self, output: &str, cwd: &Path) -> Vec<Report> {
        explain::infer(&self.inner.setting, &self.anchored, self.tier(), output, cwd)
    }

    /// Why `tool` may not read or write a path, or `None` if it may. Links in the path are followed.
    #[doc(hidden)]
    pub fn refusal(&self, tool: &str, access: Access<'_>) -> Option<Report> {
        self.refusal_beyond(tool, &[], access)
    }

    /// The same for a call with these [`Call::widenings`].
    #[doc(hidden)]
    pub fn refusal_beyond(&self, tool: &str, given: &[Widening], access: Access<'_>) -> Option<Report> {
        let setting = &self.inner.setting;
        let verdict = setting.rules().decide(tool, &[]).ok()?;
        self.inner.look();
        let grant = crate::anchor::with_real_paths(
            &widen(setting, &verdict.grant, given),
            &setting.policy,
            &setting.host,
        );
        let (Access::Read(path) | Access::Write(path)) = access else { return None };
        let path = real(path);
        if self.tier() == Tier::Namespaces && explain::is_in_private_tmp(&path) {
            return None;
        }
        let access =
            if matches!(access, Access::Read(_)) { Access::Read(&path) } else { Access::Write(&path) };
        let denial = setting.denial(&grant, access)?;
        // The supervisor may have reported it too.
        lock(&setting.reports)
            .retain(|report| !matches!(report, Report::Denied(told) if told.target == denial.target));
        Some(Report::Denied(denial))
    }

    /// Ends every process and removes `$TMP`. Returns the last reports.
    pub fn finish(&self) -> Vec<Report> {
        let setting = &self.inner.setting;
        if setting.git_secrets.index_has_changed(setting) {
            self.inner.rescan(None);
            self.inner.mind_git();
        }
        let others: Vec<_> = lock(&self.inner.others).drain(..).filter_map(|cell| cell.upgrade()).collect();
        for cell in others.into_iter().chain(lock(&self.inner.base).take()) {
            setting.report_failure(cell.absorb(cell.sandbox.finish()));
        }
        std::mem::take(&mut lock(&setting.reports))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Inner {
    /// Starts a call under `grant`: in the shared sandbox if that is the base grant, else in its own.
    pub fn start(
        self: &Arc<Self>,
        grant: &Arc<Grant>,
        call: Call,
        extra: Vec<OwnedFd>,
    ) -> Result<Child, Error> {
        let base = self.base()?;
        let is_base = |policy: &BoundPolicy| Arc::ptr_eq(grant, policy.base());
        let (cell, lease) = if is_base(&self.setting.policy) || is_base(&self.setting.rules()) {
            (base.clone(), None)
        } else {
            self.setting.approved_writes.note(grant);
            // What has been planted so far must not pass for the user's own in the new sandbox.
            self.look();
            let cell = Arc::new(
                Cell::start(&self.setting, self.tier, grant, false).map_err(|failure| failure.error)?,
            );
            crate::unconfined::note(&cell.grant);
            let mut others = lock(&self.others);
            others.retain(|other| other.strong_count() > 0);
            others.push(Arc::downgrade(&cell));
            let originals = Originals::default();
            originals.take(&self.setting, &cell.grant);
            (cell.clone(), Some(Lease { run: self.clone(), cell, originals }))
        };
        let hidden = cell.absorb(cell.sandbox.prepare())?;
        self.setting.git_secrets.cover(&self.setting, &base, hidden);
        cell.services.prepare(&self.setting, &cell);
        let command = cell.command(call.program, &call.cwd, call.env);
        let spawn = |command| cell.spawn(command, call.stdio.with_extra(extra));
        let (process, _bearer) = self.setting.tickets.start(call.ticket, command, spawn)?;
        let (setting, started) = (self.setting.clone(), Instant::now());
        Ok(Child {
            process,
            setting,
            started,
            grant: grant.clone(),
            rules: Vec::new(),
            dispatcher: None,
            lease,
            _bearer,
        })
    }

    /// The shared sandbox, set up afresh if a command has brought it down.
    pub fn base(&self) -> Result<Arc<Cell>, Error> {
        let mut slot = lock(&self.base);
        let base = slot.as_mut().ok_or_else(|| Error::Sandbox("the run has ended".into()))?;
        if !base.sandbox.is_alive() {
            self.setting.report_failure(base.absorb(base.sandbox.finish()));
            // If the monitor was killed, the folder is still there.
            let _ = std::fs::remove_dir_all(&self.setting.scratch);
            make_scratch(&self.setting.scratch)
                .map_err(|cause| Error::cannot("make the run's folder again", &cause))?;
            self.setting.git_secrets.forget();
            *base = Arc::new(
                Cell::start(&self.setting, self.tier, self.setting.policy.base(), true)
                    .map_err(|failure| failure.error)?,
            );
            self.setting.report(Report::Warning(
                "the sandbox had ended and was started again: its processes and $TMP are gone".into(),
            ));
        }
        Ok(base.clone())
    }

    fn mind_git(&self) {
        let base = lock(&self.base).clone().filter(|base| base.sandbox.is_alive());
        if base.is_some_and(|base| self.setting.git_secrets.mind_protected(&self.setting, &base)) {
            // Else git would count as a command that ran while the user was next at work.
            self.rescan(None);
        }
    }

    /// Learns what the files are like now. A rescan on macOS does so only after a command.
    pub fn look(&self) {
        self.ask_base(|base| {
            if cfg!(target_os = "macos") { base.sandbox.prepare() } else { base.sandbox.rescan(None) }
        });
    }

    pub fn rescan(&self, excused: Option<&Grant>) {
        self.ask_base(|base| base.sandbox.rescan(excused));
    }

    fn ask_base(&self, ask: impl FnOnce(&Cell) -> Result<Vec<backend::Notice>, backend::Error>) {
        let base = lock(&self.base).clone();
        if let Some(base) = base.filter(|base| base.sandbox.is_alive())
            && let Some(hidden) = self.setting.report_failure(base.absorb(ask(&base)))
        {
            self.setting.git_secrets.postpone(hidden);
        }
    }
}

/// A call's hold on a sandbox of its own.
pub(crate) struct Lease {
    run: Arc<Inner>,
    cell: Arc<Cell>,
    originals: Originals,
}

impl Lease {
    pub fn before_request(&self) -> Result<(), Error> {
        self.originals.restore(&self.run.setting);
        self.originals.take(&self.run.setting, &self.cell.grant);
        self.cell.absorb(self.cell.sandbox.prepare()).map(drop)
    }

    pub fn after_request(&self) {
        if self.cell.sandbox.is_alive() {
            self.run.setting.report_failure(self.cell.absorb(self.cell.sandbox.rescan(None)));
        }
        self.originals.restore(&self.run.setting);
        self.run.rescan(Some(&self.cell.grant));
    }

    pub fn end(&self) {
        if self.cell.sandbox.is_alive() {
            self.run.setting.report_failure(self.cell.absorb(self.cell.sandbox.finish()));
            self.originals.restore(&self.run.setting);
            self.run.rescan(Some(&self.cell.grant));
        }
    }
}
