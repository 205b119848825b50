//! Reads and layers config.toml files. Internal to ambit: no stability is promised.
//!
//! Invariants:
//! - One table, in `keys.rs`, defines every key. Checks, suggestions and the JSON Schema come from it.
//! - Each layer is checked alone, so an error names its own file and line. Every value keeps its origin.
//! - Of a repository's file, only the bytes that were last trusted count, whatever is on the disk.
//! - Only the user's own file names a ceiling, and no flag or layer removes it.
//! - The managed file is read strictly, and no flag or layer changes what it pins.
//! - No message quotes a line of a file, since the line may hold a key.
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate comments only on what its names do not say")]

mod codex;
mod edit;
pub mod import;
mod keys;
mod layer;
mod load;
mod managed;
mod origin;
mod overrides;
mod project;
mod schema;
mod scripts;
mod selection;
mod show;
mod text;
mod trust;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use edit::{add_server, remove_server, replace, set_keys};
pub use load::{Places, load};
pub use origin::{ConfigError, Origin};
pub use overrides::Overrides;
pub use project::{PROJECT_FILE, Project, ProjectSetting};
pub use schema::json_schema;
pub use scripts::{Script, Stamps};
pub use selection::{DEFAULT_POLICY, Named, SandboxMode, Scope, Selection};
pub use show::ShownSetting;
pub use trust::{Snapshot, TrustRecord, Trusted};

type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// The settings in force. The fields are those of the agent itself; providers and MCP servers take
/// theirs through [`Config::read`]. docs/reference/config.md describes each.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    pub model: Option<String>,
    pub model_provider: Option<String>,
    pub model_auto_compact_token_limit: Option<u64>,
    /// Also holds the text of `model_instructions_file`.
    pub instructions: Option<String>,
    pub model_instructions_file: Option<PathBuf>,
    pub developer_instructions: Option<String>,
    pub tool_output_token_limit: Option<usize>,
    pub project_doc_max_bytes: usize,
    pub project_doc_fallback_filenames: Vec<String>,
    /// The values of `policy` and `sandbox_mode` in each layer.
    #[serde(skip)]
    pub selection: Selection,
    /// A built-in name or an absolute path.
    pub ceiling: Option<String>,
    pub approval_policy: Approvals,
    pub web_search: Option<String>,
    pub checkpoints: Option<bool>,
    pub delegate: Delegation,
    /// By model name.
    pub prices: BTreeMap<String, Prices>,
    /// This field and the next four come from the managed file.
    pub keep_threads_days: Option<u64>,
    pub other_providers: Option<bool>,
    /// If `false`, only the servers in these settings may start, which excludes those that an editor supplies.
    pub other_mcp_servers: Option<bool>,
    pub proxy: Option<String>,
    pub no_proxy: Vec<String>,
    /// Warnings about ignored settings, to be shown once.
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// The files that were read, lowest layer first.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// The repository's file, if a trusted version of it is in force.
    #[serde(skip)]
    pub project: Option<PathBuf>,
    #[serde(skip)]
    settings: layer::Values,
}

/// Whether a person may be asked for a permission.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Approvals {
    /// Ask, where there is someone to ask.
    #[default]
    OnRequest,
    /// Refuse without asking.
    Never,
}

/// Limits on sub-tasks.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Delegation {
    pub max_depth: Option<u64>,
    /// Built-in names or absolute paths, keyed by the name that the model uses.
    pub policies: BTreeMap<String, String>,
}

/// What a million tokens cost, in the user's own currency.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Prices {
    /// Input that the cache neither served nor stored.
    pub input: f64,
    /// Input read from the cache; as `input` if absent.
    pub cached_input: Option<f64>,
    /// Input written to the cache; as `input` if absent.
    pub cache_write: Option<f64>,
    /// Output, reasoning included.
    pub output: f64,
}

impl Config {
    /// Reads the merged settings as `T`, whose fields are named after top-level keys.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        let mut tree = Value::Object(serde_json::Map::new());
        for (path, setting) in &self.settings {
            *path.iter().fold(&mut tree, |node, name| &mut node[name]) = setting.value.clone();
        }
        T::deserialize(tree).map_err(|error| Origin::Merged.error(error.to_string()))
    }

    /// Whether `origin` lies in the repository's file.
    pub fn is_projects(&self, origin: &Origin) -> bool {
        matches!(origin, Origin::Line { file, .. } | Origin::File(file) if self.project.as_deref() == Some(file))
    }

    /// Where the value of a key came from. For a table, this is the origin of its first value.
    pub fn origin(&self, key: &[&str]) -> Option<&Origin> {
        let under = |path: &[String]| path.len() >= key.len() && key.iter().zip(path).all(|(a, b)| a == b);
        self.settings.iter().find(|(path, _)| under(path)).map(|(_, setting)| &setting.origin)
    }
}

#[cfg(test)]
mod tests;
