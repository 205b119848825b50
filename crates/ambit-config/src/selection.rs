//! What the layers say about which policy to use.
//!
//! `policy` names one. Codex's `sandbox_mode` names none: it can only narrow the policy that is otherwise in force.

use crate::Origin;
use crate::layer::Values;

/// The policy that applies when no layer names one.
pub const DEFAULT_POLICY: &str = "workspace";

/// Who wrote a layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The user's own file, which sets defaults for every repository.
    User,
    Project,
    /// A profile or a flag, which the user chose for this run.
    Run,
}

/// A value of `sandbox_mode` or `--sandbox`. `danger-full-access` counts as `WorkspaceWrite`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SandboxMode {
    /// Only temporary files may be written.
    ReadOnly,
    /// The policy decides what may be written.
    WorkspaceWrite,
}

/// A policy that takes the place of the repository's file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Named {
    /// A built-in name or a path.
    pub name: String,
    pub scope: Scope,
    pub origin: Origin,
}

/// The settings that choose a policy, gathered from the lowest layer up.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    users_policy: Option<String>,
    users_mode: Option<SandboxMode>,
    named: Option<Named>,
    project_is_read_only: bool,
    runs_mode: Option<SandboxMode>,
}

impl Selection {
    /// Applies the next layer. If a layer sets both keys, `policy` wins.
    pub(crate) fn add(&mut self, settings: &Values, scope: Scope) {
        let get = |key: &str| settings.get(&[key.to_owned()][..]);
        if let Some(policy) = get("policy") {
            self.name(policy.value.as_str().unwrap_or_default(), scope, policy.origin.clone());
        } else if let Some(mode) = get("sandbox_mode") {
            let mode =
                if mode.value == "read-only" { SandboxMode::ReadOnly } else { SandboxMode::WorkspaceWrite };
            self.set_mode(mode, scope);
        }
    }

    /// Names a policy, overriding the layers below.
    pub fn name(&mut self, name: &str, scope: Scope, origin: Origin) {
        if scope == Scope::User {
            self.users_policy = Some(name.into());
        } else {
            self.named = Some(Named { name: name.into(), scope, origin });
            (self.project_is_read_only, self.runs_mode) = (false, None);
        }
    }

    /// Sets a mode. A run's mode overrides the user's default, but the user and the project cannot lift each
    /// other's `read-only`.
    pub fn set_mode(&mut self, mode: SandboxMode, scope: Scope) {
        match scope {
            Scope::User => self.users_mode = Some(mode),
            Scope::Project => self.project_is_read_only = mode == SandboxMode::ReadOnly,
            Scope::Run => self.runs_mode = Some(mode),
        }
    }

    /// The policy that replaces the repository's file. The user's default policy never does.
    pub fn named(&self) -> Option<&Named> {
        self.named.as_ref()
    }

    /// The policy for a repository that has none.
    pub fn default_policy(&self) -> &str {
        let is_read_only = self.users_mode == Some(SandboxMode::ReadOnly) && !self.asks_to_write();
        self.users_policy.as_deref().unwrap_or(if is_read_only { "read-only" } else { DEFAULT_POLICY })
    }

    pub fn is_read_only(&self) -> bool {
        self.project_is_read_only || self.runs_mode == Some(SandboxMode::ReadOnly)
    }

    /// Whether the user asked for `workspace-write` for this run.
    pub fn asks_to_write(&self) -> bool {
        self.runs_mode == Some(SandboxMode::WorkspaceWrite)
    }

    /// Whether this run overrides the `read-only` mode in the user's own file.
    pub fn lifts_users_mode(&self) -> bool {
        self.users_policy.is_none() && self.users_mode == Some(SandboxMode::ReadOnly) && self.asks_to_write()
    }
}
