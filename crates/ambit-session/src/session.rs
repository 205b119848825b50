//! A running session, and the turns that it takes.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use ambit_agent::{Agent, Controls, Frontend, Opening, Setup, Start, Task, Thread, warn};
use ambit_checkpoint::{Checkpoints, Scope};
use ambit_config::Config;
use ambit_mcp::{Servers, Status};
use ambit_policy::{Grant, Policy};
use ambit_protocol::{Activity, ActivityItem, Ending, Event, Part};
use ambit_sandbox::{HistorySearch, Host, Run, Tier};
use ambit_transport::Model;

use crate::authority::{settings, unconfined, web};
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::git_status::StatusReader;
use crate::stack::{self, CurrentSnapshot};
use crate::threads;

/// A model, a sandbox and tools. A session works in one thread (conversation) at a time, and can move to another.
///
/// Its futures are not `Send`. Run them with `block_on` or on a `LocalSet`, in a runtime with I/O and time.
pub struct Session {
    pub(crate) options: Builder,
    pub(crate) setup: Setup,
    pub(crate) run: Arc<Run>,
    pub(crate) servers: Option<Arc<Servers>>,
    /// The open thread. If there is none, the next turn starts one.
    pub(crate) agent: Option<Agent>,
    pub(crate) snapshot: CurrentSnapshot,
    pub(crate) history: Arc<HistorySearch>,
    pub(crate) git: StatusReader,
    pub(crate) policy_is_default: bool,
    /// Warnings about instruction files that were already shown. Every turn would find them again.
    pub(crate) warned: HashSet<String>,
    pub(crate) between: BetweenTurns,
}

/// What a session remembers between turns, and keeps when its sandbox is restarted.
#[derive(Default)]
pub(crate) struct BetweenTurns {
    /// What the model has yet to be shown, with the next message.
    pub attachments: Vec<String>,
    /// When the latest turn began.
    pub turn_began: Option<SystemTime>,
}

/// How a turn ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct TurnOutcome {
    /// The model's last message, if the turn completed with one.
    pub answer: Option<String>,
    /// Whether it completed, failed, reached a limit or was interrupted.
    pub ending: Ending,
}

impl Session {
    /// Sends `prompt`, and runs the model's calls until it answers. To attach images, or to interrupt or steer the
    /// turn, use [`Self::prepare_turn`] and [`Self::run_turn`].
    pub async fn turn(&mut self, prompt: &str, frontend: &mut dyn Frontend) -> Result<TurnOutcome> {
        let opening = self.prepare_turn(Task::Message(vec![Part::Text(prompt.into())]), frontend)?;
        self.run_turn(opening, frontend, &mut tokio::sync::mpsc::unbounded_channel().1).await
    }

    /// Gathers the instructions and tools for a turn, and checks that they fit the model. Nothing is recorded.
    pub fn prepare_turn(&mut self, mut task: Task, frontend: &mut dyn Frontend) -> Result<Opening> {
        (self.setup.visible, self.setup.masked) = (self.run.visible(), self.run.masked_files());
        // A message could quote a past value of a secret file. Few do, and the others need not wait for the search.
        if let Task::Message(content) = &task
            && ambit_protocol::text_of(content).split_whitespace().any(ambit_secrets::may_be_password)
        {
            self.history.wait(&Default::default());
        }
        let is_first = self.thread().is_none_or(|thread| thread.window().entries().is_empty());
        self.setup.git = is_first.then(|| self.git.read(&self.setup.visible)).flatten();
        if let Task::Message(content) = &mut task
            && let Some(Part::Text(text)) = content.last_mut()
        {
            // They are taken even if the message is refused, since it may be their size that keeps it from fitting.
            text.extend(std::mem::take(&mut self.between.attachments));
        }
        let mut opening = self.setup.opening(task, &mut |event: &Event| match event {
            Event::ItemCompleted { item: ActivityItem { activity: Activity::Error { message }, .. } }
                if !self.warned.insert(message.clone()) => {}
            _ => frontend.event(event),
        })?;
        if self.worktree().is_some() {
            stack::brief(&mut opening, crate::place::BRIEFING);
        }
        self.brief_on_planning(&mut opening);
        Ok(opening)
    }

