//! Whether the provider may search the web, and the Codex CLI's switches for that and for the network. Its SDK passes
//! them as `-c` flags. They cannot widen the policy, so one that the policy does not bear out is refused.

use ambit_config::{Config, Origin, Overrides};
use ambit_policy::model::Key;
use ambit_policy::{Access, Decision, Policy};
use ambit_protocol::WebSearch;
use ambit_sandbox::Run;
use ambit_transport::Model;

use crate::error::{Error, Result};

const NETWORK_ACCESS: &str = "sandbox_workspace_write.network_access";

/// Fails if a flag switches the network on or off, and the policy says the opposite.
pub(crate) fn check_network_access(overrides: &Overrides, policy: &Policy) -> Result<()> {
    let mut assignments = overrides.assignments.iter().rev().filter_map(|text| text.split_once('='));
    let Some((_, wanted)) = assignments.find(|(key, _)| key.trim() == NETWORK_ACCESS) else { return Ok(()) };
    let keys = [Key::Connect, Key::Forward, Key::Http, Key::Login];
    let has_network = keys.into_iter().any(|key| policy.entries(key).next().is_some());
    let why = match (wanted.trim(), has_network) {
        ("true", false) => "grants no host; list those that the task needs under `net.allow`",
        ("false", true) => "grants hosts; choose one that does not, such as `workspace`",
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!(
        "`{NETWORK_ACCESS}={wanted}` is refused: the policy `{}` {why}",
        policy.name()
    )))
}

/// The provider's web search, as far as the policy grants it and `web_search` leaves it on.
pub(crate) fn web_search(config: &Config, run: &Run, model: &Model) -> Option<WebSearch> {
    // The search cannot be taken away in the middle of a turn, when private data may be read.
    let may_close = run.grant().marks_private().is_some() || run.closed_by().is_some();
    let verdict = run.rules().decide(WebSearch::TOOL, &[]).ok().filter(|_| !may_close)?;
    let wanted = config.web_search.as_deref();
    // The provider searches without telling ambit first, so an `ask` rule switches the search off.
    model.web_search.iter().copied().find(|mode| {
        verdict.decision == Decision::Allow
            && verdict.grant.check(Access::Search(mode.name())).is_allowed()
            && wanted.is_none_or(|wanted| wanted == "live" || wanted == mode.name())
    })
}

/// A warning if `web_search` asks for what the model will not get. If a flag asks, that is an error.
pub(crate) fn check_web_search(config: &Config, offered: Option<WebSearch>) -> Result<Option<String>> {
    let is_missing = |wanted: &&str| *wanted != "disabled" && offered.map(WebSearch::name) != Some(*wanted);
    let Some(wanted) = config.web_search.as_deref().filter(is_missing) else { return Ok(None) };
    let why = format!(
        "`web_search = \"{wanted}\"` needs `net.search = [\"{wanted}\"]` in the policy, and a provider that has such a search"
    );
    match config.origin(&["web_search"]) {
        Some(Origin::Flag(_)) => Err(Error::Invalid(why)),
        _ => Ok(Some(why)),
    }
}
