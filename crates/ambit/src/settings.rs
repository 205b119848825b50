//! The config and the model, as every subcommand gets them.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ambit_config::{Config, Overrides, Places, TrustRecord};
use ambit_policy::Policy;
use ambit_sandbox::Host;
use ambit_transport::{Model, SetupError};
use anyhow::{Context, anyhow};

use crate::console;
use crate::failure::{Failure, OrExit, USAGE};

/// No flag or variable moves it.
pub const MANAGED: &str = "/etc/ambit/managed.toml";

/// `$AMBIT_HOME`, else `~/.ambit`.
pub fn state() -> anyhow::Result<PathBuf> {
    let named = std::env::var_os("AMBIT_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let state = named.or_else(|| Some(std::env::home_dir()?.join(".ambit")));
    Ok(std::path::absolute(state.context("there is no home folder; set AMBIT_HOME")?)?)
}

/// Every layer of the config. Without a workspace, there is no project layer.
pub fn load(workspace: Option<&Path>, overrides: &Overrides) -> anyhow::Result<Config> {
    let state = state()?;
    let cwd = std::env::current_dir().context("cannot find the current folder")?;
    let home = std::env::home_dir().unwrap_or_else(|| "/".into());
    let trusted = workspace.map(|workspace| TrustRecord::new(&state, workspace).read()).transpose()?;
    let trusted = trusted.and_then(|trusted| trusted.config);
    let places = Places {
        managed: MANAGED.as_ref(),
        state: &state,
        home: &home,
        cwd: &cwd,
        workspace,
        trusted: trusted.as_ref().map(|config| &config.content[..]),
    };
    let config = ambit_config::load(places, overrides)?;
    // A proxy of the user's choosing could answer in place of a pinned endpoint.
    if config.proxy.is_some() || config.other_providers == Some(false) {
        ambit_transport::pin_proxy(config.proxy.as_deref(), &config.no_proxy)
            .map_err(|why| anyhow!("{MANAGED}: {why}"))?;
    }
    Ok(config)
}

/// Deletes the threads that the managed settings keep no longer. Returns a warning if one is left.
pub fn prune_threads(config: &Config, state: &Path) -> Option<String> {
    let age = Duration::from_secs(config.keep_threads_days?.saturating_mul(24 * 60 * 60));
    let fault = ambit_journal::Store::new(state).prune(SystemTime::now().checked_sub(age)?).err()?;
    Some(format!("a thread is past `keep_threads_days`: {fault}"))
}

/// Deletes what killed `--ephemeral` runs have left. Returns a warning if something stays.
pub fn remove_leftovers(state: &Path) -> Option<String> {
    let fault = ambit_journal::Scratch::remove_leftovers(state).err()?;
    Some(format!("an ephemeral thread is still on the disk: {fault}"))
}

/// The model that the config names, or else one that is found, for work under `policy`.
pub async fn connect(config: &Config, policy: &Policy, host: &Host) -> Result<Model, Failure> {
    let settings = crate::unconfined::model_settings(config, policy, host).or_exit(USAGE)?;
    ambit_transport::connect(&settings).await.or_else(with_exit_code)
}

/// A fault in the settings exits with 2, and one of a server with 1.
pub fn with_exit_code<T>(error: SetupError) -> Result<T, Failure> {
    let code = if error.is_usage() { USAGE } else { 1 };
    Err(error).or_exit(code)
}

/// The config for a command that only shows or edits settings, with its warnings printed.
pub fn load_and_warn(overrides: &Overrides) -> Result<Config, Failure> {
    let config = load(Some(&crate::policy::workspace()?), overrides).or_exit(USAGE)?;
    config.warnings.iter().for_each(|warning| console::warn(warning));
    Ok(config)
}
