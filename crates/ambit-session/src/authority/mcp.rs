//! Which MCP servers may be added, and starting them inside a sandbox.

use std::sync::Arc;

use ambit_config::Config;
use ambit_mcp::{ServerSettings, Servers, Settings};
use ambit_sandbox::Run;

use super::settings::{self, MANAGED};
use crate::error::{Error, Result};

/// The servers of the config and those in `more`, each set to use the proxy in force.
pub fn settings(config: &Config, more: Vec<(String, ServerSettings)>) -> Result<Settings> {
    let (mut all, proxy) = (config.read::<Settings>()?, settings::proxy(config)?);
    all.mcp_servers.extend(more);
    all.mcp_servers.values_mut().for_each(|server| server.proxy = proxy.clone());
    Ok(all)
}

/// Why a front end may not add a server of this name to a session, if it may not.
pub(crate) fn refusal(config: &Config, name: &str) -> Result<Option<&'static str>> {
    if config.other_mcp_servers == Some(false) {
        return Ok(Some("the managed settings allow no others"));
    }
    Ok(config
        .read::<Settings>()?
        .mcp_servers
        .contains_key(name)
        .then_some("config.toml has one of that name"))
}

/// Fails if the managed settings forbid adding a server to the user's config.
pub fn check_may_add() -> Result<()> {
    if settings::load(None, &Default::default()).is_ok_and(|config| config.other_mcp_servers == Some(false)) {
        return Err(Error::Invalid(format!(
            "this machine's managed settings allow no other MCP servers; ask whoever keeps {MANAGED} to add it"
        )));
    }
    Ok(())
}

/// Starts the enabled servers in the sandbox of `run`. Returns `None` if there are none.
pub fn start(settings: Settings, run: &Arc<Run>) -> Result<Option<Arc<Servers>>> {
    let is_wanted = settings.mcp_servers.values().any(ServerSettings::is_enabled);
    let servers =
        is_wanted.then(|| Servers::start(settings, Arc::clone(run), ambit_tools::facts_of).map(Arc::new));
    servers.transpose().map_err(|error| Error::Mcp(format!("cannot start the MCP client: {error}")))
}
