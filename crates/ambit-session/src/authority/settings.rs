//! Loading the config, with the managed file and only the trusted version of the repository's file.

use std::path::{Path, PathBuf};

use ambit_config::{Config, Overrides, Places, TrustRecord};
use ambit_transport::ProxyChoice;

use crate::error::{Error, Result};

/// The administrator's settings. No flag or environment variable changes this path.
pub const MANAGED: &str = "/etc/ambit/managed.toml";

/// The folder of ambit's own files: `$AMBIT_HOME`, or `~/.ambit` by default.
pub fn state() -> Result<PathBuf> {
    let named = std::env::var_os("AMBIT_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let state = named.or_else(|| Some(std::env::home_dir()?.join(".ambit")));
    let state = state.ok_or_else(|| Error::Invalid("there is no home folder; set AMBIT_HOME".into()))?;
    std::path::absolute(state).map_err(Error::invalid)
}

/// Every layer of the config. Without a workspace, there is no project layer.
pub fn load(workspace: Option<&Path>, overrides: &Overrides) -> Result<Config> {
    let state = state()?;
    let cwd = std::env::current_dir()
        .map_err(|error| Error::Invalid(format!("cannot find the current folder: {error}")))?;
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
    // Report a bad proxy address now, and not at the first request.
    proxy(&config)?;
    Ok(config)
}

/// The proxy for ambit's own requests. When the managed settings pin the providers, the proxy variables are
/// ignored too, because a proxy that the user chose could answer in place of a pinned endpoint.
pub fn proxy(config: &Config) -> Result<ProxyChoice> {
    match &config.proxy {
        Some(url) => ProxyChoice::pinned(url, &config.no_proxy)
            .map_err(|why| Error::Invalid(format!("{MANAGED}: {why}"))),
        None if config.other_providers == Some(false) => Ok(ProxyChoice::Direct),
        None => Ok(ProxyChoice::FromEnvironment),
    }
}
