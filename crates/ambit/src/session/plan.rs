//! All that the user may have got wrong, checked before anything starts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ambit_agent::{Frontend, Limits, warn};
use ambit_config::Config;
use ambit_policy::{Access, Policy};
use ambit_sandbox::{Host, Run, Tier, real};
use anyhow::{Context, Result, ensure};

use super::Flags;
use crate::settings;

/// What a [`super::Session`] is started from.
pub struct Plan {
    pub cwd: PathBuf,
    pub host: Host,
    pub config: Config,
    pub policy: Policy,
    /// A flag or a setting chose the policy, so the repository's file is not read.
    pub policy_is_named: bool,
    /// Whether the front end has a person to answer questions. It sets this itself.
    pub can_ask: bool,
    /// MCP servers besides those of the config.
    pub more_servers: Vec<(String, ambit_mcp::ServerSettings)>,
    pub tier: Option<Tier>,
    pub ephemeral: bool,
    pub limits: Limits,
    pub max_time: Option<Duration>,
}

impl Plan {
    /// Reads the settings and the policy for work in `cwd`, or else where the flags say. Every error is one
    /// of usage.
    pub fn check(flags: &Flags, cwd: Option<&Path>, frontend: &mut dyn Frontend) -> Result<Self> {
        let ignored = flags.check_codex_flags()?;
        let cwd = folder(cwd.or(flags.cd.as_deref()).unwrap_or(".".as_ref()))?;
        ambit_sandbox::warm_up(flags.tier);
        let host = Host::detect(&cwd)?;
        host.check_workspace()?;
        let config = settings::load(Some(host.workspace()), &flags.overrides)?;
        config.warnings.iter().cloned().chain(ignored).for_each(|warning| warn(frontend, warning));
        let added = flags.lists.add_dir.iter().map(|path| folder(path)).collect::<Result<Vec<_>>>()?;
        let chosen = crate::policy::choose_by(&flags.selection(&config), &added, &config, host.workspace())?;
        chosen.warnings().into_iter().for_each(|warning| warn(frontend, warning));
        let guards = &flags.guards;
        let repeats = (guards.max_repeats > 0).then_some(guards.max_repeats);
        Ok(Self {
            policy_is_named: chosen.is_named,
            can_ask: false,
            more_servers: Vec::new(),
            cwd,
            host,
            config,
            policy: chosen.policy,
            tier: flags.tier,
            ephemeral: flags.ephemeral,
            limits: Limits {
                steps: guards.max_steps,
                tokens: guards.max_tokens,
                cost: guards.max_cost,
                repeats,
            },
            max_time: guards.max_time,
        })
    }
}

fn folder(path: &Path) -> Result<PathBuf> {
    let real = path.canonicalize().with_context(|| format!("cannot use the folder {}", path.display()))?;
    ensure!(real.is_dir(), "{} is not a folder", path.display());
    Ok(real)
}

/// The instructions are read outside the sandbox, so a link that a command or a commit could have made must not
/// open more than the model could read itself.
pub(super) fn check_links(file: &Path, run: &Run) -> Result<()> {
    let host = run.host();
    let is_in_workspace =
        |link: &Path| link.parent().is_some_and(|up| real(up).starts_with(host.workspace()));
    let Some(link) = file.ancestors().find(|up| up.is_symlink() && is_in_workspace(up)) else {
        return Ok(());
    };
    let target = real(file);
    let is_inside = target.starts_with(host.workspace());
    ensure!(
        is_inside && run.visible().check(Access::Read(&target)).is_allowed(),
        "`model_instructions_file` leads through the link {} to {}, which is not a file of the workspace that the \
         policy lets the model read; name the real path if you mean it",
        link.display(),
        target.display()
    );
    Ok(())
}
