//! Starting a session: first check everything that the user may have got wrong, then start the processes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ambit_agent::{Folders, Frontend, Limits, Start, warn};
use ambit_checkpoint::Checkpoints;
use ambit_config::{Approvals, Config, Origin, Scope};
use ambit_log::OrLog;
use ambit_policy::Grant;
use ambit_protocol::harmless;
use ambit_sandbox::{HistorySearch, Host, Run};
use ambit_secrets::Secrets;
use ambit_transport::Model;
use serde_json::Value;

use crate::authority::choose::{self, Chosen};
use crate::authority::read_only::ReadOnly;
use crate::authority::{approvals, mcp, read_only, settings, unconfined, web};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::git_status::StatusReader;
use crate::place::{self, Place};
use crate::session::Session;
use crate::stack::{self, CurrentSnapshot, Hook, SubtaskContext, TopLevel};
use crate::{cleaner, threads};

/// A session whose config and policy have been loaded and checked, and which has not started yet.
#[derive(Clone)]
pub struct Prepared {
    options: Builder,
    cwd: PathBuf,
    host: Host,
    config: Config,
    chosen: Chosen,
}

impl Session {
    /// The default options for a session in `folder`. The workspace is the repository around that folder.
    pub fn builder(folder: impl Into<PathBuf>) -> Builder {
        Builder::default().folder(folder).limits(Limits { repeats: Some(10), ..Limits::default() }, None)
    }

    /// Starts a new sandbox from the files as they are now, under `policy` if one is named, and keeps the thread.
    /// If the new sandbox does not start, or the future is dropped, the old one stays in use.
    pub async fn restart(&mut self, policy: Option<&str>, frontend: &mut dyn Frontend) -> Result<()> {
        let options = policy.into_iter().fold(self.options.clone(), Builder::policy);
        self.restart_with(options, frontend).await
    }

    pub(crate) async fn restart_with(&mut self, options: Builder, frontend: &mut dyn Frontend) -> Result<()> {
        let new = self.related(options).start(frontend).await?;
        let mut old = std::mem::replace(self, new);
        self.between = std::mem::take(&mut old.between);
        // The thread may still mention the keys and values of the old session.
        self.setup.secrets.adopt(&old.setup.secrets());
        self.setup.output_schema = old.setup.output_schema.take();
        old.close().into_iter().for_each(|warning| warn(frontend, warning));
        if self.options.ephemeral {
            self.agent = old.agent.take();
        } else if let Some(journal) = old.agent.take().map(|agent| agent.journal().to_owned()) {
            // Opening the thread again records the new grant in its journal.
            self.open(Start::Resume(journal), frontend)?;
        }
        Ok(())
    }
}

impl Builder {
    /// Starts the sandbox and the MCP servers, and connects to the model that the config names.
    pub async fn start(self, frontend: &mut dyn Frontend) -> Result<Session> {
        self.prepare(frontend)?.start(None, frontend).await
    }

    /// Does the first half of [`Self::start`]: loads the config, and chooses the policy.
    pub fn prepare(mut self, frontend: &mut dyn Frontend) -> Result<Prepared> {
        let cwd = real_folder(&self.folder)?;
        ambit_sandbox::warm_up(self.tier);
        let (host, around) = crate::detect::detect(&cwd)?;
        if let (Place::Checkout, Some(worktree)) = (&self.place, around) {
            self.place = Place::Worktree(Arc::new(worktree));
        }
        host.check_workspace().map_err(Error::invalid)?;
        let config = settings::load(Some(host.checkout()), &self.overrides)?;
        config.warnings.iter().chain(&self.warning).for_each(|warning| warn(frontend, warning.clone()));
        crate::import::reminder(&host, &config).into_iter().for_each(|warning| warn(frontend, warning));
        let mut selection = config.selection.clone();
        match (&self.policy, self.mode) {
            (Some(name), _) => selection.name(name, Scope::Run, Origin::Flag("--policy")),
            (None, Some(mode)) => selection.set_mode(mode, Scope::Run),
            (None, None) => {}
        }
        let writable = self.writable.iter().map(|path| real_folder(path)).collect::<Result<Vec<_>>>()?;
        let mut chosen = choose::choose_by(&selection, &writable, &config, host.checkout())?;
        web::check_network_access(&self.overrides, &chosen.policy)?;
        chosen.warnings().into_iter().for_each(|warning| warn(frontend, warning));
        if let Some(why) = self.read_only {
            chosen.policy = read_only::locked(chosen.policy, why)?;
        }
        Ok(Prepared { options: self, cwd, host, config, chosen })
    }
}

