//! The options of a session.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ambit_agent::{Approver, Limits};
use ambit_config::{Overrides, SandboxMode};
use ambit_protocol::{Answer, Question, Toolbox};
use ambit_sandbox::Tier;
use ambit_telemetry::Exporter;
use serde_json::Value;

use crate::place::Place;

/// The options of a session. Whatever is not set here comes from the user's config.toml.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    pub(crate) folder: PathBuf,
    pub(crate) policy: Option<String>,
    pub(crate) mode: Option<SandboxMode>,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) tier: Option<Tier>,
    /// The sandbox options of the session that this one stems from.
    pub(crate) related: Option<ambit_sandbox::Options>,
    pub(crate) overrides: Overrides,
    pub(crate) toolboxes: Vec<Arc<dyn Toolbox>>,
    pub(crate) can_ask: bool,
    pub(crate) approver: Option<Approver>,
    pub(crate) ephemeral: bool,
    pub(crate) place: Place,
    pub(crate) limits: Limits,
    pub(crate) max_time: Option<Duration>,
    pub(crate) exporter: Option<Exporter>,
    pub(crate) warning: Option<String>,
    pub(crate) read_only: Option<crate::authority::read_only::ReadOnly>,
    /// The MCP servers that an editor has added.
    pub(crate) more_servers: Vec<(String, ambit_mcp::ServerSettings)>,
}

impl Builder {
    /// Works in this folder.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Uses a built-in policy or a policy file, in place of the repository's. Ceilings still apply.
    ///
    /// A relative path starts at this process's working directory, not at the session's.
    pub fn policy(self, name_or_path: impl Into<String>) -> Self {
        Self { policy: Some(name_or_path.into()), ..self }
    }

    /// Applies one of the Codex CLI's modes, which can only narrow. It is ignored if [`Self::policy`] is set.
    pub fn sandbox_mode(self, mode: SandboxMode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Makes these folders writable too, as far as the ceilings allow.
    pub fn writable(self, writable: Vec<PathBuf>) -> Self {
        Self { writable, ..self }
    }

    /// Enforces the policy on this tier. With `None`, the best tier that works is used.
    pub fn tier(self, tier: Option<Tier>) -> Self {
        Self { tier, ..self }
    }

    /// Replaces all overrides of the config files. Managed settings cannot be overridden.
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { overrides, ..self }
    }

    /// Overrides one key of config.toml, such as `model`, with a string.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        if key == "model_provider" {
            (self.overrides.oss, self.overrides.local_provider) = (false, None);
        }
        match key {
            "model" => self.overrides.model = Some(value.into()),
            // JSON's string escapes are a subset of TOML's.
            _ => self.overrides.assignments.push(format!("{key}={}", Value::from(value))),
        }
        self
    }

    /// Adds tools of the caller's own. The policy's rules, approvals, hooks and redaction apply to each call,
    /// but the tool's code runs in this process, **outside the sandbox**.
    pub fn toolbox(mut self, toolbox: impl Toolbox + 'static) -> Self {
        self.toolboxes.push(Arc::new(toolbox));
        self
    }

    /// Has `approver` decide when a call needs more than the policy allows. No answer can exceed a ceiling.
    pub fn approver(self, approver: impl Fn(&Question) -> Answer + Send + Sync + 'static) -> Self {
        Self { can_ask: true, approver: Some(Arc::new(approver)), ..self }
    }

    /// Makes [`Frontend::ask`](ambit_agent::Frontend::ask) the approver, so that a person can take time to answer.
    pub fn ask_frontend(self) -> Self {
        Self { can_ask: true, approver: None, ..self }
    }

    /// Whether to keep no journal and no checkpoint once the session ends.
    pub fn ephemeral(self, ephemeral: bool) -> Self {
        Self { ephemeral, ..self }
    }

    /// Whether to work in a new worktree: a copy of the workspace, from which the kernel lets no call change the
    /// user's files. The work stays there until the user runs `ambit apply`.
    pub fn worktree(self, worktree: bool) -> Self {
        Self { place: if worktree { Place::NewWorktree } else { Place::Checkout }, ..self }
    }

    /// Stops each turn at these limits, or once it has taken `max_time`.
    pub fn limits(self, limits: Limits, max_time: Option<Duration>) -> Self {
        Self { limits, max_time, ..self }
    }

    /// Shares one telemetry exporter between sessions. The caller must then call [`Exporter::finish`].
    pub fn exporter(self, exporter: Exporter) -> Self {
        Self { exporter: Some(exporter), ..self }
    }

    /// Reports this warning together with those about the config.
    pub fn warning(self, warning: Option<String>) -> Self {
        Self { warning, ..self }
    }
}
