//! The config keys that concern MCP. docs/reference/config.md describes each.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

/// The servers, as read from the merged config.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// By name.
    pub mcp_servers: BTreeMap<String, ServerSettings>,
}

/// One server. The config has checked that an enabled one has a command or an address.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The program of a stdio server.
    pub command: Option<String>,
    /// Its arguments.
    pub args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) env_vars: Vec<String>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) url: Option<String>,
    pub(crate) bearer_token_env_var: Option<String>,
    pub(crate) http_headers: BTreeMap<String, String>,
    pub(crate) env_http_headers: BTreeMap<String, String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) scopes: Vec<String>,
    pub(crate) oauth: OAuthSettings,
    /// Absent means `true`.
    pub enabled: Option<bool>,
    /// If this server does not start, the run fails instead of warning.
    pub required: bool,
    /// The proxy for a remote server. It comes from the managed settings, so a server's own entry cannot set it.
    #[serde(skip)]
    pub proxy: ambit_transport::ProxyChoice,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
    startup_timeout_sec: Option<f64>,
    tool_timeout_sec: Option<f64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OAuthSettings {
    pub client_id: Option<String>,
    pub client_secret_env_var: Option<String>,
    pub client_metadata_url: Option<String>,
    pub callback_port: Option<u16>,
}

impl ServerSettings {
    /// Whether it is to be started.
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    /// A remote server's address, without the parts that may hold a key.
    pub fn address(&self) -> Option<String> {
        let url = reqwest::Url::parse(self.url.as_ref()?).ok()?;
        Some(format!("{}{}", url.origin().ascii_serialization(), url.path()))
    }

    /// The text without any of this server's secrets.
    pub(crate) fn hide(&self, text: String) -> String {
        self.secrets().iter().fold(text, |text, secret| text.replace(secret, "(hidden)"))
    }

    /// The parts of these settings that no message may hold.
    fn secrets(&self) -> Vec<String> {
        let variables =
            self.bearer_token_env_var.iter().chain(self.env_http_headers.values()).chain(&self.env_vars);
        let query = self.url.iter().filter_map(|url| Some(url.split_once('?')?.1.to_owned()));
        let all = variables.filter_map(|name| ambit_transport::variable(name)).chain(query);
        all.chain(self.http_headers.values().chain(self.env.values()).cloned())
            .filter(|secret| secret.len() >= 8)
            .collect()
    }

    /// Whether `enabled_tools` and `disabled_tools` allow the tool that has these spellings.
    pub(crate) fn offers(&self, names: &[&str]) -> bool {
        let is_in = |list: &Vec<String>| list.iter().any(|name| names.contains(&name.as_str()));
        self.enabled_tools.as_ref().is_none_or(is_in) && !is_in(&self.disabled_tools)
    }

    pub(crate) fn startup_timeout(&self) -> Duration {
        seconds(self.startup_timeout_sec, 30)
    }

    pub(crate) fn tool_timeout(&self) -> Duration {
        seconds(self.tool_timeout_sec, 300)
    }
}

fn seconds(given: Option<f64>, default: u64) -> Duration {
    given.and_then(|given| Duration::try_from_secs_f64(given).ok()).unwrap_or(Duration::from_secs(default))
}
