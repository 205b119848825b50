//! Reads a repository's config.toml on its own, for a review.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::layer::{ConfigLayer, Values};
use crate::origin::dotted;
use crate::{Config, ConfigError, Origin, Scope, Selection, keys, show};

/// The repository's config, from the top of the workspace.
pub const PROJECT_FILE: &str = ".ambit/config.toml";

/// What a repository's config sets, without the layers around it.
#[derive(Debug, Clone, Default)]
pub struct Project {
    pub selection: Selection,
    /// By full key. A table in a list is named by its number.
    pub settings: BTreeMap<Vec<String>, ProjectSetting>,
    /// The keys that ambit does not read.
    pub ignored: Vec<(String, Origin)>,
}

#[derive(Debug, Clone)]
pub struct ProjectSetting {
    /// The dotted key.
    pub key: String,
    pub value: Value,
    /// The value with any secret in it hidden.
    pub shown: Value,
    pub origin: Origin,
}

impl Project {
    /// Relative paths stay relative to the workspace, so that two checkouts compare equal.
    pub fn parse(bytes: &[u8], home: &Path) -> Result<Self, ConfigError> {
        let layer = ConfigLayer::parse_file(PROJECT_FILE.as_ref(), bytes, home, keys::TOP)?;
        Ok(Self { ignored: layer.unused, ..Self::of(layer.settings) })
    }

    /// What remains of the trusted file under the higher layers, which may also have switched a server off.
    pub fn in_force(config: &Config) -> Self {
        let mut settings = config.settings.clone();
        settings.retain(|path, own| config.is_projects(&own.origin) || path.ends_with(&["enabled".into()]));
        Self::of(settings)
    }

    fn of(values: Values) -> Self {
        let mut selection = Selection::default();
        selection.add(&values, Scope::Project);
        let settings = values.into_iter().map(|(path, own)| {
            let (key, shown) = (dotted(&path), show::shown(&path, &own.value));
            (path, ProjectSetting { key, value: own.value, shown, origin: own.origin })
        });
        Self { selection, settings: settings.collect(), ignored: Vec::new() }
    }

    pub fn get(&self, path: &[&str]) -> Option<&ProjectSetting> {
        self.settings.get(&path.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    pub fn hook_commands(&self) -> Vec<String> {
        let commands = self.settings.iter().filter_map(|(key, setting)| match &key[..] {
            [table, .., last] if table == "hooks" && last == "command" => setting.value.as_str(),
            _ => None,
        });
        commands.map(Into::into).collect()
    }
}