impl Prepared {
    /// The workspace and the other folders that the session will use.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// What a call would get in the user's own workspace if no rule matched it.
    #[doc(hidden)] // A session's own grant is the one to rely on.
    pub fn grant(&self) -> Result<Grant> {
        let policy = self.chosen.policy.bind(self.host.variables()).map_err(ambit_sandbox::Error::from)?;
        Ok(ambit_sandbox::with_real_paths(policy.base(), &policy, &self.host))
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The settings with which to connect to a model, or to list models.
    pub fn model_settings(&self) -> Result<ambit_transport::Settings> {
        unconfined::model_settings(&self.config, &self.chosen.policy, &self.host)
    }

    /// A copy with these keys overridden, as by [`Builder::set`]. The policy is not chosen again.
    pub fn with_settings(&self, keys: &[(String, String)]) -> Result<Self> {
        let options = keys.iter().fold(self.options.clone(), |options, (key, value)| options.set(key, value));
        let config = settings::load(Some(self.host.checkout()), &options.overrides)?;
        Ok(Self { options, config, ..self.clone() })
    }

    /// Adds an MCP server, given as an entry of `mcp_servers`. If it is not allowed, returns the reason.
    pub fn add_mcp_server(&mut self, name: &str, server: Value) -> Result<Option<&'static str>> {
        let refusal = mcp::refusal(&self.config, name)?;
        if refusal.is_none() {
            let server = serde_json::from_value(server)
                .map_err(|error| Error::Invalid(format!("the MCP server `{name}`: {error}")))?;
            self.options.more_servers.push((name.into(), server));
        }
        Ok(refusal)
    }

    /// Makes the session start in the worktree of the thread that `start` continues, if that has one.
    pub fn follow(&mut self, start: &Start, frontend: &mut dyn Frontend) -> Result<()> {
        match self.options.place.for_thread(start, &self.host, frontend)? {
            Some(Place::Checkout) => return Err(place::not_here(&self.host)),
            Some(place) => self.options.place = place,
            None => {}
        }
        Ok(())
    }

    /// Starts the sandbox and the MCP servers. With no `model`, connects to the one that the config names.
    pub async fn start(mut self, model: Option<Model>, frontend: &mut dyn Frontend) -> Result<Session> {
        Checkpoints::follow_rename(self.host.state(), self.host.checkout());
        place::recover(self.host.state()).into_iter().for_each(|warning| warn(frontend, warning));
        let mut made = None;
        if matches!(self.options.place, Place::NewWorktree) {
            if self.options.ephemeral {
                return Err(Error::Invalid("a worktree outlasts its run, so leave out --ephemeral".into()));
            }
            let grant =
                ambit_sandbox::with_secret_files(self.grant()?, &self.chosen.policy, &self.host, |_| false);
            let worktree = Arc::new(place::create(&self.host, &grant, &false.into())?);
            made = Some((Arc::clone(&worktree), self.host.clone()));
            self.options.place = Place::Worktree(worktree);
        }
        self.start_in_place(model, frontend).await.inspect_err(|_| {
            made.map(|(worktree, host)| place::remove(&worktree, &host).or_log("remove an unused worktree"));
        })
    }

