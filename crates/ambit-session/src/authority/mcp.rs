//! Which MCP servers may be added, starting them inside a sandbox, and trusting their tools.

use std::sync::Arc;

use ambit_config::Config;
use ambit_mcp::{Change, ServerSettings, Servers, Settings, Status};
use ambit_sandbox::{Host, Options, Run};

use super::settings::{self, MANAGED};
use crate::error::{Error, Result};

/// The servers of the config and those in `more`, each set to use the proxy in force.
pub fn settings(config: &Config, more: Vec<(String, ServerSettings)>) -> Result<Settings> {
    super::changes::check_ceilings(config)?;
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
    let is_taken = config.read::<Settings>()?.mcp_servers.contains_key(name);
    Ok(is_taken.then_some("config.toml has one of that name"))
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

/// Lets the model see the new descriptions of a server's tools. Call this only after the user has agreed.
pub fn trust(server: &str, changes: &[Change]) -> Result<()> {
    ambit_mcp::trust(&settings::state()?, server, changes).map_err(Error::Mcp)
}

/// Starts the servers in a run of their own, under the policy of the current directory, to see what they offer.
pub fn try_out(
    mut settings: Settings,
    config: &Config,
    policy: Option<&str>,
    warn: fn(&str),
) -> Result<Vec<(String, Status)>> {
    // A required server reports a failure in its status only, and not as a warning too.
    settings.mcp_servers.values_mut().for_each(|server| server.required = true);
    let host = Host::detect(".".as_ref())?;
    let chosen = super::choose::choose(policy, config, host.workspace())?;
    chosen.warnings().iter().for_each(|warning| warn(warning));
    let run = Arc::new(Run::start(&chosen.policy, &host, Options::default())?);
    let Some(servers) = start(settings, &run)? else { return Ok(Vec::new()) };
    let statuses = servers.statuses();
    // A new tool is announced only once, so dropping these warnings could lose the announcement.
    servers.finish().iter().for_each(|warning| warn(warning));
    Ok(statuses)
}

/// Starts the enabled servers in the sandbox of `run`. Returns `None` if there are none.
pub fn start(settings: Settings, run: &Arc<Run>) -> Result<Option<Arc<Servers>>> {
    let is_wanted = settings.mcp_servers.values().any(ServerSettings::is_enabled);
    let servers = is_wanted.then(|| {
        Servers::start(settings, Arc::clone(run), ambit_tools::facts_of, ambit_tools::widenings).map(Arc::new)
    });
    servers.transpose().map_err(|error| Error::Mcp(format!("cannot start the MCP client: {error}")))
}
