//! The flags that change settings.

use serde_json::Value;
use toml::de::DeValue;

use crate::{ConfigError, Origin};

/// Flags that every command which reads the config shares.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// The model to use
    pub model: Option<String>,
    /// Use a local server: Ollama, unless `oss_provider` names another
    pub oss: bool,
    /// Use this local server: ollama, lmstudio, llamacpp or vllm
    pub local_provider: Option<String>,
    /// Lay $AMBIT_HOME/NAME.config.toml over the other config files
    pub profile: Option<String>,
    /// Set one config key; the value is TOML, or else a string
    pub assignments: Vec<String>,
    /// Take nothing but the ceiling from $AMBIT_HOME/config.toml
    pub ignore_user_config: bool,
    /// Stop at a config key that ambit does not use
    pub strict_config: bool,
}

/// Turns `KEY=VALUE` into two candidate lines of TOML: one with the value as typed, if that parses, and one with
/// the value quoted.
pub(crate) fn as_toml(assignment: &str) -> Result<(Option<String>, String), ConfigError> {
    let Some((key, value)) = assignment.split_once('=').filter(|(key, _)| !key.contains(['\n', '\r'])) else {
        return Err(Origin::Flag("-c").error("expected KEY=VALUE, such as `-c model=gpt-5.5`"));
    };
    let value = value.trim();
    // JSON's string escapes are a subset of TOML's.
    let quoted = format!("{key} = {}", Value::from(value));
    Ok((DeValue::parse(value).is_ok().then(|| format!("{key} = {value}")), quoted))
}