    /// Takes a turn. Stop it with [`Control::Interrupt`](ambit_agent::Control::Interrupt): if the future is
    /// dropped instead, the thread must be opened again.
    pub async fn run_turn(
        &mut self,
        opening: Opening,
        frontend: &mut dyn Frontend,
        controls: &mut Controls,
    ) -> Result<TurnOutcome> {
        if self.agent.is_none() {
            self.open(Start::New, frontend)?;
        }
        self.record_use()?;
        self.between.turn_began = Some(SystemTime::now());
        self.snapshot.begin(&opening, &self.run, self.checkpoints().ok());
        if let Some(agent) = self.agent.as_ref().filter(|_| self.config().checkpoints == Some(false)) {
            stack::mark_missed(&opening, agent.id(), self.host());
        }

        let wants_answer = matches!(opening.task, Task::Message(_));
        let agent = self.agent.as_mut().ok_or(ambit_agent::Error::Stale)?;
        let ending = tokio::select! {
            biased;
            ending = agent.turn(&mut self.setup, opening, frontend, controls) => ending,
            never = stack::search_history(&self.history) => match never {},
        };
        self.history.stop();
        // An approval may have added a rule to the policy.
        self.setup.policy = self.run.rules().policy().clone();
        let is_answered = wants_answer && matches!(ending, Ok(Ending::Completed));
        let answer = is_answered.then(|| agent.thread().answer().to_owned());
        // The scope is made anew, because a file may have come to hold a secret during the turn.
        if let Some((checkpoint, Ok(all))) =
            self.snapshot.take_used(&self.run).map(|used| (used, self.checkpoints()))
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || all.end(checkpoint)).await
        {
            warn(frontend, format!("the checkpoint after the turn failed: {error}"));
        }
        Ok(TurnOutcome { answer, ending: ending? })
    }

    /// Opens a new, resumed or forked thread. After an error, the previous thread is still open.
    pub fn open(&mut self, start: Start, frontend: &mut dyn Frontend) -> Result<()> {
        self.options.place.check(&start, self.host())?;
        let is_own = !self.options.ephemeral && !matches!(start, Start::Delegated(_));
        let agent = Agent::open(&self.setup, start, self.options.ephemeral, frontend)?;
        if let Some(worktree) = self.options.place.worktree().filter(|_| is_own) {
            worktree.add_thread(agent.id())?;
        }
        if let Some(cause) = agent.closed_by() {
            self.run.close_network(cause);
            self.setup.web_search = None;
        }
        self.agent = Some(agent);
        threads::prune(self.config(), self.host().state()).into_iter().for_each(|text| warn(frontend, text));
        Ok(())
    }

    /// Records what commands have used outside any call.
    fn record_use(&mut self) -> Result<()> {
        let Some(agent) = &mut self.agent else { return Ok(()) };
        let used = ambit_tools::observed(&self.run, agent.id(), &[]).into_fact();
        Ok(used.map_or(Ok(()), |fact| agent.note_use(&self.setup, vec![fact]))?)
    }

    /// `options`, for a session that goes on from this one or reports to it. Private data in either closes both networks.
    pub(crate) fn related(&self, options: Builder) -> Builder {
        Builder { related: Some(self.run.options()), ..options }
    }

    /// Closes the thread, so that the next turn starts a new one.
    pub fn close_thread(&mut self) {
        self.agent = None;
        self.between = Default::default();
    }

    /// Switches to another model, and with `provider` to another provider. After an error, nothing has changed.
    pub async fn set_model(&mut self, provider: Option<&str>, name: &str) -> Result<()> {
        let keys = provider.map(|id| ("model_provider", id)).into_iter().chain([("model", name)]);
        self.reconnect(keys).await
    }

    /// Sets the reasoning effort of later turns, such as `low` or `high`. After an error, nothing has changed.
    pub async fn set_reasoning_effort(&mut self, effort: &str) -> Result<()> {
        let (provider, name) = (self.model().provider.clone(), self.model().name.clone());
        if !self.model().reasons {
            return Err(Error::Invalid(format!("{name} takes no reasoning effort")));
        }
        let keys = [("model_provider", &*provider), ("model", &name), ("model_reasoning_effort", effort)];
        self.reconnect(keys.into_iter()).await
    }

    async fn reconnect(&mut self, keys: impl Iterator<Item = (&str, &str)>) -> Result<()> {
        let options = keys.fold(self.options.clone(), |options, (key, value)| options.set(key, value));
        let config = settings::load(Some(self.host().checkout()), &options.overrides)?;
        let model = unconfined::connect(&config, self.policy(), self.host()).await?;
        self.setup.secrets.add_keys(model.secrets.iter().cloned());
        self.setup.web_search = web::web_search(self.config(), &self.run, &model);
        (self.setup.model, self.options) = (model, options);
        Ok(())
    }

    /// Sets the JSON Schema that the answers of later turns must fit.
    pub fn set_output_schema(&mut self, schema: Option<serde_json::Value>) {
        self.setup.output_schema = schema;
    }

    /// Reports the warnings about MCP servers that have come up since this was last called.
    pub fn warn_of_servers(&self, frontend: &mut dyn Frontend) {
        self.servers.iter().flat_map(|servers| servers.take_warnings()).for_each(|text| warn(frontend, text));
    }

    /// The state of each MCP server, by name.
    pub async fn mcp_servers(&self) -> Result<Vec<(String, Status)>> {
        let Some(servers) = self.servers.clone() else { return Ok(Vec::new()) };
        let statuses = tokio::task::spawn_blocking(move || servers.statuses()).await;
        statuses.map_err(|error| Error::Mcp(error.to_string()))
    }

    /// Ends every process of the sandbox, and sends the remaining telemetry. Returns the last warnings, such as
    /// for a quarantined file.
    #[must_use = "the warnings are meant for the user"]
    pub fn close(&mut self) -> Vec<String> {
        let mut warnings = self.servers.as_ref().map(|servers| servers.finish()).unwrap_or_default();
        warnings.extend(self.run.finish().iter().map(|report| format!("sandbox: {report}")));
        warnings
            .extend(self.record_use().err().map(|error| format!("the record of use is incomplete: {error}")));
        if self.options.exporter.is_none() {
            warnings.extend(self.setup.exporter.finish());
        }
        warnings
    }

    /// The open thread.
    pub fn thread(&self) -> Option<&Thread> {
        self.agent.as_ref().map(Agent::thread)
    }

    /// The id of the open thread.
    pub fn thread_id(&self) -> Option<&str> {
        self.agent.as_ref().map(Agent::id)
    }

    /// The id by which the open thread can be resumed later. An ephemeral thread has none.
    pub fn resumable_id(&self) -> Option<&str> {
        self.thread_id().filter(|_| !self.options.ephemeral)
    }

    /// The journal file of the open thread.
    pub fn journal(&self) -> Option<&Path> {
        self.agent.as_ref().map(Agent::journal)
    }

    /// The model in use.
    pub fn model(&self) -> &Model {
        &self.setup.model
    }

    /// The settings that the session started with.
    pub fn config(&self) -> &Config {
        &self.setup.config
    }

    /// The policy in force, under its ceilings.
    pub fn policy(&self) -> &Policy {
        &self.setup.policy
    }

    /// Whether no option or setting chose the policy, so that it is the repository's or else `workspace`.
    pub fn policy_is_default(&self) -> bool {
        self.policy_is_default
    }

    /// What every call may do.
    pub fn grant(&self) -> &Grant {
        self.run.grant()
    }

    /// How the sandbox enforces the policy.
    pub fn tier(&self) -> Tier {
        self.run.tier()
    }

    /// The workspace and the other folders in use.
    pub fn host(&self) -> &Host {
        self.run.host()
    }

    /// The open thread's checkpoints. The error says why there are none.
    pub(crate) fn checkpoints(&self) -> Result<Checkpoints> {
        let why = match &self.agent {
            _ if self.options.ephemeral => "--ephemeral keeps no checkpoints",
            _ if self.config().checkpoints == Some(false) => {
                "checkpoints are switched off by `checkpoints = false` in config.toml"
            }
            None => "no turn has been taken yet",
            Some(agent) => {
                let (grants, keys) = (vec![self.run.real_grant()], self.setup.secrets().keys());
                let scope = Scope { grants, keys, ..stack::scope(self.run.policy(), self.host()) };
                return Ok(Checkpoints::new(self.host().state(), agent.id(), scope));
            }
        };
        Err(Error::Invalid(why.into()))
    }
}
