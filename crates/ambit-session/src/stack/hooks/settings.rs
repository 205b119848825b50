//! The `[hooks]` table of config.toml.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ambit_agent::{Frontend, warn};
use ambit_config::{Config, ConfigError, Script, Stamps, TrustRecord};
use ambit_protocol::Toolbox;
use ambit_sandbox::Host;
use anyhow::{Context, Result, anyhow};
use regex::Regex;
use serde::Deserialize;

const DEFAULT_TIMEOUT: u64 = 60;
/// The names of the built-in tools, and their aliases, that a matcher can match.
const NAMES: &str = "Bash Edit Write Read Grep exec_command write_stdin apply_patch read_file search view_image update_plan request_permission delegate skill";

/// When a hook runs. The names are those that other agents use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum HookEvent {
    PreToolUse,
    PostToolUse,
    Stop,
}

/// A command, and the calls that it is for.
pub struct Hook {
    pub event: HookEvent,
    pub command: String,
    pub timeout: Duration,
    /// The file and line that define the hook.
    pub origin: String,
    matcher: Option<Regex>,
    /// If the repository defines the hook, the scripts as they were when trusted.
    scripts: Option<Arc<[Script]>>,
}

#[derive(Deserialize)]
struct HookTables {
    hooks: BTreeMap<HookEvent, BTreeMap<usize, HookGroup>>,
}

#[derive(Deserialize)]
struct HookGroup {
    matcher: Option<String>,
    #[serde(default)]
    hooks: BTreeMap<usize, HookCommand>,
    /// A group with one command may be written without the inner list.
    command: Option<String>,
    timeout: Option<u64>,
}

#[derive(Deserialize)]
struct HookCommand {
    r#type: Option<String>,
    command: Option<String>,
    timeout: Option<u64>,
}

impl HookGroup {
    fn matcher(&self) -> Result<Option<Regex>> {
        let pattern = self.matcher.as_deref().map(str::trim).filter(|text| !matches!(*text, "" | "*"));
        pattern.map(|pattern| Regex::new(&format!("^(?:{pattern})$"))).transpose().map_err(|error| {
            let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            anyhow!("`matcher` must be a regular expression: {cause}")
        })
    }
}

impl Hook {
    /// The hooks of every layer, in the order in which they run.
    pub fn all(
        config: &Config,
        host: &Host,
        own_tools: &[Arc<dyn Toolbox>],
        frontend: &mut dyn Frontend,
    ) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        if config.origin(&["hooks"]).is_none() {
            return Ok(all);
        }
        let trusted: Arc<[Script]> = TrustRecord::new(host.state(), host.checkout()).read()?.scripts.into();
        for (event, groups) in config.read::<HookTables>()?.hooks {
            for (number, group) in groups {
                let key = ["hooks", &format!("{event:?}"), &number.to_string()];
                let origin = |rest: &[&str]| {
                    config.origin(&[&key, rest].concat()).map(ToString::to_string).unwrap_or_default()
                };
                let scripts = config.origin(&key).filter(|place| config.is_projects(place)).map(|_| &trusted);
                let place = origin(&["matcher"]);
                let matcher = group.matcher().with_context(|| place.clone())?;
                if event != HookEvent::Stop && matcher.as_ref().is_some_and(|it| fits_no_tool(it, own_tools))
                {
                    let names = format!("the names are {} and mcp__SERVER__TOOL", NAMES.replace(' ', ", "));
                    let effect = "this hook never runs, since `matcher` fits no tool";
                    warn(frontend, format!("{place}: {effect}; {names}"));
                }
                let HookGroup { hooks, command, timeout, .. } = group;
                let short = (command.is_some() || hooks.is_empty())
                    .then(|| (origin(&[]), HookCommand { r#type: None, command, timeout }));
                let listed =
                    hooks.into_iter().map(|(at, handler)| (origin(&["hooks", &at.to_string()]), handler));
                for (origin, HookCommand { r#type, command, timeout }) in short.into_iter().chain(listed) {
                    if r#type.is_some_and(|kind| kind != "command") {
                        warn(frontend, format!("{origin}: only hooks of the type \"command\" are run"));
                        continue;
                    }
                    let command =
                        command.with_context(|| format!("{origin}: this hook needs a `command`"))?;
                    let timeout = Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT));
                    let (matcher, scripts) = (matcher.clone(), scripts.cloned());
                    let hook = Self { event, command, timeout, origin, matcher, scripts };
                    if let Err(why) = hook.check_scripts(host.workspace(), host.cwd()) {
                        let effect =
                            if event == HookEvent::PreToolUse { "blocks its calls" } else { "does not run" };
                        warn(frontend, format!("the hook at {} {effect}: {why}", hook.origin));
                    }
                    all.push(hook);
                }
            }
        }
        Ok(all)
    }

    /// Fails if the repository defines this hook, and one of its scripts has changed since it was trusted.
    pub fn check_scripts(&self, workspace: &Path, cwd: &Path) -> Result<Option<Stamps>, ConfigError> {
        self.scripts.as_ref().map(|trusted| Script::check(&self.command, workspace, cwd, trusted)).transpose()
    }

    /// Whether the hook runs at `event` for a tool with one of these names. A `Stop` hook passes no names.
    pub fn matches(&self, event: HookEvent, names: &[&str]) -> bool {
        let is_named = |matcher: &Regex| names.is_empty() || names.iter().any(|name| matcher.is_match(name));
        self.event == event && self.matcher.as_ref().is_none_or(is_named)
    }
}

/// MCP tools are not known yet, so a pattern that might be meant for one gets no warning.
fn fits_no_tool(matcher: &Regex, own_tools: &[Arc<dyn Toolbox>]) -> bool {
    let is_for_own =
        own_tools.iter().flat_map(|tools| tools.specs()).any(|spec| matcher.is_match(&spec.name));
    let may_be_for_mcp = ["mcp", "*", "+", "{"].iter().any(|sign| matcher.as_str().contains(sign));
    !is_for_own && !may_be_for_mcp && !NAMES.split(' ').any(|name| matcher.is_match(name))
}
