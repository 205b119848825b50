//! One sandbox of a run, and the commands that it starts.

mod anchor;
mod environment;

mod state;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_host::real;
use ambit_log::OrLog;
use ambit_policy::{Access, Answer, Grant, PER_SANDBOX_FOLDERS, PathPattern};

use self::anchor::anchor;
use self::environment::passed;

pub(crate) use self::state::RunState;
use crate::backend::{self, Notice, Process, SpawnError};
use crate::context::RunContext;
use crate::diagnose::{NoticeReporter, ceiling_warnings};
use crate::error::{Error, Result};
use crate::net::{Services, gpg, http_rules, listeners};
use crate::program::{EnvList, Launcher, Program};
use crate::tier::Tier;

pub(crate) struct Sandbox {
    pub backend: backend::Sandbox,
    /// With the real paths of its patterns added.
    pub grant: Arc<Grant>,
    pub services: Services,
    /// The tops of the user's folders that commands may write.
    pub writable: Vec<PathBuf>,
    passed: BTreeMap<OsString, OsString>,
    state: Arc<RunState>,
}

impl Sandbox {
    /// The sandbox that `is_base` removes the run's folders when it ends.
    pub fn start(
        state: &Arc<RunState>,
        tier: Tier,
        grant: &Grant,
        is_base: bool,
    ) -> Result<Self, StartError> {
        let context = &state.context;
        let mut anchored = anchor(grant, &context.rules(), &context.host)?;
        context.recorder.keep_private(&mut anchored.grant);
        http_rules::prepare(&state.http, context, &mut anchored.grant)?;
        gpg::prepare(context, &mut anchored.grant)?;
        // A command that could add to the log could claim any secret file as its own, and read it unmasked.
        if let Answer::Allowed(source) = anchored.grant.check(Access::Write(&context.write_log())) {
            let source = source.clone();
            anchored.grant.fs.deny_write.push(PathPattern::new(&context.write_log(), []), source);
        }
        let mut spec = backend::Spec {
            listen_ports: listeners::ports(&anchored.grant)?,
            services: backend::Services::default(),
            grant: anchored.grant,
            abi: state.abi,
            tmp: context.scratch.join("tmp"),
            shm: context.scratch.join("shm"),
            write_log: context.write_log(),
            write_history: context.write_history(),
            workspace: context.host.workspace().into(),
            quarantine: context.quarantine(),
            review: context.review(),
            scratch: is_base.then(|| context.scratch.clone()),
            placeholders: anchored.placeholders,
            share_stdio: state.share_stdio,
            records: context.recorder.is_on,
            unrecorded: unrecorded(context),
        };
        environment::empty_yarn_settings(context, &mut spec);
        let grant = Arc::new(spec.grant.clone());
        let mut services = Services::plan(context, &grant, &mut spec)?;
        let token =
            listeners::proxy_token().map_err(|cause| Error::cannot("make the proxy's password", &cause))?;
        let inspection = http_rules::inspection(&state.http, context, &grant);
        let to_proxy =
            listeners::accept_handler(context, &grant, &state.approvers, inspection, token.clone());
        let sandbox =
            backend::Sandbox::start(tier.backend(), &spec, services.accept_handler(context, to_proxy))
                .map_err(|error| {
                    for folder in spec.placeholders.iter().rev() {
                        std::fs::remove_dir(folder).or_log("remove a granted folder that was made");
                    }
                    StartError {
                        unavailable: error.kind == backend::ErrorKind::Unavailable,
                        error: error.into(),
                    }
                })?;
        services.publish(context, &state.services, tier, &spec, &sandbox);
        let warnings = anchored.warnings.into_iter().chain(ceiling_warnings(&grant));
        warnings.for_each(|warning| context.warn_once(warning));
        #[cfg(target_os = "linux")]
        let port = listeners::PROXY_PORT;
        #[cfg(target_os = "macos")]
        let port = sandbox.proxy_port();
        let login = token.map(|token| format!("ambit:{token}@")).unwrap_or_default();
        let passed = passed(context, tier, &grant, &format!("http://{login}127.0.0.1:{port}"));
        let writable = writable_folders(&grant, [spec.unrecorded, vec![context.host.worktrees()]].concat());
        Ok(Self { backend: sandbox, services, writable, passed, grant, state: state.clone() })
    }

    /// `env` overrides what the policy passes on, and yields to what it sets.
    pub fn command(&self, program: Program, cwd: &Path, env: EnvList) -> backend::Command {
        let mut all = self.passed.clone();
        all.extend(env);
        all.extend(self.grant.env.set.iter().map(|(name, set)| (name.into(), set.value.clone().into())));
        self.state.git.configure(&mut all);
        self.services.configure(&self.state.context, &self.state.services, &self.grant, &mut all);
        let (words, helper) = match program {
            Program::Script(script) => {
                (vec![self.state.context.shell().into(), "-c".into(), script.into()], false)
            }
            Program::Words(words) => (words, false),
            Program::Helper(words) => (words, true),
        };
        backend::Command { words, helper, cwd: cwd.into(), env: all.into_iter().collect() }
    }

    pub fn spawn(&self, command: backend::Command, stdio: backend::Stdio) -> Result<Process> {
        let (cwd, program) = (command.cwd.clone(), command.words.first().cloned().unwrap_or_default());
        self.backend.spawn(command, stdio).map_err(|error| match error {
            SpawnError::Folder(cause) => Error::Folder { path: cwd, cause },
            SpawnError::Program(cause) => Error::Program { path: program.into(), cause },
            SpawnError::Sandbox(error) => error.into(),
        })
    }

    /// Reports what the back end has seen, and returns the denied files that it has newly found.
    pub fn report_notices(&self, notices: Result<Vec<Notice>, backend::Error>) -> Result<Vec<PathBuf>> {
        let RunState { context, secrets, .. } = &*self.state;
        Ok(NoticeReporter { context, secrets, grant: &self.grant }.report(notices?))
    }
}

/// The folders that only the run's own commands use.
fn unrecorded(context: &RunContext) -> Vec<PathBuf> {
    let cache = context.policy.variables().path("CACHE").map(real);
    PER_SANDBOX_FOLDERS.map(PathBuf::from).into_iter().chain(cache).chain([context.scratch.clone()]).collect()
}

/// The tops of what `grant` lets be written, but for those in one of ambit's `own` folders.
fn writable_folders(grant: &Grant, own: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut tops: Vec<PathBuf> = grant.fs.write.entries().map(|entry| entry.value.split().0).collect();
    tops.retain(|top| !own.iter().any(|own| top.starts_with(own)));
    tops.sort();
    tops.dedup_by(|inner, outer| inner.starts_with(outer));
    tops
}

impl Launcher for Sandbox {
    fn grant(&self) -> &Grant {
        &self.grant
    }

    fn launch(&self, program: Program, cwd: &Path, env: EnvList, stdio: backend::Stdio) -> Result<Process> {
        self.spawn(self.command(program, cwd, env), stdio)
    }
}

/// Why a sandbox did not start, and whether another tier might.
pub(crate) struct StartError {
    pub error: Error,
    pub unavailable: bool,
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self { error, unavailable: false }
    }
}