    async fn start_in_place(self, model: Option<Model>, frontend: &mut dyn Frontend) -> Result<Session> {
        let Self { options, mut cwd, mut host, config, chosen } = self;
        if let Some(worktree) = options.place.worktree() {
            host = crate::detect::host_in(worktree, &host)?;
            host.cwd().clone_into(&mut cwd);
        }
        threads::remove_leftovers(host.state()).into_iter().for_each(|warning| warn(frontend, warning));
        if options.ephemeral {
            cleaner::start(host.state());
        }
        let hooks = Hook::all(&config, &host, &options.toolboxes, frontend).map_err(Error::invalid)?;
        let model = match model {
            Some(model) => model,
            None => unconfined::connect(&config, &chosen.policy, &host).await?,
        };
        model.warnings.iter().for_each(|warning| warn(frontend, warning.clone()));

        let git = StatusReader::start(&host);
        let mut sandbox = options.related.clone().unwrap_or_default();
        (sandbox.tier, sandbox.records) = (options.tier, true);
        let (run, secrets) = (Arc::new(Run::start(&chosen.policy, &host, sandbox)?), Secrets::default());
        secrets.add_keys(model.secrets.iter().cloned());
        run.gather_hidden_values(&secrets);
        ambit_telemetry::log::redact(&secrets);
        unconfined::check_instructions(&config, &run)?;
        ambit_tools::recover_patches(&run).into_iter().for_each(|warning| warn(frontend, warning));
        if options.read_only.is_some() {
            // These would list each grant that the ceiling removes on purpose.
            drop(run.reports_so_far());
        } else if options.can_ask {
            // Otherwise the user would first see these in the output of some call.
            run.reports_so_far().iter().for_each(|report| warn(frontend, format!("sandbox: {report}")));
        }

        let mut servers = mcp::settings(&config, options.more_servers.clone())?;
        if let Some(why) = options.read_only {
            // A server may be unable to start with no network and nowhere to write, and planning can do without it.
            servers.mcp_servers.values_mut().for_each(|server| server.required = false);
            servers.mcp_servers.retain(|_, _| why == ReadOnly::Plan);
        }
        let servers = mcp::start(servers, &run)?;
        if let Some(servers) = &servers {
            let ready = servers.ready().await;
            servers.take_warnings().into_iter().for_each(|warning| warn(frontend, warning));
            ready.map_err(|why| Error::Mcp(harmless(&why).into()))?;
        }

        let can_ask = options.can_ask && config.approval_policy != Approvals::Never;
        let snapshot = CurrentSnapshot::default();
        let history = Arc::new(HistorySearch::new(&run, !options.ephemeral));
        let top = TopLevel {
            drafter: can_ask.then(|| approvals::drafter(&run, chosen.is_named)),
            approver: options.approver.clone(),
            snapshot: snapshot.clone(),
            history: Some(Arc::clone(&history)),
            max_time: options.max_time,
        };
        let context = SubtaskContext {
            run: Arc::clone(&run),
            servers: servers.clone().map(|servers| servers as _),
            toolboxes: options.toolboxes.clone(),
            hooks: hooks.into(),
            exporter: options.exporter.clone().unwrap_or_default().with_proxy(settings::proxy(&config)?),
            config,
            folders: Folders { cwd, workspace: host.workspace().into(), state: host.state().into() },
            ephemeral: options.ephemeral,
            depth: 0,
        };
        let setup = stack::assemble(context, model, secrets, options.limits, top);
        web::check_web_search(&setup.config, setup.web_search)?
            .into_iter()
            .for_each(|text| warn(frontend, text));
        let (policy_is_default, warned) = (chosen.is_default, Default::default());
        Ok(Session {
            options,
            setup,
            run,
            servers,
            agent: None,
            snapshot,
            history,
            git,
            policy_is_default,
            warned,
            between: Default::default(),
        })
    }
}

pub(crate) fn real_folder(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Ok(real) if real.is_dir() => Ok(real),
        Ok(_) => Err(Error::Invalid(format!("{} is not a folder", path.display()))),
        Err(error) => Err(Error::Invalid(format!("cannot use the folder {}: {error}", path.display()))),
    }
}
