//! What an agent is made of, and what it tells the model at the start of a turn.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ambit_compact::Capacity;
use ambit_config::Config;
use ambit_loop::{Limits, Opening, Prices, Task};
use ambit_policy::{Grant, Policy, Variables};
use ambit_prompt::{Context, Environment, GitStatus, instructions, offer};
use ambit_protocol::{Part, Prefix, Toolbox, WebSearch};
use ambit_secrets::Secrets;
use ambit_telemetry::{Exporter, Subject, Watcher};
use ambit_transport::Model;
use serde_json::Value;

use crate::event_mapper::warn;
use crate::redaction::redact_opening;
use crate::{Error, Folders, Frontend, TurnExtensions, agents_md, recall, skills, statement};

/// The context window that is assumed for an unknown model. If the server reports a smaller one, that is used.
const UNKNOWN_WINDOW: u64 = 128_000;
const TOOL_OUTPUT_TOKENS: usize = 10_000;

/// Everything that an agent works with. Any of it may be changed between turns.
pub struct Setup {
    /// The model and its transport.
    pub model: Model,
    /// What must not be stored or shown. The keys of `model` are added as it is used.
    pub secrets: Secrets,
    /// Every tool except `recall`. If two toolboxes offer the same name, the first wins.
    pub toolboxes: Vec<Arc<dyn Toolbox>>,
    /// What the session adds to each turn.
    pub extensions: TurnExtensions,
    /// Sends traces and decisions, if the settings name a collector.
    pub exporter: Exporter,
    /// The user's settings.
    pub config: Config,
    /// The policy that the toolboxes enforce.
    pub policy: Policy,
    /// The values of its variables.
    pub variables: Variables,
    /// Its base grant.
    pub grant: Arc<Grant>,
    /// Who runs the agent, and how closely its calls are watched. `None` if their use is not recorded.
    pub provenance: Option<ambit_protocol::Provenance>,
    /// What may be read for the model outside the sandbox: the base grant, less secret files and other paths to denied
    /// files.
    pub visible: Arc<Grant>,
    /// The files that commands find masked.
    pub masked: Vec<PathBuf>,
    /// The repository's state, for a thread's first message.
    pub git: Option<GitStatus>,
    /// The provider's web search, if the policy grants it and the provider has it.
    pub web_search: Option<WebSearch>,
    /// The current folder, the workspace and ambit's own folder.
    pub folders: Folders,
    /// The limits on each turn.
    pub limits: Limits,
    /// The longest that a turn may take.
    pub max_time: Option<Duration>,
    /// A JSON Schema that the final answer must fit.
    pub output_schema: Option<Value>,
}

/// How much a model with this context window can hold, under the user's settings.
pub fn capacity(config: &Config, window: Option<u64>) -> Capacity {
    Capacity {
        window: window.unwrap_or(UNKNOWN_WINDOW),
        compact_at: config.model_auto_compact_token_limit,
        tool_output: config.tool_output_token_limit.unwrap_or(TOOL_OUTPUT_TOKENS) as u64,
    }
}

/// The model's prices, if the user has set them.
pub fn prices(config: &Config, model: &str) -> Option<Prices> {
    let &ambit_config::Prices { input, cached_input, cache_write, output } = config.prices.get(model)?;
    Some(Prices {
        input,
        cached_input: cached_input.unwrap_or(input),
        cache_write: cache_write.unwrap_or(input),
        output,
    })
}

impl Setup {
    /// Gathers the current instructions and tools, and checks that a turn with this task can work. Nothing is recorded.
    pub fn opening(&self, task: Task, frontend: &mut dyn Frontend) -> Result<Opening, Error> {
        let (Self { model, config, folders, visible, .. }, secrets) = (self, self.secrets());
        if self.limits.cost.is_some() && prices(config, &model.name).is_none() {
            return Err(Error::NoPrices(model.name.clone()));
        }
        if let Task::Message(content) = &task
            && !model.images
            && content.iter().any(|part| matches!(part, Part::Image { .. }))
        {
            return Err(Error::NoImages(model.name.clone()));
        }
        let mut tools =
            Vec::from_iter([recall::spec()].into_iter().chain(self.web_search.map(WebSearch::spec)));
        tools.extend(self.toolboxes.iter().flat_map(|toolbox| toolbox.specs()));
        let prefix = Prefix {
            provider: model.provider.clone(),
            model: model.name.clone(),
            instructions: config
                .instructions
                .clone()
                .unwrap_or_else(|| instructions(model.tool_family, model.small)),
            tools: offer(tools, model.tool_family, model.images),
            output_schema: self.output_schema.clone(),
        };
        let context = Context {
            developer: config.developer_instructions.clone().filter(|text| !text.trim().is_empty()),
            policy: statement::of(&self.policy, &self.variables, &self.masked, &folders.workspace),
            skills: skills::gather(folders, visible, &prefix.tools, &mut |warning| warn(frontend, warning)),
            agents: agents_md::gather(folders, config, visible, &secrets, &mut |warning| {
                warn(frontend, warning)
            }),
            git: self.git.clone(),
            environment: Environment {
                cwd: folders.cwd.to_string_lossy().into(),
                workspace: folders.workspace.to_string_lossy().into(),
                system: std::env::consts::OS.into(),
                date: chrono::Local::now().date_naive().to_string(),
            },
        };
        let mut opening = Opening { task, prefix, refresh: false, tool_update: None, context };
        redact_opening(&secrets, &mut opening);
        opening.check(&capacity(config, model.context_window))?;
        Ok(opening)
    }

    /// What exports a turn's trace and decisions, if the settings name a place for either.
    pub(crate) fn watcher(
        &self,
        thread: &str,
        frontend: &mut dyn Frontend,
    ) -> Result<Option<Watcher>, Error> {
        let (model, subject) = (&self.model, self.subject(thread));
        let mut warn = |warning| warn(frontend, warning);
        Ok(Watcher::new(&self.config.read()?, subject, &model.provider, &model.name, &mut warn)?)
    }

    pub(crate) fn subject<'a>(&'a self, thread: &'a str) -> Subject<'a> {
        let Self { folders, policy, exporter, .. } = self;
        Subject { thread: Some(thread), workspace: &folders.workspace, policy, exporter }
    }

    /// The secrets, with the keys of the model that is now in use.
    pub fn secrets(&self) -> Secrets {
        self.secrets.add_keys(self.model.secrets.iter().cloned());
        self.secrets.clone()
    }
}
