//! A model, a sandbox and tools, wired together for any front end.

mod approvals;
mod checkpoint;
mod delegate;
mod flags;
mod history;
mod hooks;
mod plan;

use std::collections::HashSet;
use std::sync::Arc;

use ambit_agent::{Agent, Controls, Error, Folders, Frontend, Opening, Setup, Start, Task, warn};
use ambit_mcp::{ServerSettings, Servers};
use ambit_protocol::{Activity, ActivityItem, Ending, Event, Toolbox};
use ambit_sandbox::{HistorySearch, Options, Run};
use ambit_secrets::Secrets;
use ambit_term::harmless;
use ambit_tools::Approvals;
use ambit_transport::Model;
use anyhow::{Context, anyhow};

pub use self::checkpoint::checkpoints;
use self::delegate::Lineage;
pub use self::flags::{Flags, Lists};
use self::hooks::{Hook, Hooks};
pub use self::plan::Plan;
use crate::failure::{Failure, OrExit, USAGE};
use crate::settings;

/// All that turns are taken with. It outlives any one thread.
pub struct Session {
    pub setup: Setup,
    pub run: Arc<Run>,
    pub servers: Option<Arc<Servers>>,
    /// The thread in use. Without one, the next turn starts one.
    pub agent: Option<Agent>,
    ephemeral: bool,
    hooks: Arc<[Hook]>,
    history: Arc<HistorySearch>,
    /// What openings have warned of. Each finds the same faults in the same files.
    warned: HashSet<String>,
}

impl Session {
    /// Starts the sandbox and the MCP servers, for `model` or else the one that the settings name.
    pub async fn start(
        plan: Plan,
        model: Option<Model>,
        frontend: &mut dyn Frontend,
    ) -> Result<Self, Failure> {
        settings::remove_leftovers(plan.host.state()).into_iter().for_each(|warning| warn(frontend, warning));
        if plan.ephemeral {
            crate::cleaner::start(plan.host.state());
        }
        let hooks: Arc<[Hook]> = Hook::all(&plan.config, &plan.host, frontend).or_exit(USAGE)?.into();
        let model = match model {
            Some(model) => model,
            None => settings::connect(&plan.config, &plan.policy, &plan.host).await?,
        };
        model.warnings.iter().for_each(|warning| warn(frontend, warning.clone()));
        let (run, secrets) = (Arc::new(confine(&plan)?), Secrets::default());
        secrets.add_keys(model.secrets.iter().cloned());
        run.gather_hidden_values(&secrets);
        if let Some(file) = &plan.config.model_instructions_file {
            plan::check_links(file, &run).or_exit(USAGE)?;
        }
        if plan.can_ask {
            // A person should not have to wait for a call's output to bring these.
            run.reports_so_far().iter().for_each(|report| warn(frontend, format!("sandbox: {report}")));
        }
        let can_ask = plan.can_ask && plan.config.approval_policy != ambit_config::Approvals::Never;
        let drafter = can_ask.then(|| approvals::drafter(&run, plan.policy_is_named));
        let approvals = Approvals::new(Arc::clone(&run), plan.cwd.clone(), drafter);
        let Plan { cwd, host, config, policy, limits, max_time, ephemeral, .. } = plan;

        let mut toolboxes: Vec<Arc<dyn Toolbox>> = vec![approvals.built_in()];
        let mut wanted: ambit_mcp::Settings = config.read().or_exit(USAGE)?;
        wanted.mcp_servers.extend(plan.more_servers);
        let servers = start_servers(wanted, &run)?;
        if let Some(servers) = &servers {
            let ready = servers.ready().await;
            servers.take_warnings().into_iter().for_each(|warning| warn(frontend, warning));
            ready.map_err(|why| anyhow!("{}", harmless(&why)))?;
            toolboxes.push(approvals.around(servers.clone()));
        }
        let mut setup = Setup {
            model,
            secrets,
            toolboxes,
            escort: Default::default(),
            config,
            policy,
            grant: Arc::clone(run.grant()),
            visible: run.visible(),
            masked: run.masked_files(),
            folders: Folders { cwd, workspace: host.workspace().into(), state: host.state().into() },
            limits,
            max_time,
            output_schema: None,
        };
        let mcp = servers.clone().map(|servers| servers as _);
        Lineage { run: Arc::clone(&run), servers: mcp, hooks: Arc::clone(&hooks), ephemeral, depth: 0 }
            .equip(&mut setup, &approvals);
        let history = Arc::new(HistorySearch::new(&run, !ephemeral));
        Ok(Self { setup, run, servers, agent: None, hooks, history, ephemeral, warned: HashSet::new() })
    }

