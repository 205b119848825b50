//! The flags that change settings.

use serde_json::Value;
use toml::de::DeValue;

use crate::{ConfigError, Origin};

// Flags that every command which reads the config shares.
#[expect(missing_docs, reason = "clap would show the comment in place of a subcommand's own")]
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Model and config")]
pub struct Overrides {
    /// The model to use
    #[arg(short, long, global = true)]
    pub model: Option<String>,
    /// Use a local server: Ollama, unless `oss_provider` names another
    #[arg(long, global = true)]
    pub oss: bool,
    /// Use this local server: ollama, lmstudio, llamacpp or vllm
    #[arg(long, global = true, value_name = "NAME")]
    pub local_provider: Option<String>,
    /// Lay $AMBIT_HOME/NAME.config.toml over the other config files
    #[arg(short, long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// Set one config key; the value is TOML, or else a string
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
    /// Take nothing but the ceiling from $AMBIT_HOME/config.toml
    #[arg(long, global = true)]
    pub ignore_user_config: bool,
    /// Stop at a config key that ambit does not use
    #[arg(long, global = true)]
    pub strict_config: bool,
}

/// `KEY=VALUE` as a line of TOML: first with the value as typed, if that is TOML, then as a string.
pub(crate) fn as_toml(assignment: &str) -> Result<(Option<String>, String), ConfigError> {
    let Some((key, value)) = assignment.split_once('=').filter(|(key, _)| !key.contains(['\n', '\r'])) else {
        return Err(ConfigError::new(Origin::Flag("-c"), "expected KEY=VALUE, such as `-c model=gpt-5.5`"));
    };
    let value = value.trim();
    // JSON's string escapes are a subset of TOML's.
    let quoted = format!("{key} = {}", Value::from(value));
    Ok((DeValue::parse(value).is_ok().then(|| format!("{key} = {value}")), quoted))
}
