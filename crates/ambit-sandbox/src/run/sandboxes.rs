//! The sandboxes of a run: which one a call gets, and when each is rescanned.
//!
//! The order of the rescans matters. If a sandbox cannot see who made a protected file, it blames whatever ran
//! since its last rescan.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use ambit_host::record_sandbox;
use ambit_log::OrLog;
use ambit_policy::{BoundPolicy, Grant};
use ambit_sandbox_common::lock;
use ambit_sandbox_common::usage::FileUsage;
use ambit_shell::Scan;

use super::child::Child;
use super::dispatcher::Dispatcher;
use super::scratch::make_scratch;
use crate::backend;
use crate::call::Call;
use crate::context::RunContext;
use crate::error::Error;
use crate::program::Program;
use crate::rules::script::{self, StubProgram};
use crate::rules::{Ruling, widen};
use crate::sandbox::{RunState, Sandbox};
use crate::secrets::Originals;
use crate::tier::Tier;

pub(super) struct Sandboxes {
    pub context: Arc<RunContext>,
    pub state: Arc<RunState>,
    pub tier: Tier,
    /// `None` once the run has finished.
    pub base: Mutex<Option<Arc<Sandbox>>>,
    pub others: Mutex<Vec<Weak<Sandbox>>>,
    stub_program: StubProgram,
}

impl Sandboxes {
    pub fn new(state: Arc<RunState>, tier: Tier, base: Sandbox) -> Self {
        let (context, base) = (state.context.clone(), Mutex::new(Some(Arc::new(base))));
        Self { context, state, tier, base, others: Mutex::default(), stub_program: StubProgram::default() }
    }

    /// Checks a call against the rules, and starts it with what they grant.
    pub fn spawn(self: &Arc<Self>, mut call: Call) -> Result<Child, Error> {
        let ruling = match &call.program {
            Program::Words(words) => Ruling::of(&self.context, &call.tool, words, &call.cwd)?,
            _ => Ruling::of(&self.context, &call.tool, &[], &call.cwd)?,
        };
        ruling.admit(call.approved)?;
        let grant = widen(&self.state.secrets.files, &ruling.verdict.grant, &call.widenings);
        let stubbed = if ruling.names_command() {
            None
        } else {
            script::add_stubs(&self.context, &self.stub_program, &mut call, |script| self.scan(script))?
        };
        let (dispatcher, extra) = match stubbed {
            Some(stubbed) => {
                let (dispatcher, channel) = Dispatcher::start(self, &call, &grant, stubbed.places)?;
                (Some(dispatcher), [channel].into_iter().chain(stubbed.program).collect())
            }
            None => (None, Vec::new()),
        };
        ruling.prepare(&self.context, &mut call);
        call.hide_script();
        let mut child = self.start(&grant, call, extra)?;
        (child.rules, child.dispatcher) = (ruling.rule_names().collect(), dispatcher);
        Ok(child)
    }

    /// Parses a script in the shared sandbox.
    pub fn scan(self: &Arc<Self>, text: &str) -> Result<Scan, Error> {
        script::scan(text, |call| {
            let parser = self.start(self.context.policy.base(), call, Vec::new())?;
            Ok(move |time| _ = parser.wait_timeout(time))
        })
    }

    /// Starts a call under `grant`: in the shared sandbox if that is the base grant, else in its own.
    pub fn start(
        self: &Arc<Self>,
        grant: &Arc<Grant>,
        call: Call,
        extra: Vec<OwnedFd>,
    ) -> Result<Child, Error> {
        let base = self.base()?;
        let is_base = |policy: &BoundPolicy| Arc::ptr_eq(grant, policy.base());
        let (sandbox, lease) = if is_base(&self.context.policy) || is_base(&self.context.rules()) {
            (base.clone(), None)
        } else {
            self.context.approved_writes.note(grant);
            // Rescan first, or the new sandbox would treat files planted so far as the user's own.
            self.refresh();
            let sandbox = Arc::new(
                Sandbox::start(&self.state, self.tier, grant, false).map_err(|failure| failure.error)?,
            );
            record_sandbox(&sandbox.grant);
            let mut others = lock(&self.others);
            others.retain(|other| other.strong_count() > 0);
            others.push(Arc::downgrade(&sandbox));
            let originals = Originals::default();
            originals.take(&self.state.secrets.files, &sandbox.grant);
            (sandbox.clone(), Some(Lease { run: self.clone(), sandbox, originals }))
        };
        self.prepare(&sandbox, &base)?;
        sandbox.services.prepare(&self.context, &self.state.services, &*sandbox);
        let mut command = sandbox.command(call.program, &call.cwd, call.env);
        if !command.helper {
            // Only a script with stubs has extra descriptors. Its text is among the words, or hidden in a variable.
            let hidden = command.env.iter().filter(|(name, _)| name == "_AMBIT").map(|(_, script)| script);
            let script: String =
                command.words.iter().chain(hidden).map(|text| text.to_string_lossy() + " ").collect();
            let (host, has_rules) = (&self.context.host, !extra.is_empty());
            self.state.caches.prepare(host, &*base, &sandbox.grant, &script, has_rules, &mut command.env);
        }
        let recorder = &self.context.recorder;
        if !recorder.has_calls.load(Ordering::SeqCst) {
            // What ambit's own commands have used so far is no call's.
            if recorder.is_on && !Arc::ptr_eq(&sandbox, &base) {
                self.prepare(&base, &base)?;
            }
            let mut files = lock(&recorder.files);
            if !recorder.has_calls.swap(true, Ordering::SeqCst) {
                *files = FileUsage { gaps: std::mem::take(&mut files.gaps), ..FileUsage::default() };
            }
        }
        let spawn = |command| sandbox.spawn(command, call.stdio.with_extra(extra));
        let begun = self.state.caches.begin_command(&self.context.host, sandbox.writable.clone());
        let (process, _approver) = self.state.approvers.start(call.connect_approver, command, spawn)?;
        drop(begun);
        let (context, started) = (self.context.clone(), Instant::now());
        Ok(Child {
            process,
            context,
            started,
            grant: grant.clone(),
            rules: Vec::new(),
            dispatcher: None,
            lease,
            _approver,
            terminating: Mutex::default(),
        })
    }