    /// Gathers what the model is told at the start of a turn. Nothing is recorded.
    pub fn opening(&mut self, task: Task, frontend: &mut dyn Frontend) -> Result<Opening, Failure> {
        (self.setup.visible, self.setup.masked) = (self.run.visible(), self.run.masked_files());
        self.setup.opening(task, &mut NewWarnings { frontend, warned: &mut self.warned }).or_exit(USAGE)
    }

    /// Goes over to another thread. After an error, the one before is still in use.
    pub fn open(&mut self, start: Start, frontend: &mut dyn Frontend) -> Result<(), Failure> {
        let agent = Agent::open(&self.setup, start, self.ephemeral, frontend);
        let is_mistake = matches!(agent, Err(Error::Journal(ambit_journal::Error::NoSuchTurn { .. })));
        self.agent = Some(agent.or_exit(if is_mistake { USAGE } else { 1 })?);
        let left = settings::prune_threads(&self.setup.config, &self.setup.folders.state);
        left.into_iter().for_each(|warning| warn(frontend, warning));
        Ok(())
    }

    /// Takes one turn.
    pub async fn turn(
        &mut self,
        opening: Opening,
        frontend: &mut dyn Frontend,
        controls: &mut Controls,
    ) -> Result<Ending, Failure> {
        if self.agent.is_none() {
            self.open(Start::New, frontend)?;
        }
        let gate = self.checkpoint(&opening);
        let (escort, cwd) = (&mut self.setup.escort, self.setup.folders.cwd.clone());
        escort.reviewer = None;
        escort.wrappers = gate.iter().map(|gate| Arc::clone(gate) as _).collect();
        let (all, run, standing) = (Arc::clone(&self.hooks), Arc::clone(&self.run), escort.standing.clone());
        Hooks { all, run, cwd, gate: gate.clone(), standing }.join(escort, true);
        history::join(&self.history, escort);
        let agent = self.agent.as_mut().ok_or(Error::Stale)?;
        let ending = agent.turn(&mut self.setup, opening, frontend, controls).await;
        self.history.stop();
        // An answer may have written a rule.
        self.setup.policy = self.run.rules().policy().clone();
        if let Some(gate) = gate {
            gate.close(frontend).await;
        }
        Ok(ending?)
    }

    /// Passes on what MCP servers have done since the last turn that the user should know of.
    pub fn warn_of_servers(&self, frontend: &mut dyn Frontend) {
        self.servers.iter().flat_map(|servers| servers.take_warnings()).for_each(|text| warn(frontend, text));
    }

    /// Ends every process. Returns what the servers and the sandbox have still to tell the user.
    pub fn finish(&self) -> Vec<String> {
        let mut notes = self.servers.as_ref().map(|servers| servers.finish()).unwrap_or_default();
        notes.extend(self.run.finish().iter().map(|report| format!("sandbox: {report}")));
        notes
    }
}

/// A front end that is spared the warnings which it has had.
struct NewWarnings<'a> {
    frontend: &'a mut dyn Frontend,
    warned: &'a mut HashSet<String>,
}

impl Frontend for NewWarnings<'_> {
    fn event(&mut self, event: &Event) {
        match event {
            Event::ItemCompleted { item: ActivityItem { activity: Activity::Error { message }, .. } }
                if !self.warned.insert(message.clone()) => {}
            _ => self.frontend.event(event),
        }
    }
}

/// Starts the servers that these settings name, if there are any, in this run.
pub fn start_servers(settings: ambit_mcp::Settings, run: &Arc<Run>) -> Result<Option<Arc<Servers>>, Failure> {
    let is_wanted = settings.mcp_servers.values().any(ServerSettings::is_enabled);
    let servers = is_wanted.then(|| Servers::start(settings, Arc::clone(run), ambit_tools::facts_of));
    Ok(servers.transpose().context("cannot start the MCP client")?.map(Arc::new))
}

fn confine(plan: &Plan) -> Result<Run, Failure> {
    let mut options = Options::default();
    options.tier = plan.tier;
    let run = Run::start(&plan.policy, &plan.host, options);
    let is_the_machines_fault = matches!(run, Err(ambit_sandbox::Error::Sandbox(_)));
    run.or_exit(if is_the_machines_fault { 1 } else { USAGE })
}
