//! The config keys that concern models. docs/reference/config.md describes each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use ambit_protocol::ToolFamily;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::client::ProxyChoice;

/// Builds a command that is safe to run outside the sandbox from the program, arguments and folder of an
/// `auth.command`, or explains why it is not safe.
pub type PrepareCommand =
    Arc<dyn Fn(&str, &[String], Option<&Path>) -> Result<Command, String> + Send + Sync>;

/// Which model to use and how to reach it, as read from the merged config.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The model, or `None` for the provider's default.
    pub model: Option<String>,
    /// The provider's id, or `None` to detect one.
    pub model_provider: Option<String>,
    pub(crate) model_reasoning_effort: Option<String>,
    pub(crate) model_reasoning_summary: Option<String>,
    pub(crate) model_verbosity: Option<String>,
    pub(crate) model_context_window: Option<u64>,
    pub(crate) model_max_output_tokens: Option<u64>,
    pub(crate) models: BTreeMap<String, ModelSettings>,
    pub(crate) model_providers: BTreeMap<String, ProviderSettings>,
    /// `Some(false)` if managed settings allow only the providers in `model_providers`.
    pub(crate) other_providers: Option<bool>,
    /// Without this, no `auth.command` runs.
    #[serde(skip)]
    pub prepare_command: Option<PrepareCommand>,
    /// The keys of `ambit login`, by provider.
    #[serde(skip)]
    pub stored_keys: BTreeMap<String, StoredKey>,
    /// The proxy for every provider.
    #[serde(skip)]
    pub proxy: ProxyChoice,
}

/// A key, and the only server that it is sent to.
#[derive(Clone, Deserialize, Serialize)]
pub struct StoredKey {
    /// The key itself.
    pub key: String,
    /// The scheme, host and port that the provider had when the key was stored.
    pub origin: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderSettings {
    pub name: Option<String>,
    pub base_url: Option<String>,
    pub wire_api: Option<Wire>,
    pub env_key: Option<String>,
    pub env_key_instructions: Option<String>,
    pub experimental_bearer_token: Option<String>,
    pub requires_openai_auth: bool,
    pub auth: Option<AuthCommand>,
    pub query_params: BTreeMap<String, String>,
    pub http_headers: BTreeMap<String, String>,
    pub env_http_headers: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
    pub supports_websockets: bool,
    pub request_max_retries: Option<u64>,
    pub stream_max_retries: Option<u64>,
    pub stream_idle_timeout_ms: Option<u64>,
    pub websocket_connect_timeout_ms: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Wire {
    Responses,
    Chat,
    Messages,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AuthCommand {
    pub command: String,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub timeout_ms: Option<u64>,
    pub refresh_interval_ms: Option<u64>,
}

/// An environment variable's value, trimmed of the whitespace that pasting leaves. Empty counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The headers that `http_headers` and `env_http_headers` give, or why one cannot be sent.
pub fn headers(
    literal: &BTreeMap<String, String>,
    from_variables: &BTreeMap<String, String>,
) -> Result<HeaderMap, String> {
    let literal = literal.iter().map(|(name, value)| (name, value.clone()));
    let found = from_variables.iter().filter_map(|(name, from)| Some((name, variable(from)?)));
    let mut headers = HeaderMap::new();
    for (name, value) in literal.chain(found) {
        let key =
            HeaderName::try_from(name.trim()).map_err(|_| format!("{name:?} is not a valid header name"))?;
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| format!("the header {name:?} holds a line break or a control character"))?;
        value.set_sensitive(true);
        headers.insert(key, value);
    }
    Ok(headers)
}

/// How a model is asked to reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reasoning {
    /// It rejects the fields for reasoning.
    None,
    /// By an effort, if one is set.
    Effort,
    /// By a number of tokens, if an effort is set.
    Budget,
    /// It decides for itself, and shows its reasoning only when asked to.
    Adaptive,
}

/// One table of `[models]`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelSettings {
    pub like: Option<String>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub reasoning: Option<Reasoning>,
    pub reasoning_effort: Option<String>,
    pub reasoning_summary: Option<String>,
    pub verbosity: Option<String>,
    pub images: Option<bool>,
    pub tool_family: Option<ToolFamily>,
}