    /// Covers the denied files that are new to `sandbox`, and has git in `base` leave them alone.
    pub fn prepare(&self, sandbox: &Sandbox, base: &Sandbox) -> Result<(), Error> {
        let hidden = sandbox.report_notices(sandbox.backend.prepare())?;
        self.state.git.cover(base, hidden);
        Ok(())
    }

    /// The shared sandbox, set up afresh if a command has brought it down.
    pub fn base(&self) -> Result<Arc<Sandbox>, Error> {
        let mut slot = lock(&self.base);
        let base = slot.as_mut().ok_or_else(|| Error::Sandbox("the run has ended".into()))?;
        if !base.backend.is_alive() {
            self.context.report_failure(base.report_notices(base.backend.finish()));
            // If the monitor was killed, the folder is still there.
            std::fs::remove_dir_all(&self.context.scratch).or_log("remove the run's folder");
            make_scratch(&self.context.scratch)
                .map_err(|cause| Error::cannot("make the run's folder again", &cause))?;
            self.state.git.forget();
            *base = Arc::new(
                Sandbox::start(&self.state, self.tier, self.context.policy.base(), true)
                    .map_err(|failure| failure.error)?,
            );
            self.context
                .warn("the sandbox had ended and was started again: its processes and $TMP are gone".into());
        }
        Ok(base.clone())
    }

    /// Brings the list of secret files up to date. A rescan on macOS would do that only after a command.
    pub fn refresh(&self) {
        self.ask_base(|base| {
            if cfg!(target_os = "macos") { base.backend.prepare() } else { base.backend.rescan(None) }
        });
    }

    /// Call this before a command of ambit's own, and [`Sandboxes::rescan`] after it.
    pub fn before_own_command(&self) {
        self.ask_base(|base| {
            if cfg!(target_os = "macos") { base.backend.rescan(None) } else { base.backend.prepare() }
        });
    }

    pub fn rescan(&self, excused: Option<&Grant>) {
        self.ask_base(|base| base.backend.rescan(excused));
        let base = lock(&self.base).clone();
        self.state.caches.end_commands(|| {
            let others: Vec<_> = lock(&self.others).iter().filter_map(Weak::upgrade).collect();
            !base.iter().chain(&others).any(|sandbox| sandbox.backend.is_alive() && sandbox.backend.is_busy())
        });
    }

    fn ask_base(&self, ask: impl FnOnce(&Sandbox) -> Result<Vec<backend::Notice>, backend::Error>) {
        let base = lock(&self.base).clone();
        if let Some(base) = base.filter(|base| base.backend.is_alive())
            && let Some(hidden) = self.context.report_failure(base.report_notices(ask(&base)))
        {
            self.state.git.postpone(hidden);
        }
    }
}

/// A call's hold on a sandbox of its own.
pub(super) struct Lease {
    run: Arc<Sandboxes>,
    sandbox: Arc<Sandbox>,
    originals: Originals,
}

impl Lease {
    pub fn before_request(&self) -> Result<(), Error> {
        self.originals.restore(&self.run.context);
        self.originals.take(&self.run.state.secrets.files, &self.sandbox.grant);
        self.sandbox.report_notices(self.sandbox.backend.prepare()).map(drop)
    }

    pub fn after_request(&self) {
        if self.sandbox.backend.is_alive() {
            self.run.context.report_failure(self.sandbox.report_notices(self.sandbox.backend.rescan(None)));
        }
        self.originals.restore(&self.run.context);
        self.run.rescan(Some(&self.sandbox.grant));
    }

    pub fn end(&self) {
        if self.sandbox.backend.is_alive() {
            self.run.context.report_failure(self.sandbox.report_notices(self.sandbox.backend.finish()));
            self.originals.restore(&self.run.context);
            self.run.rescan(Some(&self.sandbox.grant));
        }
    }
}
