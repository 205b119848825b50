//! One sandbox of a run, and the commands that it starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ambit_policy::{Access, Answer, Grant, PathPattern};

use crate::anchor::anchor;
use crate::backend::{self, SpawnError};
use crate::doors::{self, doorman, proxy_token};
use crate::environment::passed;
use crate::services::Services;
use crate::setting::Setting;
use crate::{Error, Program, Tier, http_rules};

pub(crate) struct Cell {
    pub sandbox: backend::Sandbox,
    /// With the real paths of its patterns added.
    pub grant: Arc<Grant>,
    pub services: Services,
    passed: BTreeMap<OsString, OsString>,
    pub setting: Arc<Setting>,
}

impl Cell {
    /// The sandbox that `owns_scratch` removes the run's folders when it ends.
    pub fn start(
        setting: &Arc<Setting>,
        tier: Tier,
        grant: &Grant,
        owns_scratch: bool,
    ) -> Result<Self, StartError> {
        let mut anchored = anchor(grant, &setting.rules(), &setting.host)?;
        http_rules::prepare(setting, &mut anchored.grant)?;
        // A command that could add to the log could have any secret pass for a file of its own.
        if let Answer::Allowed(source) = anchored.grant.check(Access::Write(&setting.write_log())) {
            let source = source.clone();
            anchored.grant.fs.deny_write.push(PathPattern::new(&setting.write_log(), []), source);
        }
        let mut spec = backend::Spec {
            listen_ports: doors::ports(&anchored.grant)?,
            services: backend::Services::default(),
            grant: anchored.grant,
            abi: setting.abi,
            tmp: setting.scratch.join("tmp"),
            shm: setting.scratch.join("shm"),
            write_log: setting.write_log(),
            quarantine: setting.quarantine(),
            scratch: owns_scratch.then(|| setting.scratch.clone()),
            placeholders: anchored.placeholders,
            share_stdio: setting.share_stdio,
        };
        let grant = Arc::new(spec.grant.clone());
        let mut services = Services::plan(setting, &grant, &mut spec)?;
        let token = proxy_token().map_err(|cause| Error::cannot("make the proxy's password", &cause))?;
        let sandbox = backend::Sandbox::start(
            tier.backend(),
            &spec,
            services.doorman(doorman(setting, &grant, token.clone())),
        )
        .map_err(|error| {
            spec.placeholders.iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
            StartError { unavailable: error.kind == backend::ErrorKind::Unavailable, error: error.into() }
        })?;
        services.publish(setting, tier, &spec, &sandbox);
        let warnings = anchored.warnings.into_iter().chain(crate::withheld::warnings(&grant));
        warnings.for_each(|warning| setting.warn_once(warning));
        #[cfg(target_os = "linux")]
        let port = doors::PROXY_PORT;
        #[cfg(target_os = "macos")]
        let port = sandbox.proxy_port();
        let proxy = format!(
            "http://{}127.0.0.1:{port}",
            token.map(|token| format!("ambit:{token}@")).unwrap_or_default()
        );
        Ok(Self {
            sandbox,
            services,
            passed: passed(setting, tier, &grant, &proxy),
            grant,
            setting: setting.clone(),
        })
    }

    /// `env` overrides what the policy passes on, and yields to what it sets.
    pub fn command(&self, program: Program, cwd: &Path, env: Vec<(OsString, OsString)>) -> backend::Command {
        let mut all = self.passed.clone();
        all.extend(env);
        all.extend(self.grant.env.set.iter().map(|(name, set)| (name.into(), set.value.clone().into())));
        if cfg!(target_os = "macos") {
            crate::git_secrets::pass_masked_settings(&self.setting, &mut all);
        }
        self.setting.git_secrets.configure(&mut all);
        self.services.configure(&self.setting, &self.grant, &mut all);
        let (words, helper) = match program {
            Program::Script(script) => (vec![shell().into(), "-c".into(), script.into()], false),
            Program::Words(words) => (words, false),
            Program::Helper(words) => (words, true),
        };
        backend::Command { words, helper, cwd: cwd.into(), env: all.into_iter().collect() }
    }

    pub fn spawn(&self, command: backend::Command, stdio: backend::Stdio) -> Result<backend::Process, Error> {
        let (cwd, program) = (command.cwd.clone(), command.words.first().cloned().unwrap_or_default());
        self.sandbox.spawn(command, stdio).map_err(|error| match error {
            SpawnError::Folder(cause) => Error::Folder { path: cwd, cause },
            SpawnError::Program(cause) => Error::Program { path: program.into(), cause },
            SpawnError::Sandbox(error) => error.into(),
        })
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

fn shell() -> &'static str {
    ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"]
        .into_iter()
        .find(|shell| Path::new(shell).exists())
        .unwrap_or("/bin/sh")
}
